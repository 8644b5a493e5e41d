// Lets a few runs of the model go on at once, and makes batches of the requests that wait meanwhile. It has no threads:
// a caller whose turn has come runs the model, for itself and for those behind it. So a request to an idle server
// neither waits for company nor changes threads.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>

#include "serving/metrics.h"
#include "serving/version.h"

namespace oarlock::serving {

struct BatcherOptions {
  int workers = 1;
  int64_t most_samples = 256;  // In a batch. A larger request runs alone.
  size_t most_queued = 256;
  Seconds longest_wait{30};
};

struct Results {
  int64_t version = 0;
  Tensors tensors;
};

// Thread-safe.
class Batcher {
 public:
  Batcher(const BatcherOptions& options, ServingMetrics& metrics) : options_(options), metrics_(metrics) {}

  // Throws Refusal if the queue is full or the wait too long, and else what this request alone would make the model
  // throw.
  Results run(std::shared_ptr<const Version> version, Tensors feeds);
  // Calls `change` once no run is under way, and starts none until it returns. One thread at a time may call it.
  void pause(const std::function<void()>& change);

 private:
  struct Job;
  using Batch = std::vector<Job*>;

  bool has_free_worker() const { return running_ < options_.workers && !paused_; }
  bool wait_for_turn(Job& job, std::unique_lock<std::mutex>& lock);
  void fill_batch(Batch& batch);
  void hand_out_turns();
  void run_batch(const Batch& batch) noexcept;
  static bool run_together(const Version& version, const Batch& batch);

  BatcherOptions options_;
  ServingMetrics& metrics_;
  std::mutex mutex_;
  std::condition_variable all_idle_;
  std::list<Job*> queue_;
  int running_ = 0;
  bool paused_ = false;
};

}  // namespace oarlock::serving
