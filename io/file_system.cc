#include "io/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "framework/error.h"
#include "io/descriptor.h"

namespace oarlock {
namespace {

constexpr size_t kWriteBackBytes = size_t{8} << 20;
// Writes end on multiples of this. A file's header would otherwise shift them all, and the page cache would fill with
// small pages, which can double the kernel's work.
constexpr size_t kAlignBytes = size_t{128} << 10;

[[noreturn]] void fail_call(const char* action, const std::string& path, int code = errno) {
  fail<IoError>("cannot {} {}: {}", action, path, std::generic_category().message(code));
}

bool is_absent(int code) { return code == ENOENT || code == ENOTDIR; }

// A reader holds every file of a save open, and a large model has more than the usual soft limit.
bool raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= limit.rlim_max) return false;
  limit.rlim_cur = std::min(limit.rlim_max, limit.rlim_cur * 2);
  return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

// If the result is not open, errno says why.
Descriptor open_path(const std::string& path, int flags) {
  while (true) {
    Descriptor file(::open(path.c_str(), flags | O_CLOEXEC, 0666));
    const int error = errno;
    if (!file.is_open() && (error == EINTR || (error == EMFILE && raise_open_file_limit()))) continue;
    errno = error;
    return file;
  }
}

class LocalWriter : public FileWriter {
 public:
  explicit LocalWriter(std::string path)
      : path_(std::move(path)), file_(open_path(path_, O_WRONLY | O_CREAT | O_EXCL)) {
    if (!file_.is_open()) fail_call("create", path_);
  }

  void write(std::span<const std::byte> bytes) override {
    while (held_.size() + bytes.size() >= kAlignBytes) {
      const size_t whole = std::min(held_.size() + bytes.size(), kWriteBackBytes) / kAlignBytes * kAlignBytes;
      const size_t taken = whole - held_.size();
      write_after_held(bytes.first(taken));
      bytes = bytes.subspan(taken);
    }
    held_.insert(held_.end(), bytes.begin(), bytes.end());
  }

  void sync() override {
    write_after_held({});
    if (::fsync(file_.get()) != 0) fail_call("sync", path_);
  }

  void close() override {
    write_after_held({});
    if (::close(file_.release()) != 0) fail_call("close", path_);
  }

 private:
  void write_after_held(std::span<const std::byte> bytes) {
    for (std::span<const std::byte> held = held_; !held.empty() || !bytes.empty();) {
      const auto part = [](std::span<const std::byte> of) {
        return iovec{const_cast<std::byte*>(of.data()), of.size()};
      };
      const std::array parts = {part(held), part(bytes)};
      const ssize_t count = ::writev(file_.get(), parts.data(), parts.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) fail_call("write", path_, count < 0 ? errno : ENOSPC);
      const size_t of_held = std::min<size_t>(count, held.size());
      held = held.subspan(of_held);
      bytes = bytes.subspan(count - of_held);
      written_ += count;
    }
    held_.clear();
    if (written_ - sent_ >= kWriteBackBytes) start_write_back();
  }

  // Lets the disk work while we still write. It waits for nothing, so it cannot swallow an error that fsync must see.
  void start_write_back() {
    const uint64_t length = (written_ - sent_) / kWriteBackBytes * kWriteBackBytes;
    ::sync_file_range(file_.get(), static_cast<off_t>(sent_), static_cast<off_t>(length), SYNC_FILE_RANGE_WRITE);
    sent_ += length;
  }

  std::string path_;
  Descriptor file_;
  std::vector<std::byte> held_;  // What lies beyond the last multiple of kAlignBytes.
  uint64_t written_ = 0;
  uint64_t sent_ = 0;
};

class LocalReader : public FileReader {
 public:
  LocalReader(std::string path, Descriptor file, uint64_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = ::pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_call("read", path_);
      require<IoError>(count > 0, "{} was cut short while it was being read", path_);
      bytes = bytes.subspan(count);
      offset += count;
    }
  }

 private:
  std::string path_;
  Descriptor file_;
  uint64_t size_;
};

// On a file and not on the folder, because NFS shares only locks on files. The system drops it when its holder dies.
class LocalLock : public FolderLock {
 public:
  LocalLock(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}
  ~LocalLock() override { ::unlink(path_.c_str()); }

