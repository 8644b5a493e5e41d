#include "serving/json_input.h"

#include <cmath>
#include <limits>

#include "serving/datatypes.h"

namespace oarlock::serving {
namespace {

// `size` stops counting at 2^24 - 1.
int64_t length_of(JsonArray list) {
  return list.size() < 0xffffff ? static_cast<int64_t>(list.size()) : std::distance(list.begin(), list.end());
}

Shape shape_of_first_elements(std::string_view name, Json data) {
  Shape shape;
  for (JsonArray list; data.get(list) == simdjson::SUCCESS; data = *list.begin()) {
    if (shape.rank() == Shape::kMaxRank)
      fail<BadInput>("the input {} has more than {} axes", quoted_name(name), Shape::kMaxRank);
    shape.push_back(length_of(list));
    if (list.size() == 0) break;
  }
  return shape;
}

// Looks at the lists alone, so that a ragged input is refused before memory is taken for the shape of its first row.
bool has_shape(Json data, const Shape& shape, int axis) {
  JsonArray list;
  if (axis == shape.rank()) return true;
  if (data.get(list) != simdjson::SUCCESS || length_of(list) != shape[axis]) return false;
  if (axis + 1 == shape.rank()) return true;
  for (const Json item : list) {
    if (!has_shape(item, shape, axis + 1)) return false;
  }
  return true;
}

template <class Visit>
void for_each_element(Json data, int rank, const Visit& visit) {
  if (rank == 0) return visit(data);
  const JsonArray list = data.get_array().value_unsafe();
  for (const Json item : list) rank == 1 ? visit(item) : for_each_element(item, rank - 1, visit);
}

bool read_integer(Json json, int64_t& value, bool any_bits) {
  constexpr double kExact = 9007199254740992;  // 2^53: beyond it, a number with a point has lost digits.
  if (json.get(value) == simdjson::SUCCESS) return true;
  if (uint64_t bits = 0; json.get(bits) == simdjson::SUCCESS) {
    value = static_cast<int64_t>(bits);
    return any_bits;
  }
  double number = 0;
  if (json.get(number) != simdjson::SUCCESS || std::abs(number) >= kExact || number != std::floor(number)) return false;
  value = static_cast<int64_t>(number);
  return true;
}

template <class T>
bool read_element(Json json, T& value) {
  if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, double>) {
    return json.get(value) == simdjson::SUCCESS;
  } else if constexpr (std::is_same_v<T, float>) {
    constexpr double kRoundsToInfinity = 0x1.ffffffp127;
    double number = 0;
    if (json.get(number) != simdjson::SUCCESS || std::abs(number) >= kRoundsToInfinity) return false;
    value = static_cast<float>(number);
    return true;
  } else {
    int64_t number = 0;
    if (!read_integer(json, number, std::is_same_v<T, int64_t>) || !std::in_range<T>(number)) return false;
    value = static_cast<T>(number);
    return true;
  }
}

[[noreturn]] void refuse_element(std::string_view name, int64_t index, Json json, const std::string& wanted) {
  const std::string came = json.is_array()    ? "a list"
                           : json.is_object() ? "an object"
                                              : quoted_name(simdjson::minify(json));
  fail<BadInput>("element {} of the input {} is {}, which is no {}", index, quoted_name(name), came, wanted);
}

template <class T>
void fill(std::string_view name, Json data, int rank, Tensor& tensor) {
  T* values = tensor.mutable_data<T>();
  int64_t index = 0;
  for_each_element(data, rank, [&](Json json) {
    if (!read_element(json, values[index])) refuse_element(name, index, json, to_string(tensor.dtype()));
    ++index;
  });
}

Names strings_of(std::string_view name, Json data, int rank) {
  Names items;
  for_each_element(data, rank, [&](Json json) {
    if (json.is_array() || json.is_object()) refuse_element(name, std::ssize(items), json, "string");
    if (json.is_string()) {
      items.emplace_back(json.get_string().value_unsafe());
    } else if (json.type() == simdjson::dom::element_type::DOUBLE) {
      items.push_back(fmt::format("{}", json.get_double().value_unsafe()));
    } else {
      items.push_back(json.is_null() ? "" : simdjson::minify(json));
    }
  });
  return items;
}

}  // namespace

JsonObject parse_object(simdjson::dom::parser& parser, std::string_view text) {
  require<BadInput>(!text.empty(), "the request has no JSON");
  Json root;
  simdjson::error_code error = parser.allocate(text.size(), kMostNesting + 1);
  if (error == simdjson::SUCCESS) error = parser.parse(text.data(), text.size()).get(root);
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  require<BadInput>(error != simdjson::DEPTH_ERROR, "the JSON is nested more than {} deep", kMostNesting);
  require<BadInput>(error == simdjson::SUCCESS, "the request is not JSON: {}", simdjson::error_message(error));
  return as<JsonObject>(root, "the request");
}

Value value_of_json(std::string_view name, std::optional<DType> dtype, Json data) {
  const Shape nested = shape_of_first_elements(name, data);
  if (!has_shape(data, nested, 0)) {
    fail<BadInput>("the input {} starts like an array of {}, but its lists differ in length or depth",
                   quoted_name(name), nested);
  }
  const int rank = nested.rank();
  const Shape shape = rank == 0 ? Shape{1} : nested;
  Value value{std::string(name)};
  if (!dtype) {
    value.strings = {shape, strings_of(name, data, rank)};
    return value;
  }
  value.tensor.reset(*dtype, shape);
  if (!visit_element_type(*dtype, [&]<class T>(T) { fill<T>(name, data, rank, value.tensor); })) {
    fail<BadInput>("the input {} is float16, which travels only as binary data", quoted_name(name));
  }
  return value;
}

}  // namespace oarlock::serving
