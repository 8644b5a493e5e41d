#include "inference/run_gate.h"

#include <pthread.h>

#include <ctime>

namespace oarlock::inference {
namespace {

constexpr time_t kLongestWait = 60;

// Unlike std::shared_mutex it can be told to let a writer in while readers keep coming, and be made anew in a child.
pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
thread_local bool closed_for_fork = false;

bool close_gate() {
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += kLongestWait;
  return pthread_rwlock_timedwrlock(&gate, &deadline) == 0;
}

void before_fork() { closed_for_fork = close_gate(); }

void in_parent() {
  if (closed_for_fork) pthread_rwlock_unlock(&gate);
}

void in_child() { gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP; }

}  // namespace

RunPermit::RunPermit() {
  [[maybe_unused]] static const int registered = pthread_atfork(before_fork, in_parent, in_child);
  pthread_rwlock_rdlock(&gate);
}

RunPermit::~RunPermit() { pthread_rwlock_unlock(&gate); }

void stop_predictions() { close_gate(); }

}  // namespace oarlock::inference
