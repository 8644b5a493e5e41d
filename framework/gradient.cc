#include "framework/gradient.h"

#include <algorithm>
#include <set>

#include "framework/op_registry.h"

namespace oarlock {
namespace {

constexpr std::string_view kSuffix = "_grad";

const OpDefinition* forward_of(const OpDesc& op) {
  if (!op.type.ends_with(kSuffix)) return nullptr;
  const OpDefinition* forward = find_op(std::string_view(op.type).substr(0, op.type.size() - kSuffix.size()));
  return forward != nullptr && forward->grad != nullptr ? forward : nullptr;
}

std::string gradient_slot(std::string_view slot) { return gradient_name(std::string(slot)); }

bool any_named(const Names& names) {
  return std::ranges::any_of(names, [](const std::string& name) { return name != kEmptyName; });
}

void rename(Slots& slots, const std::string& from, const std::string& to) {
  for (auto& [slot, names] : slots) std::ranges::replace(names, from, to);
}

}  // namespace

Gradient::Gradient(const OpDesc& grad_op) : grad_op_(grad_op) {
  conform_attributes(grad_op_.attributes, forward_of(grad_op)->schema);
  const Names wanted = grad_op.output_names();
  prefix_ = (wanted.empty() ? "" : wanted.front()) + "@TEMP@";
}

std::string Gradient::value(std::string_view slot) const { return values(slot).front(); }

Names Gradient::values(std::string_view slot) const {
  require(has(slot), "{} lacks the input '{}'", grad_op_.type, slot);
  return grad_op_.input(slot);
}

bool Gradient::has(std::string_view slot) const { return any_named(grad_op_.input(slot)); }

const Attribute& Gradient::attribute(std::string_view name) const {
  const auto found = grad_op_.attributes.find(name);
  require(found != grad_op_.attributes.end(), "{} lacks the attribute '{}'", grad_op_.type, name);
  return found->second;
}

std::string Gradient::of(std::string_view slot) { return of_all(slot).front(); }

Names Gradient::of_all(std::string_view slot) {
  Names gradients = grad_op_.input(gradient_slot(slot));
  if (gradients.empty()) gradients.assign(values(slot).size(), std::string(kEmptyName));
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i] != kEmptyName) continue;
    require(i < values(slot).size(), "{} has more gradients than values for '{}'", grad_op_.type, slot);
    gradients[i] = op("fill_zeros_like", {values(slot)[i]});
  }
  return gradients;
}

bool Gradient::reaches(std::string_view slot) const { return any_named(grad_op_.input(gradient_slot(slot))); }

size_t Gradient::count(std::string_view slot) const {
  return std::max(grad_op_.input(slot).size(), grad_op_.output(gradient_slot(slot)).size());
}

std::string Gradient::op(const std::string& type, const std::vector<Operand>& inputs, Attributes attributes) {
  return op_outputs(type, inputs, std::move(attributes)).front();
}

Names Gradient::op_outputs(const std::string& type, const std::vector<Operand>& inputs, Attributes attributes,
                           size_t list_size) {
  OpDesc desc{type, {}, {}, std::move(attributes)};
  desc.attributes["op_role"] = grad_op_.role();
  desc.attributes["op_origin"] = grad_op_.type;
  if (const auto* frames = grad_op_.find<Names>("op_callstack")) desc.attributes["op_callstack"] = *frames;
  Names outputs;
  auto operand = inputs.begin();
  for (const SchemaEntry& entry : get_op(type).schema.entries) {
    if (entry.role == SchemaEntry::Role::kInput && operand != inputs.end())
      desc.inputs[entry.name] = (operand++)->names;
    for (size_t i = 0; entry.role == SchemaEntry::Role::kOutput && i < (entry.list ? list_size : 1); ++i) {
      outputs.push_back(prefix_ + std::to_string(temporaries_++));
      desc.outputs[entry.name].push_back(outputs.back());
    }
  }
  require(operand == inputs.end(), "the rule of {} gives {} too many inputs", grad_op_.type, type);
  ops_.push_back(std::move(desc));
  return outputs;
}

void Gradient::set_all(std::string_view slot, const Names& gradients) {
  const Names& wanted = grad_op_.output(gradient_slot(slot));
  require(wanted.size() <= gradients.size(), "{} names too many gradients for '{}'", grad_op_.type, slot);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != kEmptyName) results_.emplace_back(wanted[i], gradients[i]);
  }
}

std::vector<OpDesc> Gradient::finish() && {
  std::set<std::string> taken;
  for (auto& [wanted, computed] : results_) {
    // Only a temporary can take the wanted name, and only once.
    if (!computed.starts_with(prefix_) || !taken.insert(computed).second) computed = op("assign", {computed});
  }
  std::set<std::string> needed;
  for (const auto& [wanted, computed] : results_) {
    needed.insert(wanted);
    for (OpDesc& each : ops_) {
      rename(each.inputs, computed, wanted);
      rename(each.outputs, computed, wanted);
    }
  }
  std::vector<OpDesc> kept;
  for (auto each = ops_.rbegin(); each != ops_.rend(); ++each) {
    if (std::ranges::none_of(each->output_names(), [&](const std::string& name) { return needed.contains(name); }))
      continue;
    for (const std::string& name : each->input_names()) needed.insert(name);
    kept.insert(kept.begin(), std::move(*each));
  }
  return kept;
}

bool is_gradient_op(const OpDesc& op) { return forward_of(op) != nullptr; }

std::vector<OpDesc> lower_gradient_op(const OpDesc& op) {
  Gradient gradient(op);
  forward_of(op)->grad(gradient);
  return std::move(gradient).finish();
}

}  // namespace oarlock
