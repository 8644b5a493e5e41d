#include "framework/backward.h"

#include <algorithm>

#include "framework/gradient.h"
#include "framework/op_call.h"
#include "framework/shape_inference.h"

namespace oarlock {
namespace {

bool contains(const Names& names, const std::string& name) { return std::ranges::find(names, name) != names.end(); }

// Walks a block from the target back to the sources, and collects the ops of the backward pass.
class Backward {
 public:
  Backward(const Block& block, const std::set<std::string>& stopped) : block_(block), stopped_(stopped) {}

  // Marks what depends on a source, since nothing else needs a gradient.
  void trace(const Names& sources, size_t last) {
    for (const std::string& source : sources) mark(source);
    for (size_t i = 0; i <= last; ++i) {
      const OpDesc& op = *block_.ops[i];
      if (!is_forward(op) ||
          std::ranges::none_of(op.input_names(), [&](const auto& name) { return active_.contains(name); })) {
        continue;
      }
      for (const std::string& name : op.output_names()) mark(name);
    }
  }

  void seed(const std::string& target, const OpDesc& producer) {
    const Meta& meta = block_.var(target).meta;
    require(is_floating(meta.dtype), "the loss '{}' is {}, which has no gradient", target, meta);
    OpDesc op{"fill_any_like", {{"X", {target}}}, {{"Out", {contribute(target)}}}, {{"value", 1.0}}};
    if (meta.count() != kUnknown) {
      op.type = "fill_constant";
      op.inputs.clear();
      op.attributes["shape"] = Ints(meta.shape.begin(), meta.shape.end());
      op.attributes["dtype"] = static_cast<int64_t>(meta.dtype);
    }
    add(std::move(op), producer).attributes["op_role"] = role::kBackward | role::kLoss;
  }

  void differentiate(const OpDesc& forward) {
    const Names outputs = forward.output_names();
    if (is_forward(forward) &&
        std::ranges::any_of(outputs, [&](const auto& name) { return pending_.contains(name); })) {
      if (get_op(forward.type).grad != nullptr) add_gradient_op(forward);
      for (const std::string& name : outputs) {
        if (!contains(forward.input_names(), name) || get_op(forward.type).grad == nullptr) pending_.erase(name);
      }
    }
    overwritten_.insert(outputs.begin(), outputs.end());
  }

  // Sums what has arrived at a variable, and returns the name of the total: kEmptyName if nothing has.
  std::string total(const std::string& name, const OpDesc& origin) {
    const auto found = pending_.find(name);
    if (found == pending_.end()) return std::string(kEmptyName);
    const Names parts = std::move(found->second);
    pending_.erase(found);
    std::string sum = gradient_name(name);
    if (parts.size() > 1) {
      add({"sum", {{"X", parts}}, {{"Out", {sum}}}, {}}, origin);
    } else {
      for (OpDesc& op : ops) {
        for (auto& [slot, names] : op.outputs) std::ranges::replace(names, parts.front(), sum);
      }
    }
    return sum;
  }

  std::vector<OpDesc> ops;

 private:
  static bool is_forward(const OpDesc& op) {
    return (op.role() & (role::kBackward | role::kOptimize | role::kSchedule)) == 0;
  }

  void mark(const std::string& name) {
    const VarDesc& var = block_.var(name);
    if (!var.stop_gradient && !stopped_.contains(name) && is_floating(var.meta.dtype)) active_.insert(name);
  }

  // A name for one more part of a variable's gradient.
  std::string contribute(const std::string& name) {
    Names& parts = pending_[name];
    return parts.emplace_back(fmt::format("{}@RENAME@block0@{}", gradient_name(name), parts.size()));
  }

  OpDesc& add(OpDesc op, const OpDesc& origin) {
    op.attributes["op_role"] = role::kBackward;
    if (const auto* frames = origin.find<Names>("op_callstack")) op.attributes["op_callstack"] = *frames;
    return ops.emplace_back(std::move(op));
  }

  void add_gradient_op(const OpDesc& forward) {
    OpDesc op{forward.type + "_grad", forward.inputs, {}, forward.attributes};
    for (const auto& [slot, names] : forward.outputs) {
      op.inputs[slot] = names;
      for (const std::string& name : names) op.inputs[gradient_name(slot)].push_back(total(name, forward));
    }
    for (const auto& [slot, names] : forward.inputs) {
      for (const std::string& name : names) {
        op.outputs[gradient_name(slot)].push_back(active_.contains(name) ? contribute(name) : std::string(kEmptyName));
      }
    }
    // The rule decides which inputs have a gradient.
    Names produced;
    for (const OpDesc& part : lower_gradient_op(op)) {
      refuse_overwritten(forward, part);
      std::ranges::copy(part.output_names(), std::back_inserter(produced));
    }
    for (const auto& [slot, names] : forward.inputs) {
      for (size_t i = 0; i < names.size(); ++i) {
        std::string& part = op.outputs[gradient_name(slot)][i];
        if (part == kEmptyName || contains(produced, part)) continue;
        std::erase(pending_[names[i]], part);
        if (pending_[names[i]].empty()) pending_.erase(names[i]);
        part = kEmptyName;
      }
    }
    const auto unused = [](const auto& slot) {
      return std::ranges::count(slot.second, kEmptyName) == std::ssize(slot.second);
    };
    std::erase_if(op.inputs, unused);
    std::erase_if(op.outputs, unused);
    if (!op.outputs.empty()) add(std::move(op), forward);
  }

  void refuse_overwritten(const OpDesc& forward, const OpDesc& part) const {
    for (const std::string& name : part.input_names()) {
      const bool in_place = contains(forward.output_names(), name) && contains(forward.input_names(), name);
      if (!overwritten_.contains(name) && !in_place) continue;
      Error error(fmt::format("the gradient needs the value of '{}', but the program overwrites it", name));
      add_op_context(error, forward, [&](const std::string& each) { return &block_.var(each).meta; });
      throw error;
    }
  }

  const Block& block_;
  const std::set<std::string>& stopped_;
  std::set<std::string> active_;
  std::set<std::string> overwritten_;     // By ops later than the one at hand.
  std::map<std::string, Names> pending_;  // The parts of each gradient that is not yet summed.
};

}  // namespace

std::vector<std::pair<std::string, std::string>> append_backward(Block& block, const std::string& target,
                                                                 const Names& sources,
                                                                 const std::set<std::string>& stopped) {
  size_t end = block.ops.size();
  while (end > 0 && !contains(block.ops[end - 1]->output_names(), target)) --end;
  require(end > 0, "no op of the program computes the loss '{}'", target);
  OpDesc& producer = *block.ops[end - 1];

  Backward backward(block, stopped);
  backward.trace(sources, end - 1);
  backward.seed(target, producer);
  for (size_t i = end; i-- > 0;) backward.differentiate(*block.ops[i]);

  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string& source : sources) {
    const std::string gradient = backward.total(source, producer);
    if (gradient == kEmptyName) continue;
    pairs.emplace_back(source, gradient);
    OpDesc& last = *std::find_if(backward.ops.rbegin(), backward.ops.rend(),
                                 [&](const OpDesc& op) { return contains(op.output_names(), gradient); });
    const Names* earlier = last.find<Names>("op_role_var");
    Names listed = earlier != nullptr ? *earlier : Names{};
    listed.insert(listed.end(), {source, gradient});
    last.attributes["op_role_var"] = listed;
  }

  producer.attributes["op_role"] = producer.role() | role::kLoss;
  for (OpDesc& op : backward.ops) {
    infer_op(block, op);
    block.append(std::move(op));
  }
  return pairs;
}

}  // namespace oarlock
