// py_func: an op whose kernel is a Python function. Only this module has it, so the binaries refuse it by name.
#include "framework/op.h"
#include "python/bindings/arrays.h"
#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

struct PythonFunction {
  // A shape rule cannot see what its outputs are declared as, so the layer repeats that here.
  static constexpr auto schema =
      "py_func(X: any[]?, forward_callable_id: int, process: string = \"\", out_dtypes: ints = [], out_ranks: ints = "
      "[], "
      "out_sizes: longs = [], out_lod_levels: ints = [], backward_callable_id: int = -1, "
      "backward_skips: ints = []) -> Out[]";
  static constexpr OpTraits traits{.host = true, .effects = true};

  static void infer(MetaList /*inputs*/, int64_t /*id*/, const std::string& /*process*/, const Ints& dtypes,
                    const Ints& ranks, const Ints& sizes, const Ints& lod_levels, Results& results) {
    require(ranks.size() == dtypes.size() && lod_levels.size() == dtypes.size(), "the outputs are ill described");
    auto size = sizes.begin();
    for (size_t i = 0; i < dtypes.size(); ++i) {
      require(ranks[i] >= 0 && ranks[i] <= sizes.end() - size, "the outputs are ill described");
      results.push_back(
          {dtype_from_code(dtypes[i]), Shape(std::span(size, ranks[i])), static_cast<int>(lod_levels[i])});
      size += ranks[i];
    }
  }

  static void grad(Gradient& g) {
    const auto id = g.attribute_as<int64_t>("backward_callable_id");
    if (id < 0 || !g.has("X")) return;
    Names given = g.values("X");
    std::ranges::copy(g.values("Out"), std::back_inserter(given));
    const Ints& skipped = g.attribute_as<Ints>("backward_skips");
    Names arguments;
    for (size_t i = 0; i < given.size(); ++i) {
      if (std::ranges::count(skipped, i) == 0) arguments.push_back(given[i]);
    }
    std::ranges::copy(g.of_all("Out"), std::back_inserter(arguments));
    const Attributes attributes = {{"callable_id", id}, {"process", g.attribute("process")}};
    g.set_all("X", g.op_outputs("py_func_backward", {arguments, g.values("X")}, attributes, g.values("X").size()));
  }

  // Gives a list of results.
  static nb::object call(VariableList inputs, int64_t id, const std::string& process) {
    nb::list tensors;
    for (const Variable* input : inputs) {
      require(input->kind() == VarKind::kTensor, "py_func takes dense tensors, not {}", input->meta());
      Tensor copy;
      copy.copy_from(input->tensor());
      tensors.append(nb::cast(std::move(copy)));
    }
    try {
      return nb::module_::import_("oarlock.fluid.layers._python").attr("call")(process.c_str(), id, tensors);
    } catch (nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      fail("py_func's function failed:\n{}", error.what());
    }
  }

  static void store(nb::handle value, Tensor& tensor) {
    nb::isinstance<Tensor>(value) ? tensor.copy_from(nb::cast<const Tensor&>(value)) : copy_from_array(tensor, value);
    if (tensor.lod()) check_lod(*tensor.lod(), tensor.meta().dim(0));
  }

  template <class Device, class T>
  static void run(VariableList inputs, int64_t id, const std::string& process, const Ints& dtypes,
                  const Ints& /*ranks*/, const Ints& /*sizes*/, const Ints& /*levels*/, int64_t /*backward*/,
                  const Ints& /*skips*/, VariableList outputs) {
    with_gil([&] {
      const nb::object results = call(inputs, id, process);
      require(outputs.empty() || nb::len(results) == outputs.size(), "the function gave {} results for {} outputs",
              nb::len(results), outputs.size());
      for (size_t i = 0; i < outputs.size(); ++i) {
        require(!results[i].is_none(), "the function gave None for output {}", i);
        store(results[i], outputs[i]->dense());
        require(outputs[i]->meta().dtype == dtype_from_code(dtypes[i]),
                "the function gave {} for output {}, which is {}", outputs[i]->meta(), i, dtype_from_code(dtypes[i]));
      }
    });
  }
};

OARLOCK_REGISTER_OP(PythonFunction, float, double, int32_t, int64_t, uint8_t, bool);

struct Backward {
  static constexpr auto schema =
      "py_func_backward(Arguments: any[], X: any[], callable_id: int, process: string) -> Out[]";
  static constexpr OpTraits traits{.host = true};
  static void infer(MetaList /*arguments*/, MetaList inputs, Results& results) {
    for (const Meta* input : inputs) results.push_back(*input);
  }
  template <class Device, class T>
  static void run(VariableList arguments, VariableList inputs, int64_t id, const std::string& process,
                  VariableList outputs) {
    with_gil([&] {
      const nb::object results = PythonFunction::call(arguments, id, process);
      require(nb::len(results) == outputs.size(), "the backward function gave {} gradients for {} inputs",
              nb::len(results), outputs.size());
      for (size_t i = 0; i < outputs.size(); ++i) {
        Tensor& gradient = outputs[i]->dense();
        const Meta& input = inputs[i]->meta();
        if (results[i].is_none()) {
          std::ranges::fill(gradient.mutable_bytes(), std::byte{0});
          continue;
        }
        PythonFunction::store(results[i], gradient);
        require(gradient.dtype() == input.dtype && gradient.shape() == input.shape,
                "the backward function gave {} as the gradient of input {}, which is {}", gradient.meta(), i, input);
        gradient.set_lod(input.lod);
      }
    });
  }
};
OARLOCK_REGISTER_OP(Backward, float, double, int32_t, int64_t, uint8_t, bool);

}  // namespace
}  // namespace oarlock::python
