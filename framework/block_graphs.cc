#include "framework/block_graphs.h"

#include <algorithm>
#include <utility>

#include "framework/gradient.h"
#include "framework/op_registry.h"

namespace oarlock {

BlockGraphs::BlockGraphs(const Program& program) {
  check_nesting(program);
  declare(program);
  add_graph(program, 0);
}

void BlockGraphs::declare(const Program& program) {
  for (int block = 0; block < std::ssize(program.blocks); ++block) {
    parents_.push_back(program.blocks[block].parent);
    for (const auto& var : program.blocks[block].vars()) {
      std::string name = var->name;
      if (var->persistable && homes_.contains(name)) continue;
      while (homes_.contains(name)) name += fmt::format("@block{}", block);
      if (name != var->name) renamed_[{block, var->name}] = name;
      homes_[name] = var->persistable ? 0 : block;
      VarDesc& copy = declared_.declare(name) = *var;
      copy.name = name;
    }
  }
}

std::string BlockGraphs::unique_name(const Program& program, int block, const std::string& name) const {
  if (block == 0) return name;
  const auto found = renamed_.find({declaring_block(program, block, name), name});
  return found == renamed_.end() ? name : found->second;
}

void BlockGraphs::add_graph(const Program& program, int block) {
  Graph& graph = graphs.try_emplace(block, declared_).first->second;
  for (const auto& original : program.blocks[block].ops) {
    if (original->type == "feed" || original->type == "fetch") continue;
    OpDesc op = *original;
    const BlockOp* runs = as_block_op(op);
    if (runs != nullptr) add_graph(program, sub_block(op));
    if (runs != nullptr && runs->kind == BlockOp::Kind::kRecurrent) {
      open_recurrence(program, block, op);
      op.inputs.erase("initial_states");
    }
    for (Slots* slots : {&op.inputs, &op.outputs}) {
      for (auto& [slot, names] : *slots) {
        for (std::string& name : names) name = unique_name(program, block, name);
      }
    }
    graph.ops.push_back(std::move(op));
  }
}

void BlockGraphs::open_recurrence(const Program& program, int outer, const OpDesc& op) {
  const int inner = sub_block(op);
  const Recurrence recurrence(op);
  const auto outside = [&](const std::string& name) { return Names{unique_name(program, outer, name)}; };
  const auto inside = [&](const std::string& name) {
    require(oarlock::is_local(program, inner, name), "the block of a recurrent op lacks the variable '{}'", name);
    return Names{unique_name(program, inner, name)};
  };
  const auto copy = [&](const Names& from, const Names& to) {
    return Graph::stand_in(op, {"assign", {{"X", from}}, {{"Out", to}}, {}});
  };
  const Attributes direction = {{"reverse", recurrence.reverse}};
  std::list<OpDesc>& steps = body(op).ops;
  for (const std::string& name : recurrence.inputs) {
    steps.push_front(Graph::stand_in(op, {"time_step", {{"X", outside(name)}}, {{"Out", inside(name)}}, direction}));
  }
  for (const Recurrence::State& state : recurrence.states) {
    const Names carried = {inside(state.before).front() + "@CARRIED"};
    homes_[carried.front()] = outer;
    graphs.at(outer).ops.push_back(copy(outside(state.first), carried));
    steps.push_front(copy(carried, inside(state.before)));
    steps.push_back(copy(inside(state.after), carried));
  }
  for (const std::string& name : recurrence.outputs) {
    steps.push_back(
        Graph::stand_in(op, {"put_time_step", {{"Steps", outside(name)}, {"X", inside(name)}}, {}, direction}));
  }
}

int BlockGraphs::scope_of(const OpDesc& op) const {
  return as_block_op(op)->kind == BlockOp::Kind::kGradient ? parents_[sub_block(op)] : sub_block(op);
}

bool BlockGraphs::is_local(int scope, const std::string& name) const {
  const auto home = homes_.find(name);
  return home == homes_.end() || home->second == scope;
}

bool BlockGraphs::is_needed(const OpDesc& op, const NameSet& needed) {
  const Names outputs = op.output_names();
  const OpDefinition* definition = find_op(op.type);
  // An op that we lack and that has no output must be there for its effects.
  if (definition != nullptr ? definition->traits.effects : outputs.empty() && !is_gradient_op(op)) return true;
  return std::ranges::any_of(outputs,
                             [&](const auto& name) { return needed.contains(name) || main().is_persistable(name); });
}

// Inside a block, what any op needs is needed of all its writers, since the next round may be the one that reads it.
bool BlockGraphs::mark(const OpDesc& op, NameSet& needed, std::set<const OpDesc*>& live) {
  const BlockOp* runs = as_block_op(op);
  bool is_live = false;
  if (runs == nullptr) {
    is_live = live.contains(&op) || is_needed(op, needed);
  } else {
    is_live = std::ranges::any_of(op.output(runs->rounds), [&](const auto& name) { return needed.contains(name); });
    const std::list<OpDesc>& ops = body(op).ops;
    for (auto inner = ops.rbegin(); inner != ops.rend(); ++inner) is_live |= mark(*inner, needed, live);
  }
  if (is_live && live.insert(&op).second) {
    for (const std::string& name : runs != nullptr ? op.input(runs->control) : names_read(op)) needed.insert(name);
  }
  return is_live;
}

void BlockGraphs::sweep(OpDesc& op, const std::set<const OpDesc*>& live) {
  const BlockOp* runs = as_block_op(op);
  if (runs == nullptr) return;
  std::list<OpDesc>& ops = body(op).ops;
  for (OpDesc& inner : ops) sweep(inner, live);
  ops.remove_if([&](const OpDesc& inner) { return !live.contains(&inner); });
  NameSet reads;
  NameSet writes;
  for (const OpDesc& inner : ops) {
    for (std::string& name : inner.input_names()) reads.insert(std::move(name));
    for (std::string& name : inner.output_names()) writes.insert(std::move(name));
  }
  const auto outer = [&, scope = scope_of(op)](NameSet& names) {
    std::erase_if(names, [&](const std::string& name) { return is_local(scope, name); });
    return Names(names.begin(), names.end());
  };
  op.inputs[std::string(runs->reads)] = outer(reads);
  op.outputs[std::string(runs->writes)] = outer(writes);
}

void BlockGraphs::prune(const Names& fetches) {
  NameSet needed(fetches.begin(), fetches.end());
  std::set<const OpDesc*> live;
  std::list<OpDesc>& ops = main().ops;
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    if (as_block_op(*op) != nullptr) {
      for (size_t known = SIZE_MAX; std::exchange(known, live.size()) != live.size();) mark(*op, needed, live);
      sweep(*op, live);
    } else if (is_needed(*op, needed)) {
      live.insert(&*op);
      for (const std::string& name : op->output_names()) needed.erase(name);
      for (const std::string& name : names_read(*op)) needed.insert(name);
    }
  }
  ops.remove_if([&](const OpDesc& op) { return !live.contains(&op); });
}

void BlockGraphs::keep_shared(const Names& seen) {
  NameSet kept(seen.begin(), seen.end());
  std::map<std::string, int> users;
  for (const auto& [block, graph] : graphs) {
    for (const OpDesc& op : graph.ops) {
      for (const Names& names : {op.input_names(), op.output_names()}) {
        for (const std::string& name : names) {
          if (users.try_emplace(name, block).first->second != block) kept.insert(name);
        }
      }
    }
  }
  for (auto& [block, graph] : graphs) graph.keep(kept);
}

}  // namespace oarlock
