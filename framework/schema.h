// An op's signature, parsed from one line:
//
//   "adagrad(Param: T, Grad: T, Moment: T, epsilon: float = 1e-6) -> ParamOut=Param, MomentOut=Moment"
//
// An input's type is T (the type that the kernel is chosen by), `any`, or a dtype such as int64; `?` after it makes the
// input optional and `[]` a list. An attribute's type is bool, int, long, float, string, ints, longs, floats or
// strings, and it is required unless it has a default.
// An output may be a list (`Out[]`), or the same variable as an input (`ParamOut=Param`). A program may leave out any
// other output; the kernel then writes to a spare variable.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "framework/program.h"

namespace oarlock {

enum class AttributeType { kBool, kInt, kLong, kFloat, kString, kInts, kLongs, kFloats, kStrings };

struct SchemaEntry {
  enum class Role { kInput, kAttribute, kOutput };

  Role role = Role::kInput;
  std::string name;
  bool list = false;
  bool optional = false;

  bool generic = false;        // An input of type T.
  std::optional<DType> dtype;  // An input of one fixed type.

  AttributeType attribute_type = AttributeType::kBool;
  std::optional<Attribute> fallback;

  std::string updates;  // The input that an in-place output names.
};

struct Schema {
  std::string type;
  std::vector<SchemaEntry> entries;

  const SchemaEntry* find(SchemaEntry::Role role, std::string_view name) const;
};

Schema parse_schema(std::string_view text);

// Checks the op's slots against the schema, converts its attributes to their declared types and adds the defaults.
// Attributes that the schema lacks are kept; a slot that it lacks must be empty.
void conform(OpDesc& op, const Schema& schema);
void conform_attributes(Attributes& attributes, const Schema& schema);

}  // namespace oarlock
