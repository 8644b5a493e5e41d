#include "serving/metrics.h"

namespace oarlock::serving {

void ServingMetrics::count(std::string_view protocol, Status status) {
  const std::lock_guard lock(mutex_);
  ++requests_[{protocol, status}];
}

std::string ServingMetrics::text() const {
  std::string text = metric_heading("serve_requests_total", "counter", "Predictions and refusals, by HTTP status.");
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [labels, count] : requests_) {
      text += fmt::format("oarlock_serve_requests_total{{protocol=\"{}\",code=\"{}\"}} {}\n", labels.first,
                          static_cast<int>(labels.second), count);
    }
  }
  return text + single_metric("serve_model_version", "gauge", "The version that answers.", version.load()) +
         single_metric("serve_queued_requests", "gauge", "Requests that wait for a worker.", queued.load()) +
         single_metric("serve_updates_total", "counter", "Updates of the model that were taken.", updates.load()) +
         single_metric("serve_failed_updates_total", "counter", "Updates that were refused.", failed_updates.load()) +
         request_seconds.text("serve_request_seconds", "From a whole request to its prediction, encoded.") +
         queue_seconds.text("serve_queue_seconds", "Time spent waiting for a worker.") +
         run_seconds.text("serve_run_seconds", "Time spent on one batch.") +
         batch_requests.text("serve_batch_requests", "Requests that shared one run of the model.");
}

}  // namespace oarlock::serving
