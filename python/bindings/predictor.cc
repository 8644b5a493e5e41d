// A loaded model, for oarlock.fluid._predictor.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "inference/memory_files.h"
#include "inference/model.h"
#include "inference/run_gate.h"
#include "python/bindings/arrays.h"
#include "python/bindings/bytes.h"
#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

using namespace inference;

std::shared_ptr<Model> load(FileSystem& fs, const ModelFiles& files, const ModelOptions& options) {
  // Daemon threads may still be predicting when the interpreter is gone.
  [[maybe_unused]] static const int registered = Py_AtExit(stop_predictions);
  const Unlocked unlocked;
  return Model::load(fs, files, options);
}

std::shared_ptr<Model> from_files(const nb::bytes& folder, const nb::bytes& program, const nb::bytes& weights,
                                  int threads, bool optimize) {
  const ModelFiles files{string_of(folder), string_of(program), string_of(weights)};
  return load(local_file_system(), files, {threads, optimize});
}

std::shared_ptr<Model> from_memory(const nb::bytes& program, const nb::bytes& weights, int threads, bool optimize) {
  const auto fs = memory_files({{"program", view_of(program)}, {"params", view_of(weights)}});
  return load(*fs, {kMemoryFolder, "program", "params"}, {threads, optimize});
}

nb::list describe(std::span<const Port> ports) {
  nb::list described;
  for (const Port& port : ports) {
    const Ints shape(port.meta.shape.begin(), port.meta.shape.end());
    described.append(nb::make_tuple(port.name, port.text ? "str" : to_string(port.meta.dtype), shape));
  }
  return described;
}

// An input is (name, array or list of strings, offsets).
Value value_of(nb::handle input) {
  Value value{nb::cast<std::string>(input[0])};
  const nb::object data = input[1];
  if (nb::isinstance<nb::list>(data)) {
    value.strings = {{static_cast<int64_t>(nb::len(data))}, nb::cast<Names>(data)};
    return value;
  }
  try {
    copy_from_array(value.tensor, data);
  } catch (const Error& error) {
    fail<BadInput>("the input {} cannot be used: {}", quoted_name(value.name), error.what());
  }
  if (const nb::object lod = input[2]; nb::len(lod) > 0) {
    value.tensor.set_lod(std::make_shared<const LodLevels>(nb::cast<LodLevels>(lod)));
  }
  return value;
}

// An output is (array, offsets).
nb::list run(const Model& model, const nb::list& inputs) {
  std::vector<Value> values;
  values.reserve(inputs.size());
  for (const nb::handle input : inputs) values.push_back(value_of(input));
  std::vector<Tensor> results;
  {
    const Unlocked unlocked;
    std::vector<Tensor> feeds = model.feeds_from(std::move(values));
    results = model.run(feeds);
  }
  nb::list outputs;
  for (const Tensor& result : results) {
    outputs.append(nb::make_tuple(to_array(result), result.lod() ? *result.lod() : LodLevels()));
  }
  return outputs;
}

}  // namespace

void bind_predictor(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("from_files", &from_files)
      .def_static("from_memory", &from_memory)
      .def("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def("outputs", [](const Model& model) { return describe(model.outputs()); })
      .def("program_bytes", [](const Model& model) { return to_bytes(serialize(model.program()->program)); })
      .def("run", &run);
}

}  // namespace oarlock::python
