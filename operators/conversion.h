// From one element type to another. C++ leaves undefined what becomes of a float that an integer cannot hold.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "framework/host_device.h"
#include "framework/meta.h"

namespace oarlock {

template <class T, class From>
HOST_DEVICE bool fits(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    constexpr auto kLimit = static_cast<From>(uint64_t{1} << std::numeric_limits<T>::digits);
    return (std::is_signed_v<T> ? value >= -kLimit : value > -1) && value < kLimit;
  } else {
    return true;
  }
}

// An attribute as an element.
template <class T>
T converted(double value) {
  require(fits<T>(value), "{} does not fit into {}", value, dtype_of<T>());
  return static_cast<T>(value);
}

// Data is not refused. On every device it gets what Fluid gives on x86: the lowest integer, cut to a byte for uint8.
template <class T, class From>
HOST_DEVICE T cast_element(From value) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return static_cast<T>(cast_element<int32_t>(value));
  } else {
    return fits<T>(value) ? static_cast<T>(value) : std::numeric_limits<T>::lowest();
  }
}

}  // namespace oarlock
