// The files of a save while they are written: in a hidden folder, with their checksums, ahead of a commit.
#pragma once

#include <deque>
#include <set>

#include "io/checksum.h"
#include "io/file_system.h"
#include "io/manifest.h"

namespace oarlock {

class Staging {
 public:
  // Makes a folder with a unique name in `parent`. The files join those that `manifest` lists.
  Staging(FileSystem& fs, const std::string& parent, Manifest manifest);
  ~Staging();  // Removes the folder, as far as it can, unless it was kept.
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  // One file at a time.
  void begin_file(const std::string& name);
  void write(std::span<const std::byte> bytes);
  void end_file(std::vector<VariableRecord> variables = {}, bool pickle = false);

  Manifest& manifest() { return manifest_; }
  const std::string& path() const { return path_; }
  const std::set<std::string>& files() const { return files_; }

  // Adds the manifest, and makes everything inside the folder durable.
  void seal();
  void keep() { kept_ = true; }

 private:
  void sync_oldest();

  FileSystem& fs_;
  std::string name_;
  std::string path_;
  Manifest manifest_;
  std::set<std::string> files_;
  std::deque<std::unique_ptr<FileWriter>> unsynced_;  // The last is the one being written, if any is.
  std::string current_;
  uint64_t size_ = 0;
  Checksum checksum_;
  bool kept_ = false;
};

// The folders that the names lie in, at any depth, as relative paths. Parents come first.
std::set<std::string> subfolders_of(const std::set<std::string>& names);

}  // namespace oarlock
