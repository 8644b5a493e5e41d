// A plan bound to variables. Only the executor's own files include this.
#pragma once

#include <chrono>

#include "framework/cpu.h"
#include "framework/executor.h"
#include "framework/gpu_runner.h"
#include "framework/kernel_arguments.h"
#include "framework/plan.h"

namespace oarlock {

class Runner::State {
 public:
  State(std::shared_ptr<const Plan> plan, Scope& scope, const RunnerOptions& options);

  const Plan& plan() const { return *plan_; }
  Variable& variable(size_t cell) const { return *variables_[cell]; }

  void begin();
  void run_step(size_t index) { run(plan_->steps[index], steps_[index]); }
  void end();
  void settle() const {
    if (gpu_) gpu_->settle();
  }
  bool runs_ahead() const { return run_ahead_; }

  // The first of the data-parallel replicas that this one last ran with, or itself.
  const State* leader = this;

 private:
  struct BoundStep {
    std::vector<Variable*> variables;  // Of all entries, one after the other,
    std::vector<const Meta*> metas;    // and their metas.
    std::vector<size_t> inputs;        // Places in the two.
    std::vector<Variable*> results;
    std::vector<Argument> arguments;
    Context context;
    std::vector<BoundStep> body;
  };

  // Where in the loops the step is. See Context.
  struct Position {
    int64_t draw = 0;
    int64_t round = 0;
    int64_t rounds = 0;
  };

  void bind(const Plan::Step& step, BoundStep& bound, const RunnerOptions& options);
  void run(const Plan::Step& step, BoundStep& bound);
  void call(const Plan::Step& step, BoundStep& bound);
  void complete(const Plan::Step& step);
  void explain(Error& error, const Plan::Step& step) const;
  void run_block(const Plan::Step& step, BoundStep& bound);
  bool holds(const Variable& condition) const;
  void run_round(const Plan::Step& step, BoundStep& bound, int64_t round, int64_t rounds);
  void exchange_saved(const Plan::Body& body, Variable& record, int64_t round);

  std::shared_ptr<const Plan> plan_;
  Scope& scope_;
  Cpu cpu_;
  std::unique_ptr<GpuRunner> gpu_;
  bool run_ahead_;
  std::deque<Variable> own_;
  std::vector<Variable*> variables_;
  std::vector<BoundStep> steps_;
  std::vector<Meta> results_;
  uint64_t seed_ = 0;
  Position position_;
  std::function<void()> poll_;
  std::chrono::steady_clock::time_point next_poll_;
};

}  // namespace oarlock
