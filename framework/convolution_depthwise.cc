// A band of one channel is copied with its padding, and dealt into one plane for each phase of the strides. Each tap
// then lies at a fixed distance from its result, and the band is one long row of multiply-adds.
#include "framework/convolution_parts.h"
#include "framework/product_parts.h"

namespace oarlock::convolution {
namespace {

using product::blocks;

constexpr int64_t kMostReach = 16;  // From a window's first tap to its last.
constexpr int64_t kMostTaps = (kMostReach + 1) * (kMostReach + 1);
constexpr int64_t kBandElements = 6 << 10;
constexpr int64_t kChannelsInTask = 16;
constexpr int kVectors = 8;
constexpr int64_t kSlack = int64_t{kVectors} * 8 + kMostReach;  // What the last vectors touch beyond a band.

int64_t reach(const Slide& slide) { return (slide.taps - 1) * slide.dilation; }

// The slide whose unfolding is the phases.
Slide phases_of(const Slide& slide) {
  const int64_t phases = std::min(slide.stride, reach(slide) + 1);
  return {slide.input, slide.output + reach(slide) / slide.stride, phases, slide.stride, 1, slide.padding};
}

template <class T>
void sum_taps(T* sums, int64_t count, const T* block, const int64_t* distances, const T* weights, int64_t taps) {
  constexpr int64_t kLanes = 32 / sizeof(T);
  using Vector = typename product::VectorOf<T, kLanes>::Type;
  for (int64_t at = 0; at < count; at += kVectors * kLanes) {
    Vector totals[kVectors] = {};
    for (int64_t tap = 0; tap < taps; ++tap) {
      const T* from = block + at + distances[tap];
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; ++i) {
        Vector values;
        std::memcpy(&values, from + i * kLanes, sizeof(values));
        totals[i] += weights[tap] * values;
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      const Vector total = totals[i];
      std::memcpy(sums + at + i * kLanes, &total, sizeof(total));
    }
  }
}

}  // namespace

bool is_depthwise(const Convolution& shape) {
  return shape.groups == shape.channels && shape.groups == shape.filters && reach(shape.rows) <= kMostReach &&
         reach(shape.columns) <= kMostReach;
}

template <class T>
void convolve_depthwise(Cpu& cpu, const Convolution& shape, T* output, const T* input, const T* filter,
                        const Finish<T>& finish) {
  const Slide& rows = shape.rows;
  const Slide& columns = shape.columns;
  const Convolution phases{1, 1, 1, 1, phases_of(rows), phases_of(columns)};
  const int64_t width = phases.columns.output;
  const int64_t more_rows = phases.rows.output - rows.output;
  const int64_t band_rows = std::max<int64_t>(4, kBandElements / (width * phases.taps()) - more_rows);
  const int64_t bands = blocks(rows.output, band_rows);
  const int64_t pieces = blocks(shape.channels, kChannelsInTask);

  const auto one_band = [&](int64_t task) {
    const int64_t first_row = task % bands * band_rows;
    const int64_t first_channel = task / bands % pieces * kChannelsInTask;
    const int64_t image = task / bands / pieces;
    const int64_t height = std::min(band_rows, rows.output - first_row);
    const int64_t plane = (height + more_rows) * width;
    int64_t distances[kMostTaps];
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      const int64_t down = tap / columns.taps * rows.dilation;
      const int64_t right = tap % columns.taps * columns.dilation;
      const int64_t phase = down % rows.stride * phases.columns.taps + right % columns.stride;
      distances[tap] = phase * plane + down / rows.stride * width + right / columns.stride;
    }

    Workshop& workshop = Workshop::of_this_thread();
    const Unfolding unfolding(phases, first_row * width, plane, false, workshop.runs);
    T* block = room<T>(workshop.block, phases.taps() * plane + kSlack);
    T* sums = room<T>(workshop.sums, height * width + kSlack);
    std::fill_n(block, phases.taps() * plane + kSlack, T{0});
    for (int64_t channel = first_channel; channel < std::min(shape.channels, first_channel + kChannelsInTask);
         ++channel) {
      const int64_t index = image * shape.channels + channel;
      unfolding.unfold(block, input + index * shape.input_pixels());
      sum_taps(sums, height * width, block, distances, filter + channel * shape.taps(), shape.taps());
      for (int64_t row = 0; row < height; ++row) {
        const int64_t at = (index * rows.output + first_row + row) * columns.output;
        finish_run(output, at, sums + row * width, columns.output, channel, finish);
      }
    }
  };
  cpu.map(shape.batch * pieces * bands, one_band, kChannelsInTask * std::min(band_rows, rows.output) * width * 4);
}

template void convolve_depthwise(Cpu&, const Convolution&, float*, const float*, const float*, const Finish<float>&);
template void convolve_depthwise(Cpu&, const Convolution&, double*, const double*, const double*,
                                 const Finish<double>&);

}  // namespace oarlock::convolution
