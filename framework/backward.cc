#include "framework/backward.h"

#include <algorithm>

#include "framework/blocks.h"
#include "framework/gradient.h"
#include "framework/gradient_flow.h"
#include "framework/op_registry.h"
#include "framework/shape_inference.h"

namespace oarlock {
namespace {

using NameSet = std::set<std::string>;
// Variables outside a recurrent op, and where its gradient block leaves their gradients.
using Handover = std::vector<std::pair<std::string, std::string>>;

bool contains(const Names& names, const std::string& name) { return std::ranges::find(names, name) != names.end(); }

OpDesc backward_op(OpDesc op, const OpDesc& origin) {
  op.attributes["op_role"] = role::kBackward;
  if (const auto* frames = origin.find<Names>("op_callstack")) op.attributes["op_callstack"] = *frames;
  return op;
}

// What differentiating one block adds to the program.
struct Additions {
  int block = 0;
  std::vector<OpDesc> ops;
  std::multimap<size_t, OpDesc> copies;  // For the forward block, by the place before which they go.
  std::vector<Additions> bodies;         // For each block_grad among the ops.
};

// What the blocks of one backward pass share. The program does not change until all is known.
class Pass {
 public:
  Pass(Program& program, const GradientFlow& flow) : program(program), flow(flow) {
    for (const Block& block : program.blocks) {
      for (const auto& var : block.vars()) taken_.insert(var->name);
    }
  }

  Program& program;
  const GradientFlow& flow;
  std::set<const VarDesc*> reached;

  std::string fresh(const std::string& wish) {
    std::string name = wish;
    for (int count = 0; !taken_.insert(name).second; ++count) name = fmt::format("{}_{}", wish, count);
    return name;
  }

  // The variable in which a gradient gathers. If it is new, `home` declares it.
  const std::string& accumulator(const VarDesc& var, int home) {
    std::string& name = accumulators_[&var];
    if (name.empty()) name = declare(gradient_name(var.name) + "@SUM", var.meta, home);
    return name;
  }

  std::string declare(const std::string& wish, const Meta& like, int home) {
    const Meta meta = like.kind == VarKind::kArray ? like : like.with_kind(VarKind::kTensor);
    return declarations_.emplace_back(home, VarDesc{fresh(wish), meta}).second.name;
  }

  void commit(Additions& main) {
    for (const auto& [home, var] : declarations_) program.blocks[home].declare(var.name) = var;
    commit(main, 0);
  }

 private:
  // The forward block declares all variables, so that nested gradient blocks see them too.
  void commit(Additions& additions, int destination) {
    auto& forward = program.blocks[additions.block].ops;
    for (auto copy = additions.copies.rbegin(); copy != additions.copies.rend(); ++copy) {
      infer_op(program, additions.block, copy->second);
      // The program declares only the sizes of the original's last value.
      if (!find_visible(program, additions.block, copy->second.input("X").front())->persistable) {
        Shape& shape = program.blocks[additions.block].var(copy->second.output("Out").front()).meta.shape;
        for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = kUnknown;
      }
      forward.insert(forward.begin() + static_cast<ptrdiff_t>(copy->first), std::make_shared<OpDesc>(copy->second));
    }
    auto body = additions.bodies.begin();
    for (OpDesc& op : additions.ops) {
      if (op.type == "block_grad") commit_body(op, *body++);
      if (op.type == "accumulate_gradient") {
        const bool is_sparse =
            find_visible(program, additions.block, op.input("X").front())->meta.kind == VarKind::kRows;
        sparse_.try_emplace(op.input("Total").front(), true).first->second &= is_sparse;
      }
      if (op.type == "take_gradient" && destination == 0) op.attributes["sparse"] = sparse_[op.input("Total").front()];
      infer_op(program, additions.block, op);
      program.blocks[destination].append(std::move(op));
    }
  }

