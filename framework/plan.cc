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
  Planner(const Block& block, const Names& feeds, const Names& fetches) : graph_(run_passes(block, feeds, fetches)) {
    for (const OpDesc& op : graph_.ops) {
      for (const std::string& name : op.input_names()) last_use_[name] = &op;
      for (const std::string& name : op.output_names()) last_use_[name] = &op;
    }
    for (const std::string& name : feeds) {
      plan_->feeds.push_back({block.var(name), write(name)});
      last_use_.erase(name);
    }
    for (const std::string& name : fetches) last_use_.erase(name);
    for (const OpDesc& op : graph_.ops) add_step(op);
    for (const std::string& name : fetches) {
      require(block.find_var(name) != nullptr, "cannot fetch '{}': the program has no such variable", name);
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
    if (!graph_.is_persistable(name)) plan_->unfed.push_back(name);
    return cells_[name] = add_cell({name, false});
  }

  size_t write(const std::string& name) {
    if (const auto found = cells_.find(name); found != cells_.end()) return found->second;
    return cells_[name] = graph_.is_persistable(name) ? add_cell({name, true}) : take_temporary();
  }

  void add_step(const OpDesc& op) {
    Plan::Step& step = plan_->steps.emplace_back();
    step.op = op;
    step.definition = &get_op(op.type);
    plan_->draws |= step.definition->traits.random;

    const Names inputs = op.input_names();
    std::vector<size_t> spares;
    for (const SchemaEntry& entry : step.definition->schema.entries) {
      std::vector<size_t>& cells = step.cells.emplace_back();
      for (const std::string& name : entry_names(op, entry)) {
        if (!is_result(entry)) {
          cells.push_back(read(name));
        } else if (name != kEmptyName && std::ranges::find(inputs, name) == inputs.end()) {
          cells.push_back(write(name));
        } else {
          cells.push_back(spares.emplace_back(take_temporary()));
          if (name != kEmptyName) step.copies.emplace_back(cells.back(), read(name));
        }
      }
    }
    assign_to_replicas(step);
    free_.insert(free_.end(), spares.begin(), spares.end());
    release(inputs, op);
    release(op.output_names(), op);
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

  void release(const Names& names, const OpDesc& op) {
    for (const std::string& name : names) {
      const auto last = last_use_.find(name);
      if (last == last_use_.end() || last->second != &op) continue;
      last_use_.erase(last);
      const auto cell = cells_.find(name);
      if (cell != cells_.end() && plan_->cells[cell->second].scope_name.empty()) free_.push_back(cell->second);
    }
  }

  Graph graph_;
  std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
  std::map<std::string, const OpDesc*> last_use_;
  std::map<std::string, size_t> cells_;
  std::vector<size_t> free_;
  bool after_backward_ = false;
  std::set<std::string> own_gradients_;  // Computed by each replica, and not yet averaged.
  std::set<std::string> joint_results_;
};

}  // namespace

std::shared_ptr<const Plan> compile(const Program& program, const Names& feeds, const Names& fetches) {
  return Planner(program.main(), feeds, fetches).plan();
}

}  // namespace oarlock