 private:
  std::string path_;
  Descriptor file_;
};

class LocalFileSystem : public FileSystem {
 public:
  FileKind kind(const std::string& path) override {
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0) {
      if (is_absent(errno)) return FileKind::kAbsent;
      fail_call("examine", path);
    }
    if (S_ISLNK(status.st_mode)) return FileKind::kLink;
    return S_ISDIR(status.st_mode) ? FileKind::kFolder : FileKind::kFile;
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
      names.push_back(at->path().filename());
    }
    if (error && !is_absent(error.value())) fail_call("list", folder, error.value());
    std::sort(names.begin(), names.end());
    return names;
  }

  std::unique_ptr<FileReader> open(const std::string& path) override {
    Descriptor file = open_path(path, O_RDONLY | O_NONBLOCK);  // Opening a FIFO must not wait.
    if (!file.is_open() && is_absent(errno)) return nullptr;
    if (!file.is_open()) fail_call("open", path);
    struct stat status {};
    if (::fstat(file.get(), &status) != 0) fail_call("examine", path);
    if (!S_ISREG(status.st_mode)) return nullptr;
    return std::make_unique<LocalReader>(path, std::move(file), status.st_size);
  }

  std::unique_ptr<FileWriter> create(const std::string& path) override { return std::make_unique<LocalWriter>(path); }

  void make_folders(const std::string& folder) override {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail_call("make the folder", folder, error.value());
  }

  void rename(const std::string& from, const std::string& to) override {
    if (::rename(from.c_str(), to.c_str()) != 0) fail_call("rename to", to);
  }

  void remove(const std::string& path) override {
    if (::remove(path.c_str()) != 0 && errno != ENOENT) fail_call("remove", path);
  }

  void sync_folder(const std::string& path) override {
    const Descriptor folder = open_path(path, O_RDONLY | O_DIRECTORY);
    if (!folder.is_open()) fail_call("open", path);
    // EINVAL is how a file system says that its folders need no sync.
    if (::fsync(folder.get()) != 0 && errno != EINVAL) fail_call("sync", path);
  }

  std::vector<std::string> parents(const std::string& folder) override {
    std::error_code error;
    std::filesystem::path path = std::filesystem::canonical(folder, error);
    struct stat own {};
    if (error || ::stat(path.c_str(), &own) != 0) fail_call("examine", folder, error ? error.value() : errno);
    std::vector<std::string> found;
    while (path.has_relative_path()) {
      path = path.parent_path();
      struct stat status {};
      if (::stat(path.c_str(), &status) != 0 || status.st_dev != own.st_dev) break;
      if (::faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) != 0) break;
      found.push_back(path);
    }
    return found;
  }

  std::unique_ptr<FolderLock> lock(const std::string& folder) override {
    std::string path = join_path(folder, ".oarlock-lock");
    Descriptor file = open_path(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (!file.is_open()) fail_call("write in", folder);
    const bool locked = ::flock(file.get(), LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EWOULDBLOCK) fail_call("lock", path);
    // If the name now leads elsewhere, a writer that has just finished removed the file that we locked.
    struct stat held {};
    struct stat named {};
    const bool current =
        ::fstat(file.get(), &held) == 0 && ::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
    require<IoError>(locked && current, "another save is writing to {}; give each job a folder of its own", folder);
    return std::make_unique<LocalLock>(std::move(path), std::move(file));
  }
};

}  // namespace

FileSystem& local_file_system() {
  static auto* const fs = new LocalFileSystem;  // Never destroyed: a background save may outlast `main`.
  return *fs;
}

std::string join_path(const std::string& folder, std::string_view name) {
  return folder + (folder.empty() || folder.back() == '/' ? "" : "/") + std::string(name);
}

std::string read_all(FileReader& file) {
  std::string bytes(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void remove_tree(FileSystem& fs, const std::string& path) {
  const FileKind kind = fs.kind(path);
  if (kind == FileKind::kFolder) {
    for (const std::string& name : fs.list(path)) remove_tree(fs, join_path(path, name));
  }
  if (kind != FileKind::kAbsent) fs.remove(path);
}

}  // namespace oarlock
