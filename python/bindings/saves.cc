// Writing and reading saved folders, and roots of checkpoints.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "io/checkpoint_root.h"
#include "io/commit.h"
#include "io/variable_file.h"
#include "python/bindings/bytes.h"
#include "python/bindings/state.h"
#include "python/bindings/unlocked.h"

// It holds containers of files that cannot be copied, which the standard traits do not see.
template <>
struct nanobind::detail::is_copy_constructible<oarlock::SavedState> : std::false_type {};

namespace oarlock::python {
namespace {

std::function<void(Staging&)> filler(nb::handle fill) {
  return [fill](Staging& staging) { with_gil([&] { fill(nb::cast(staging, nb::rv_policy::reference)); }); };
}

void bind_manifest(nb::module_& module) {
  module.attr("MANIFEST_NAME") = std::string(kManifestName);
  module.attr("CHECKPOINT_DETAILS_NAME") = std::string(kCheckpointDetailsName);
  nb::class_<VariableRecord>(module, "VariableRecord")
      .def(nb::init<StateEntry, std::string>())
      .def_ro("entry", &VariableRecord::entry)
      .def_ro("fingerprint", &VariableRecord::fingerprint)
      .def_ro("content", &VariableRecord::content)
      .def_ro("accumulators", &VariableRecord::accumulators);
  nb::class_<FileRecord>(module, "FileRecord")
      .def_ro("size", &FileRecord::size)
      .def_ro("checksum", &FileRecord::checksum)
      .def_ro("pickle", &FileRecord::pickle)
      .def_ro("variables", &FileRecord::variables);
  nb::class_<CheckpointRecord>(module, "CheckpointRecord")
      .def(nb::init<std::string, std::string, std::string, bool>())
      .def_ro("id", &CheckpointRecord::id)
      .def_ro("base", &CheckpointRecord::base)
      .def_ro("finite", &CheckpointRecord::finite);
  nb::class_<Manifest>(module, "Manifest")
      .def_ro("files", &Manifest::files)
      .def_rw("step", &Manifest::step)
      .def_rw("checkpoint", &Manifest::checkpoint);
}

void bind_writing(nb::module_& module) {
  nb::class_<Staging>(module, "Staging")
      .def_prop_ro("manifest", &Staging::manifest)
      .def("begin_file", &Staging::begin_file, WhileUnlocked())
      .def("write",
           [](Staging& staging, const nb::bytes& bytes) {
             const auto piece = bytes_of(view_of(bytes));
             without_gil([&] { staging.write(piece); });
           })
      .def("end_file", &Staging::end_file)
      .def(
          "write_variables",
          [](Staging& staging, ClosableSnapshot& snapshot, size_t first, const Names& files,
             const Names& fingerprints) {
            std::vector<Placement> placements;
            for (size_t i = 0; i < files.size(); ++i) placements.push_back({files[i], fingerprints.at(i)});
            write_variables(staging, snapshot, first, placements, snapshot.kind());
          },
          WhileUnlocked());
  module.def("commit_save", [](FileSystem& fs, const nb::bytes& folder, nb::handle fill) {
    without_gil([&, path = string_of(folder)] { commit_save(fs, path, filler(fill)); });
  });
  module.def("read_manifest", [](FileSystem& fs, const nb::bytes& folder) {
    return without_gil([&, path = string_of(folder)] { return read_manifest(fs, path); });
  });
  module.def("accept_files", [](FileSystem& fs, const nb::bytes& folder, const Names& files) {
    without_gil([&, path = string_of(folder)] { accept_files(fs, path, files); });
  });
}

void restore(SavedState& saved, StateHolder& holder,
             const std::vector<std::tuple<StoredVariable, std::string, std::optional<Ints>, bool>>& requests) {
  std::vector<Transfer> transfers;
  for (const auto& [source, name, shape, weights_only] : requests) {
    transfers.push_back({source, name, shape ? std::optional(Shape(*shape)) : std::nullopt, weights_only});
  }
  saved.restore(holder, transfers);
}

void bind_reading(nb::module_& module) {
  nb::class_<StoredVariable>(module, "StoredVariable")
      .def_ro("record", &StoredVariable::record)
      .def_ro("file", &StoredVariable::file);
  nb::class_<SavedState>(module, "SavedState")
      .def(
          "__init__",
          [](SavedState* self, FileSystem& fs, const nb::bytes& folder) {
            without_gil([&, path = string_of(folder)] { new (self) SavedState(fs, path); });
          },
          nb::keep_alive<1, 2>())
      .def_prop_ro("folder", [](const SavedState& saved) { return to_bytes(saved.folder()); })
      .def_prop_ro("manifest", &SavedState::manifest)
      .def_prop_ro("base", &SavedState::base)
      .def(
          "find",
          [](SavedState& saved, const std::string& file, int kind) {
            return saved.find(file, static_cast<VarKind>(kind));
          },
          WhileUnlocked())
      .def("find_plain", &SavedState::find_plain, WhileUnlocked())
      .def("find_combined", &SavedState::find_combined, WhileUnlocked())
      .def("read_file",
           [](SavedState& saved, const std::string& file) -> nb::object {
             const std::optional<std::string> bytes = without_gil([&] { return saved.read_file(file); });
             return bytes ? nb::object(to_bytes(*bytes)) : nb::none();
           })
      .def("copy_file", &SavedState::copy_file, WhileUnlocked())
      .def("restore", &restore, WhileUnlocked())
      .def("verify", [](SavedState& saved, bool with_bases) {
        nb::list problems;
        for (const std::string& problem : without_gil([&] { return saved.verify(with_bases); }))
          problems.append(to_bytes(problem));
        return problems;
      });
  module.def(
      "open_saved",
      [](FileSystem& fs, const nb::bytes& folder, nb::handle announce) {
        return without_gil([&, path = string_of(folder)] {
          return open_saved(fs, path,
                            [announce](const std::string& text) { with_gil([&] { announce(to_bytes(text)); }); });
        });
      },
      nb::keep_alive<0, 1>());
}

}  // namespace

void bind_saves(nb::module_& module) {
  bind_manifest(module);
  bind_writing(module);
  bind_reading(module);
  nb::class_<CheckpointRoot>(module, "CheckpointRoot")
      .def(
          "__init__",
          [](CheckpointRoot* self, FileSystem& fs, const nb::bytes& root) {
            new (self) CheckpointRoot(fs, string_of(root));
          },
          nb::keep_alive<1, 2>())
      .def_static("name", &CheckpointRoot::name)
      .def("numbers", &CheckpointRoot::numbers, WhileUnlocked())
      .def("add", [](CheckpointRoot& root, int64_t number,
                     nb::handle fill) { without_gil([&] { root.add(number, filler(fill)); }); })
      .def("clean", &CheckpointRoot::clean, WhileUnlocked());
}

}  // namespace oarlock::python
