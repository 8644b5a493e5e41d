// Memory for many arrays that come and go, packed together so that small ones lie on huge pages too.
// Not thread-safe.
#pragma once

#include <list>
#include <map>
#include <span>

#include "framework/buffer.h"

namespace oarlock {

class Arena {
 public:
  // Uninitialised, and aligned to a cache line. Throws Error if the memory cannot be had.
  std::span<std::byte> take(size_t size);
  void give_back(std::span<std::byte> bytes);

 private:
  struct Block {
    explicit Block(size_t size) : buffer(size), gaps{{0, size}} {}

    Buffer buffer;
    std::map<size_t, size_t> gaps;  // From where each begins to where it ends.
  };

  std::list<Block> blocks_;
};

}  // namespace oarlock
