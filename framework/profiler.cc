#include "framework/profiler.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>

namespace oarlock::profiler {
namespace {

std::atomic<bool> enabled = false;

struct Recorder {
  std::mutex mutex;
  Recording recording;
};

// Never destroyed, since a thread may still record at exit.
Recorder& recorder() {
  static auto* const kRecorder = new Recorder;
  return *kRecorder;
}

int64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace

Span::Span(std::string_view name, Activity activity) : name_(name), activity_(activity) {
  if (enabled.load(std::memory_order_relaxed)) start_ = now();
}

Span::~Span() {
  if (start_ < 0 || !enabled) return;
  const int64_t time = now() - start_;
  thread_local const int kThread = gettid();
  const std::lock_guard lock(recorder().mutex);
  auto& [totals, events] = recorder().recording;
  auto total = std::ranges::find(totals, name_, &Total::name);
  if (total == totals.end()) total = totals.insert(total, {std::string(name_), activity_});
  ++total->calls;
  total->time += time;
  total->least = std::min(total->least, time);
  total->most = std::max(total->most, time);
  if (events.size() < Recording::kMostEvents) {
    events.push_back({static_cast<int>(total - totals.begin()), kThread, start_, time});
  }
}

void set_enabled(bool on) { enabled = on; }

Recording take() {
  const std::lock_guard lock(recorder().mutex);
  return std::exchange(recorder().recording, {});
}

}  // namespace oarlock::profiler
