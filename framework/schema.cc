#include "framework/schema.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

namespace oarlock {
namespace {

using Role = SchemaEntry::Role;

// In the order of AttributeType.
constexpr std::array<std::string_view, 9> kTypeNames = {"bool", "int",   "long",   "float",  "string",
                                                        "ints", "longs", "floats", "strings"};

std::string_view trim(std::string_view text, std::string_view letters = " ") {
  const size_t first = text.find_first_not_of(letters);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(letters) - first + 1);
}

// At the commas outside brackets.
std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> parts;
  size_t first = 0;
  int depth = 0;
  for (size_t at = 0; at <= text.size() && !trim(text).empty(); ++at) {
    if (at == text.size() || (text[at] == ',' && depth == 0)) {
      parts.push_back(trim(text.substr(first, at - first)));
      first = at + 1;
    } else {
      depth += text[at] == '[' ? 1 : text[at] == ']' ? -1 : 0;
    }
  }
  return parts;
}

std::pair<std::string_view, std::optional<std::string_view>> split_at(std::string_view text, std::string_view mark) {
  const size_t at = text.find(mark);
  if (at == std::string_view::npos) return {trim(text), std::nullopt};
  return {trim(text.substr(0, at)), trim(text.substr(at + mark.size()))};
}

bool take_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

std::optional<int64_t> as_integer(double value) {
  if (value != std::trunc(value) || !(std::abs(value) < 0x1p63)) return std::nullopt;
  return static_cast<int64_t>(value);
}

// Fluid stores 32 bits. Rounding at once gives a program the same numbers before and after it is saved or sent.
double as_stored(double value) { return static_cast<float>(value); }

// Fluid's own files drift between these types.
std::optional<Attribute> convert(const Attribute& value, AttributeType type) {
  const auto* integer = std::get_if<int64_t>(&value);
  const auto* integers = std::get_if<Ints>(&value);
  std::optional<double> number;
  if (integer != nullptr) number = static_cast<double>(*integer);
  if (const auto* flag = std::get_if<bool>(&value)) number = *flag ? 1 : 0;
  if (const auto* real = std::get_if<double>(&value)) number = *real;
  std::optional<Floats> numbers;
  if (integers != nullptr) numbers.emplace(integers->begin(), integers->end());
  if (const auto* reals = std::get_if<Floats>(&value)) numbers = *reals;

  switch (type) {
    case AttributeType::kBool:
      if (number) return *number != 0;
      break;
    case AttributeType::kInt:
    case AttributeType::kLong:
      if (integer != nullptr) return value;
      if (number && as_integer(*number)) return *as_integer(*number);
      break;
    case AttributeType::kFloat:
      if (number) return as_stored(*number);
      break;
    case AttributeType::kString:
      if (std::holds_alternative<std::string>(value)) return value;
      break;
    case AttributeType::kInts:
    case AttributeType::kLongs:
      if (integers != nullptr) return value;
      if (numbers && std::ranges::all_of(*numbers, [](double each) { return as_integer(each).has_value(); })) {
        return Ints(numbers->begin(), numbers->end());
      }
      break;
    case AttributeType::kFloats:
      if (!numbers) break;
      std::ranges::transform(*numbers, numbers->begin(), as_stored);
      return *numbers;
    case AttributeType::kStrings:
      if (std::holds_alternative<Names>(value)) return value;
      if (numbers && numbers->empty()) return Names{};
      break;
  }
  return std::nullopt;
}

double parse_number(std::string_view text) {
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  const std::string whole(text);
  char* end = nullptr;
  const double value = std::strtod(whole.c_str(), &end);
  require(!whole.empty() && *end == '\0', "'{}' is not a number", text);
  return value;
}

Attribute parse_default(std::string_view text, AttributeType type) {
  if (type == AttributeType::kString) return std::string(trim(text, "'\""));
  Attribute value;
  if (type == AttributeType::kStrings) {
    Names& texts = value.emplace<Names>();
    for (const std::string_view each : split_list(trim(text, "[]"))) texts.emplace_back(trim(each, "'\""));
  } else if (text.starts_with('[')) {
    Floats& numbers = value.emplace<Floats>();
    for (const std::string_view each : split_list(trim(text, "[]"))) numbers.push_back(parse_number(each));
  } else {
    value = parse_number(text);
  }
  const std::optional<Attribute> converted = convert(value, type);
  require(converted.has_value(), "the default '{}' has the wrong type", text);
  return *converted;
}