  void commit_body(OpDesc& op, Additions& body) {
    const auto index = static_cast<int>(program.blocks.size());
    program.blocks.emplace_back().parent = body.block;
    op.attributes["sub_block"] = BlockIndex{index};
    commit(body, index);
    OuterUses uses = outer_uses(program, index);
    for (NameSet* names : {&uses.reads, &uses.writes}) {
      std::erase_if(*names, [&](const std::string& name) { return is_local(program, body.block, name); });
    }
    op.inputs["X"].assign(uses.reads.begin(), uses.reads.end());
    op.outputs["Out"].assign(uses.writes.begin(), uses.writes.end());
  }

  NameSet taken_;
  std::map<const VarDesc*, std::string> accumulators_;
  std::vector<std::pair<int, VarDesc>> declarations_;
  std::map<std::string, bool> sparse_;  // Whether all that an accumulator gathers is sparse rows.
};

// Walks a block from its end to its start, and collects the ops of the backward pass.
class Backward {
 public:
  Backward(Pass& pass, int block) : pass_(pass), block_(block) { additions.block = block; }

  Additions additions;
  // The sources, and the last total of each.
  std::map<std::string, std::string> watched;

  void seed(const std::string& target, const OpDesc& producer) {
    const Meta& meta = var(target).meta;
    require(is_floating(meta.dtype) && meta.kind != VarKind::kArray, "the loss '{}' is {}, which has no gradient",
            target, meta);
    OpDesc op{"fill_any_like", {{"X", {target}}}, {{"Out", {contribute(target)}}}, {{"value", 1.0}}};
    if (meta.count() != kUnknown) {
      op.type = "fill_constant";
      op.inputs.clear();
      op.attributes["shape"] = Ints(meta.shape.begin(), meta.shape.end());
      op.attributes["dtype"] = static_cast<int64_t>(meta.dtype);
    }
    add(std::move(op), producer).attributes["op_role"] = role::kBackward | role::kLoss;
  }

  // Ops from `end` on are not differentiated, but may overwrite.
  void walk(size_t end) {
    const auto& ops = pass_.program.blocks[block_].ops;
    for (place_ = ops.size(); place_-- > 0;) {
      const OpDesc& op = *ops[place_];
      if (!is_forward(op)) continue;
      written_ = written_by(op);
      if (place_ < end) differentiate(op);
      overwritten_.insert(written_.begin(), written_.end());
    }
    written_.clear();
  }

  // Sums what has arrived at a variable, and returns the name of the total: kEmptyName if nothing has. `value` gives
  // the name of a value with its shape.
  template <class Value>
  std::string total(const std::string& name, const OpDesc& origin, const Value& value) {
    if (gathering_.erase(name) > 0) {
      take(accumulator(name), is_array(name) ? Names{} : Names{value()}, contribute(name), origin);
    }
    const Names parts = std::move(pending_[name]);
    pending_.erase(name);
    if (parts.empty()) return std::string(kEmptyName);
    std::string sum = pass_.fresh(gradient_name(name));
    if (parts.size() > 1) {
      add({"sum", {{"X", parts}}, {{"Out", {sum}}}, {}}, origin);
    } else {
      for (auto& [slot, names] : writer_of(parts.front()).outputs) std::ranges::replace(names, parts.front(), sum);
    }
    if (const auto source = watched.find(name); source != watched.end()) source->second = sum;
    return sum;
  }

  OpDesc& writer_of(const std::string& gradient) {
    return *std::find_if(additions.ops.rbegin(), additions.ops.rend(),
                         [&](const OpDesc& op) { return contains(op.output_names(), gradient); });
  }

 private:
  const VarDesc& var(const std::string& name) const {
    const VarDesc* found = find_visible(pass_.program, block_, name);
    require(found != nullptr, "the program has no variable '{}'", name);
    return *found;
  }
  bool is_active(const std::string& name) const {
    return pass_.flow.is_active(find_visible(pass_.program, block_, name));
  }
  bool is_array(const std::string& name) const { return var(name).meta.kind == VarKind::kArray; }
  bool has_gradient(const std::string& name) const { return pending_.contains(name) || gathering_.contains(name); }

