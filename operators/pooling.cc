// The largest or the mean value of each window of an image.
#include "framework/op.h"
#include "operators/scalar_math.h"
#include "operators/shape_rules.h"
#include "operators/windows.h"

// The attributes of pool2d, in a schema and as parameters.
#define POOLING_SCHEMA                                                                                \
  "pooling_type: string, ksize: ints, strides: ints = [1, 1], paddings: ints = [0, 0], "              \
  "padding_algorithm: string = \"EXPLICIT\", global_pooling: bool = false, ceil_mode: bool = false, " \
  "exclusive: bool = true, adaptive: bool = false, data_format: string = \"NCHW\""
#define POOLING_PARAMETERS                                                                                             \
  const std::string &type, const Ints &sizes, const Ints &strides, const Ints &paddings, const std::string &algorithm, \
      bool global, bool round_up, bool exclusive, bool adaptive, const std::string &format
#define POOLING_OF(x) \
  describe(x, type, sizes, {strides, paddings, algorithm}, global, round_up, exclusive, adaptive, format)

namespace oarlock {
namespace {

struct Range {
  int64_t first;
  int64_t last;  // One past the end.

  HOST_DEVICE int64_t size() const { return last > first ? last - first : 0; }
  HOST_DEVICE Range within(int64_t end) const { return {first < 0 ? 0 : first, last > end ? end : last}; }
};

struct Axis {
  Slide slide;
  bool adaptive = false;  // The windows share the input evenly, and the slide has only its two sizes.

  bool overlaps() const { return slide.output > 1 && (adaptive || slide.stride < slide.taps); }
  HOST_DEVICE static Range share(int64_t i, int64_t parts, int64_t whole) {
    return {i * whole / parts, ((i + 1) * whole + parts - 1) / parts};
  }
  HOST_DEVICE Range window(int64_t i) const {
    if (adaptive) return share(i, slide.output, slide.input);
    return Range{slide.at(i, 0), slide.at(i, slide.taps)}.within(slide.input);
  }
  HOST_DEVICE Range windows_over(int64_t position) const {
    if (adaptive) return share(position, slide.input, slide.output);
    const int64_t padded = position + slide.padding;
    return Range{(padded - slide.taps + slide.stride) / slide.stride, padded / slide.stride + 1}.within(slide.output);
  }
};

struct Pooling {
  Axis rows;
  Axis columns;
  bool largest = false;
  bool counts_padding = false;

