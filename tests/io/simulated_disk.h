// A disk in memory that keeps only what was synced for sure, and can fail any call.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "io/file_system.h"

namespace oarlock {

// Paths are absolute. A change of names is durable once the folder that gains the name, or loses it for good, is
// synced. Until then a power cut may keep or lose it, whatever happens to the changes around it.
class SimulatedDisk : public FileSystem {
 public:
  SimulatedDisk() = default;
  SimulatedDisk(const SimulatedDisk& other) : nodes_(other.nodes_), start_(other.start_), changes_(other.changes_) {}

  // Calls for which it returns true throw, and have no effect. It gets the call's number, from 0, and a description.
  std::function<bool(int, const std::string&)> fails;
  // The sync of this number, from 0, does nothing.
  int skipped_sync = -1;

  int calls() const { return calls_; }
  size_t changes() const { return changes_.size(); }
  const std::vector<std::string>& syncs() const { return syncs_; }  // The paths, in order.

  // Calls `visit` with disks that a power cut now could leave, until it returns false. Returns whether it never did.
  bool all_survivors(const std::function<bool(SimulatedDisk&)>& visit) const;

  FileKind kind(const std::string& path) override;
  std::vector<std::string> list(const std::string& folder) override;
  std::unique_ptr<FileReader> open(const std::string& file) override;
  std::unique_ptr<FileWriter> create(const std::string& file) override;
  void make_folders(const std::string& folder) override;
  void rename(const std::string& from, const std::string& to) override;
  void remove(const std::string& path) override;
  void sync_folder(const std::string& folder) override;
  std::vector<std::string> parents(const std::string& folder) override;
  std::unique_ptr<FolderLock> lock(const std::string& folder) override;

 private:
  class Reader;
  class Writer;
  using Id = size_t;
  static constexpr Id kNone = -1;

  struct Node {
    bool folder = true;
    std::map<std::string, Id> names;
    std::string bytes;
    size_t synced = 0;
    bool lost = false;  // A sync failed, so the bytes will never be written.
  };
  struct Name {
    Id folder = kNone;
    std::string name;
  };
  // Takes a name from a node, gives it one, or both at once.
  struct Change {
    Id node;
    Name from;
    Name to;
    bool durable = false;
  };
  enum class Bytes { kLost, kTorn, kKept };

  void call(const std::string& what);
  bool counts_as_sync(const std::string& path);
  Id find(const std::string& path) const;
  Name name_of(const std::string& path) const;
  Id add(const std::string& path, bool folder);
  void change(const Change& change);
  void apply(const Change& change);
  SimulatedDisk survivor(const std::vector<bool>& kept, Bytes bytes) const;

  std::vector<Node> nodes_{1};
  std::map<Id, std::map<std::string, Id>> start_;  // The folders' names before `changes_`.
  std::vector<Change> changes_;
  std::mutex mutex_;  // A load reads from several threads.
  int calls_ = 0;
  std::vector<std::string> syncs_;
};

}  // namespace oarlock
