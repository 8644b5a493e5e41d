// Resampling images to another size.
#include "framework/op.h"
#include "operators/shape_rules.h"
#include "operators/windows.h"

// The attributes of the resizing ops, in a schema and as parameters.
#define RESIZE_SCHEMA                                                                                   \
  "out_h: int = 0, out_w: int = 0, scale: float = 0, align_corners: bool = true, align_mode: int = 1, " \
  "data_layout: string = \"NCHW\""
#define RESIZE_PARAMETERS \
  int64_t height, int64_t width, float scale, bool corners, int64_t mode, const std::string &layout

namespace oarlock {
namespace {

// A result is (1 - weight) * input[first] + weight * input[second].
struct Blend {
  int first;
  int second;
  float weight;

  HOST_DEVICE float share_of(int64_t position) const {
    return (position == first ? 1 - weight : 0) + (position == second ? weight : 0);
  }
};

// Positions are found in single precision, since Fluid's roundings decide which pixel is the nearest.
struct Axis {
  int input;
  int output;
  bool nearest;
  bool corners;
  bool centres;
  float ratio = output < 2 ? 0 : static_cast<float>(input - corners) / static_cast<float>(output - corners);

  HOST_DEVICE int inside(float position) const {
    const auto index = static_cast<int>(position);
    return index < input ? index : input - 1;
  }
  HOST_DEVICE int closest(int64_t i) const {
    return inside(ratio * static_cast<float>(static_cast<int>(i)) + (corners ? 0.5F : 0));
  }
  HOST_DEVICE Blend blend(int64_t i) const {
    if (nearest) return {closest(i), closest(i), 0};
    const auto at = static_cast<float>(i);
    const float exact = centres ? ratio * (at + 0.5F) - 0.5F : ratio * at;
    const float position = exact > 0 ? exact : 0;
    const int first = inside(position);
    return {first, first + 1 < input ? first + 1 : first, position - static_cast<float>(first)};
  }
  // The first result that may depend on a position, or on a later one.
  HOST_DEVICE int64_t first_reader(int64_t position) const {
    int64_t low = 0;
    for (int64_t high = output; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (blend(middle).second < position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

Axis axis_of(int64_t input, int64_t output, bool nearest, bool corners, int64_t mode) {
  return {static_cast<int>(input), static_cast<int>(output), nearest, corners, mode == 0 && !corners};
}

template <bool kNearest>
struct Resize {
  static Meta infer(const Meta& x, RESIZE_PARAMETERS) {
    constexpr double kMostSide = 1 << 24;  // Single precision tells no more positions apart.
    require_images(x, layout);
    require(corners || mode == 0 || mode == 1, "align_mode must be 0 or 1, not {}", mode);
    Shape shape = x.shape;
    for (int axis = 2; axis < 4; ++axis) {
      if (scale > 0 && shape[axis] == kUnknown) continue;
      const double side =
          scale > 0 ? static_cast<float>(shape[axis]) * scale : static_cast<double>(axis == 2 ? height : width);
      require(side >= 1 && side <= kMostSide, "the result must have sides from 1 to {}, not {}", kMostSide, side);
      shape[axis] = static_cast<int64_t>(side);
    }
    return x.with_shape(shape);
  }
  static void grad(Gradient& g) {
    const Attributes attributes{{"nearest", kNearest},
                                {"align_corners", g.attribute("align_corners")},
                                {"align_mode", g.attribute("align_mode")}};
    g.set("X", g.op("resize_backward", {g.value("X"), g.of("Out")}, attributes));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t /*height*/, int64_t /*width*/, float /*scale*/, bool corners,
                  int64_t mode, const std::string& /*layout*/, Out<T> out) {
    const Axis rows = axis_of(x.dim(2), out.dim(2), kNearest, corners, mode);
    const Axis columns = axis_of(x.dim(3), out.dim(3), kNearest, corners, mode);
    device.map_2d(out.size() / columns.output, columns.output, [=] HOST_DEVICE(int64_t line, int64_t column) {
      const T* image = x.data() + line / rows.output * rows.input * columns.input;
      T& result = out[line * columns.output + column];
      if (kNearest) {
        result = (image + int64_t{rows.closest(line % rows.output)} * columns.input)[columns.closest(column)];
        return;
      }
      const Blend down = rows.blend(line % rows.output);
      const Blend across = columns.blend(column);
      const T* upper = image + int64_t{down.first} * columns.input;
      const T* lower = image + int64_t{down.second} * columns.input;
      result = (1 - down.weight) * ((1 - across.weight) * upper[across.first] + across.weight * upper[across.second]) +
               down.weight * ((1 - across.weight) * lower[across.first] + across.weight * lower[across.second]);
    });
  }
};

struct NearestInterp : Resize<true> {
  static constexpr auto schema = "nearest_interp(X: T, " RESIZE_SCHEMA ") -> Out";
};
OARLOCK_REGISTER_OP(NearestInterp, float, double);

struct BilinearInterp : Resize<false> {
  static constexpr auto schema = "bilinear_interp(X: T, " RESIZE_SCHEMA ") -> Out";
};
OARLOCK_REGISTER_OP(BilinearInterp, float, double);

struct ResizeBackward {
  static constexpr auto schema =
      "resize_backward(X: T, Grad: T, nearest: bool, align_corners: bool, align_mode: int) -> Out";
  static Meta infer(const Meta& x, const Meta& grad) {
    require_images(x);
    require_images(grad);
    require_gradient(grad, {x.dim(0), x.dim(1), kUnknown, kUnknown});
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> grad, bool nearest, bool corners, int64_t mode, Out<T> out) {
    const Axis rows = axis_of(x.dim(2), grad.dim(2), nearest, corners, mode);
    const Axis columns = axis_of(x.dim(3), grad.dim(3), nearest, corners, mode);
    device.map_2d(out.size() / columns.input, columns.input, [=] HOST_DEVICE(int64_t line, int64_t column) {
      const T* image = grad.data() + line / rows.input * rows.output * columns.output;
      const int64_t row = line % rows.input;
      const int64_t left = columns.first_reader(column);
      T sum = 0;
      for (int64_t i = rows.first_reader(row); i < rows.output && rows.blend(i).first <= row; ++i) {
        const T share = rows.blend(i).share_of(row);
        for (int64_t j = left; j < columns.output && columns.blend(j).first <= column; ++j) {
          sum += share * columns.blend(j).share_of(column) * image[i * columns.output + j];
        }
      }
      out[line * columns.input + column] = sum;
    });
  }
};
OARLOCK_REGISTER_OP(ResizeBackward, float, double);

}  // namespace
}  // namespace oarlock
