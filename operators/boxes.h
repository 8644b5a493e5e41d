// The geometry of boxes, which the detection ops share.
#pragma once

#include <cmath>

#include "framework/host_device.h"

namespace oarlock {

// In pixels, a box includes both its edges, so its sides are longer by an `edge` of 1. Normalised boxes have 0.
template <class T>
struct Box {
  T left;
  T top;
  T right;
  T bottom;

  HOST_DEVICE static Box at(const T* corners) { return {corners[0], corners[1], corners[2], corners[3]}; }
  HOST_DEVICE void store(T* corners) const {
    corners[0] = left;
    corners[1] = top;
    corners[2] = right;
    corners[3] = bottom;
  }

  HOST_DEVICE T width(T edge) const { return right - left + edge; }
  HOST_DEVICE T height(T edge) const { return bottom - top + edge; }

  // Moves the centre by shares of the sides, and stretches the sides by the exponentials.
  HOST_DEVICE Box adjusted(T across, T down, T log_width, T log_height, T edge) const {
    const T x = across * width(edge) + (left + width(edge) / 2);
    const T y = down * height(edge) + (top + height(edge) / 2);
    const T half_width = std::exp(log_width) * width(edge) / 2;
    const T half_height = std::exp(log_height) * height(edge) / 2;
    return {x - half_width, y - half_height, x + half_width - edge, y + half_height - edge};
  }

  HOST_DEVICE static T clipped(T value, T most) {
    const T capped = value > most ? most : value;
    return capped < 0 ? 0 : capped;
  }
  HOST_DEVICE Box within(T most_x, T most_y) const {
    return {clipped(left, most_x), clipped(top, most_y), clipped(right, most_x), clipped(bottom, most_y)};
  }
};

}  // namespace oarlock
