#include "framework/op_registry.h"

namespace oarlock {
namespace {

// Never destroyed, so that a thread may still run ops while the process exits.
std::map<std::string, OpDefinition, std::less<>>& registry() {
  static auto& ops = *new std::map<std::string, OpDefinition, std::less<>>;
  return ops;
}

}  // namespace

void add_op(OpDefinition definition) {
  const std::string type = definition.schema.type;
  require(registry().emplace(type, std::move(definition)).second, "the op {} is registered twice", type);
}

const OpDefinition* find_op(std::string_view type) {
  const auto found = registry().find(type);
  return found == registry().end() ? nullptr : &found->second;
}

const OpDefinition& get_op(std::string_view type) {
  const OpDefinition* definition = find_op(type);
  require(definition != nullptr, "Oarlock has no op '{}'", type);
  return *definition;
}

Names op_types() {
  Names types;
  for (const auto& [type, definition] : registry()) types.push_back(type);
  return types;
}

}  // namespace oarlock
