// Paddle Serving's requests carry no types or shapes, and a batch is a list of samples. The model's inputs fill the
// gaps.
#include <algorithm>

#include "inference/feed_check.h"
#include "serving/http_protocols.h"
#include "serving/json_input.h"
#include "serving/json_output.h"

namespace oarlock::serving {
namespace {

constexpr size_t kMostSamples = 65536;

// One sample's value for an input, with an axis for the batch or, if the input takes sequences, for their rows.
Value read_sample(const Port& port, Json data) {
  Value value = value_of_json(port.name, port.text ? std::nullopt : std::optional(port.meta.dtype), data);
  if (value.strings) return value;
  Tensor& tensor = value.tensor;
  const Shape& declared = port.meta.shape;
  if (tensor.shape().rank() == 1 && declared.rank() > 1) {
    Port one = port;
    if (port.meta.lod_level == 0 && declared[0] == kUnknown && std::ranges::count(declared, kUnknown) > 1)
      one.meta.shape[0] = 1;
    inference::unflatten(one, tensor);
  } else if (tensor.shape().rank() + 1 == declared.rank()) {
    Shape shape{1};
    for (const int64_t size : tensor.shape()) shape.push_back(size);
    tensor.reset(tensor.dtype(), shape);
  }
  return value;
}

// A lone sample may be a whole batch. Among several, another count would give the later ones their neighbours' answers.
void require_one_row_each(const Port& port, std::span<const Value> parts) {
  for (size_t i = 0; parts.size() > 1 && port.meta.lod_level == 0 && i < parts.size(); ++i) {
    const int64_t rows = parts[i].strings ? std::ssize(parts[i].strings->items) : parts[i].tensor.shape()[0];
    require<BadInput>(rows == 1, "sample {} has {} rows of the input '{}', but each of several samples must have one",
                      i, rows, port.name);
  }
}

Value join_strings(std::vector<Value>& parts) {
  Names items;
  for (Value& part : parts) {
    if (part.strings) std::ranges::move(part.strings->items, std::back_inserter(items));
  }
  return {parts.front().name, {}, inference::Strings{{std::ssize(items)}, std::move(items)}};
}

// Each part becomes a sequence, if the input takes them.
Value join_samples(const Port& port, std::vector<Value>& parts) {
  require_one_row_each(port, parts);
  if (port.text) return join_strings(parts);
  Shape shape = parts.front().tensor.shape();
  Ints offsets = {0};
  for (const Value& part : parts) {
    const Shape& other = part.tensor.shape();
    require<BadInput>(other.slice(1, other.rank()) == shape.slice(1, shape.rank()),
                      "the input '{}' is {} in the first sample, and {} in another", port.name, shape, other);
    offsets.push_back(offsets.back() + other[0]);
  }
  shape[0] = offsets.back();
  Value joined{port.name, parts.size() == 1 ? std::move(parts.front().tensor) : Tensor(port.meta.dtype, shape)};
  std::byte* to = joined.tensor.mutable_bytes().data();
  for (size_t i = 0; parts.size() > 1 && i < parts.size(); ++i) {
    to = std::copy_n(parts[i].tensor.bytes().data(), parts[i].tensor.byte_size(), to);
  }
  if (port.meta.lod_level > 0) joined.tensor.set_lod(std::make_shared<const LodLevels>(1, std::move(offsets)));
  return joined;
}

// The values of each key, over the samples. All samples must have the same keys.
std::map<std::string_view, std::vector<Json>> columns_of(JsonObject root) {
  std::map<std::string_view, std::vector<Json>> columns;
  size_t samples = 0;
  const auto add = [&](JsonObject sample, bool is_root) {
    require<BadInput>(++samples <= kMostSamples, "a request may have {} samples at most", kMostSamples);
    for (const auto [key, data] : sample) {
      if (is_root && key == "fetch") continue;
      std::vector<Json>& column = columns[key];
      column.push_back(data);
      if (column.size() > samples) fail<BadInput>("the input {} came twice", quoted_name(key));
      require_few_tensors(columns.size());
    }
    for (const auto& [key, column] : columns) {
      if (column.size() != samples) fail<BadInput>("the input {} is missing from some samples", quoted_name(key));
    }
  };
  const std::optional<Json> feed = member<Json>(root, "feed");
  if (!feed) {
    add(root, true);  // As Paddle Serving 0.2 has it.
  } else if (feed->is_object()) {
    add(as<JsonObject>(*feed, "feed"), false);
  } else {
    for (const Json sample : as<JsonArray>(*feed, "feed")) add(as<JsonObject>(sample, "each sample in feed"), false);
  }
  return columns;
}

Value read_column(std::span<const Port> ports, std::string_view key, const std::vector<Json>& column) {
  const auto port = std::ranges::find(ports, key, &Port::name);
  if (port != ports.end()) {
    std::vector<Value> parts;
    parts.reserve(column.size());
    for (const Json data : column) parts.push_back(read_sample(*port, data));
    return join_samples(*port, parts);
  }
  if (key.find(".lod") == std::string_view::npos) return {std::string(key)};  // The check of names refuses it.
  if (column.size() > 1) fail<BadInput>("offsets such as {} need the whole batch in one feed", quoted_name(key));
  return value_of_json(key, DType::kInt64, column.front());
}

Request read_request(std::span<const Port> ports, std::string_view json) {
  simdjson::dom::parser parser;
  const JsonObject root = parse_object(parser, json);
  Request request;
  for (const auto& [key, column] : columns_of(root)) request.inputs.push_back(read_column(ports, key, column));
  if (const std::optional<JsonArray> fetch = member<JsonArray>(root, "fetch")) {
    require_few_tensors(fetch->size());
    for (const Json name : *fetch) request.outputs.emplace_back(as<std::string_view>(name, "each name in fetch"));
  }
  return request;
}

}  // namespace

std::string paddle_prediction(ModelService& service, const std::shared_ptr<const Version>& version,
                              std::string_view json) {
  const Answer answer = service.infer(version, read_request(version->model->inputs(), json));
  std::string body = R"({"result":{)";
  for (const Value& output : answer.outputs) {
    body += (&output == answer.outputs.data() ? "" : ",") + json_string(output.name) + ":";
    append_json(body, output, Nesting::kByShape);
  }
  return body + "}}";
}

}  // namespace oarlock::serving
