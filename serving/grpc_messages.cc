#include "serving/grpc_messages.h"

#include <algorithm>
#include <utility>

#include "serving/datatypes.h"
#include "serving/offsets.h"

namespace oarlock::serving {
namespace {

using google::protobuf::RepeatedField;
using google::protobuf::RepeatedPtrField;
using Input = wire::ModelInferRequest::InferInputTensor;

void refuse_extensions(const RepeatedPtrField<wire::Parameter>& parameters) {
  for (const wire::Parameter& parameter : parameters) require_supported(parameter.key());
}

std::span<const int64_t> sizes_of(const Input& input) {
  return {input.shape().data(), static_cast<size_t>(input.shape_size())};
}

// The small integer types travel in 32 bits.
template <class T, class Carrier>
Tensor tensor_of(const Input& input, const RepeatedField<Carrier>& elements) {
  Tensor tensor(dtype_of<T>(), inference::checked_shape(input.name(), sizes_of(input), elements.size()));
  T* values = tensor.mutable_data<T>();
  for (const Carrier element : elements) {
    if constexpr (sizeof(T) < sizeof(Carrier)) {
      if (!std::in_range<T>(element))
        fail<BadInput>("the input {} holds {}, which is no {}", quoted_name(input.name()), element, tensor.dtype());
    }
    *values++ = static_cast<T>(element);
  }
  return tensor;
}

Tensor tensor_of_contents(const Input& input) {
  const wire::InferTensorContents& contents = input.contents();
  if (input.datatype() == "UINT64") return tensor_of<int64_t>(input, contents.uint64_contents());
  switch (dtype_of_input(input.name(), input.datatype())) {
    case DType::kFloat32:
      return tensor_of<float>(input, contents.fp32_contents());
    case DType::kFloat64:
      return tensor_of<double>(input, contents.fp64_contents());
    case DType::kInt64:
      return tensor_of<int64_t>(input, contents.int64_contents());
    case DType::kInt32:
      return tensor_of<int32_t>(input, contents.int_contents());
    case DType::kInt16:
      return tensor_of<int16_t>(input, contents.int_contents());
    case DType::kInt8:
      return tensor_of<int8_t>(input, contents.int_contents());
    case DType::kUInt8:
      return tensor_of<uint8_t>(input, contents.uint_contents());
    case DType::kBool:
      return tensor_of<bool>(input, contents.bool_contents());
    case DType::kFloat16:
      break;
  }
  fail<BadInput>("the input {} is float16, which travels only in raw_input_contents", quoted_name(input.name()));
}

Value value_of_contents(const Input& input) {
  if (input.datatype() != kTextType) return {input.name(), tensor_of_contents(input)};
  const auto& items = input.contents().bytes_contents();
  const Shape shape = inference::checked_shape(input.name(), sizes_of(input), items.size());
  return {input.name(), {}, inference::Strings{shape, {items.begin(), items.end()}}};
}

Request read_request(const wire::ModelInferRequest& message) {
  require_few_tensors(std::max(message.inputs_size(), message.outputs_size()));
  const auto& raw = message.raw_input_contents();
  require<BadInput>(raw.empty() || raw.size() == message.inputs_size(),
                    "there are {} inputs, but {} raw_input_contents", message.inputs_size(), raw.size());
  Request request;
  for (int i = 0; i < message.inputs_size(); ++i) {
    const Input& input = message.inputs(i);
    refuse_extensions(input.parameters());
    request.inputs.push_back(raw.empty() ? value_of_contents(input)
                                         : value_of_bytes(input.name(), input.datatype(), sizes_of(input), raw[i]));
  }
  for (const auto& output : message.outputs()) {
    refuse_extensions(output.parameters());
    request.outputs.push_back(output.name());
  }
  return request;
}

template <class Message>
void describe(Message& message, const std::string& name, std::string_view datatype, const Shape& shape) {
  message.set_name(name);
  message.set_datatype(std::string(datatype));
  message.mutable_shape()->Add(shape.begin(), shape.end());
}

}  // namespace

void model_infer(ModelService& service, const wire::ModelInferRequest& request, wire::ModelInferResponse& response) {
  const Clock::time_point start = Clock::now();
  const auto version = service.find(request.model_name(), request.model_version());
  const Answer answer = service.infer(version, read_request(request));
  response.set_model_name(service.name());
  response.set_model_version(std::to_string(answer.version));
  response.set_id(request.id());
  for (const Value& output : answer.outputs) {
    describe(*response.add_outputs(), output.name, datatype_of(output.tensor.dtype()), output.tensor.shape());
    response.add_raw_output_contents(output.tensor.bytes().data(), output.tensor.byte_size());
  }
  service.report_success("grpc", start);
}

void model_metadata(ModelService& service, const wire::ModelMetadataRequest& request,
                    wire::ModelMetadataResponse& response) {
  const auto version = service.find(request.name(), request.version());
  response.set_name(service.name());
  response.add_versions(std::to_string(version->number));
  response.set_platform(kPlatform);
  for (const Port& port : with_offsets(version->model->inputs()))
    describe(*response.add_inputs(), port.name, datatype_of(port), port.meta.shape);
  for (const Port& port : with_offsets(version->outputs))
    describe(*response.add_outputs(), port.name, datatype_of(port), port.meta.shape);
}

}  // namespace oarlock::serving
