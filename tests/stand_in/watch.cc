#include "tests/stand_in/watch.h"

#include <ucontext.h>

#include <algorithm>
#include <mutex>
#include <numeric>

#include "framework/random.h"

// The linker's marks around this library's code and constants.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _edata[];  // NOLINT(*-reserved-identifier)

namespace oarlock::stand_in {
namespace {

constexpr uint64_t kSeveral = uint64_t{1} << 63;  // In Users::reader: an earlier thread of this kernel read it too.

struct Run {
  Memory& memory;
  const Kernel& kernel;
  int64_t count;
  const void* body;
  uint64_t first_thread;
  uint64_t thread = 0;
  const char* mistake = nullptr;
  ucontext_t caller{};
};

// Kernels have a stack of their own, so that a pointer into the host's stands out.
alignas(64) char stack[1 << 20];
thread_local Run* current = nullptr;

bool lies_in(const void* address, const void* first, size_t size) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(first) < size;
}

void stop(Run& run, const char* mistake) {
  run.mistake = mistake;
  setcontext(&run.caller);
}

void record(Run& run, Memory::Users& users, bool writes) {
  if (users.writer >= run.first_thread && users.writer != run.thread) {
    stop(run, writes ? "a race: two threads write one element" : "a race: a thread reads what another writes");
  }
  const bool others_read = (users.reader & ~kSeveral) >= run.first_thread && users.reader != run.thread;
  if (!writes) {
    users.reader = others_read ? run.thread | kSeveral : run.thread;
    return;
  }
  if (others_read) stop(run, "a race: a thread writes what another reads");
  users.writer = run.thread;
}

void access(const void* address, size_t size, bool writes) {
  if (lies_in(address, stack, sizeof(stack)) || current == nullptr) return;
  Run& run = *current;
  if (!writes && lies_in(address, run.body, run.kernel.size)) return;
  if (!run.memory.contains(address)) {
    if (!writes && lies_in(address, __ehdr_start, _edata - __ehdr_start)) return;
    stop(run, "a host pointer in a kernel");
  }
  if (!run.memory.is_live(address, size)) stop(run, "an access outside every allocation");
  const size_t offset = run.memory.offset_of(address);
  if (size < Memory::kWord) return record(run, run.memory.users_of_byte(offset), writes);
  for (size_t at = 0; at < size; at += Memory::kWord) record(run, run.memory.users_of_word(offset + at), writes);
}

// The compiler calls this where it relies on alignment. A processor forgives a wrong address, but a GPU faults.
void aligned_access(const void* address, size_t size, bool writes) {
  if (reinterpret_cast<uintptr_t>(address) % std::min(size, sizeof(int64_t)) != 0 && current != nullptr)
    stop(*current, "a misaligned access");
  access(address, size, writes);
}

void run_threads() {
  Run& run = *current;
  const auto count = static_cast<uint64_t>(run.count);
  uint64_t step = mix(run.first_thread) % count;
  while (std::gcd(step, count) != 1) ++step;
  uint64_t index = mix(step) % count;
  for (run.thread = run.first_thread; run.thread < run.first_thread + count; ++run.thread) {
    run.kernel.call(run.body, static_cast<int64_t>(index));
    index = (index + step) % count;
  }
}

}  // namespace

const char* run_watched(Memory& memory, const Kernel& kernel, int64_t count, const void* body) {
  static std::mutex mutex;
  static uint64_t next_thread = 1;
  const std::lock_guard lock(mutex);
  Run run{memory, kernel, count, body, next_thread};
  next_thread += count;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = sizeof(stack)};
  context.uc_link = &run.caller;
  makecontext(&context, &run_threads, 0);
  current = &run;
  swapcontext(&run.caller, &context);
  current = nullptr;
  return run.mistake;
}

}  // namespace oarlock::stand_in

// What -fsanitize=thread makes the compiler call.
// NOLINTBEGIN(*-reserved-identifier, *-macro-parentheses)
extern "C" {
#define OARLOCK_WATCH(size)                                                                            \
  void __tsan_read##size(void* address) { oarlock::stand_in::aligned_access(address, size, false); }   \
  void __tsan_write##size(void* address) { oarlock::stand_in::aligned_access(address, size, true); }   \
  void __tsan_unaligned_read##size(void* address) { oarlock::stand_in::access(address, size, false); } \
  void __tsan_unaligned_write##size(void* address) { oarlock::stand_in::access(address, size, true); }
OARLOCK_WATCH(1)
OARLOCK_WATCH(2)
OARLOCK_WATCH(4)
OARLOCK_WATCH(8)
OARLOCK_WATCH(16)
void __tsan_read_range(void* address, size_t size) { oarlock::stand_in::access(address, size, false); }
void __tsan_write_range(void* address, size_t size) { oarlock::stand_in::access(address, size, true); }

void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit() {}
void __tsan_vptr_read(void** /*address*/) {}
void __tsan_vptr_update(void** /*address*/, void* /*value*/) {}

// Only host code has atomics.
#define OARLOCK_ATOMICS(bits, T)                                                                                     \
  T __tsan_atomic##bits##_load(const T* at, int) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }                   \
  void __tsan_atomic##bits##_store(T* at, T value, int) { __atomic_store_n(at, value, __ATOMIC_SEQ_CST); }           \
  T __tsan_atomic##bits##_exchange(T* at, T value, int) { return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST); } \
  T __tsan_atomic##bits##_fetch_add(T* at, T value, int) { return __atomic_fetch_add(at, value, __ATOMIC_SEQ_CST); }
OARLOCK_ATOMICS(8, uint8_t)
OARLOCK_ATOMICS(32, uint32_t)
OARLOCK_ATOMICS(64, uint64_t)
}
// NOLINTEND(*-reserved-identifier, *-macro-parentheses)
