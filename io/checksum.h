// XXH3, 64 bits: what `xxhsum -H3` prints.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace oarlock {

class Checksum {
 public:
  Checksum();
  Checksum(Checksum&&) noexcept;
  Checksum& operator=(Checksum&&) noexcept;
  ~Checksum();

  void add(std::span<const std::byte> bytes);
  uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

uint64_t checksum_of(std::span<const std::byte> bytes);

}  // namespace oarlock
