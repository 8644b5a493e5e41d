// Reads a client's JSON. Whatever is wrong with it throws BadInput.
#pragma once

#include <simdjson.h>

#include "serving/request.h"

namespace oarlock::serving {

using Json = simdjson::dom::element;
using JsonArray = simdjson::dom::array;
using JsonObject = simdjson::dom::object;

inline constexpr size_t kMostNesting = 16;

// The result lives in the parser.
JsonObject parse_object(simdjson::dom::parser& parser, std::string_view text);

template <class T>
T as(Json json, std::string_view what) {
  constexpr const char* kKind = std::is_same_v<T, JsonArray>          ? "a list"
                                : std::is_same_v<T, JsonObject>       ? "an object"
                                : std::is_same_v<T, std::string_view> ? "a string"
                                : std::is_same_v<T, bool>             ? "true or false"
                                                                      : "a whole number";
  T value{};
  require<BadInput>(json.get(value) == simdjson::SUCCESS, "{} must be {}", what, kKind);
  return value;
}

// Nothing if the key is absent or null.
template <class T>
std::optional<T> member(JsonObject object, std::string_view key) {
  Json json;
  if (object.at_key(key).get(json) != simdjson::SUCCESS || json.is_null()) return std::nullopt;
  if constexpr (std::is_same_v<T, Json>) {
    return json;
  } else {
    return as<T>(json, key);
  }
}

// An input from nested lists of equal lengths, with their shape. Without a type it holds strings: a number then stands
// for its digits, and null for the empty string.
Value value_of_json(std::string_view name, std::optional<DType> dtype, Json data);

}  // namespace oarlock::serving