  NameSet written_by(const OpDesc& op) const {
    NameSet names = as_block_op(op) != nullptr ? outer_uses(pass_.program, sub_block(op)).writes : NameSet{};
    for (std::string& name : op.output_names()) names.insert(std::move(name));
    return names;
  }

  OpDesc& add(OpDesc op, const OpDesc& origin) {
    return additions.ops.emplace_back(backward_op(std::move(op), origin));
  }

  // A name for one more part of a variable's gradient.
  std::string new_part(const std::string& name) {
    return pass_.fresh(fmt::format("{}@RENAME@block{}@{}", gradient_name(name), block_, part_counts_[name]++));
  }
  void contribute(const std::string& name, const std::string& part) {
    pass_.reached.insert(&var(name));
    pending_[name].push_back(part);
  }
  std::string contribute(const std::string& name) {
    std::string part = new_part(name);
    contribute(name, part);
    return part;
  }

  const std::string& accumulator(const std::string& name) {
    return pass_.accumulator(var(name), var(name).persistable ? 0 : declaring_block(pass_.program, block_, name));
  }

  // Moves the parts of a gradient into its accumulator.
  void gather(const std::string& name, const OpDesc& origin) {
    const auto found = pending_.find(name);
    if (found == pending_.end()) return;
    for (const std::string& part : found->second) {
      add({"accumulate_gradient", {{"Total", {accumulator(name)}}, {"X", {part}}}, {}, {}}, origin);
    }
    gathering_.insert(name);
    pending_.erase(found);
  }

  OpDesc& take(const std::string& accumulator, const Names& value, const std::string& out, const OpDesc& origin) {
    return add({"take_gradient", {{"Total", {accumulator}}, {"Value", value}}, {{"Out", {out}}}, {}}, origin);
  }

  // The value of a variable just before, or just after, the op at hand. `keep` makes the copy that it may need.
  struct Value {
    std::string original;
    std::string name;
    size_t place;
  };
  Value value(const std::string& name, bool after) {
    const bool is_lost = overwritten_.contains(name) || (!after && written_.contains(name));
    return {name, is_lost ? pass_.fresh(name + "@KEPT") : name, place_ + (after ? 1 : 0)};
  }
  std::string keep(const Value& value, const OpDesc& origin) {
    if (value.name != value.original) {
      const OpDesc copy{"assign", {{"X", {value.original}}}, {{"Out", {value.name}}}, {}};
      additions.copies.emplace(value.place, backward_op(copy, origin));
    }
    return value.name;
  }
  std::string before(const std::string& name, const OpDesc& op) { return keep(value(name, false), op); }

  std::string output_total(const std::string& name, const OpDesc& op) {
    return total(name, op, [&] { return keep(value(name, true), op); });
  }

  void differentiate(const OpDesc& op) {
    if (std::ranges::none_of(written_, [&](const std::string& name) { return has_gradient(name); })) return;
    if (const BlockOp* runs = as_block_op(op)) return add_block_gradient(op, *runs);
    OpDesc checked = op;  // It may come from a file.
    conform(checked, get_op(op.type).schema);
    if (op.type == "write_to_array") return add_write_gradient(op);
    if (op.type == "read_from_array") return add_read_gradient(op);
    if (get_op(op.type).grad != nullptr) return add_gradient_op(op);
    for (const std::string& name : written_) output_total(name, op);
  }

