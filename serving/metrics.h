// What a model server counts.
#pragma once

#include <map>
#include <mutex>

#include "distributed/metrics.h"
#include "serving/refusal.h"

namespace oarlock::serving {

// Thread-safe.
class ServingMetrics {
 public:
  std::atomic<int64_t> version = 0;
  std::atomic<int64_t> queued = 0;
  std::atomic<int64_t> updates = 0;
  std::atomic<int64_t> failed_updates = 0;
  Histogram request_seconds{25e-6};
  Histogram queue_seconds{25e-6};
  Histogram run_seconds{25e-6};
  Histogram batch_requests{1};

  void count(std::string_view protocol, Status status);  // The protocol must be a literal.
  std::string text() const;                              // In Prometheus's format.

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, Status>, int64_t> requests_;
};

}  // namespace oarlock::serving
