#include "distributed/training_loop.h"

#include <absl/base/dynamic_annotations.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#include "distributed/settings.h"
#include "framework/profiler.h"
#include "framework/table_client.h"
#include "framework/thread_pool.h"
#include "io/batch_writer.h"

namespace oarlock {
namespace {

constexpr auto kPollPeriod = std::chrono::milliseconds(50);

// Tells ThreadSanitizer of the races that Hogwild means to have: on the elements of parameters and accumulators alone.
void allow_races_on_parameters(const Program& program, const Scope& scope) {
  for (const auto& var : program.main().vars()) {
    const Variable* variable = var->persistable ? scope.find(var->name) : nullptr;
    if (variable == nullptr || variable->kind() != VarKind::kTensor || !is_floating(variable->meta().dtype)) continue;
    [[maybe_unused]] const std::span<const std::byte> bytes = variable->tensor().bytes();
    ABSL_ANNOTATE_BENIGN_RACE_SIZED(bytes.data(), bytes.size(), "Hogwild");
  }
}

}  // namespace

struct TrainingLoop::Worker {
  int replica;
  Runner runner;
  data::BatchWriter writer;
  std::vector<Tensor*> feeds;
  data::Batch batch;
  data::Batch unsent;  // The last one, while the client holds its push. It is not finished until that is applied.
  double seconds_waiting = 0;
  Clock::time_point next_poll;
};

TrainingLoop::TrainingLoop(const Program& program, Scope& scope, data::Pass& pass, LoopOptions options)
    : pass_(pass), options_(std::move(options)) {
  require(options_.threads > 0 && options_.batch_size > 0, "the thread count and the batch size must be at least 1");
  const auto is_fed = [&](const VarDesc& feed) { return program.main().find_var(feed.name) != nullptr; };
  Names fed;
  for (const VarDesc& feed : options_.feeds) {
    if (is_fed(feed)) fed.push_back(feed.name);
  }
  const std::shared_ptr<const Plan> plan = compile(program, fed, options_.fetches);
  if (options_.threads > 1 && !options_.gpu) allow_races_on_parameters(program, scope);
  const int threads_in_op = std::max(1, default_threads() / options_.threads);
  for (int replica = 0; replica < options_.threads; ++replica) {
    const RunnerOptions how{.threads = threads_in_op,
                            .replica = replica,
                            .client = options_.client,
                            .gpu = options_.gpu,
                            .run_ahead = true};
    Worker& worker = *workers_.emplace_back(new Worker{replica, {plan, scope, how}, data::BatchWriter(options_.feeds)});
    size_t index = 0;
    for (const VarDesc& feed : options_.feeds) {
      worker.feeds.push_back(is_fed(feed) ? &worker.runner.feed(index++).dense() : nullptr);
    }
  }
}

TrainingLoop::~TrainingLoop() = default;

int64_t TrainingLoop::run(int64_t steps) {
  const int64_t before = progress().steps;
  steps_left_ = steps;
  stopping_ = false;
  {
    std::vector<std::future<void>> others;  // Each waits for its thread when it is destroyed.
    try {
      for (size_t i = 1; i < workers_.size(); ++i) {
        others.push_back(std::async(std::launch::async, [this, i] { work(*workers_[i]); }));
      }
      work(*workers_[0]);
      for (const std::future<void>& other : others) {
        while (other.wait_for(kPollPeriod) == std::future_status::timeout) poll(*workers_[0]);
      }
    } catch (...) {
      stopping_ = true;
      throw;
    }
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  return progress().steps - before;
}

LoopProgress TrainingLoop::progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

void TrainingLoop::work(Worker& worker) noexcept {
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      stopping_ = true;
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  };
  attempt([&] {
    while (steps_left_-- > 0 && take_batch(worker)) step(worker);
  });
  attempt([&] { worker.runner.finish(); });
  attempt([&] { flush(worker); });
}

void TrainingLoop::flush(Worker& worker) {
  if (options_.client == nullptr) return;
  options_.client->hold_pushes(worker.replica, false);
  pass_.finish(worker.unsent);
  worker.unsent.clear();
}

void TrainingLoop::poll(Worker& worker) {
  if (worker.replica != 0 || !options_.poll || stopping_ || Clock::now() < worker.next_poll) return;
  if (!options_.poll()) stopping_ = true;
  worker.next_poll = Clock::now() + kPollPeriod;
}

bool TrainingLoop::take_batch(Worker& worker) {
  const profiler::Span span("wait for samples", profiler::Activity::kReading);
  const Clock::time_point start = Clock::now();
  auto next = data::Pass::Next::kNotYet;
  while (next == data::Pass::Next::kNotYet) {
    poll(worker);
    if (stopping_) return false;
    next = pass_.next(options_.batch_size, worker.batch);
    if (next == data::Pass::Next::kNotYet) flush(worker);
  }
  worker.seconds_waiting = Seconds(Clock::now() - start).count();
  return next == data::Pass::Next::kBatch;
}

void TrainingLoop::step(Worker& worker) {
  {
    const profiler::Span span("fill the feeds", profiler::Activity::kReading);
    worker.writer.write(worker.batch.records, worker.feeds);
  }
  const size_t samples = worker.batch.records.size();
  if (options_.client != nullptr) options_.client->hold_pushes(worker.replica, true);
  worker.runner.run();
  if (options_.client != nullptr) {
    pass_.finish(worker.unsent);  // Its push went with this step's pull.
    std::swap(worker.unsent, worker.batch);
    // It leaves out what other threads are working on, so the last applied positions of all threads add up exactly.
    if (options_.send_positions)
      options_.client->set_position(worker.replica, pass_.position(&worker.unsent).to_json());
  } else {
    pass_.finish(worker.batch);
  }

  const std::lock_guard lock(mutex_);
  ++progress_.steps;
  progress_.samples += static_cast<int64_t>(samples);
  progress_.seconds_waiting += worker.seconds_waiting;
  if (options_.report_period > 0 && progress_.steps % options_.report_period == 0) {
    flush(worker);
    options_.report(progress_, worker.runner);
  }
}

}  // namespace oarlock
