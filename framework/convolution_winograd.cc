// F(4x4, 3x3) at the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks", 2015). Each 6x6 patch of the input is transformed, each of its 36 points takes part in a matrix product of
// its own, and the products are transformed back into 4x4 results. The transforms work on eight channels at once.
#include "framework/convolution_parts.h"
#include "framework/product_parts.h"

namespace oarlock::winograd {
namespace {

using convolution::room;
using convolution::Workshop;
using product::blocks;
using product::copy_block;
using product::Eight;

constexpr int64_t kLanes = 8;
constexpr int64_t kPatchesInStrip = 20;
constexpr int64_t kStripWidth = 4 * kPatchesInStrip + 8;

// Each of these maps values that lie `from_step` apart to values that lie `to_step` apart.
[[gnu::always_inline]] inline void transform_patch(Eight* to, int64_t to_step, const Eight* from, int64_t from_step) {
  const auto x = [=](int64_t i) { return from[i * from_step]; };
  const Eight even = x(4) - 4 * x(2);
  const Eight odd = x(3) - 4 * x(1);
  const Eight far_even = x(4) - x(2);
  const Eight far_odd = 2 * (x(3) - x(1));
  const Eight first = 4 * (x(0) - x(2)) + far_even;
  const Eight last = x(5) - x(3) - 2 * far_odd;
  to[0] = first;
  to[to_step] = even + odd;
  to[2 * to_step] = even - odd;
  to[3 * to_step] = far_even + far_odd;
  to[4 * to_step] = far_even - far_odd;
  to[5 * to_step] = last;
}

[[gnu::always_inline]] inline void transform_back(Eight* to, int64_t to_step, const Eight* from, int64_t from_step) {
  const auto x = [=](int64_t i) { return from[i * from_step]; };
  const Eight even = x(1) + x(2);
  const Eight odd = x(1) - x(2);
  const Eight far_even = x(3) + x(4);
  const Eight far_odd = x(3) - x(4);
  to[0] = x(0) + even + far_even;
  to[to_step] = odd + 2 * far_odd;
  to[2 * to_step] = even + 4 * far_even;
  to[3 * to_step] = odd + 8 * far_odd + x(5);
}

void transform_taps(double* to, int64_t to_step, double a, double b, double c) {
  to[0] = a / 4;
  to[to_step] = (a + b + c) * (-1.0 / 6);
  to[2 * to_step] = (a - b + c) * (-1.0 / 6);
  to[3 * to_step] = (a + 2 * b + 4 * c) * (1.0 / 24);
  to[4 * to_step] = (a - 2 * b + 4 * c) * (1.0 / 24);
  to[5 * to_step] = c;
}

// Patches side by side, by the place of the first one's results.
struct Strip {
  int64_t image;
  int64_t row;
  int64_t column;
  int64_t patches;
  int64_t index;  // Of its first patch in the tile.
};

// Some patches, counted through the whole batch.
class Tile {
 public:
  Tile(const Convolution& shape, int64_t first, int64_t patches) : shape_(shape), first_(first), patches_(patches) {}

  void run(float* output, const float* input, const float* transformed, const Finish<float>& finish) {
    for_each_strip([&](const Strip& strip) { read(strip, input); });
    for (int64_t point = 0; point < kPoints; ++point) {
      workshop_.cpu.matmul(
          sums_ + point * sums_step_, Matrix<float>{points_ + point * points_step_, patches_, shape_.channels},
          Matrix<float>{transformed + point * shape_.channels * shape_.filters, shape_.channels, shape_.filters});
    }
    for_each_strip([&](const Strip& strip) { write(strip, output, finish); });
  }

 private:
  // An odd number of cache lines, so that a patch's 36 points fall into different sets of the cache.
  static int64_t spread(int64_t floats) { return (blocks(floats, 16) | 1) * 16; }

  template <class Body>
  void for_each_strip(const Body& body) const {
    const int64_t down = blocks(shape_.rows.output, 4);
    const int64_t across = blocks(shape_.columns.output, 4);
    for (int64_t done = 0; done < patches_;) {
      const int64_t line = (first_ + done) / across;
      const int64_t column = (first_ + done) % across;
      const int64_t count = std::min({across - column, patches_ - done, kPatchesInStrip});
      body(Strip{line / down, line % down * 4, column * 4, count, done});
      done += count;
    }
  }

  void read(const Strip& strip, const float* input) {
    Eight pixels[6][kStripWidth];
    for (auto& row : pixels) std::fill_n(row, 4 * strip.patches + 2, Eight{});
    const int64_t plane = shape_.input_pixels();
    const int64_t left = shape_.columns.at(strip.column, 0);
    const int64_t first = std::max<int64_t>(left, 0);
    // Whole vectors are transposed faster than the two last columns alone.
    const int64_t count = std::min(blocks(left + 4 * strip.patches + 2 - first, kLanes) * kLanes,
                                   std::min(shape_.columns.input, left + kStripWidth) - first);
    for (int64_t channel = 0; channel < shape_.channels; channel += kLanes) {
      const float* planes = input + (strip.image * shape_.channels + channel) * plane;
      for (int64_t i = 0; i < 6 && count > 0; ++i) {
        const int64_t row = shape_.rows.at(strip.row, i);
        if (!shape_.rows.contains(row)) continue;
        copy_block(reinterpret_cast<float*>(&pixels[i][first - left]), kLanes,
                   planes + row * shape_.columns.input + first, plane, kLanes, count, true);
      }
      for (int64_t j = 0; j < 4 * strip.patches + 2; ++j)
        transform_patch(&half_[0][j], kStripWidth, &pixels[0][j], kStripWidth);
      for (int64_t patch = 0; patch < strip.patches; ++patch) {
        auto* to = reinterpret_cast<Eight*>(points_ + (strip.index + patch) * shape_.channels + channel);
        const int64_t step = points_step_ / kLanes;
        for (int64_t i = 0; i < 6; ++i) transform_patch(to + 6 * i * step, step, &half_[i][4 * patch], 1);
      }
    }
  }

