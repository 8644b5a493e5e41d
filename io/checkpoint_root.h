// A folder of numbered checkpoints, each of which appears and disappears whole.
#pragma once

#include <functional>

#include "io/saved_state.h"
#include "io/staging.h"

namespace oarlock {

// The file in which a checkpoint keeps what is not a variable. A folder that has it must have a manifest.
inline constexpr std::string_view kCheckpointDetailsName = "oarlock-checkpoint.json";

class CheckpointRoot {
 public:
  CheckpointRoot(FileSystem& fs, std::string root) : fs_(fs), root_(std::move(root)) {}

  std::vector<int64_t> numbers() const;  // Ascending.
  std::string path(int64_t number) const;
  static std::string name(int64_t number);

  // Writes a checkpoint, whose manifest `fill` gives a checkpoint record. Refuses if the root holds this number or a
  // later one: then another job is writing here.
  void add(int64_t number, const std::function<void(Staging&)>& fill);
  // Removes all but the newest `keep`, the newest one that is finite, and the bases that those need.
  void clean(int64_t keep);

  // Throws IoError unless the checkpoint has a manifest and all its files are whole.
  SavedState open(int64_t number) const;

 private:
  void remove(int64_t number);

  FileSystem& fs_;
  std::string root_;
};

// `commit_files` for a plain save, which must not change a checkpoint, nor hide those of a root behind its manifest.
void commit_save(FileSystem& fs, const std::string& folder, const std::function<void(Staging&)>& fill);

// Opens a saved folder or, given a root, its newest whole checkpoint. `announce` gets a line for each one passed over.
SavedState open_saved(FileSystem& fs, const std::string& path, const std::function<void(const std::string&)>& announce);

}  // namespace oarlock
