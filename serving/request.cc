#include "serving/request.h"

#include <algorithm>
#include <cstring>

#include "io/file_system.h"

namespace oarlock::serving {
namespace {

struct Datatype {
  std::string_view name;
  DType dtype;
};

constexpr std::array<Datatype, 10> kDatatypes = {{
    {"FP32", DType::kFloat32},
    {"INT64", DType::kInt64},
    {"UINT64", DType::kInt64},
    {"INT32", DType::kInt32},
    {"FP64", DType::kFloat64},
    {"FP16", DType::kFloat16},
    {"INT16", DType::kInt16},
    {"INT8", DType::kInt8},
    {"UINT8", DType::kUInt8},
    {"BOOL", DType::kBool},
}};

Ints offsets_of(const Value& value) {
  const Tensor& tensor = value.tensor;
  if (value.strings || tensor.dtype() != DType::kInt64 || tensor.shape().rank() != 1) {
    fail<BadInput>("the input '{}' is {}, but sequence offsets are int64[-1]", value.name,
                   value.strings ? "strings" : to_string(tensor.meta()));
  }
  return {tensor.data<int64_t>(), tensor.data<int64_t>() + tensor.count()};
}

Names split_strings(std::string_view name, std::string_view bytes) {
  Names items;
  while (!bytes.empty()) {
    uint32_t size = 0;
    if (bytes.size() >= sizeof(size)) std::memcpy(&size, bytes.data(), sizeof(size));
    if (bytes.size() < sizeof(size) + size) fail<BadInput>("a string of the input {} is cut short", quoted_name(name));
    items.emplace_back(bytes.substr(sizeof(size), size));
    bytes.remove_prefix(sizeof(size) + size);
  }
  return items;
}

}  // namespace

void require_few_tensors(size_t count) {
  constexpr size_t kMost = 4096;
  require<BadInput>(count <= kMost, "a request may list {} inputs, and as many outputs, at most", kMost);
}

void require_supported(std::string_view parameter) {
  require<BadInput>(parameter != "shared_memory_region" && parameter != "classification",
                    "the parameter {} is not supported", parameter);
}

std::string offsets_name(const std::string& name, int level) {
  return level == 0 ? name + ".lod" : fmt::format("{}.lod{}", name, level);
}

std::vector<Port> with_offsets(std::span<const Port> ports) {
  std::vector<Port> all;
  for (const Port& port : ports) {
    all.push_back(port);
    for (int level = 0; level < port.meta.lod_level; ++level) {
      all.push_back({offsets_name(port.name, level), {DType::kInt64, {kUnknown}}});
    }
  }
  return all;
}

void attach_offsets(std::span<const Port> ports, std::vector<Value>& inputs) {
  if (std::ranges::equal(inputs, ports, {}, &Value::name, &Port::name)) return;
  for (const Port& port : ports) {
    LodLevels levels;
    while (levels.size() <= Shape::kMaxRank) {
      const std::string name = offsets_name(port.name, static_cast<int>(levels.size()));
      const auto found = std::ranges::find(inputs, name, &Value::name);
      if (found == inputs.end() || std::ranges::find(ports, name, &Port::name) != ports.end()) break;
      levels.push_back(offsets_of(*found));
      inputs.erase(found);
    }
    const auto owner = std::ranges::find(inputs, port.name, &Value::name);
    if (levels.empty() || owner == inputs.end()) continue;
    require<BadInput>(!owner->strings, "the input '{}' holds strings, which take no offsets", port.name);
    owner->tensor.set_lod(std::make_shared<const LodLevels>(std::move(levels)));
  }
}

std::string_view datatype_of(DType dtype) { return std::ranges::find(kDatatypes, dtype, &Datatype::dtype)->name; }

DType dtype_of_input(std::string_view name, std::string_view datatype) {
  const auto found = std::ranges::find(kDatatypes, datatype, &Datatype::name);
  if (found != kDatatypes.end()) return found->dtype;
  std::string known;
  for (const Datatype& each : kDatatypes) known += fmt::format("{}, ", each.name);
  fail<BadInput>("the input {} has the datatype {}, which is none of {}{}", quoted_name(name), quoted_name(datatype),
                 known, kTextType);
}

Value value_of_bytes(std::string_view name, std::string_view datatype, std::span<const int64_t> sizes,
                     std::string_view bytes) {
  Value value{std::string(name)};
  if (datatype == kTextType) {
    Names items = split_strings(name, bytes);
    value.strings = {inference::checked_shape(name, sizes, items.size()), std::move(items)};
  } else {
    value.tensor = inference::tensor_of_bytes(name, dtype_of_input(name, datatype), sizes, bytes_of(bytes));
  }
  return value;
}

}  // namespace oarlock::serving
