#include "serving/json_output.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "serving/datatypes.h"

namespace oarlock::serving {
namespace {

template <class T>
void append_element(std::string& json, T value) {
  if constexpr (std::is_same_v<T, bool>) {
    json += value ? "true" : "false";
  } else if (!std::isfinite(static_cast<double>(value))) {
    json += "null";
  } else {
    std::array<char, 32> digits;
    const std::string_view text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
    json += text;
    // Readers take a number without a point for an integer.
    if (std::is_floating_point_v<T> && text.find_first_of(".e") == std::string_view::npos) json += ".0";
  }
}

template <class T>
const T* append_lists(std::string& json, const T* values, const Shape& shape, int axis = 0) {
  json += '[';
  for (int64_t i = 0; i < shape[axis]; ++i) {
    if (i > 0) json += ',';
    if (axis + 1 < shape.rank()) {
      values = append_lists(json, values, shape, axis + 1);
    } else {
      append_element(json, *values++);
    }
  }
  json += ']';
  return values;
}

}  // namespace

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void append_json(std::string& json, const Value& output, Nesting nesting) {
  const Tensor& tensor = output.tensor;
  const bool flat = nesting == Nesting::kFlat || tensor.shape().rank() == 0 || tensor.count() == 0;
  const Shape shape = flat ? Shape{tensor.count()} : tensor.shape();
  if (!visit_element_type(tensor.dtype(), [&]<class T>(T) { append_lists(json, tensor.data<T>(), shape); })) {
    fail<BadInput>("the output '{}' is float16, which travels only as binary data", output.name);
  }
}

}  // namespace oarlock::serving
