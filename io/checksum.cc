#include "io/checksum.h"

// Inlined, it is built for our processor target; the shared library's is built for SSE2.
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace oarlock {

struct Checksum::State {
  XXH3_state_t hash;
};

Checksum::Checksum() : state_(std::make_unique<State>()) { XXH3_64bits_reset(&state_->hash); }
Checksum::Checksum(Checksum&&) noexcept = default;
Checksum& Checksum::operator=(Checksum&&) noexcept = default;
Checksum::~Checksum() = default;

void Checksum::add(std::span<const std::byte> bytes) { XXH3_64bits_update(&state_->hash, bytes.data(), bytes.size()); }

uint64_t Checksum::value() const { return XXH3_64bits_digest(&state_->hash); }

uint64_t checksum_of(std::span<const std::byte> bytes) {
  Checksum checksum;
  checksum.add(bytes);
  return checksum.value();
}

}  // namespace oarlock
