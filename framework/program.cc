#include "framework/program.h"

#include <algorithm>

namespace oarlock {
namespace {

const Names& slot_of(const Slots& slots, std::string_view slot) {
  static const Names& none = *new Names;
  const auto found = slots.find(slot);
  return found == slots.end() ? none : found->second;
}

Names names_in(const Slots& slots) {
  Names all;
  for (const auto& [slot, names] : slots) {
    std::ranges::copy_if(names, std::back_inserter(all), [](const std::string& name) { return name != kEmptyName; });
  }
  return all;
}

}  // namespace

const Names& OpDesc::input(std::string_view slot) const { return slot_of(inputs, slot); }
const Names& OpDesc::output(std::string_view slot) const { return slot_of(outputs, slot); }
Names OpDesc::input_names() const { return names_in(inputs); }
Names OpDesc::output_names() const { return names_in(outputs); }

int64_t OpDesc::role() const {
  const auto* role = find<int64_t>("op_role");
  return role != nullptr ? *role : 0;
}

Block::Block(const Block& other) : parent(other.parent) {
  for (const auto& var : other.vars_) declare(var->name) = *var;
  for (const auto& op : other.ops) append(*op);
}

std::shared_ptr<VarDesc> Block::find_var(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

VarDesc& Block::var(std::string_view name) const {
  const auto found = by_name_.find(name);
  require(found != by_name_.end(), "the program has no variable '{}'", name);
  return *found->second;
}

VarDesc& Block::declare(const std::string& name) {
  std::shared_ptr<VarDesc>& var = by_name_[name];
  if (!var) {
    var = std::make_shared<VarDesc>(VarDesc{.name = name});
    vars_.push_back(var);
  }
  return *var;
}

void Block::remove_var(std::string_view name) {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return;
  std::erase(vars_, found->second);
  by_name_.erase(found);
}

OpDesc& Block::append(OpDesc op) { return *ops.emplace_back(std::make_shared<OpDesc>(std::move(op))); }

}  // namespace oarlock
