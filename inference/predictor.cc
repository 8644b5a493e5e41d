#include "inference/include/oarlock/predictor.h"

#include "inference/model.h"

namespace oarlock {
namespace {

using inference::BadInput;

static_assert(static_cast<int>(ElementType::kFloat64) == static_cast<int>(DType::kFloat64) &&
              static_cast<int>(ElementType::kInt8) == static_cast<int>(DType::kInt8));

// Our own exception types are not exported.
template <class Call>
auto with_public_errors(const Call& call) {
  try {
    return call();
  } catch (const BadInput& error) {
    throw InputError(error.what());
  } catch (const Error& error) {
    throw PredictorError(error.what());
  }
}

std::vector<TensorInfo> describe(std::span<const inference::Port> ports) {
  std::vector<TensorInfo> infos;
  for (const inference::Port& port : ports) {
    const Meta& meta = port.meta;
    infos.push_back({port.name,
                     port.text ? ElementType::kString : static_cast<ElementType>(meta.dtype),
                     {meta.shape.begin(), meta.shape.end()},
                     meta.lod_level});
  }
  return infos;
}

inference::Value value_of(const NamedTensor& input) {
  if (input.type == ElementType::kString) {
    return {input.name,
            {},
            inference::Strings{inference::checked_shape(input.name, input.shape, input.strings.size()), input.strings}};
  }
  const DType dtype = dtype_from_code(static_cast<int>(input.type));
  inference::Value value{input.name, inference::tensor_of_bytes(input.name, dtype, input.shape, input.bytes)};
  if (!input.lod.empty()) value.tensor.set_lod(std::make_shared<const LodLevels>(input.lod));
  return value;
}

NamedTensor output_of(const std::string& name, const Tensor& tensor) {
  return {name,
          static_cast<ElementType>(tensor.dtype()),
          {tensor.shape().begin(), tensor.shape().end()},
          {tensor.bytes().begin(), tensor.bytes().end()},
          tensor.lod() ? *tensor.lod() : LodLevels()};
}

}  // namespace

struct Predictor::State {
  std::shared_ptr<const inference::Model> model;
  std::vector<TensorInfo> inputs = describe(model->inputs());
  std::vector<TensorInfo> outputs = describe(model->outputs());
};

Predictor::Predictor(const std::string& folder, const PredictorOptions& options) {
  with_public_errors([&] {
    const inference::ModelFiles files{folder, options.model_file, options.params_file};
    state_ = std::make_shared<State>(State{inference::Model::load(local_file_system(), files, {options.threads})});
  });
}

const std::vector<TensorInfo>& Predictor::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Predictor::outputs() const { return state_->outputs; }

std::vector<NamedTensor> Predictor::run(const std::vector<NamedTensor>& inputs) const {
  return with_public_errors([&] {
    std::vector<inference::Value> values;
    values.reserve(inputs.size());
    for (const NamedTensor& input : inputs) values.push_back(value_of(input));
    std::vector<Tensor> feeds = state_->model->feeds_from(std::move(values));
    std::vector<NamedTensor> results;
    for (const Tensor& result : state_->model->run(feeds))
      results.push_back(output_of(outputs()[results.size()].name, result));
    return results;
  });
}

}  // namespace oarlock
