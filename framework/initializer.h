// First values of parameters. Startup ops, server slices and hash-table rows all take them from here, so they agree.
#pragma once

#include <optional>

#include "framework/program.h"
#include "framework/random.h"

namespace oarlock {

struct Initializer {
  enum class Kind : int { kConstant, kUniform, kNormal, kTruncatedNormal };

  Kind kind = Kind::kConstant;
  double first = 0;   // The value, the low end, or the mean.
  double second = 0;  // The high end, or the standard deviation.
  Random random;

  // What a fill_constant, uniform_random, gaussian_random or truncated_gaussian_random op gives; nothing for any other.
  // `fallback_seed` stands in for a seed of 0.
  static std::optional<Initializer> of(const OpDesc& op, uint64_t fallback_seed);
  // The stream of the variable `name`.
  static Random stream(uint64_t seed, std::string_view name) { return Random{seed}.fork(hash_name(name)); }

  // The element at a row-major index.
  template <class T>
  HOST_DEVICE T at(uint64_t index) const {
    const T a = static_cast<T>(first);
    const T b = static_cast<T>(second);
    if (kind == Kind::kConstant) return a;
    // An explicit fma gives the same bits however the caller was compiled.
    if (kind == Kind::kUniform) return std::fma(b - a, static_cast<T>(random.uniform(index)), a);
    float value = random.normal(index);
    for (uint64_t attempt = 0; kind == Kind::kTruncatedNormal && std::abs(value) > 2; ++attempt) {
      value = random.fork(attempt).normal(index);
    }
    return std::fma(b, static_cast<T>(value), a);
  }
};

}  // namespace oarlock
