// What a tensor needs of a GPU. All work on one GPU runs in the order in which it was asked for.
#pragma once

#include <cstddef>
#include <mutex>

#include "framework/error.h"

namespace oarlock {

// A recursive mutex that a forked child cannot take. The child has no use of its parent's GPU, and pinned memory is not
// even its own.
class GpuTurn {
 public:
  void lock() {
    require_own();
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

  void mark_inherited() { inherited_ = true; }
  bool is_inherited() const { return inherited_; }
  void require_own() const {
    require(!inherited_,
            "a GPU, and what lies on it, cannot be used in a child that was forked after it was first used");
  }

 private:
  std::recursive_mutex mutex_;
  bool inherited_ = false;
};

// Lives until the process ends. Its methods are thread-safe, and throw Error.
class GpuMemory {
 public:
  virtual ~GpuMemory() = default;

  virtual std::byte* allocate(size_t size) = 0;
  // Work that is still waiting may use the block: whoever gets it next comes later in the order.
  virtual void release(std::byte* block, size_t size) noexcept = 0;

  // These two do not wait, yet the host's bytes may change as soon as they return.
  virtual void upload(void* to, const void* from, size_t size) = 0;
  virtual void copy(void* to, const void* from, size_t size) = 0;
  // Waits for all earlier work.
  virtual void download(void* to, const void* from, size_t size) = 0;

  // Held while one op's work is asked for, and while a tensor's copies change.
  GpuTurn turn;
};

}  // namespace oarlock
