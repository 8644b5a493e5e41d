// A hash table in a scope, for oarlock.table.
#include "framework/hash_table.h"

#include <nanobind/stl/shared_ptr.h>

#include "python/bindings/arrays.h"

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

nb::object lookup(const HashTable& table, nb::handle array) {
  const Tensor ids = tensor_of(array);
  Tensor rows(DType::kFloat32, {ids.count(), table.spec().width});
  {
    const nb::gil_scoped_release unlocked;
    table.lookup(ids_in(ids), rows.mutable_data<float>(), false);
  }
  return to_array(rows);
}

void assign(HashTable& table, nb::handle id_array, nb::handle row_array) {
  const Tensor ids = tensor_of(id_array);
  const Tensor rows = tensor_of(row_array);
  require(rows.shape() == Shape{ids.count(), table.spec().width}, "{} ids cannot take the rows {}", ids.count(),
          rows.meta());
  const nb::gil_scoped_release unlocked;
  table.assign(ids_in(ids), rows.data<float>());
}

nb::tuple scan(const HashTable& table, int shard, int64_t position, int64_t limit) {
  std::vector<int64_t> found;
  std::vector<float> values;
  const int64_t next = table.scan(shard, position, limit, found, values);
  Tensor ids(DType::kInt64, {std::ssize(found)});
  Tensor rows(DType::kFloat32, {std::ssize(found), table.spec().width});
  std::ranges::copy(found, ids.mutable_data<int64_t>());
  std::ranges::copy(values, rows.mutable_data<float>());
  return nb::make_tuple(to_array(ids), to_array(rows), next);
}

}  // namespace

void bind_hash_table(nb::module_& module) {
  nb::class_<ShrinkRule>(module, "ShrinkRule")
      .def(nb::init<int64_t, float, float, float, float>(), "max_idle_steps"_a, "decay"_a, "min_score"_a,
           "show_weight"_a, "click_weight"_a);
  nb::class_<HashTable>(module, "HashTable")
      .def_static("of", [](const Variable& variable) { return HashTable::in(variable).shared_from_this(); })
      .def_prop_ro("width", [](const HashTable& table) { return table.spec().width; })
      .def_prop_ro("shards", [](const HashTable& table) { return table.spec().shards(); })
      .def("size", &HashTable::size)
      .def("bytes", &HashTable::bytes)
      .def("lookup", &lookup)
      .def("assign", &assign)
      .def("scan", &scan)
      .def("shrink", &HashTable::shrink, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace oarlock::python
