// Runs a program on each batch of a pass, on Hogwild threads: each has a runner of its own, and all share one scope.
//
//   const std::vector<VarDesc> feeds = {program.main().var("ids"), program.main().var("label")};
//   const auto pass = data::stream_pass({.layout = data::layout_of(feeds), .sources = {data::local_source(path)}});
//   TrainingLoop(program, scope, *pass, {.feeds = feeds, .batch_size = 1000, .client = client}).run();
//   client->end_pass();
#pragma once

#include <functional>
#include <optional>

#include "framework/executor.h"
#include "io/pass.h"

namespace oarlock {

// Counts from the making of the loop.
struct LoopProgress {
  int64_t steps = 0;
  int64_t samples = 0;
  double seconds_waiting = 0;  // For data, summed over the threads.
};

struct LoopOptions {
  std::vector<VarDesc> feeds;  // Those that the pass was laid out for. Any that the program lacks are not fed.
  size_t batch_size = 1;
  int threads = 1;
  TableClient* client = nullptr;
  bool send_positions = false;  // With each push, for a client that is not in lockstep.

  // Gets the fetches of each `report_period`th step, on the thread that ran it. Calls do not overlap.
  Names fetches;
  int64_t report_period = 0;
  std::function<void(const LoopProgress&, const Runner&)> report;
  // Called now and then on the thread that called `run`. It may throw, or return false to end the run early.
  std::function<bool()> poll;

  std::optional<int> gpu;  // While it computes one step, the threads prepare the next ones.
};

class TrainingLoop {
 public:
  // The scope, the pass and the client must outlive it.
  TrainingLoop(const Program& program, Scope& scope, data::Pass& pass, LoopOptions options);
  ~TrainingLoop();

  // Takes up to `steps` steps, on this thread and others, and returns how many. When it returns or throws, no step is
  // under way, so the scope and the pass's position agree. It may be called again.
  int64_t run(int64_t steps = INT64_MAX);
  LoopProgress progress() const;

 private:
  struct Worker;

  void work(Worker& worker) noexcept;
  void poll(Worker& worker);
  bool take_batch(Worker& worker);
  void step(Worker& worker);
  void flush(Worker& worker);

  data::Pass& pass_;
  const LoopOptions options_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<int64_t> steps_left_ = 0;
  std::atomic<bool> stopping_ = false;
  mutable std::mutex mutex_;
  LoopProgress progress_;
  std::exception_ptr failure_;
};

}  // namespace oarlock
