// Counter-based random numbers: a value depends on the key and its index alone, so on no thread, shard or restart.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "framework/host_device.h"

namespace oarlock {

// SplitMix64's output function: a bijection that scatters neighbouring numbers. Stored data depends on it.
HOST_DEVICE constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

uint64_t hash_name(std::string_view name);  // XXH3, 64 bits.

struct Random {
  uint64_t key = 0;

  HOST_DEVICE uint64_t bits(uint64_t index) const { return mix(key + (index + 1) * 0x9e3779b97f4a7c15U); }
  // An independent stream.
  HOST_DEVICE Random fork(uint64_t index) const { return {mix(bits(index) ^ key)}; }
  // In [0, 1), with the 24 bits that a float holds exactly.
  HOST_DEVICE float uniform(uint64_t index) const { return static_cast<float>(bits(index) >> 40) * 0x1p-24F; }
  HOST_DEVICE float normal(uint64_t index) const {
    const uint64_t both = bits(index);
    const float radius = static_cast<float>((both >> 40) + 1) * 0x1p-24F;
    const float turn = static_cast<float>(both & 0xffffffU) * 0x1p-24F;
    return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
  }
};

}  // namespace oarlock
