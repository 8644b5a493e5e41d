#include "inference/memory_files.h"

#include <algorithm>

#include "framework/error.h"

namespace oarlock::inference {
namespace {

class MemoryReader : public FileReader {
 public:
  explicit MemoryReader(std::string_view content) : content_(bytes_of(content)) {}

  uint64_t size() const override { return content_.size(); }
  void read(uint64_t offset, std::span<std::byte> bytes) override {
    require<IoError>(offset <= size() && bytes.size() <= size() - offset, "a file in memory ends too early");
    std::copy_n(content_.data() + offset, bytes.size(), bytes.data());
  }

 private:
  std::span<const std::byte> content_;
};

class MemoryFiles : public FileSystem {
 public:
  explicit MemoryFiles(const std::map<std::string, std::string_view>& files) {
    for (const auto& [name, content] : files) {
      names_.push_back(name);
      by_path_[join_path(kMemoryFolder, name)] = content;
    }
  }

  FileKind kind(const std::string& path) override {
    if (path == kMemoryFolder) return FileKind::kFolder;
    return by_path_.contains(path) ? FileKind::kFile : FileKind::kAbsent;
  }
  std::vector<std::string> list(const std::string& folder) override {
    return folder == kMemoryFolder ? names_ : std::vector<std::string>();
  }
  std::unique_ptr<FileReader> open(const std::string& file) override {
    const auto found = by_path_.find(file);
    return found == by_path_.end() ? nullptr : std::make_unique<MemoryReader>(found->second);
  }
  std::vector<std::string> parents(const std::string&) override { return {}; }

  std::unique_ptr<FileWriter> create(const std::string&) override { refuse(); }
  void make_folders(const std::string&) override { refuse(); }
  void rename(const std::string&, const std::string&) override { refuse(); }
  void remove(const std::string&) override { refuse(); }
  void sync_folder(const std::string&) override { refuse(); }
  std::unique_ptr<FolderLock> lock(const std::string&) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { fail<IoError>("files in memory can only be read"); }

  std::vector<std::string> names_;
  std::map<std::string, std::string_view> by_path_;
};

}  // namespace

std::unique_ptr<FileSystem> memory_files(const std::map<std::string, std::string_view>& files) {
  return std::make_unique<MemoryFiles>(files);
}

}  // namespace oarlock::inference
