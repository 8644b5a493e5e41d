#include "serving/datatypes.h"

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
