#include "framework/gradient_flow.h"

#include <algorithm>
#include <deque>

#include "framework/blocks.h"
#include "framework/op_call.h"

namespace oarlock {
namespace {

// An op that we lack passes for one with a gradient, so that it is refused by name if it lies in the way.
bool has_gradient(const OpDesc& op) {
  const OpDefinition* definition = find_op(op.type);
  return !is_forward(op) || definition == nullptr || definition->grad != nullptr || as_block_op(op) != nullptr ||
         op.type == "write_to_array" || op.type == "read_from_array";
}

std::string with_line(std::string text, const OpDesc& op) {
  const auto* frames = op.find<Names>("op_callstack");
  return frames == nullptr || frames->empty() ? text : text + "\n" + frames->front();
}

}  // namespace

GradientFlow::GradientFlow(const Program& program, size_t op_count, const std::string& target, const Names& sources,
                           const std::set<std::string>& stopped)
    : program_(program), stopped_(stopped), target_(&program.main().var(target)) {
  add_ops(0, op_count);
  std::vector<const VarDesc*> open;
  for (const std::string& name : sources) {
    if (const VarDesc& source = program.main().var(name); obstacle(source).empty()) open.push_back(&source);
  }
  varied_ = spread(open, true);
  useful_ = spread({target_}, false);
  for (const auto& [from, edge] : leaving_) {
    if (is_forward(*edge.op) || !is_active(from) || !is_active(edge.to)) continue;
    fail("{}", with_line(fmt::format("Oarlock has no gradients of gradients, but '{}' depends on '{}'. To treat a "
                                     "gradient as a constant, set its stop_gradient. This one passes through",
                                     target, edge.to->name),
                         *edge.op));
  }
}

void GradientFlow::add_ops(int block, size_t count) {
  const auto at = [&](int where, const std::string& name) { return find_visible(program_, where, name); };
  for (size_t i = 0; i < count; ++i) {
    const OpDesc& op = *program_.blocks[block].ops[i];
    if ((op.role() & (role::kOptimize | role::kSchedule)) != 0) continue;
    const BlockOp* runs = is_forward(op) ? as_block_op(op) : nullptr;
    if (runs == nullptr) {
      for (const std::string& to : op.output_names()) {
        for (const std::string& from : op.input_names()) link(at(block, from), at(block, to), op);
      }
      continue;
    }
    const int inner = sub_block(op);
    add_ops(inner, program_.blocks[inner].ops.size());
    if (runs->kind != BlockOp::Kind::kRecurrent) continue;
    const Recurrence recurrence(op);
    for (const std::string& name : recurrence.inputs) link(at(block, name), at(inner, name), op);
    for (const std::string& name : recurrence.outputs) link(at(inner, name), at(block, name), op);
    for (const Recurrence::State& state : recurrence.states) {
      link(at(block, state.first), at(inner, state.before), op);
      link(at(inner, state.after), at(inner, state.before), op);
    }
  }
}

void GradientFlow::link(const VarDesc* from, const VarDesc* to, const OpDesc& op) {
  if (from == nullptr || to == nullptr) return;
  leaving_.insert({from, {from, to, &op}});
  entering_.insert({to, {from, to, &op}});
}

std::string GradientFlow::obstacle(const VarDesc& var) const {
  if (!is_floating(var.meta.dtype)) return fmt::format("is {}", var.meta.dtype);
  if (stopped_.contains(var.name)) return "is in no_grad_set";
  return var.stop_gradient ? "is marked stop_gradient" : "";
}

std::set<const VarDesc*> GradientFlow::spread(std::vector<const VarDesc*> front, bool forwards) const {
  std::set<const VarDesc*> found(front.begin(), front.end());
  while (!front.empty()) {
    const auto [first, last] = (forwards ? leaving_ : entering_).equal_range(front.back());
    front.pop_back();
    for (auto each = first; each != last; ++each) {
      const Edge& edge = each->second;
      const VarDesc* next = forwards ? edge.to : edge.from;
      if (found.contains(next) || !has_gradient(*edge.op) || (next != target_ && !obstacle(*next).empty())) continue;
      found.insert(next);
      front.push_back(next);
    }
  }
  return found;
}

// A way over numbers that could have a gradient says more than one over indices, so those are tried last.
std::vector<GradientFlow::Edge> GradientFlow::shortest_way(const VarDesc* source) const {
  std::map<const VarDesc*, Edge> arrivals;
  std::deque<Edge> preferred;
  std::deque<Edge> others;
  for (const VarDesc* at = source; at != target_;) {
    for (auto [each, last] = leaving_.equal_range(at); each != last; ++each) {
      const Edge& edge = each->second;
      if (!is_forward(*edge.op)) continue;
      (is_floating(edge.to->meta.dtype) && has_gradient(*edge.op) ? preferred : others).push_back(edge);
    }
    for (at = nullptr; at == nullptr;) {
      std::deque<Edge>& queue = preferred.empty() ? others : preferred;
      if (queue.empty()) return {};
      const Edge edge = queue.front();
      queue.pop_front();
      if (edge.to != source && arrivals.emplace(edge.to, edge).second) at = edge.to;
    }
  }
  std::vector<Edge> way;
  for (const VarDesc* at = target_; at != source; at = way.back().from) way.push_back(arrivals.at(at));
  std::ranges::reverse(way);
  return way;
}

std::string GradientFlow::explain_stop(const VarDesc* source, const std::set<const VarDesc*>& reached) const {
  const std::vector<Edge> way = shortest_way(source);
  if (way.empty()) {
    const auto use = leaving_.lower_bound(source);
    if (use == leaving_.upper_bound(source)) return "the loss does not depend on it";
    return with_line("the loss does not depend on it", *use->second.op);
  }
  for (const Edge& edge : way) {
    const std::string& type = edge.op->type;
    if (!has_gradient(*edge.op)) return with_line(fmt::format("the op {} has no gradient", type), *edge.op);
    if (const std::string text = obstacle(*edge.to); !text.empty() && edge.to != target_) {
      return with_line(fmt::format("'{}', from the op {}, {}", edge.to->name, type, text), *edge.op);
    }
  }
  const auto last =
      std::find_if(way.rbegin(), way.rend(), [&](const Edge& edge) { return !reached.contains(edge.from); });
  if (last == way.rend()) return "the program overwrites what depends on it";
  return with_line(fmt::format("no gradient passes the op {} to '{}'", last->op->type, last->from->name), *last->op);
}

}  // namespace oarlock
