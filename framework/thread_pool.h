// The one pool that serves all kernels. It starts on first use, never spins, and is made anew in a forked child.
#pragma once

#include <cstdint>

namespace oarlock {

// OARLOCK_THREADS, else OMP_NUM_THREADS, else the processors that this process may use, up to 8.
int default_threads();

// Calls task(closure, i) for each i below `count`, on up to `threads` threads, the caller's included. Rethrows the
// first exception. If the pool is busy the caller does all the work itself.
void run_tasks(int threads, int64_t count, void (*task)(const void*, int64_t), const void* closure);

template <class Task>
void run_tasks(int threads, int64_t count, const Task& task) {
  run_tasks(
      threads, count, [](const void* closure, int64_t i) { (*static_cast<const Task*>(closure))(i); }, &task);
}

}  // namespace oarlock
