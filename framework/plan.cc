// Gives each variable of the remaining ops a place to live.
#include "framework/plan.h"

#include <algorithm>

#include "framework/executor.h"
#include "framework/op_call.h"
#include "framework/passes.h"

namespace oarlock {
namespace {

class Planner {
 public:
  Planner(const Program& program, const Names& feeds, const Names& fetches) : blocks_(program) {
    plan_->check = NonFiniteCheck::current();
    // The check must see each op's own results, to name the one that is to blame.
    run_passes(blocks_, feeds, fetches, !plan_->check.enabled());
    find_saved();
    for (const std::string& name : feeds) plan_->feeds.push_back({program.main().var(name), write(name)});
    lasting_.insert(feeds.begin(), feeds.end());
    lasting_.insert(fetches.begin(), fetches.end());
    add_steps(blocks_.main(), 0, plan_->steps);
    for (const std::string& name : fetches) {
      require(program.main().find_var(name) != nullptr, "cannot fetch '{}': {}", name,
              blocks_.main().declared(name) != nullptr ? "it exists only inside a loop or branch"
                                                       : "the program has no such variable");
      plan_->fetches.push_back({name, read(name), joint_results_.contains(name)});
    }
  }

  std::shared_ptr<const Plan> plan() const { return plan_; }

 private:
  size_t add_cell(Plan::Cell cell) {
    plan_->cells.push_back(std::move(cell));
    return plan_->cells.size() - 1;
  }

  // The one that was freed last is the likeliest to be in the cache.
  size_t take_temporary() {
    if (free_.empty()) return add_cell({});
    const size_t cell = free_.back();
    free_.pop_back();
    return cell;
  }

  size_t read(const std::string& name) {
    if (const auto found = cells_.find(name); found != cells_.end()) return found->second;
    if (!is_persistable(name)) plan_->unfed.push_back(name);
    return cells_[name] = add_cell({name, false});
  }

  size_t write(const std::string& name) {
    if (const auto found = cells_.find(name); found != cells_.end()) return found->second;
    if (const auto saved = saved_cells_.find(name); saved != saved_cells_.end()) return cells_[name] = saved->second;
    return cells_[name] = is_persistable(name) ? add_cell({name, true}) : take_temporary();
  }

  bool is_persistable(const std::string& name) { return blocks_.main().is_persistable(name); }

  Meta declared_meta(const std::string& name) {
    const VarDesc* var = blocks_.main().declared(name);
    return var != nullptr ? var->meta : Meta{};
  }

  // Gives a cell to a variable that the step may add to, or leave alone.
  void amend(const std::string& name, Plan::Step& step) {
    if (cells_.contains(name)) return;
    if (is_persistable(name)) {
      cells_[name] = add_cell({.scope_name = name, .overwritten = true, .inherited = true});
    } else {
      step.cleared.emplace_back(write(name), declared_meta(name));
    }
  }

  // Finds the variables of each block that its gradient blocks read.
  void find_saved() {
    const auto used_in = [](const Graph& graph) {
      std::set<std::string> names;
      for (const OpDesc& op : graph.ops) {
        for (std::string& name : op.input_names()) names.insert(std::move(name));
        for (std::string& name : op.output_names()) names.insert(std::move(name));
      }
      return names;
    };
    for (const auto& [block, graph] : blocks_.graphs) {
      for (const OpDesc& op : graph.ops) {
        const BlockOp* runs = as_block_op(op);
        if (runs == nullptr || runs->kind != BlockOp::Kind::kGradient) continue;
        const int scope = blocks_.scope_of(op);
        require(blocks_.graphs.contains(scope), "the program has the gradient of block {}, which no op runs", scope);
        const std::set<std::string> forward = used_in(blocks_.graphs.at(scope));
        std::set<std::string>& saved = saved_[scope];
        for (const std::string& name : used_in(blocks_.body(op))) {
          if (blocks_.is_local(scope, name) && forward.contains(name)) saved.insert(name);
        }
        lasting_.insert(saved.begin(), saved.end());
      }
    }
  }

  // The variables of outer blocks have their cells already, and keep them through all rounds.
  void add_steps(const Graph& graph, int scope, std::deque<Plan::Step>& steps) {
    std::map<std::string, const OpDesc*> last_use;
    for (const OpDesc& op : graph.ops) {
      for (const std::string& name : op.input_names()) last_use[name] = &op;
      for (const std::string& name : op.output_names()) last_use[name] = &op;
    }
    std::erase_if(last_use,
                  [&](const auto& use) { return lasting_.contains(use.first) || !blocks_.is_local(scope, use.first); });
    for (const OpDesc& op : graph.ops) {
      Plan::Step& step = steps.emplace_back();
      step.op = op;
      step.definition = &get_op(op.type);
      plan_->draws |= step.definition->traits.random;
      prepare_amended(step);
      as_block_op(op) != nullptr ? add_body(step) : add_arguments(step);
      if (scope == 0) assign_to_replicas(step);
      for (const Names& names : {op.input_names(), op.output_names()}) release(names, op, last_use);
    }
  }

