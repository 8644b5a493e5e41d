// Resampling regions of a feature map into a fixed number of bins, each the mean of some bilinear samples.
#include <cmath>

#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/sequences.h"
#include "operators/shape_rules.h"
#include "operators/windows.h"

// The attributes of roi_align, in a schema and as parameters.
#define ROI_ALIGN_SCHEMA \
  "pooled_height: int = 1, pooled_width: int = 1, spatial_scale: float = 1, sampling_ratio: int = -1"
#define ROI_ALIGN_PARAMETERS int64_t height, int64_t width, float scale, int64_t samples

namespace oarlock {
namespace {

constexpr int64_t kMostBins = 1024;
constexpr int64_t kMostSamples = 64;  // Along one side of a bin.
constexpr int64_t kLanes = 32;        // The channels that share the work of placing a sample.

// A sample along one axis is weights[0] * map[first] + weights[1] * map[second].
template <class T>
struct Sample {
  int64_t first;
  int64_t second;
  T weights[2];
};

// One region along one axis of the map.
template <class T>
class Extent {
 public:
  HOST_DEVICE Extent(T start, T end, int64_t bins, int64_t samples, int64_t size)
      : start_(start), bin_((end - start > 1 ? end - start : 1) / static_cast<T>(bins)), size_(size) {
    samples_ = samples > 0 ? samples : bin_ < kMostSamples ? static_cast<int64_t>(std::ceil(bin_)) : kMostSamples;
  }

  HOST_DEVICE int64_t samples() const { return samples_; }

  // A sample more than a cell outside the map has no weight. One that is nearer takes the border's value.
  HOST_DEVICE Sample<T> sample(int64_t bin, int64_t i) const {
    const T count = static_cast<T>(samples_);
    const T at = start_ + static_cast<T>(bin) * bin_ + (static_cast<T>(i) + T{0.5}) * bin_ / count;
    if (!(at >= -1 && at <= static_cast<T>(size_))) return {0, 0, {0, 0}};
    const T inside = at > 0 ? at : 0;
    const auto first = static_cast<int64_t>(inside);
    if (first >= size_ - 1) return {size_ - 1, size_ - 1, {1 / count, 0}};
    const T beyond = inside - static_cast<T>(first);
    return {first, first + 1, {(1 - beyond) / count, beyond / count}};
  }

 private:
  T start_;
  T bin_;
  int64_t size_;
  int64_t samples_;
};

template <class T>
struct Layout {
  int64_t channels;
  int64_t rows;
  int64_t columns;
  int64_t height;
  int64_t width;
  T scale;
  int64_t samples;