  void write(const Strip& strip, float* output, const Finish<float>& finish) {
    Eight pixels[4][kStripWidth];
    float lines[kLanes][kStripWidth];
    const int64_t rows = std::min<int64_t>(4, shape_.rows.output - strip.row);
    const int64_t count = std::min(4 * strip.patches, shape_.columns.output - strip.column);
    for (auto& row : pixels) std::fill_n(row + 4 * strip.patches, 4, Eight{});
    for (int64_t filter = 0; filter < shape_.filters; filter += kLanes) {
      for (int64_t patch = 0; patch < strip.patches; ++patch) {
        const auto* from = reinterpret_cast<const Eight*>(sums_ + (strip.index + patch) * shape_.filters + filter);
        const int64_t step = sums_step_ / kLanes;
        for (int64_t i = 0; i < 6; ++i) transform_back(&half_[i][4 * patch], 1, from + 6 * i * step, step);
      }
      for (int64_t j = 0; j < 4 * strip.patches; ++j)
        transform_back(&pixels[0][j], kStripWidth, &half_[0][j], kStripWidth);
      for (int64_t i = 0; i < rows; ++i) {
        copy_block(&lines[0][0], kStripWidth, reinterpret_cast<const float*>(pixels[i]), kLanes,
                   blocks(count, kLanes) * kLanes, kLanes, true);
        for (int64_t lane = 0; lane < kLanes; ++lane) {
          const int64_t line = (strip.image * shape_.filters + filter + lane) * shape_.rows.output + strip.row + i;
          convolution::finish_run(output, line * shape_.columns.output + strip.column, lines[lane], count,
                                  filter + lane, finish);
        }
      }
    }
  }

  const Convolution& shape_;
  int64_t first_;
  int64_t patches_;
  int64_t points_step_ = spread(patches_ * shape_.channels);
  int64_t sums_step_ = spread(patches_ * shape_.filters);
  Workshop& workshop_ = Workshop::of_this_thread();
  float* points_ = room<float>(workshop_.block, kPoints* points_step_);  // [point, patch, channel]
  float* sums_ = room<float>(workshop_.sums, kPoints* sums_step_);       // [point, patch, filter]
  Eight half_[6][kStripWidth];                                           // A strip, transformed along one axis.
};

}  // namespace

bool suits(const Convolution& shape) {
  const auto is_plain = [](const Slide& slide) { return slide.taps == 3 && slide.stride == 1 && slide.dilation == 1; };
  const auto fills_vectors = [](int64_t channels) { return channels >= 2 * kLanes && channels % kLanes == 0; };
  return is_plain(shape.rows) && is_plain(shape.columns) && shape.groups == 1 && fills_vectors(shape.channels) &&
         fills_vectors(shape.filters);
}

void transform_filter(float* transformed, const float* filter, int64_t filters, int64_t channels) {
  std::vector<float> rows(static_cast<size_t>(kPoints * filters));  // One channel's, so that whole lines are written.
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t index = 0; index < filters; ++index) {
      const float* taps = filter + (index * channels + channel) * 9;
      double half[6][3];
      double points[kPoints];
      for (int64_t j = 0; j < 3; ++j) transform_taps(&half[0][j], 3, taps[j], taps[3 + j], taps[6 + j]);
      for (int64_t i = 0; i < 6; ++i) transform_taps(points + 6 * i, 1, half[i][0], half[i][1], half[i][2]);
      for (int64_t point = 0; point < kPoints; ++point)
        rows[point * filters + index] = static_cast<float>(points[point]);
    }
    copy_block(transformed + channel * filters, channels * filters, rows.data(), filters, kPoints, filters, false);
  }
}

void convolve_and_finish(Cpu& cpu, const Convolution& shape, float* output, const float* input,
                         const float* transformed, const Finish<float>& finish) {
  const int64_t patches = shape.batch * blocks(shape.rows.output, 4) * blocks(shape.columns.output, 4);
  if (patches == 0) return;
  // Small filters want a tile that stays in the second-level cache. Large ones want one that pays for reading them.
  const int64_t most = std::clamp<int64_t>(shape.channels * shape.filters / 512, 40, 240);
  const int64_t size = blocks(blocks(patches, blocks(patches, most)), 8) * 8;
  const auto one_tile = [&](int64_t task) {
    Tile(shape, task * size, std::min(size, patches - task * size)).run(output, input, transformed, finish);
  };
  cpu.map(blocks(patches, size), one_tile, size * kPoints * (shape.channels + shape.filters));
}

}  // namespace oarlock::winograd
