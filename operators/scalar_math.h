// Arithmetic on single numbers that several families share.
#pragma once

#include <cmath>
#include <type_traits>

#include "framework/host_device.h"

namespace oarlock {

// Integers that users compute with wrap around, as NumPy's do. In C++ only unsigned ones may.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <class T>
HOST_DEVICE T wrapping_sum(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
HOST_DEVICE T wrapping_difference(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
HOST_DEVICE T wrapping_product(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
HOST_DEVICE bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>)
    return std::isnan(x);
  else
    return false;
}

template <class T>
HOST_DEVICE T logistic(T x) {
  return 1 / (1 + std::exp(-x));
}

// log(1 + exp(x)), without overflow.
template <class T>
HOST_DEVICE T softplus(T x) {
  return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x)));
}

}  // namespace oarlock
