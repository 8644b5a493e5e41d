// Scopes, their variables and tensors, under Fluid's method names.
#include "framework/scope.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "framework/program.h"
#include "python/bindings/arrays.h"

namespace oarlock::python {
namespace {

using namespace nb::literals;

struct SelectedRows {
  Variable* variable;
};

LodLevels offsets_of(const Tensor& tensor) { return tensor.lod() ? *tensor.lod() : LodLevels{}; }

void set_offsets(Tensor& tensor, LodLevels levels) {
  // The rows may be set later, so the last level is held only against itself here. A run checks the rest.
  if (!levels.empty()) check_lod(levels, levels.back().empty() ? 0 : levels.back().back());
  tensor.set_lod(std::make_shared<const LodLevels>(std::move(levels)));
}

LodLevels lengths_of(const Tensor& tensor) {
  LodLevels levels = offsets_of(tensor);
  for (Ints& level : levels) {
    std::adjacent_difference(level.begin(), level.end(), level.begin());
    level.erase(level.begin());
  }
  return levels;
}

void set_lengths(Tensor& tensor, LodLevels levels) {
  for (Ints& level : levels) {
    int64_t total = 0;
    for (int64_t& length : level) {
      require(length >= 0 && !__builtin_add_overflow(total, length, &total), "a sequence cannot have the length {}",
              length);
      length = total;
    }
    level.insert(level.begin(), 0);
  }
  set_offsets(tensor, std::move(levels));
}

bool has_valid_lengths(const Tensor& tensor) {
  return !tensor.lod() || (tensor.shape().rank() > 0 && tensor.lod()->back().back() == tensor.shape()[0]);
}

Ints dims_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

int64_t checked_index(const Tensor& tensor, int64_t index) {
  require(index >= 0 && index < tensor.count(), "{} has no element {}", tensor.meta(), index);
  return index;
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "LoDTensor")
      .def(nb::init<>())
      .def(
          "set",
          [](Tensor& tensor, nb::handle array, nb::handle /*place*/, bool /*zero_copy*/) {
            Lod lod = tensor.lod();
            copy_from_array(tensor, array);
            tensor.set_lod(std::move(lod));
          },
          "array"_a, "place"_a = nb::none(), "zero_copy"_a = false)
      .def(
          "__array__",
          [](const Tensor& tensor, nb::handle dtype, nb::handle /*copy*/) {
            const nb::object array = to_array(tensor);
            return dtype.is_none() ? array : array.attr("astype")(dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("shape", &dims_of)
      .def("_get_dims", &dims_of)
      .def("_dtype", [](const Tensor& tensor) { return static_cast<int>(tensor.dtype()); })
      .def("_is_initialized", &Tensor::initialized)
      .def("_get_float_element",
           [](const Tensor& tensor, int64_t index) { return tensor.data<float>()[checked_index(tensor, index)]; })
      .def("_get_double_element",
           [](const Tensor& tensor, int64_t index) { return tensor.data<double>()[checked_index(tensor, index)]; })
      .def("lod", &offsets_of)
      .def("set_lod", &set_offsets, "lod"_a)
      .def("recursive_sequence_lengths", &lengths_of)
      .def("set_recursive_sequence_lengths", &set_lengths, "recursive_sequence_lengths"_a)
      .def("has_valid_recursive_sequence_lengths", &has_valid_lengths)
      .def("__repr__", [](const Tensor& tensor) {
        return fmt::format("LoDTensor({}, {})", tensor.meta(), nb::str(to_array(tensor)).c_str());
      });
}

void bind_variable(nb::module_& module) {
  nb::class_<SelectedRows>(module, "SelectedRows")
      .def("rows", [](SelectedRows self) { return Ints(self.variable->ids().begin(), self.variable->ids().end()); })
      .def("height", [](SelectedRows self) { return self.variable->meta().shape[0]; })
      .def("get_tensor", [](SelectedRows self) {
        Tensor values;  // A copy, since another shape would no longer fit the ids.
        values.copy_from(self.variable->tensor());
        return values;
      });
  nb::class_<Variable>(module, "Variable")
      .def("_is_initialized", &Variable::initialized)
      .def("_kind", [](const Variable& variable) { return static_cast<int>(variable.kind()); })
      .def(
          "get_tensor",
          [](Variable& variable) -> Tensor& {
            require(variable.kind() == VarKind::kTensor, "this variable is {}, not a dense tensor", variable.meta());
            return variable.tensor();
          },
          nb::rv_policy::reference_internal)
      .def(
          "get_selected_rows",
          [](Variable& variable) {
            require(variable.kind() == VarKind::kRows, "this variable is {}, not sparse rows", variable.meta());
            return SelectedRows{&variable};
          },
          nb::keep_alive<0, 1>());
}

}  // namespace

void bind_scope(nb::module_& module) {
  bind_tensor(module);
  bind_variable(module);
  nb::class_<Scope>(module, "Scope", nb::is_weak_referenceable())
      .def(nb::init<>())
      .def("var", &Scope::var, "name"_a, nb::rv_policy::reference_internal)
      .def("find_var", &Scope::find, "name"_a, nb::rv_policy::reference_internal)
      .def("local_var_names", &Scope::names)
      .def("_progress",
           [](const Scope& scope) {
             const Progress progress = scope.progress();
             return std::tuple(progress.steps, progress.draws, progress.seed);
           })
      .def("_set_progress", [](Scope& scope, int64_t steps, int64_t draws, uint64_t seed) {
        scope.set_progress({steps, draws, seed});
      });
}

}  // namespace oarlock::python