SchemaEntry parse_parameter(std::string_view text) {
  const auto [declaration, fallback] = split_at(text, "=");
  const auto [name, declared] = split_at(declaration, ":");
  require(declared.has_value(), "'{}' has no type", text);
  std::string_view type = *declared;
  SchemaEntry entry{.name = std::string(name)};
  // `bool` is both a dtype and an attribute's type. Fluid's slots start with a capital, and its attributes do not.
  const bool is_slot = type == "bool" && !fallback && name.front() >= 'A' && name.front() <= 'Z';
  if (const auto* found = std::ranges::find(kTypeNames, type); found != kTypeNames.end() && !is_slot) {
    entry.role = Role::kAttribute;
    entry.attribute_type = static_cast<AttributeType>(found - kTypeNames.begin());
    if (fallback) entry.fallback = parse_default(*fallback, entry.attribute_type);
    return entry;
  }
  entry.optional = take_suffix(type, "?");
  entry.list = take_suffix(type, "[]");
  entry.generic = type == "T";
  if (!entry.generic && type != "any") entry.dtype = dtype_from_name(type);
  return entry;
}

SchemaEntry parse_output(std::string_view text) {
  auto [name, updates] = split_at(text, "=");
  SchemaEntry entry{.role = Role::kOutput, .updates = std::string(updates.value_or(""))};
  entry.list = take_suffix(name, "[]");
  entry.name = name;
  return entry;
}

void refuse_unknown_slots(const Slots& slots, Role role, const Schema& schema) {
  for (const auto& [slot, names] : slots) {
    require(names.empty() || schema.find(role, slot) != nullptr, "Oarlock's {} has no {} '{}'", schema.type,
            role == Role::kInput ? "input" : "output", slot);
  }
}

// The variable would be sized for one of them, and the kernel would write both.
void refuse_shared_results(const OpDesc& op, const Schema& schema) {
  std::set<std::string_view> seen;
  for (const SchemaEntry& entry : schema.entries) {
    if (entry.role != Role::kOutput || !entry.updates.empty()) continue;
    for (const std::string& name : op.output(entry.name)) {
      require(name == kEmptyName || seen.insert(name).second, "'{}' cannot hold two outputs of one op", name);
    }
  }
}

}  // namespace

const SchemaEntry* Schema::find(Role role, std::string_view name) const {
  const auto found =
      std::ranges::find_if(entries, [&](const SchemaEntry& entry) { return entry.role == role && entry.name == name; });
  return found == entries.end() ? nullptr : &*found;
}

Schema parse_schema(std::string_view text) {
  try {
    const auto [call, outputs] = split_at(text, "->");
    const auto [type, parameters] = split_at(call, "(");
    require(parameters && parameters->ends_with(')'), "the parentheses are missing");
    Schema schema{std::string(type), {}};
    for (const std::string_view each : split_list(parameters->substr(0, parameters->size() - 1))) {
      schema.entries.push_back(parse_parameter(each));
    }
    for (const std::string_view each : split_list(outputs.value_or(""))) schema.entries.push_back(parse_output(each));
    return schema;
  } catch (Error& error) {
    error.add_context(fmt::format("in the schema {}", text));
    throw;
  }
}

void conform_attributes(Attributes& attributes, const Schema& schema) {
  for (const SchemaEntry& entry : schema.entries) {
    if (entry.role != Role::kAttribute) continue;
    const auto given = attributes.find(entry.name);
    const std::optional<Attribute> value =
        given == attributes.end() ? entry.fallback : convert(given->second, entry.attribute_type);
    require(value.has_value(), "the attribute '{}' must be given, as {}", entry.name,
            kTypeNames[static_cast<size_t>(entry.attribute_type)]);
    // Fluid stores 32 bits of these. So shape rules may add and multiply two of them without a check. A seed is no
    // size.
    const auto require_narrow = [&](int64_t number) {
      require(number >= INT32_MIN && number <= INT32_MAX, "the attribute '{}' holds 32 bits, so it cannot be {}",
              entry.name, number);
    };
    if (entry.attribute_type == AttributeType::kInt && !entry.name.ends_with("seed"))
      require_narrow(std::get<int64_t>(*value));
    if (entry.attribute_type == AttributeType::kInts) std::ranges::for_each(std::get<Ints>(*value), require_narrow);
    attributes[entry.name] = *value;
  }
}

void conform(OpDesc& op, const Schema& schema) {
  refuse_unknown_slots(op.inputs, Role::kInput, schema);
  refuse_unknown_slots(op.outputs, Role::kOutput, schema);
  refuse_shared_results(op, schema);
  conform_attributes(op.attributes, schema);
  for (const SchemaEntry& entry : schema.entries) {
    if (entry.role == Role::kAttribute) continue;
    const Names& names = entry.role == Role::kInput ? op.input(entry.name) : op.output(entry.name);
    require(entry.list || names.size() <= 1, "'{}' takes one variable, but was given {}", entry.name, names.size());
    require(entry.role != Role::kInput || entry.optional || !names.empty(), "the input '{}' is missing", entry.name);
    if (entry.updates.empty()) continue;
    require(names.empty() || names == op.input(entry.updates), "'{}' must be the same variable as '{}'", entry.name,
            entry.updates);
    op.outputs[entry.name] = op.input(entry.updates);
  }
}

}  // namespace oarlock
