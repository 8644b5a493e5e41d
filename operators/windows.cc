#include "operators/windows.h"

#include <algorithm>

namespace oarlock {
namespace {

// These keep a position within an image in 32 bits, and the product of any two in 64.
constexpr int64_t kMostAttribute = 1 << 20;
constexpr int64_t kMostSide = 1 << 30;

struct Placement {
  Slide slide;
  int64_t total_padding = 0;

  int64_t span() const { return (slide.taps - 1) * slide.dilation + 1; }
};

Placement place(const WindowOptions& options, int axis, int64_t input, int64_t taps) {
  const Ints& paddings = options.paddings;
  require_pair("strides", options.strides);
  if (options.dilations != nullptr) require_pair("dilations", *options.dilations);
  require(paddings.size() == 2 || paddings.size() == 4, "paddings must hold 2 or 4 numbers, not {}", paddings.size());
  for (const int64_t padding : paddings) {
    require(padding >= 0 && padding <= kMostAttribute, "paddings must be from 0 to {}, not {}", kMostAttribute,
            padding);
  }
  require(taps == kUnknown || (taps > 0 && taps <= kMostSide), "a window cannot have a side of {}", taps);

  Slide slide{input, kUnknown, taps, options.strides[axis]};
  if (options.padding_algorithm == "SAME") {  // Fluid drops the dilation here, and models were trained that way.
    const int64_t total = std::max<int64_t>(0, (input - 1) / slide.stride * slide.stride + taps - input);
    slide.padding = total / 2;
    return {slide, total};
  }
  if (options.dilations != nullptr) slide.dilation = (*options.dilations)[axis];
  if (options.padding_algorithm == "VALID") return {slide};
  require(options.padding_algorithm == "EXPLICIT", "padding_algorithm must be EXPLICIT, SAME or VALID, not '{}'",
          options.padding_algorithm);
  const size_t before = paddings.size() == 2 ? axis : 2 * axis;
  slide.padding = paddings[before];
  return {slide, slide.padding + paddings[paddings.size() == 2 ? before : before + 1]};
}

}  // namespace

void require_images(const Meta& x, const std::string& data_format) {
  require(data_format == "NCHW" || data_format == "AnyLayout", "images must be laid out as NCHW, not '{}'",
          data_format);
  require(x.rank() == 4, "{} is not a batch of images, [N, C, H, W]", x);
  for (int axis = 1; axis < 4; ++axis) {
    require(x.dim(axis) != 0, "the images {} are empty", x);
    require(x.dim(axis) <= kMostSide, "the images {} have a side above {}", x, kMostSide);
  }
}

void require_pair(const char* name, const Ints& values) {
  require(values.size() == 2, "{} must hold 2 numbers, not {}", name, values.size());
  for (const int64_t value : values) {
    require(value > 0 && value <= kMostAttribute, "{} must be from 1 to {}, not {}", name, kMostAttribute, value);
  }
}

Slide WindowOptions::slide(int axis, int64_t input, int64_t taps, bool round_up) const {
  Placement placed = place(*this, axis, input, taps);
  if (input == kUnknown || taps == kUnknown) return placed.slide;
  const int64_t room = input + placed.total_padding - placed.span() + (round_up ? placed.slide.stride - 1 : 0);
  require(room >= 0, "a window of {} {} does not fit an image of {}, with {} of padding", placed.span(),
          axis == 0 ? "rows" : "columns", input, placed.total_padding);
  placed.slide.output = room / placed.slide.stride + 1;
  return placed.slide;
}

Slide WindowOptions::reversed_slide(int axis, int64_t output, int64_t taps, int64_t wanted) const {
  Placement placed = place(*this, axis, output, taps);
  Slide& slide = placed.slide;
  slide.input = wanted;
  slide.output = output;
  if (output == kUnknown || taps == kUnknown) return slide;
  const int64_t least = (output - 1) * slide.stride + placed.span() - placed.total_padding;
  require(least > 0 && least <= kMostSide, "the result would have {} {}", least, axis == 0 ? "rows" : "columns");
  if (wanted == kUnknown) slide.input = least;
  require(slide.input >= least && slide.input < least + slide.stride, "output_size must be from {} to {}, not {}",
          least, least + slide.stride - 1, wanted);
  return slide;
}

}  // namespace oarlock