  void add_gradient_op(const OpDesc& forward) {
    OpDesc op{forward.type + "_grad", {}, {}, forward.attributes};
    std::vector<std::pair<Value, std::string*>> values;
    const auto list_values = [&](const std::string& slot, const Names& names, bool after) {
      for (std::string& name : op.inputs[slot] = names) {
        name = values.emplace_back(value(name, after), &name).first.name;
      }
    };
    for (const auto& [slot, names] : forward.outputs) {
      list_values(slot, names, true);
      for (const std::string& name : names) op.inputs[gradient_name(slot)].push_back(output_total(name, forward));
    }
    for (const auto& [slot, names] : forward.inputs) {
      if (!forward.outputs.contains(slot)) list_values(slot, names, false);
      for (const std::string& name : names) {
        op.outputs[gradient_name(slot)].push_back(is_active(name) ? new_part(name) : std::string(kEmptyName));
      }
    }
    // The rule decides which inputs have a gradient, and which values that takes.
    NameSet touched;
    for (const OpDesc& part : lower_gradient_op(op)) {
      for (std::string& name : part.input_names()) touched.insert(std::move(name));
      for (std::string& name : part.output_names()) touched.insert(std::move(name));
    }
    for (const auto& [each, listed] : values)
      *listed = touched.contains(each.name) ? keep(each, forward) : each.original;
    for (const auto& [slot, names] : forward.inputs) {
      for (size_t i = 0; i < names.size(); ++i) {
        std::string& part = op.outputs[gradient_name(slot)][i];
        if (touched.contains(part)) {
          contribute(names[i], part);
        } else {
          part = kEmptyName;
        }
      }
    }
    const auto unused = [](const auto& slot) {
      return std::ranges::count(slot.second, kEmptyName) == std::ssize(slot.second);
    };
    std::erase_if(op.inputs, unused);
    std::erase_if(op.outputs, unused);
    if (op.outputs.empty()) return;
    add(std::move(op), forward);
    // `sum` takes neither arrays nor the nothing that select_input gives to the branch that did not run.
    for (const std::string& name : forward.input_names()) {
      if (pending_.contains(name) && (is_array(name) || forward.type == "select_input")) gather(name, forward);
    }
  }

  // An array's gradient is one array that these two change in place, or a loop would copy it in every round.
  void add_read_gradient(const OpDesc& op) {
    const std::string& array = op.input("X").front();
    const std::string arriving = output_total(op.output("Out").front(), op);
    if (!is_active(array)) return;
    const Slots inputs = {
        {"Total", {accumulator(array)}}, {"X", {arriving}}, {"I", {before(op.input("I").front(), op)}}};
    add({"accumulate_gradient", inputs, {}, {}}, op);
    pass_.reached.insert(&var(array));
    gathering_.insert(array);
  }

  void add_write_gradient(const OpDesc& op) {
    const std::string& item = op.input("X").front();
    const std::string part = new_part(item);
    const Names index = {before(op.input("I").front(), op)};
    take(accumulator(op.output("Out").front()), {before(item, op)}, part, op).inputs["I"] = index;
    if (is_active(item)) contribute(item, part);
  }

  void add_block_gradient(const OpDesc& op, const BlockOp& runs) {
    const Names& rounds = op.output(runs.rounds);
    require(rounds.size() == 1, "the op {} lacks the output '{}', which its gradient needs", op.type, runs.rounds);
    const int block = sub_block(op);
    const bool loops = runs.kind != BlockOp::Kind::kConditional;
    Backward inner(pass_, block);
    inner.overwritten_ = overwritten_;
    for (const std::string& name : outer_uses(pass_.program, block).writes) {
      gather(name, op);
      if (loops) inner.overwritten_.insert(name);
      if (gathering_.contains(name) || (loops && is_active(name))) inner.gathering_.insert(name);
    }
    std::erase_if(inner.overwritten_, [&](const std::string& name) { return is_local(pass_.program, block, name); });

    const std::optional<Recurrence> recurrence =
        runs.kind == BlockOp::Kind::kRecurrent ? std::optional(Recurrence(op)) : std::nullopt;
    if (recurrence) enter_time_step(op, *recurrence, inner);
    inner.walk(pass_.program.blocks[block].ops.size());
    const Handover handover = recurrence ? leave_time_step(op, *recurrence, inner) : Handover{};
    const auto is_inside = [&](const std::string& name) { return is_local(pass_.program, block, name); };
    std::erase_if(inner.pending_, [&](const auto& entry) { return is_inside(entry.first); });
    while (!inner.pending_.empty()) inner.gather(std::string(inner.pending_.begin()->first), op);
    std::erase_if(inner.gathering_, is_inside);
    gathering_.merge(inner.gathering_);

    add({"block_grad", {{"StepScopes", rounds}}, {}, {}}, op);
    additions.bodies.push_back(std::move(inner.additions));
    for (const auto& [name, gathered] : handover) take(gathered, {before(name, op)}, contribute(name), op);
  }

