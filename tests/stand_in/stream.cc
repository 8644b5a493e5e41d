#include "tests/stand_in/stream.h"

#include <cstring>
#include <optional>
#include <string_view>

#include "framework/gpu/backend.h"
#include "framework/random.h"
#include "tests/stand_in/watch.h"

namespace oarlock::stand_in {
namespace {

Counts counts;

uint64_t hash_of(const void* bytes, size_t size) { return hash_name({static_cast<const char*>(bytes), size}); }

}  // namespace

void queue_kernel(Stream& stream, const Kernel& kernel, int64_t count, const void* body) {
  static_cast<StandInStream&>(stream).queue(kernel, count, body);
}

void StandInStream::queue(const Kernel& kernel, int64_t count, const void* body) {
  require(count > 0, "the stand-in found a kernel without threads: {}", kernel.name);
  ++counts.kernels;
  const auto* bytes = static_cast<const std::byte*>(body);
  queue_.emplace_back([this, kernel, count, failure = guard, copy = std::vector(bytes, bytes + kernel.size)] {
    if (failure != nullptr && failure->check != 0) return;
    const char* mistake = run_watched(memory_, kernel, count, copy.data());
    if (mistake != nullptr) fail("the stand-in found {}, in {}", mistake, kernel.name);
  });
}

std::byte* StandInStream::allocate(size_t size) {
  const std::lock_guard lock(turn);
  std::byte* block = memory_.take(size);
  require(block != nullptr, "out of memory: {} bytes cannot be allocated on the stand-in GPU", size);
  queue_.emplace_back([=, this] { memory_.begin_life(block, size); });
  return block;
}

void StandInStream::release(std::byte* block, size_t size) noexcept {
  const std::lock_guard lock(turn);
  memory_.give_back(block, size);
  queue_.emplace_back([=, this] { memory_.end_life(block, size); });
}

void StandInStream::confirm() {
  if (!memory_.was_touched()) return;
  memory_.close();
  fail("the stand-in found a missing copy: host code touched the GPU's memory");
}

void StandInStream::require_live(const void* address, size_t size) const {
  require(memory_.contains(address), "the stand-in found a host pointer where the GPU's memory is needed");
  require(memory_.is_live(address, size), "the stand-in found {} bytes that lie within no allocation", size);
}

std::byte* StandInStream::allocate_pinned(size_t size) {
  return static_cast<std::byte*>(std::memset(new std::byte[size], kPoison, size));
}

void StandInStream::copy_from_pinned(void* to, const void* pinned, size_t size) {
  counts.bytes_up += static_cast<int64_t>(size);
  queue_.emplace_back([=, this, hash = hash_of(pinned, size)] {
    require_live(to, size);
    require(hash_of(pinned, size) == hash, "the stand-in found a missing wait: bytes changed before they were copied");
    std::memcpy(to, pinned, size);
  });
}

void StandInStream::copy_to_pinned(void* pinned, const void* from, size_t size) {
  counts.bytes_down += static_cast<int64_t>(size);
  std::memset(pinned, kPoison, size);
  queue_.emplace_back([=, this] {
    require_live(from, size);
    std::memcpy(pinned, from, size);
  });
}

void StandInStream::mark(int chunk) { marks_.at(chunk) = done_ + queue_.size(); }
void StandInStream::wait_for(int chunk) { run_until(marks_.at(chunk)); }

void StandInStream::wait() {
  ++counts.waits;
  run_until(done_ + queue_.size());
}

// Unlike a real GPU, it goes on after a mistake, so that one does not fail the tests that follow.
void StandInStream::run_until(size_t end) {
  confirm();
  std::optional<Error> first;
  memory_.open();
  for (; done_ < end; ++done_) {
    try {
      queue_.front()();
    } catch (const Error& error) {
      if (!first) first = error;
    }
    queue_.pop_front();
  }
  memory_.close();
  if (first) throw Error(*first);
}

}  // namespace oarlock::stand_in

const oarlock::GpuBackend* oarlock_gpu_backend() {
  static constexpr oarlock::GpuBackend kBackend{
      [] { return 2; }, [](int) -> oarlock::Stream* { return new oarlock::stand_in::StandInStream; }, oarlock::find_op};
  return &kBackend;
}

extern "C" [[gnu::visibility("default")]] const oarlock::stand_in::Counts* stand_in_counts() {
  return &oarlock::stand_in::counts;
}
