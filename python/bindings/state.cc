// Holders of state, and their snapshots.
#include "python/bindings/state.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdio>
#include <cstdlib>

#include "framework/hash_table.h"
#include "io/joined_state.h"
#include "io/packed_snapshot.h"
#include "io/scope_state.h"
#include "io/variable_file.h"
#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void assign(StateHolder& holder, const std::vector<StateEntry>& entries, const std::vector<Bytes>& values) {
  const Unlocked unlocked;
  const auto restore = holder.restore(entries);
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto bytes = std::as_bytes(std::span(values.at(i).data(), values[i].size()));
    for (size_t offset = 0; offset < bytes.size(); offset += kPieceBytes) {
      restore->write(i, offset, bytes.subspan(offset, std::min(kPieceBytes, bytes.size() - offset)));
    }
  }
  restore->finish();
}

nb::bytes next_bytes(ClosableSnapshot& snapshot, size_t entry) {
  const std::span<const std::byte> piece = without_gil([&] { return snapshot.next(entry); });
  return nb::bytes(piece.data(), piece.size());
}

// Python offers no way to change the exit status from an exit handler, short of skipping its own shutdown.
void fail_at_exit() {
  const auto end = [] {
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  };
  if (Py_AtExit(end) != 0) end();
}

}  // namespace

std::span<const std::byte> ClosableSnapshot::next(size_t entry) {
  if (const auto now = std::chrono::steady_clock::now(); now - polled_ > std::chrono::milliseconds(200)) {
    polled_ = now;
    check_signals();
  }
  return get().next(entry);
}

void ClosableSnapshot::pack(const std::string& packing, const std::map<std::string, std::string>& new_names) {
  get();
  snapshot_ = pack_tables(std::move(snapshot_), row_packing(packing), new_names);
}

void bind_state(nb::module_& module) {
  nb::enum_<SnapshotKind>(module, "SnapshotKind")
      .value("WHOLE", SnapshotKind::kWhole)
      .value("DELTA", SnapshotKind::kDelta)
      .value("WEIGHTS", SnapshotKind::kWeights);
  nb::class_<StateEntry>(module, "StateEntry")
      .def("__init__",
           [](StateEntry* self, const std::string& name, const std::string& dtype, const Ints& shape) {
             new (self) StateEntry{name, Meta{dtype_from_name(dtype), Shape(shape)}};
           })
      .def_ro("name", &StateEntry::name)
      .def_ro("rows", &StateEntry::row_count)
      .def_prop_ro("kind", [](const StateEntry& entry) { return static_cast<int>(entry.meta.kind); })
      .def_prop_ro("dtype", [](const StateEntry& entry) { return to_string(entry.meta.dtype); })
      .def_prop_ro("shape",
                   [](const StateEntry& entry) { return Ints(entry.meta.shape.begin(), entry.meta.shape.end()); });
  nb::class_<ClosableSnapshot>(module, "Snapshot")
      .def("entries", &ClosableSnapshot::entries, nb::rv_policy::copy)
      .def("next", &next_bytes)
      .def("pack", &ClosableSnapshot::pack)
      .def("mark_saved", &ClosableSnapshot::mark_saved, WhileUnlocked())
      .def("close", &ClosableSnapshot::close, WhileUnlocked());
  nb::class_<StateHolder>(module, "StateHolder")
      .def("holds", &StateHolder::holds)
      .def("assign", &assign)
      .def(
          "snapshot",
          [](StateHolder& holder, const Names& names, SnapshotKind kind) {
            const Unlocked unlocked;
            return new ClosableSnapshot(holder.snapshot(names, kind), kind);
          },
          nb::keep_alive<0, 1>());
  nb::class_<ScopeState, StateHolder>(module, "ScopeState").def(nb::init<Scope&>(), nb::keep_alive<1, 2>());
  nb::class_<JoinedState, StateHolder>(module, "JoinedState")
      .def(nb::init<StateHolder&, StateHolder&>(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>());
  module.def("table_accumulators", [](const Variable& table) { return HashTable::in(table).spec().state; });
  module.def(
      "table_difference",
      [](const Variable& left, const Variable& right) { return HashTable::in(left).difference(HashTable::in(right)); },
      WhileUnlocked());
  module.def("packed_width",
             [](const std::string& packing, int64_t width) { return packed_width(row_packing(packing), width); });
  module.def("fail_at_exit", &fail_at_exit);
}

}  // namespace oarlock::python