  HOST_DEVICE int64_t divisor(Range down, Range across) const {
    if (counts_padding) return rows.slide.taps * columns.slide.taps;
    const int64_t count = down.size() * across.size();
    return count > 0 ? count : 1;
  }
  // Where in its image the largest of a window lies: the first of equals, as in Fluid, or a NaN. -1 if it is all
  // padding.
  template <class T>
  HOST_DEVICE int64_t winner(const T* image, int64_t row, int64_t column) const {
    const Range down = rows.window(row);
    const Range across = columns.window(column);
    int64_t place = -1;
    T best = 0;
    for (int64_t i = down.first; i < down.last; ++i) {
      for (int64_t j = across.first; j < across.last; ++j) {
        const int64_t at = i * columns.slide.input + j;
        const bool wins = place < 0 || image[at] > best || is_nan(image[at]);
        place = wins ? at : place;
        best = wins ? image[at] : best;
      }
    }
    return place;
  }
  Shape result(const Meta& x) const { return {x.dim(0), x.dim(1), rows.slide.output, columns.slide.output}; }
};

Pooling describe(const Meta& x, const std::string& type, const Ints& sizes, const WindowOptions& windows, bool global,
                 bool round_up, bool exclusive, bool adaptive, const std::string& format) {
  require_images(x, format);
  require(type == "max" || type == "avg", "pooling_type must be 'max' or 'avg', not '{}'", type);
  if (!global) require_pair("ksize", sizes);
  Pooling pooling{.largest = type == "max", .counts_padding = !exclusive && !adaptive};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t input = x.dim(2 + axis);
    (axis == 0 ? pooling.rows : pooling.columns) = global     ? Axis{{input, 1, input}}
                                                   : adaptive ? Axis{{input, sizes[axis]}, true}
                                                              : Axis{windows.slide(axis, input, sizes[axis], round_up)};
  }
  return pooling;
}

struct Pool2d {
  static constexpr auto schema = "pool2d(X: T, " POOLING_SCHEMA ") -> Out";
  static Meta infer(const Meta& x, POOLING_PARAMETERS) { return x.with_shape(POOLING_OF(x).result(x)); }
  static void grad(Gradient& g) { g.set("X", g.op("pool2d_backward", {g.value("X"), g.of("Out")}, g.attributes())); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, POOLING_PARAMETERS, Out<T> out) {
    const Pooling pooling = POOLING_OF(x.meta());
    const Slide rows = pooling.rows.slide;
    const Slide columns = pooling.columns.slide;
    const T lowest = std::numeric_limits<T>::lowest();
    device.map_2d(out.size() / columns.output, columns.output, [=] HOST_DEVICE(int64_t line, int64_t column) {
      const T* image = x.data() + line / rows.output * rows.input * columns.input;
      const Range down = pooling.rows.window(line % rows.output);
      const Range across = pooling.columns.window(column);
      T result = pooling.largest ? lowest : 0;
      for (int64_t i = down.first; i < down.last; ++i) {
        T sum = 0;
        for (int64_t j = across.first; j < across.last; ++j) {
          const T value = image[i * columns.input + j];
          if (pooling.largest) {
            result = value > result ? value : result;
            sum = std::isnan(value) ? value : sum;  // A NaN is not lost among the comparisons.
          } else {
            sum += value;
          }
        }
        result += sum;
      }
      out[line * columns.output + column] =
          pooling.largest ? result : result / static_cast<T>(pooling.divisor(down, across));
    });
  }
};
OARLOCK_REGISTER_OP(Pool2d, float, double);

// Mask holds each maximum's place in its image. Fluid's pool2d ignores `adaptive` for maxima, so its programs use this.
struct MaxPoolWithIndex {
  static constexpr auto schema =
      "max_pool2d_with_index(X: T, ksize: ints, strides: ints = [1, 1], paddings: ints = [0, 0], "
      "global_pooling: bool = false, adaptive: bool = false) -> Out, Mask";
  static Pooling pooling_of(const Meta& x, const Ints& sizes, const Ints& strides, const Ints& paddings, bool global,
                            bool adaptive) {
    return describe(x, "max", sizes, {strides, paddings, "EXPLICIT"}, global, false, true, adaptive, "NCHW");
  }
  static std::array<Meta, 2> infer(const Meta& x, const Ints& sizes, const Ints& strides, const Ints& paddings,
                                   bool global, bool adaptive) {
    const Shape shape = pooling_of(x, sizes, strides, paddings, global, adaptive).result(x);
    require(x.shape.count(2, 4) <= INT32_MAX, "the places in an image of {} do not fit into int32", x);
    return {Meta{x.dtype, shape}, Meta{DType::kInt32, shape}};
  }
  static void grad(Gradient& g) {
    Attributes attributes = g.attributes();
    attributes["pooling_type"] = std::string("max");
    g.set("X", g.op("pool2d_backward", {g.value("X"), g.of("Out")}, attributes));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& sizes, const Ints& strides, const Ints& paddings, bool global,
                  bool adaptive, Out<T> out, Out<int32_t> places) {
    const Pooling pooling = pooling_of(x.meta(), sizes, strides, paddings, global, adaptive);
    const Slide rows = pooling.rows.slide;
    const Slide columns = pooling.columns.slide;
    const T lowest = std::numeric_limits<T>::lowest();
    device.map_2d(out.size() / columns.output, columns.output, [=] HOST_DEVICE(int64_t line, int64_t column) {
      const T* image = x.data() + line / rows.output * rows.input * columns.input;
      const int64_t place = pooling.winner(image, line % rows.output, column);
      out[line * columns.output + column] = place < 0 ? lowest : image[place];
      places[line * columns.output + column] = static_cast<int32_t>(place);
    });
  }
};
OARLOCK_REGISTER_OP(MaxPoolWithIndex, float, double);

// Where windows overlap, each element of the input collects from those over it.
struct Pool2dBackward {
  static constexpr auto schema = "pool2d_backward(X: T, Grad: T, " POOLING_SCHEMA ") -> Out, Winners";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& grad, POOLING_PARAMETERS) {
    const Pooling pooling = POOLING_OF(x);
    require_gradient(grad, pooling.result(x));
    return {x, Meta{DType::kInt64, pooling.largest ? grad.shape : Shape{0}}};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> grad, POOLING_PARAMETERS, Out<T> out, Out<int64_t> winners) {
    const Pooling pooling = POOLING_OF(x.meta());
    const Slide rows = pooling.rows.slide;
    const Slide columns = pooling.columns.slide;
    device.map_2d(winners.size() / columns.output, columns.output, [=] HOST_DEVICE(int64_t line, int64_t column) {
      const int64_t image = line / rows.output * rows.input * columns.input;
      const int64_t place = pooling.winner(x.data() + image, line % rows.output, column);
      winners[line * columns.output + column] = place < 0 ? -1 : image + place;
    });
    if (pooling.largest && !pooling.rows.overlaps() && !pooling.columns.overlaps()) {
      device.fill(out.data(), out.size(), T{0});
      device.map(grad.size(), [=] HOST_DEVICE(int64_t i) {
        if (winners[i] >= 0) out[winners[i]] = grad[i];
      });
      return;
    }
    device.map_2d(out.size() / columns.input, columns.input, [=] HOST_DEVICE(int64_t line, int64_t column) {
      const int64_t at = line * columns.input + column;
      const Range down = pooling.rows.windows_over(line % rows.input);
      const Range across = pooling.columns.windows_over(column);
      T sum = 0;
      for (int64_t i = down.first; i < down.last; ++i) {
        for (int64_t j = across.first; j < across.last; ++j) {
          const int64_t window = (line / rows.input * rows.output + i) * columns.output + j;
          if (pooling.largest) {
            sum += winners[window] == at ? grad[window] : 0;
          } else {
            sum += grad[window] / static_cast<T>(pooling.divisor(pooling.rows.window(i), pooling.columns.window(j)));
          }
        }
      }
      out[at] = sum;
    });
  }
};
OARLOCK_REGISTER_OP(Pool2dBackward, float, double);

}  // namespace
}  // namespace oarlock
