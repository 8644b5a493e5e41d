// The local disk, and object stores, whose clients are in Python.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "framework/program.h"
#include "io/file_system.h"
#include "python/bindings/bytes.h"
#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

// A Python object that threads without the interpreter's lock may call and drop.
class Remote {
 public:
  Remote(nb::object object, std::string path) : object_(std::move(object)), path_(std::move(path)) {}
  Remote(Remote&&) = default;
  ~Remote() {
    const nb::gil_scoped_acquire locked;
    object_.reset();
  }

  template <class Use>
  auto with(const std::string& path, const Use& use) const {
    return with_gil([&] {
      try {
        return use(object_);
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_Exception)) throw;
        fail<IoError>("{}: {}: {}", path, nb::type_name(error.type()).c_str(), nb::str(error.value()).c_str());
      }
    });
  }

  template <class Use>
  auto with(const Use& use) const {
    return with(path_, use);
  }

 private:
  nb::object object_;
  std::string path_;
};

class StoreWriter : public FileWriter {
 public:
  explicit StoreWriter(Remote upload) : upload_(std::move(upload)) {}
  ~StoreWriter() override {
    try {
      upload_.with([](nb::handle upload) { upload.attr("abandon")(); });
    } catch (const std::exception&) {
      // An upload that was never finished is no part of any save.
    }
  }

  void write(std::span<const std::byte> bytes) override {
    upload_.with([&](nb::handle upload) { upload.attr("write")(nb::bytes(bytes.data(), bytes.size())); });
  }
  void sync() override {
    upload_.with([](nb::handle upload) { upload.attr("finish")(); });
  }
  void close() override {}

 private:
  Remote upload_;
};

class StoreReader : public FileReader {
 public:
  StoreReader(Remote download, uint64_t size) : download_(std::move(download)), size_(size) {}

  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> bytes) override {
    if (bytes.empty()) return;
    download_.with([&](nb::handle download) {
      const auto found = nb::cast<nb::bytes>(download.attr("read")(offset, bytes.size()));
      require<IoError>(found.size() == bytes.size(), "an object was cut short while it was being read");
      std::memcpy(bytes.data(), found.data(), bytes.size());
    });
  }

 private:
  Remote download_;
  uint64_t size_;
};

class ObjectStore : public FileSystem {
 public:
  explicit ObjectStore(nb::object client) : client_(std::move(client), "") {}

  FileKind kind(const std::string& path) override {
    return client_.with(path, [&](nb::handle client) { return nb::cast<FileKind>(client.attr("kind")(path)); });
  }
  Names list(const std::string& folder) override {
    return client_.with(folder, [&](nb::handle client) { return nb::cast<Names>(client.attr("names")(folder)); });
  }
  std::unique_ptr<FileReader> open(const std::string& file) override {
    return client_.with(file, [&](nb::handle client) -> std::unique_ptr<FileReader> {
      const nb::object download = client.attr("open")(file);
      if (download.is_none()) return nullptr;
      return std::make_unique<StoreReader>(Remote(download, file), nb::cast<uint64_t>(download.attr("size")));
    });
  }
  std::unique_ptr<FileWriter> create(const std::string& file) override {
    return client_.with(file, [&](nb::handle client) {
      return std::make_unique<StoreWriter>(Remote(client.attr("create")(file), file));
    });
  }
  void rename(const std::string& from, const std::string& to) override {
    client_.with(to, [&](nb::handle client) { client.attr("publish")(from, to); });
  }
  void remove(const std::string& path) override {
    client_.with(path, [&](nb::handle client) { client.attr("remove")(path); });
  }
  std::unique_ptr<FolderLock> lock(const std::string& folder) override {
    client_.with(folder, [&](nb::handle client) { client.attr("watch")(folder); });
    return std::make_unique<FolderLock>();
  }

  // A store has no folders, and an upload that has ended is durable.
  void make_folders(const std::string& /*folder*/) override {}
  void sync_folder(const std::string& /*folder*/) override {}
  Names parents(const std::string& /*folder*/) override { return {}; }
  bool is_object_store() const override { return true; }

 private:
  Remote client_;
};

}  // namespace

void bind_file_systems(nb::module_& module) {
  nb::enum_<FileKind>(module, "FileKind")
      .value("ABSENT", FileKind::kAbsent)
      .value("FILE", FileKind::kFile)
      .value("FOLDER", FileKind::kFolder)
      .value("LINK", FileKind::kLink);
  nb::class_<FileSystem>(module, "FileSystem")
      .def("kind", [](FileSystem& fs, const nb::bytes& path) { return fs.kind(string_of(path)); })
      .def("list", [](FileSystem& fs, const nb::bytes& folder) {
        nb::list names;
        for (const std::string& name : fs.list(string_of(folder))) names.append(to_bytes(name));
        return names;
      });
  nb::class_<ObjectStore, FileSystem>(module, "ObjectStore").def(nb::init<nb::object>());
  module.def("local_file_system", &local_file_system, nb::rv_policy::reference);
}

}  // namespace oarlock::python
