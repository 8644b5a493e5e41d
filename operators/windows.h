// How Fluid's attributes lay windows over an image, for convolution and pooling alike.
#pragma once

#include <string>

#include "framework/convolution.h"
#include "framework/program.h"

namespace oarlock {

// Throws unless `x` is [batch, channels, rows, columns], in that order, and only its batch may be empty.
void require_images(const Meta& x, const std::string& data_format = "NCHW");

// Throws unless an attribute holds one number for rows and one for columns, both positive and of a sane size.
void require_pair(const char* name, const Ints& values);

struct WindowOptions {
  const Ints& strides;
  const Ints& paddings;  // [rows, columns], or [top, bottom, left, right].
  const std::string& padding_algorithm;
  const Ints* dilations = nullptr;

  // The slide along axis 0 (rows) or 1 (columns). With `round_up`, a last window may hang over the padding's end. Where
  // `input` or `taps` is unknown, so is the output.
  Slide slide(int axis, int64_t input, int64_t taps, bool round_up = false) const;
  // The slide that a transposed convolution undoes: its output is `output`. `wanted` is its input, if that is given.
  Slide reversed_slide(int axis, int64_t output, int64_t taps, int64_t wanted) const;
};

}  // namespace oarlock
