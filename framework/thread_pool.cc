#include "framework/thread_pool.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "framework/denormals.h"
#include "framework/error.h"

namespace oarlock {
namespace {

constexpr int kMostByDefault = 8;
constexpr int kMostThreads = 1024;

struct Job {
  int64_t count;
  void (*task)(const void*, int64_t);
  const void* closure;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;

  void work() {
    try {
      for (int64_t i = next++; i < count && !failed; i = next++) task(closure, i);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

// Never destroyed: its threads are detached, and sleep until the process ends.
class Pool {
 public:
  const pid_t owner = getpid();

  void run(Job& job, int helpers) {
    std::unique_lock lock(mutex_);
    if (job_ != nullptr) {
      lock.unlock();
      job.work();
      return;
    }
    for (; threads_ < helpers; ++threads_) std::thread([this] { serve(); }).detach();
    job_ = &job;
    vacancies_ = helpers;
    lock.unlock();
    posted_.notify_all();
    job.work();
    lock.lock();
    vacancies_ = 0;  // A helper that has not woken yet is not waited for.
    finished_.wait(lock, [this] { return working_ == 0; });
    job_ = nullptr;
  }

 private:
  void serve() {
    const FlushDenormals flush;
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [this] { return vacancies_ > 0; });
      --vacancies_;
      ++working_;
      Job* job = job_;
      lock.unlock();
      job->work();
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  Job* job_ = nullptr;
  int threads_ = 0;
  int vacancies_ = 0;
  int working_ = 0;
};

Pool& pool() {
  static std::atomic<Pool*> current = nullptr;
  Pool* seen = current;
  // A forked child has the parent's pool without its threads, perhaps locked, and so leaves it alone.
  if (seen != nullptr && seen->owner == getpid()) return *seen;
  auto fresh = std::make_unique<Pool>();
  return current.compare_exchange_strong(seen, fresh.get()) ? *fresh.release() : *seen;
}

// 0 if the text is not a usable count.
int parse_count(const char* text) {
  int count = 0;
  const char* end = text + std::strlen(text);
  return std::from_chars(text, end, count).ptr == end && count > 0 && count <= kMostThreads ? count : 0;
}

}  // namespace

int default_threads() {
  if (const char* text = std::getenv("OARLOCK_THREADS"); text != nullptr && *text != '\0') {
    require(parse_count(text) > 0, "OARLOCK_THREADS is '{}'; it must be a number from 1 to {}", text, kMostThreads);
    return parse_count(text);
  }
  // This one is shared with other libraries, which accept forms that we do not.
  if (const char* text = std::getenv("OMP_NUM_THREADS"); text != nullptr && parse_count(text) > 0) {
    return parse_count(text);
  }
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? std::min(CPU_COUNT(&allowed), kMostByDefault)
                                                              : kMostByDefault;
}

void run_tasks(int threads, int64_t count, void (*task)(const void*, int64_t), const void* closure) {
  if (threads <= 1 || count <= 1) {
    for (int64_t i = 0; i < count; ++i) task(closure, i);
    return;
  }
  Job job{count, task, closure};
  pool().run(job, static_cast<int>(std::min<int64_t>(threads, count)) - 1);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace oarlock
