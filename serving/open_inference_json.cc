#include <algorithm>

#include "serving/datatypes.h"
#include "serving/http_protocols.h"
#include "serving/json_input.h"
#include "serving/json_output.h"
#include "serving/offsets.h"

namespace oarlock::serving {
namespace {

template <class T>
T required(JsonObject input, std::string_view key) {
  const std::optional<T> value = member<T>(input, key);
  if (!value) fail<BadInput>("\"{}\" is missing", key);
  return *value;
}

template <class T>
std::optional<T> parameter(JsonObject object, std::string_view key) {
  const std::optional<JsonObject> parameters = member<JsonObject>(object, "parameters");
  return parameters ? member<T>(*parameters, key) : std::nullopt;
}

void refuse_extensions(JsonObject tensor) {
  if (const std::optional<JsonObject> parameters = member<JsonObject>(tensor, "parameters")) {
    for (const auto parameter : *parameters) require_supported(parameter.key);
  }
}

JsonArray tensor_list(JsonArray list) {
  require_few_tensors(list.size());
  return list;
}

struct InputHead {
  std::string_view datatype;
  Ints sizes;
  std::optional<uint64_t> binary_size;
  std::optional<Json> data;
};

InputHead read_head(JsonObject input, std::string_view name) try {
  refuse_extensions(input);
  InputHead head{required<std::string_view>(input, "datatype"),
                 {},
                 parameter<uint64_t>(input, "binary_data_size"),
                 member<Json>(input, "data")};
  for (const Json size : required<JsonArray>(input, "shape"))
    head.sizes.push_back(as<int64_t>(size, "each size in its shape"));
  require<BadInput>(head.data.has_value() != head.binary_size.has_value(),
                    "it needs either data or a binary_data_size");
  return head;
} catch (const BadInput& error) {
  fail<BadInput>("in the input {}: {}", quoted_name(name), error.what());
}

Value read_input(JsonObject input, std::string_view& binary) {
  const auto name = required<std::string_view>(input, "name");
  const auto [datatype, sizes, binary_size, data] = read_head(input, name);
  if (!data) {
    const size_t size = binary_size.value_or(0);
    if (size > binary.size()) {
      fail<BadInput>("the input {} has the binary_data_size {}, but {} bytes are left after the JSON",
                     quoted_name(name), size, binary.size());
    }
    const std::string_view bytes = binary.substr(0, size);
    binary.remove_prefix(size);
    return value_of_bytes(name, datatype, sizes, bytes);
  }
  Value value =
      value_of_json(name, datatype == kTextType ? std::nullopt : std::optional(dtype_of_input(name, datatype)), *data);
  const Shape nested = value.strings ? value.strings->shape : value.tensor.shape();
  const Shape shape = inference::checked_shape(name, sizes, nested.count());
  if (nested.rank() > 1 && nested != shape) {
    fail<BadInput>("the input {} has the shape {}, but its data is nested as {}", quoted_name(name), shape, nested);
  }
  if (value.strings) {
    value.strings->shape = shape;
  } else {
    value.tensor.reset(value.tensor.dtype(), shape);
  }
  return value;
}

// Which outputs are to travel as binary data. Offsets that come unasked do as the request's default says.
struct BinaryChoice {
  bool by_default = false;
  std::map<std::string, bool> by_name;

  bool operator()(const std::string& name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? by_default : found->second;
  }
};

Request read_request(std::string_view json, std::string_view binary, BinaryChoice& choice) {
  simdjson::dom::parser parser;
  const JsonObject root = parse_object(parser, json);
  Request request{std::string(member<std::string_view>(root, "id").value_or(""))};
  for (const Json input : tensor_list(required<JsonArray>(root, "inputs"))) {
    request.inputs.push_back(read_input(as<JsonObject>(input, "each input"), binary));
  }
  require<BadInput>(binary.empty(), "{} bytes after the JSON belong to no input", binary.size());
  choice.by_default = parameter<bool>(root, "binary_data_output").value_or(false);
  const std::optional<JsonArray> outputs = member<JsonArray>(root, "outputs");
  if (!outputs) return request;
  for (const Json each : tensor_list(*outputs)) {
    const auto output = as<JsonObject>(each, "each output");
    refuse_extensions(output);
    const std::string& name = request.outputs.emplace_back(required<std::string_view>(output, "name"));
    choice.by_name[name] = parameter<bool>(output, "binary_data").value_or(choice.by_default);
  }
  return request;
}

// An object, left open.
std::string tensor_head(const std::string& name, std::string_view datatype, const Shape& shape) {
  return fmt::format(R"({{"name":{},"datatype":"{}","shape":{})", json_string(name), datatype, shape);
}

std::string describe(std::span<const Port> ports) {
  std::string json;
  for (const Port& port : with_offsets(ports)) {
    json += (json.empty() ? "" : ",") + tensor_head(port.name, datatype_of(port), port.meta.shape) + "}";
  }
  return "[" + json + "]";
}

}  // namespace

HttpBody open_inference(ModelService& service, const std::shared_ptr<const Version>& version, std::string_view json,
                        std::string_view binary) {
  BinaryChoice is_binary;
  Request request = read_request(json, binary, is_binary);
  const std::string id = request.id.empty() ? "" : fmt::format(R"("id":{},)", json_string(request.id));
  const Answer answer = service.infer(version, std::move(request));

  HttpBody body{fmt::format(R"({{"model_name":{},"model_version":"{}",{}"outputs":[)", json_string(service.name()),
                            answer.version, id)};
  for (const Value& output : answer.outputs) {
    if (&output != answer.outputs.data()) body.bytes += ',';
    body.bytes += tensor_head(output.name, datatype_of(output.tensor.dtype()), output.tensor.shape());
    if (is_binary(output.name)) {
      body.bytes += fmt::format(R"(,"parameters":{{"binary_data_size":{}}})", output.tensor.byte_size());
    } else {
      append_json(body.bytes += R"(,"data":)", output, Nesting::kFlat);
    }
    body.bytes += '}';
  }
  body.bytes += "]}";
  for (const Value& output : answer.outputs) {
    if (!is_binary(output.name)) continue;
    if (!body.json_size) body.json_size = body.bytes.size();
    body.bytes.append(reinterpret_cast<const char*>(output.tensor.bytes().data()), output.tensor.byte_size());
  }
  return body;
}

std::string server_metadata() {
  return fmt::format(R"({{"name":"{}","version":"{}","extensions":["{}"]}})", kServerName, server_version(),
                     kExtension);
}

std::string model_metadata(const std::string& name, const Version& version) {
  return fmt::format(R"({{"name":{},"versions":["{}"],"platform":"{}","inputs":{},"outputs":{}}})", json_string(name),
                     version.number, kPlatform, describe(version.model->inputs()), describe(version.outputs));
}

}  // namespace oarlock::serving
