// Runs programs. A Plan is a program compiled for given feeds and fetches; a Runner is one thread's memory for it.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "framework/program.h"
#include "framework/scope.h"

namespace oarlock {

struct Plan;
class TableClient;

// Keeps the ops that the fetches, the persistables and side effects need. The plan does not refer to the program again.
std::shared_ptr<const Plan> compile(const Program& program, const Names& feeds, const Names& fetches);

struct RunnerOptions {
  int threads = 1;                // For the work inside one op.
  int replica = 0;                // Runners that share a scope at the same time are numbered from 0.
  TableClient* client = nullptr;  // Must outlive the runner.
  std::function<void()> poll;     // Called now and then in a while loop, which it may end by throwing.
  std::optional<int> gpu;         // Runs all but host ops.
  bool run_ahead = false;         // `run` may return before a GPU has checked the step's ids and labels: see `finish`.
};

// Not thread-safe, but many may run on one scope at once: that is Hogwild. The scope must outlive it.
class Runner {
 public:
  Runner(std::shared_ptr<const Plan> plan, Scope& scope, const RunnerOptions& options = {});
  Runner(Runner&&) noexcept;
  ~Runner();

  // Fill each before `run`. A run changes no feed, unless the program writes to it.
  Variable& feed(size_t index);
  // Checks the feeds against their declarations, then runs one step. An error names the op, its inputs and the user's
  // line.
  void run();
  // Throws what a GPU has found wrong with the steps so far. From the first such step on, it has skipped all work.
  void finish() const;
  // Valid until the next run.
  const Variable& fetch(size_t index) const;

 private:
  friend void run_data_parallel(std::span<Runner> replicas);
  class State;
  std::unique_ptr<State> state_;
};

// One step on replicas of one plan, each with its own feeds. They run forward and backward side by side; the first then
// applies the mean of their gradients.
void run_data_parallel(std::span<Runner> replicas);

}  // namespace oarlock