  // The gradient of a state stays in its accumulator from one time step to the one before.
  void enter_time_step(const OpDesc& op, const Recurrence& recurrence, Backward& inner) {
    for (const std::string& name : recurrence.outputs) {
      const std::string whole = output_total(name, op);
      if (whole == kEmptyName) continue;
      inner.add({"time_step", {{"X", {whole}}}, {{"Out", {inner.contribute(name)}}}, {{"reverse", recurrence.reverse}}},
                op);
    }
    for (const Recurrence::State& state : recurrence.states) {
      if (!inner.is_active(state.before)) continue;
      const std::string part = inner.new_part(state.after);
      inner.take(pass_.accumulator(inner.var(state.before), block_), {state.after}, part, op);
      if (inner.is_active(state.after)) inner.contribute(state.after, part);
    }
  }

  Handover leave_time_step(const OpDesc& op, const Recurrence& recurrence, Backward& inner) {
    Handover handover;
    for (const Recurrence::State& state : recurrence.states) {
      if (!inner.has_gradient(state.before)) continue;
      inner.gather(state.before, op);
      if (is_active(state.first)) handover.emplace_back(state.first, inner.accumulator(state.before));
    }
    for (const std::string& name : recurrence.inputs) {
      const std::string step = inner.total(name, op, [&] { return name; });
      if (step == kEmptyName) continue;
      const std::string whole = pass_.declare(gradient_name(name) + "@STEPS", var(name).meta, block_);
      inner.add({"put_time_step", {{"Steps", {whole}}, {"X", {step}}}, {}, {{"reverse", recurrence.reverse}}}, op);
      handover.emplace_back(name, whole);
    }
    return handover;
  }

  Pass& pass_;
  int block_;
  size_t place_ = 0;                      // Of the op at hand,
  NameSet written_;                       // and what it writes.
  NameSet overwritten_;                   // By later ops, or later rounds.
  std::map<std::string, Names> pending_;  // The parts of each gradient that is not yet summed.
  NameSet gathering_;                     // Variables whose accumulators may hold something.
  std::map<std::string, int> part_counts_;
};

}  // namespace

Gradients append_backward(Program& program, const std::string& target, const Names& sources,
                          const std::set<std::string>& stopped) {
  check_nesting(program);
  const Block& main = program.main();
  size_t end = main.ops.size();
  while (end > 0 && !contains(main.ops[end - 1]->output_names(), target)) --end;
  require(end > 0, "no op of the program computes the loss '{}'", target);
  OpDesc& producer = *main.ops[end - 1];

  const GradientFlow flow(program, end, target, sources, stopped);
  Pass pass(program, flow);
  Backward backward(pass, 0);
  for (const std::string& source : sources) backward.watched[source] = "";
  backward.seed(target, producer);
  backward.walk(end);

  Gradients gradients;
  for (const std::string& source : sources) {
    backward.total(source, producer, [&] { return source; });
    const std::string& gradient = backward.watched[source];
    if (gradient.empty()) {
      gradients.missing.emplace_back(source, flow.explain_stop(&main.var(source), pass.reached));
      continue;
    }
    gradients.found.emplace_back(source, gradient);
    OpDesc& last = backward.writer_of(gradient);
    const Names* earlier = last.find<Names>("op_role_var");
    Names listed = earlier != nullptr ? *earlier : Names{};
    listed.insert(listed.end(), {source, gradient});
    last.attributes["op_role_var"] = listed;
  }
  producer.attributes["op_role"] = producer.role() | role::kLoss;
  pass.commit(backward.additions);
  return gradients;
}

}  // namespace oarlock