  void prepare_amended(Plan::Step& step) {
    const OpTraits& traits = step.definition->traits;
    if (!traits.amends && !traits.takes_nothing) return;
    const Names inputs = step.op.input_names();
    for (const std::string& name : inputs) {
      if (declared_meta(name).kind == VarKind::kArray) {
        amend(name, step);
      } else if (is_persistable(name)) {
        read(name);
      }
    }
    for (const std::string& name : step.op.output_names()) {
      const bool in_place = std::ranges::any_of(step.definition->schema.entries, [&](const SchemaEntry& entry) {
        return !entry.updates.empty() && step.op.output(entry.name) == Names{name};
      });
      if (traits.amends || in_place) amend(name, step);
    }
  }

  void add_arguments(Plan::Step& step) {
    const OpDesc& op = step.op;
    Names in_use = op.input_names();
    std::vector<size_t> spares;
    for (const SchemaEntry& entry : step.definition->schema.entries) {
      std::vector<size_t>& cells = step.cells.emplace_back();
      for (const std::string& name : entry_names(op, entry)) {
        if (!is_result(entry)) {
          cells.push_back(read(name));
        } else if (name != kEmptyName && std::ranges::find(in_use, name) == in_use.end()) {
          cells.push_back(write(in_use.emplace_back(name)));
        } else {
          cells.push_back(spares.emplace_back(take_temporary()));
          if (name != kEmptyName) step.copies.emplace_back(cells.back(), read(name));
        }
        if (entry.role == SchemaEntry::Role::kOutput && plan_->check.covers(op, name)) {
          step.inspected.emplace_back(cells.back(), name);
        }
      }
    }
    free_.insert(free_.end(), spares.begin(), spares.end());
  }

  void add_body(Plan::Step& step) {
    const OpDesc& op = step.op;
    const BlockOp& runs = *as_block_op(op);
    step.body = std::make_unique<Plan::Body>();
    Plan::Body& body = *step.body;
    body.kind = runs.kind;
    if (const bool* scalar = op.find<bool>("is_scalar_condition")) body.scalar_condition = *scalar;
    for (const std::string& name : op.input_names()) read(name);
    for (const std::string& name : op.input(runs.control)) body.control.push_back(read(name));
    const int scope = blocks_.scope_of(op);
    if (const auto saved = saved_.find(scope); saved != saved_.end()) {
      if (const Names& rounds = op.output(runs.rounds); !rounds.empty()) body.rounds = read(rounds.front());
      for (const std::string& name : saved->second) body.saved.push_back(cell_to_save(name));
      require(std::ranges::count(body.saved, body.rounds.value_or(body.control.front())) == 0,
              "the program is damaged: a block holds the record of its own rounds");
    }
    add_steps(blocks_.body(op), scope, body.steps);
  }

  size_t cell_to_save(const std::string& name) {
    const auto [found, is_new] = saved_cells_.try_emplace(name);
    if (is_new) found->second = add_cell({});
    return found->second;
  }

  void assign_to_replicas(Plan::Step& step) {
    const int64_t role = step.op.role();
    after_backward_ |= (role & role::kBackward) != 0;
    const bool updates = (role & role::kOptimize) != 0 || ((role & role::kRpc) != 0 && after_backward_);
    plan_->trains |= updates;
    step.joint = updates || (role & role::kSchedule) != 0;
    for (const std::string& name : step.op.input_names()) {
      if (step.joint && own_gradients_.erase(name) > 0) step.averaged.push_back(cells_.at(name));
    }
    for (const std::string& name : step.op.output_names()) {
      if (step.joint) joint_results_.insert(name);
      if (!step.joint && (role & role::kBackward) != 0) own_gradients_.insert(name);
    }
  }

  void release(const Names& names, const OpDesc& op, std::map<std::string, const OpDesc*>& last_use) {
    for (const std::string& name : names) {
      const auto last = last_use.find(name);
      if (last == last_use.end() || last->second != &op) continue;
      last_use.erase(last);
      const auto cell = cells_.find(name);
      if (cell == cells_.end() || !plan_->cells[cell->second].scope_name.empty()) continue;
      free_.push_back(cell->second);
      cells_.erase(cell);
    }
  }

  BlockGraphs blocks_;
  std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
  std::map<std::string, size_t> cells_;
  std::set<std::string> lasting_;               // Their cells are never given to another variable.
  std::map<int, std::set<std::string>> saved_;  // For each block that has a gradient.
  std::map<std::string, size_t> saved_cells_;
  std::vector<size_t> free_;
  bool after_backward_ = false;
  std::set<std::string> own_gradients_;  // Computed by each replica, and not yet averaged.
  std::set<std::string> joint_results_;
};

}  // namespace

std::shared_ptr<const Plan> compile(const Program& program, const Names& feeds, const Names& fetches) {
  return Planner(program, feeds, fetches).plan();
}

}  // namespace oarlock
