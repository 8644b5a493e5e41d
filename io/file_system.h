// All that saving and loading ask of a disk. Nothing is durable until it is synced, so a test can cut the power at
// every call. Failures throw IoError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock {

// Dropping one closes the file and ignores any error.
class FileWriter {
 public:
  virtual ~FileWriter() = default;
  virtual void write(std::span<const std::byte> bytes) = 0;
  // Makes the bytes durable, but not the name. After a failure they are lost, whatever a second call says.
  virtual void sync() = 0;
  virtual void close() = 0;
};

// Stays readable when its name is replaced or removed, except on an object store.
class FileReader {
 public:
  virtual ~FileReader() = default;
  virtual uint64_t size() const = 0;
  virtual void read(uint64_t offset, std::span<std::byte> bytes) = 0;  // Fills `bytes` or throws.
};

class FolderLock {
 public:
  virtual ~FolderLock() = default;
};

enum class FileKind { kAbsent, kFile, kFolder, kLink };

class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual FileKind kind(const std::string& path) = 0;                       // Does not follow a final link.
  virtual std::vector<std::string> list(const std::string& folder) = 0;     // Sorted names; none if it is absent.
  virtual std::unique_ptr<FileReader> open(const std::string& file) = 0;    // Null if there is no such file.
  virtual std::unique_ptr<FileWriter> create(const std::string& file) = 0;  // The name must be new.
  virtual void make_folders(const std::string& folder) = 0;                 // With its parents; it may exist.
  virtual void rename(const std::string& from, const std::string& to) = 0;  // Atomic, but not yet durable.
  virtual void remove(const std::string& path) = 0;                         // A file, a link or an empty folder.
  virtual void sync_folder(const std::string& folder) = 0;                  // Makes the names in it durable.
  // The folders that lead to this one, nearest first, as far as a save may have made them.
  virtual std::vector<std::string> parents(const std::string& folder) = 0;
  // Keeps other writers out of a folder. Throws at once if one is at work.
  virtual std::unique_ptr<FolderLock> lock(const std::string& folder) = 0;

  // An object store moves nothing but a manifest, and its lock is optimistic: that `rename` fails if another writer has
  // replaced the target since `lock`.
  virtual bool is_object_store() const { return false; }
};

FileSystem& local_file_system();

std::string join_path(const std::string& folder, std::string_view name);
std::string read_all(FileReader& file);
void remove_tree(FileSystem& fs, const std::string& path);  // Follows no link.

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace oarlock
