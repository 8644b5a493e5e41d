// Where the time goes, for fluid.profiler. It sees every thread of the process, and costs one load while it is off.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::profiler {

enum class Activity { kReading, kComputing, kWaiting };

// Records the stretch from its making to its end. The name must live as long.
class Span {
 public:
  Span(std::string_view name, Activity activity);
  ~Span();
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

 private:
  std::string_view name_;
  Activity activity_;
  int64_t start_ = -1;
};

// Times are in nanoseconds.
struct Total {
  std::string name;
  Activity activity;
  int64_t calls = 0;
  int64_t time = 0;
  int64_t least = INT64_MAX;
  int64_t most = 0;
};

struct Event {
  int total;  // Its place in Recording::totals.
  int thread;
  int64_t start;
  int64_t time;
};

struct Recording {
  static constexpr size_t kMostEvents = 1'000'000;  // Later ones count in the totals only.

  std::vector<Total> totals;  // In the order of their first end.
  std::vector<Event> events;
};

void set_enabled(bool enabled);
Recording take();  // What was recorded since the last call.

}  // namespace oarlock::profiler