  HOST_DEVICE Extent<T> down(const T* box) const { return {box[1] * scale, box[3] * scale, height, samples, rows}; }
  HOST_DEVICE Extent<T> across(const T* box) const { return {box[0] * scale, box[2] * scale, width, samples, columns}; }
};

Meta aligned(const Meta& x, const Meta& regions, int64_t height, int64_t width, int64_t samples) {
  require_images(x);
  require(compatible(regions.shape, Shape{kUnknown, 4}), "ROIs is {}, but must be [M, 4]", regions);
  require_sequences(regions, "ROIs");
  require(compatible(regions.sequences(), x.dim(0)), "ROIs has {} sequences for {} images", regions.sequences(),
          x.dim(0));
  require(height > 0 && width > 0 && height <= kMostBins && width <= kMostBins,
          "pooled_height and pooled_width must be from 1 to {}", kMostBins);
  require(samples <= kMostSamples, "sampling_ratio must be at most {}, not {}", kMostSamples, samples);
  return {x.dtype, {regions.dim(0), x.dim(1), height, width}};
}

// One row of bins in `lanes` channels. `map` is [cells, kLanes], and `out` has `plane` elements for each channel.
template <class T>
HOST_DEVICE void align_row(const Layout<T>& layout, const T* box, int64_t row, int64_t stride, const T* map, T* out,
                           int64_t plane, int64_t lanes) {
  const Extent<T> down = layout.down(box);
  const Extent<T> across = layout.across(box);
  for (int64_t column = 0; column < layout.width; column += stride, ++out) {
    T sums[kLanes] = {};
    for (int64_t i = 0; i < down.samples(); ++i) {
      const Sample<T> y = down.sample(row, i);
      const T* upper = map + y.first * layout.columns * kLanes;
      const T* lower = map + y.second * layout.columns * kLanes;
      for (int64_t j = 0; j < across.samples(); ++j) {
        const Sample<T> x = across.sample(column, j);
        const int64_t left = x.first * kLanes;
        const int64_t right = x.second * kLanes;
        for (int64_t k = 0; k < kLanes; ++k) {
          sums[k] += y.weights[0] * (x.weights[0] * upper[left + k] + x.weights[1] * upper[right + k]) +
                     y.weights[1] * (x.weights[0] * lower[left + k] + x.weights[1] * lower[right + k]);
        }
      }
    }
    for (int64_t k = 0; k < lanes; ++k) out[k * plane] = sums[k];
  }
}

// `out` gets the bins of every `row_stride`th row and `column_stride`th column.
template <class Device, class T>
void align(Device& device, Variable& spare, In<T> x, In<T> regions, const Layout<T> layout, int64_t row_stride,
           int64_t column_stride, Out<T> out) {
  if (out.size() == 0) return;
  const std::vector<int64_t>& offsets = regions.meta().lod->back();
  const int64_t height = out.dim(2);
  const int64_t width = out.dim(3);
  const int64_t cells = layout.rows * layout.columns;
  const int64_t pieces = (layout.channels + kLanes - 1) / kLanes;
  T* interleaved = workspace<T>(spare, pieces * cells * kLanes);  // One image: [pieces, cells, kLanes].
  for (int64_t image = 0; image < x.rows(); ++image) {
    device.map_2d(pieces * cells, kLanes, [=] HOST_DEVICE(int64_t i, int64_t lane) {
      const int64_t channel = i / cells * kLanes + lane;
      interleaved[i * kLanes + lane] = channel < layout.channels ? x(image, channel * cells + i % cells) : 0;
    });
    const int64_t first = offsets[image];
    const int64_t count = offsets[image + 1] - first;
    const auto one_row = [=] HOST_DEVICE(int64_t i) {
      const int64_t region = first + i / height % count;
      const int64_t piece = i / height / count;
      const int64_t lanes = layout.channels - piece * kLanes;
      align_row(layout, &regions(region, 0), i % height * row_stride, column_stride,
                interleaved + piece * cells * kLanes, &out(region, (piece * kLanes * height + i % height) * width),
                height * width, lanes < kLanes ? lanes : kLanes);
    };
    device.map(pieces * count * height, one_row, 8 * kLanes * width);
  }
}

struct RoiAlign {
  static constexpr auto schema = "roi_align(X: T, ROIs: T, " ROI_ALIGN_SCHEMA ") -> Out";
  static Meta infer(const Meta& x, const Meta& regions, int64_t height, int64_t width, float /*scale*/,
                    int64_t samples) {
    return aligned(x, regions, height, width, samples);
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("roi_align_backward", {g.value("X"), g.value("ROIs"), g.of("Out")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> regions, ROI_ALIGN_PARAMETERS, Out<T> out) {
    const Layout<T> layout{x.dim(1), x.dim(2), x.dim(3), height, width, scale, samples};
    align(device, context.scratch[0], x, regions, layout, 1, 1, out);
  }
};
OARLOCK_REGISTER_OP(RoiAlign, float, double);

// Only the bins that a 1x1 convolution with these strides would read. Inference uses it (see inference/passes.h).
struct StridedRoiAlign {
  static constexpr auto schema = "strided_roi_align(X: T, ROIs: T, strides: ints, " ROI_ALIGN_SCHEMA ") -> Out";
  static Meta infer(const Meta& x, const Meta& regions, const Ints& strides, int64_t height, int64_t width,
                    float /*scale*/, int64_t samples) {
    require_pair("strides", strides);
    Meta out = aligned(x, regions, height, width, samples);
    for (int axis = 0; axis < 2; ++axis) out.shape[2 + axis] = (out.shape[2 + axis] - 1) / strides[axis] + 1;
    return out;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> regions, const Ints& strides, ROI_ALIGN_PARAMETERS,
                  Out<T> out) {
    const Layout<T> layout{x.dim(1), x.dim(2), x.dim(3), height, width, scale, samples};
    align(device, context.scratch[0], x, regions, layout, strides[0], strides[1], out);
  }
};
OARLOCK_REGISTER_OP(StridedRoiAlign, float, double);

// Regions overlap, so one index takes a whole channel of an image.
struct RoiAlignBackward {
  static constexpr auto schema = "roi_align_backward(X: T, ROIs: T, Grad: T, " ROI_ALIGN_SCHEMA ") -> Out";
  static Meta infer(const Meta& x, const Meta& regions, const Meta& grad, int64_t height, int64_t width,
                    float /*scale*/, int64_t samples) {
    require_gradient(grad, aligned(x, regions, height, width, samples).shape);
    return x;
  }

  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> regions, In<T> grad, ROI_ALIGN_PARAMETERS, Out<T> out) {
    const Layout<T> layout{x.dim(1), x.dim(2), x.dim(3), height, width, scale, samples};
    device.fill(out.data(), out.size(), T{0});
    for (int64_t image = 0; image < x.rows(); ++image) {
      const int64_t first = regions.meta().lod->back()[image];
      const int64_t last = regions.meta().lod->back()[image + 1];
      const auto one_channel = [=] HOST_DEVICE(int64_t channel) {
        T* map = &out(image, channel * layout.rows * layout.columns);
        for (int64_t region = first; region < last; ++region) {
          spread(layout, &regions(region, 0), &grad(region, channel * height * width), map);
        }
      };
      device.map(layout.channels, one_channel, 8 * (last - first) * height * width);
    }
  }

  template <class T>
  HOST_DEVICE static void spread(const Layout<T>& layout, const T* box, const T* grad, T* map) {
    const Extent<T> down = layout.down(box);
    const Extent<T> across = layout.across(box);
    for (int64_t bin = 0; bin < layout.height * layout.width; ++bin) {
      for (int64_t i = 0; i < down.samples(); ++i) {
        const Sample<T> y = down.sample(bin / layout.width, i);
        for (int64_t j = 0; j < across.samples(); ++j) {
          const Sample<T> x = across.sample(bin % layout.width, j);
          map[y.first * layout.columns + x.first] += grad[bin] * y.weights[0] * x.weights[0];
          map[y.first * layout.columns + x.second] += grad[bin] * y.weights[0] * x.weights[1];
          map[y.second * layout.columns + x.first] += grad[bin] * y.weights[1] * x.weights[0];
          map[y.second * layout.columns + x.second] += grad[bin] * y.weights[1] * x.weights[1];
        }
      }
    }
  }
};
OARLOCK_REGISTER_OP(RoiAlignBackward, float, double);

}  // namespace
}  // namespace oarlock
