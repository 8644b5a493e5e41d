#include "serving/batcher.h"

#include <algorithm>

namespace oarlock::serving {
namespace {

constexpr std::chrono::minutes kLongestPauseWait{10};
// Bounds the copy and the temporaries of a batch whose samples are large, such as images. They gain nothing anyway.
constexpr size_t kMostBatchBytes = size_t{1} << 20;

size_t bytes_of(const Tensors& feeds) {
  size_t bytes = 0;
  for (const Tensor& feed : feeds) bytes += feed.byte_size();
  return bytes;
}

}  // namespace

// It lives on its caller's stack, so whoever changes its state notifies under the lock.
struct Batcher::Job {
  enum class State { kQueued, kLeading, kInBatch, kDone };

  std::shared_ptr<const Version> version;
  Tensors feeds;
  int64_t samples = version->layout.samples(feeds);
  size_t bytes = bytes_of(feeds);
  Clock::time_point arrival = Clock::now();
  State state = State::kQueued;
  std::condition_variable changed;
  Results results;
  std::exception_ptr error;

  void become(State next) {
    state = next;
    changed.notify_one();
  }
};

Results Batcher::run(std::shared_ptr<const Version> version, Tensors feeds) {
  Job job{std::move(version), std::move(feeds)};
  Batch batch = {&job};
  std::unique_lock lock(mutex_);
  batch.reserve(1 + (has_free_worker() ? 0 : options_.most_queued));  // A turn must not be lost to a throw.
  if (wait_for_turn(job, lock)) {
    fill_batch(batch);
    lock.unlock();
    run_batch(batch);
    lock.lock();
    for (Job* each : batch) each->become(Job::State::kDone);
    --running_;
    hand_out_turns();
  }
  if (job.error) std::rethrow_exception(job.error);
  return std::move(job.results);
}

// False if the job was run in another's batch.
bool Batcher::wait_for_turn(Job& job, std::unique_lock<std::mutex>& lock) {
  if (has_free_worker()) {
    ++running_;
    return true;
  }
  if (queue_.size() >= options_.most_queued) {
    throw Refusal(Status::kBusy,
                  fmt::format("the server is busy: {} requests are waiting (--max-queue)", queue_.size()));
  }
  const auto place = queue_.insert(queue_.end(), &job);
  ++metrics_.queued;
  if (!job.changed.wait_for(lock, options_.longest_wait, [&] { return job.state != Job::State::kQueued; })) {
    queue_.erase(place);
    --metrics_.queued;
    throw Refusal(Status::kUnavailable, fmt::format("the server is busy: no worker came free in {} s (--queue-seconds)",
                                                    options_.longest_wait.count()));
  }
  job.changed.wait(lock, [&] { return job.state != Job::State::kInBatch; });
  return job.state == Job::State::kLeading;
}

void Batcher::fill_batch(Batch& batch) {
  const Job& leader = *batch.front();
  int64_t samples = leader.samples;
  size_t bytes = leader.bytes;
  for (auto at = queue_.begin(); leader.samples > 0 && at != queue_.end();) {
    Job& job = **at;
    if (job.samples == 0 || job.version != leader.version || samples + job.samples > options_.most_samples ||
        bytes + job.bytes > kMostBatchBytes || !BatchLayout::can_join(leader.feeds, job.feeds)) {
      ++at;
      continue;
    }
    samples += job.samples;
    bytes += job.bytes;
    job.state = Job::State::kInBatch;
    batch.push_back(&job);
    at = queue_.erase(at);
    --metrics_.queued;
  }
}

void Batcher::hand_out_turns() {
  if (paused_ && running_ == 0) all_idle_.notify_one();
  for (; has_free_worker() && !queue_.empty(); ++running_) {
    queue_.front()->become(Job::State::kLeading);
    queue_.pop_front();
    --metrics_.queued;
  }
}

void Batcher::run_batch(const Batch& batch) noexcept {
  const Version* version = batch.front()->version.get();
  while (version->successor) version = version->successor.get();
  for (Job* job : batch) {
    metrics_.queue_seconds.add_time_since(job->arrival);
    job->results.version = version->number;
  }
  const Clock::time_point start = Clock::now();
  if (batch.size() > 1 && !version->damaged && run_together(*version, batch)) {
    metrics_.batch_requests.add(static_cast<double>(batch.size()));
  } else {
    for (Job* job : batch) {
      try {
        if (version->damaged)
          throw Refusal(Status::kUnavailable, "an update stopped halfway; the model is being loaded again");
        job->results.tensors = version->model->run(job->feeds);
      } catch (...) {
        job->error = std::current_exception();
      }
      metrics_.batch_requests.add(1);
    }
  }
  metrics_.run_seconds.add_time_since(start);
}

// If it fails, each request runs by itself, and only the one that is at fault hears of it.
bool Batcher::run_together(const Version& version, const Batch& batch) try {
  std::vector<const Tensors*> requests;
  for (const Job* job : batch) requests.push_back(&job->feeds);
  Tensors joined = BatchLayout::join(requests);
  std::optional<std::vector<Tensors>> parts = version.layout.split(version.model->run(joined), requests);
  for (size_t i = 0; parts && i < batch.size(); ++i) batch[i]->results.tensors = std::move((*parts)[i]);
  return parts.has_value();
} catch (const std::exception&) {
  return false;
}

void Batcher::pause(const std::function<void()>& change) {
  std::unique_lock lock(mutex_);
  paused_ = true;
  std::exception_ptr error;
  try {
    require(all_idle_.wait_for(lock, kLongestPauseWait, [&] { return running_ == 0; }),
            "a prediction has been running for {} minutes", kLongestPauseWait.count());
    lock.unlock();
    change();
  } catch (...) {
    error = std::current_exception();
  }
  if (!lock.owns_lock()) lock.lock();
  paused_ = false;
  hand_out_turns();
  if (error) std::rethrow_exception(error);
}

}  // namespace oarlock::serving
