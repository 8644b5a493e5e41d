// The convolution primitives of the device seam, here for the CPU. Another device overloads the same three functions.
// Images are [batch, channels, rows, columns] and a filter is [filters, channels / groups, rows, columns], both dense
// and row-major. T is float or double. Every element of a result is written, and none is read before that.
#pragma once

#include <cstdint>

#include "framework/host_device.h"

namespace oarlock {

class Cpu;

// How a window slides along one axis of an image.
struct Slide {
  int64_t input = 1;  // The sizes of the image before and after.
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  // Zeros before the image. There are as many after it as the last window needs.

  // Where a tap of a window lies in the input. Outside [0, input) it meets padding.
  HOST_DEVICE int64_t at(int64_t window, int64_t tap) const { return window * stride + tap * dilation - padding; }
  HOST_DEVICE bool contains(int64_t position) const { return position >= 0 && position < input; }
  // Negative if the last window ends before the image does.
  int64_t padding_after() const { return at(output - 1, taps - 1) + 1 - input; }
  bool operator==(const Slide&) const = default;
};

// A cross-correlation. `batch` may be 0; all other sizes are positive, and `groups` divides `channels` and `filters`.
struct Convolution {
  int64_t batch = 0;
  int64_t channels = 1;  // Of the input.
  int64_t filters = 1;   // The channels of the output.
  int64_t groups = 1;
  Slide rows;
  Slide columns;

  HOST_DEVICE int64_t input_pixels() const { return rows.input * columns.input; }
  HOST_DEVICE int64_t output_pixels() const { return rows.output * columns.output; }
  HOST_DEVICE int64_t taps() const { return rows.taps * columns.taps; }
  // The number of terms in one result, and of weights in one filter.
  HOST_DEVICE int64_t depth() const { return channels / groups * taps(); }
  bool operator==(const Convolution&) const = default;
};

template <class T>
void convolve(Cpu& cpu, const Convolution& shape, T* output, const T* input, const T* filter);

// This is also the transposed convolution.
template <class T>
void convolve_backward_input(Cpu& cpu, const Convolution& shape, T* input_grad, const T* output_grad, const T* filter);

// Gives zeros for an empty batch.
template <class T>
void convolve_backward_filter(Cpu& cpu, const Convolution& shape, T* filter_grad, const T* output_grad, const T* input);

}  // namespace oarlock
