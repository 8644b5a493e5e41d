// Reads a saved folder: ours, with a manifest, or plain Fluid files. It never writes, so a read-only mount loads.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "framework/state.h"
#include "io/file_system.h"
#include "io/staging.h"

namespace oarlock {

// A variable as a folder holds it.
struct StoredVariable {
  VariableRecord record;
  std::string file;
  size_t index = 0;  // Its place in the file.
};

// One variable's way from a folder into a holder.
struct Transfer {
  StoredVariable source;
  std::string name;
  // For a warm start, the shape of the holder's tensor: only the part that overlaps is written.
  std::optional<Shape> shape;
  bool weights_only = false;  // A hash table's rows get fresh accumulators, and its counters start again.
  // Of a chain of deltas, only those after the checkpoint with this id. For a holder that keeps what came before.
  std::string after;
};

class SavedState {
 public:
  // Opens every listed file, and the hash tables of a delta's bases, so that no later save or cleanup disturbs it.
  SavedState(FileSystem& fs, std::string folder);

  const std::string& folder() const { return folder_; }
  const std::optional<Manifest>& manifest() const { return manifest_; }
  const SavedState* base() const { return base_.get(); }

  // The variable that has a file to itself, if there is one. `kind` says how to read a file that is not listed.
  std::optional<StoredVariable> find(const std::string& file, VarKind kind = VarKind::kTensor);
  // The variable in a file that is not listed, of whatever kind. Nothing if the file does not start like one.
  std::optional<StoredVariable> find_plain(const std::string& file);
  // The tensors of a combined file. Those of a file that is not listed have no names.
  std::vector<StoredVariable> find_combined(const std::string& file);
  // A whole file, checked if it is listed.
  std::optional<std::string> read_file(const std::string& file);

  // Checks every file that it needs before anything changes, then reads from the same descriptors.
  void restore(StateHolder& holder, const std::vector<Transfer>& transfers);
  // Restores each of `wanted` from the file of its name. If any is missing or has another type or shape, it throws with
  // the list of differences and nothing changed.
  void restore_exactly(StateHolder& holder, const std::vector<StateEntry>& wanted);

  // Copies a listed file into another save, and checks it.
  void copy_file(const std::string& file, Staging& destination);

  // One line for each listed file that is missing or damaged. A later `restore` does not check the others twice.
  std::vector<std::string> verify(bool with_bases = true);

 private:
  SavedState(FileSystem& fs, std::string folder, int depth);
  void open_listed(bool tables_only);
  void open_base(int depth);
  const FileRecord* listed(const std::string& file) const;
  FileReader* reader(const std::string& file);
  std::string damage(const std::string& file, const std::string& problem) const;
  std::string check_size(const std::string& file);  // These two describe the damage; empty if there is none.
  std::string check(const std::string& file);

  class Loader;
  FileSystem* fs_;
  std::string folder_;
  std::optional<Manifest> manifest_;
  std::map<std::string, std::unique_ptr<FileReader>> readers_;
  std::set<std::string> verified_;
  std::unique_ptr<SavedState> base_;
};

}  // namespace oarlock
