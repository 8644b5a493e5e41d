// A hash table in a scope or on the servers, for oarlock.table.
#include "framework/hash_table.h"

#include <nanobind/stl/shared_ptr.h>

#include "distributed/remote_table.h"
#include "python/bindings/arrays.h"
#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

using namespace nb::literals;

Tensor tensor_of(nb::handle array) {
  Tensor tensor;
  copy_from_array(tensor, array);
  return tensor;
}

std::span<const int64_t> ids_in(const Tensor& tensor) {
  return {tensor.data<int64_t>(), static_cast<size_t>(tensor.count())};
}

template <class Table>
nb::object lookup(const Table& table, nb::handle array) {
  const Tensor ids = tensor_of(array);
  Tensor rows(DType::kFloat32, {ids.count(), table.spec().width});
  {
    const Unlocked unlocked;
    table.lookup(ids_in(ids), rows.mutable_data<float>(), false);
  }
  return to_array(rows);
}

template <class Table>
void assign(Table& table, nb::handle id_array, nb::handle row_array) {
  const Tensor ids = tensor_of(id_array);
  const Tensor rows = tensor_of(row_array);
  require(rows.shape() == Shape{ids.count(), table.spec().width}, "{} ids cannot take the rows {}", ids.count(),
          rows.meta());
  const Unlocked unlocked;
  table.assign(ids_in(ids), rows.data<float>());
}

template <class Table>
nb::tuple scan(const Table& table, int shard, int64_t position, int64_t limit) {
  std::vector<int64_t> found;
  std::vector<float> values;
  int64_t next = 0;
  {
    const Unlocked unlocked;
    next = table.scan(shard, position, limit, found, values);
  }
  Tensor ids(DType::kInt64, {std::ssize(found)});
  Tensor rows(DType::kFloat32, {std::ssize(found), table.spec().width});
  std::ranges::copy(found, ids.mutable_data<int64_t>());
  std::ranges::copy(values, rows.mutable_data<float>());
  return nb::make_tuple(to_array(ids), to_array(rows), next);
}

template <class Table>
nb::class_<Table> bind_table(nb::module_& module, const char* name) {
  return nb::class_<Table>(module, name)
      .def_prop_ro("width", [](const Table& table) { return table.spec().width; })
      .def_prop_ro("shards", [](const Table& table) { return table.spec().shards(); })
      .def_prop_ro("scored", [](const Table& table) { return table.spec().scored; })
      .def("size", &Table::size, WhileUnlocked())
      .def("lookup", &lookup<Table>)
      .def("assign", &assign<Table>)
      .def("scan", &scan<Table>)
      .def("shrink", &Table::shrink, WhileUnlocked());
}

}  // namespace

void bind_hash_table(nb::module_& module) {
  nb::class_<ShrinkRule>(module, "ShrinkRule")
      .def(nb::init<int64_t, float, float, float, float>(), "max_idle_steps"_a, "decay"_a, "min_score"_a,
           "show_weight"_a, "click_weight"_a);
  bind_table<HashTable>(module, "HashTable")
      .def_static("of", [](const Variable& variable) { return HashTable::in(variable).shared_from_this(); })
      .def("bytes", &HashTable::bytes);
  bind_table<RemoteTable>(module, "RemoteTable");
}

}  // namespace oarlock::python
