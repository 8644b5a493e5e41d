// Copy-on-write: the bytes of a buffer as they were at one moment, read once from start to end while they change.
#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "framework/buffer.h"

namespace oarlock {

// The memory in which the buffers of one snapshot keep their old bytes. Its mutex guards them too.
struct FreezeBudget {
  explicit FreezeBudget(size_t bytes) : limit(bytes) {}

  std::mutex mutex;
  std::condition_variable progress;
  size_t limit;
  size_t used = 0;
  bool abandoned = false;  // An update waited too long for the reader, and went ahead.
};

class FrozenBytes {
 public:
  // Freezes the first `size` bytes. Call it between steps.
  FrozenBytes(std::shared_ptr<Buffer> buffer, size_t size, std::shared_ptr<FreezeBudget> budget);
  ~FrozenBytes();
  FrozenBytes(const FrozenBytes&) = delete;
  FrozenBytes& operator=(const FrozenBytes&) = delete;

  // The next piece, which it puts in `piece`; empty at the end.
  std::span<const std::byte> next(std::vector<std::byte>& piece);

 private:
  class Cut;
  class Watcher;

  std::shared_ptr<Buffer> buffer_;
  std::shared_ptr<Cut> cut_;
  Watcher* watcher_;  // The buffer owns it.
};

}  // namespace oarlock
