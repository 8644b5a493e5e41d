// What a server counts, in Prometheus's text format.
#pragma once

#include <fmt/core.h>

#include <array>
#include <atomic>

#include "distributed/settings.h"

namespace oarlock {

std::string metric_heading(const char* name, const char* type, const char* help);

template <class T>
std::string single_metric(const char* name, const char* type, const char* help, T value) {
  return metric_heading(name, type, help) + fmt::format("oarlock_{} {}\n", name, value);
}

// Thread-safe. The buckets' bounds are `first` times the powers of four.
class Histogram {
 public:
  explicit Histogram(double first) : first_(first) {}
  void add(double value);
  void add_time_since(Clock::time_point start) { add(Seconds(Clock::now() - start).count()); }
  std::string text(const char* name, const char* help) const;

 private:
  double first_;
  std::array<std::atomic<int64_t>, 10> counts_{};  // The last has no bound.
  std::atomic<double> sum_ = 0;
};

struct ServerMetrics {
  std::atomic<int64_t> updates = 0;
  std::atomic<int64_t> dropped_pushes = 0;
  std::atomic<int64_t> pulled_rows = 0;
  std::atomic<int64_t> pushed_rows = 0;
  std::atomic<int64_t> received_bytes = 0;
  std::atomic<int64_t> sent_bytes = 0;
  std::atomic<int64_t> model_bytes = 0;
  std::atomic<int64_t> table_rows = 0;
  std::atomic<Clock::time_point> saved_at{};
  Histogram pull_seconds{25e-6};
  Histogram update_seconds{25e-6};
  Histogram staleness{1};

  std::string text(int trainers_present, int trainers_finished) const;
};

}  // namespace oarlock
