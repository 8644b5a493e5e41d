// Convolutions over images, plain and transposed.
#include "framework/fused_convolution.h"
#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/shape_rules.h"
#include "operators/windows.h"

// The attributes that all of these ops share, in a schema and as parameters.
#define CONVOLUTION_SCHEMA                                                                      \
  "strides: ints = [1, 1], paddings: ints = [0, 0], padding_algorithm: string = \"EXPLICIT\", " \
  "dilations: ints = [1, 1], groups: int = 1, data_format: string = \"NCHW\", output_size: ints = []"
#define CONVOLUTION_PARAMETERS                                                                                    \
  const Ints &strides, const Ints &paddings, const std::string &algorithm, const Ints &dilations, int64_t groups, \
      const std::string &format, const Ints &output_size
#define CONVOLUTION_OPTIONS \
  Options { {strides, paddings, algorithm, &dilations}, groups, format, output_size }

namespace oarlock {
namespace {

Shape result_shape(const Convolution& shape, bool transposed) {
  return transposed ? Shape{shape.batch, shape.channels, shape.rows.input, shape.columns.input}
                    : Shape{shape.batch, shape.filters, shape.rows.output, shape.columns.output};
}

struct Options {
  WindowOptions windows;
  int64_t groups;
  const std::string& data_format;
  const Ints& output_size;

  // A transposed convolution is described by the plain one that leads from its result back to `x`.
  Convolution describe(const Meta& x, const Meta& filter, bool transposed) const {
    require_images(x, data_format);
    require(filter.rank() == 4 && filter.dim(0) != 0 && filter.shape.count(1, 4) > 0,
            "the filter {} must have four known, positive sizes", filter);
    require(groups > 0 && groups <= INT32_MAX && (filter.dim(0) == kUnknown || filter.dim(0) % groups == 0),
            "{} groups do not divide the filter {}", groups, filter);
    Convolution shape{x.dim(0), filter.dim(1) * groups, filter.dim(0), groups};
    const int64_t channels = transposed ? shape.filters : shape.channels;
    require(compatible(x.dim(1), channels), "the images have {} channels, but the filter {} in {} groups takes {}",
            x.dim(1), filter, groups, channels);
    if (transposed && !output_size.empty()) require_pair("output_size", output_size);
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t wanted = transposed && !output_size.empty() ? output_size[axis] : kUnknown;
      (axis == 0 ? shape.rows : shape.columns) =
          transposed ? windows.reversed_slide(axis, x.dim(2 + axis), filter.dim(2 + axis), wanted)
                     : windows.slide(axis, x.dim(2 + axis), filter.dim(2 + axis));
    }
    return shape;
  }

  Meta result(const Meta& x, const Meta& filter, bool transposed) const {
    return x.with_shape(result_shape(describe(x, filter, transposed), transposed));
  }
};

template <bool kTransposed>
struct ConvolutionOp {
  static Meta infer(const Meta& x, const Meta& filter, CONVOLUTION_PARAMETERS) {
    return CONVOLUTION_OPTIONS.result(x, filter, kTransposed);
  }
  static void grad(Gradient& g) {
    Attributes attributes = g.attributes();
    attributes["transposed"] = kTransposed;
    const std::vector<Gradient::Operand> inputs{g.value("Input"), g.value("Filter"), g.of("Output")};
    g.set("Input", g.op("conv2d_input_backward", inputs, attributes));
    g.set("Filter", g.op("conv2d_filter_backward", inputs, attributes));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> filter, CONVOLUTION_PARAMETERS, Out<T> out) {
    const Convolution shape = CONVOLUTION_OPTIONS.describe(x.meta(), filter.meta(), kTransposed);
    if constexpr (kTransposed) {
      convolve_backward_input(device, shape, out.data(), x.data(), filter.data());
    } else {
      convolve(device, shape, out.data(), x.data(), filter.data());
    }
  }
};

struct Conv2d : ConvolutionOp<false> {
  static constexpr auto schema = "conv2d(Input: T, Filter: T, " CONVOLUTION_SCHEMA ") -> Output";
};
OARLOCK_REGISTER_OP(Conv2d, float, double);

struct DepthwiseConv2d : ConvolutionOp<false> {
  static constexpr auto schema = "depthwise_conv2d(Input: T, Filter: T, " CONVOLUTION_SCHEMA ") -> Output";
};
OARLOCK_REGISTER_OP(DepthwiseConv2d, float, double);

struct Conv2dTranspose : ConvolutionOp<true> {
  static constexpr auto schema = "conv2d_transpose(Input: T, Filter: T, " CONVOLUTION_SCHEMA ") -> Output";
};
OARLOCK_REGISTER_OP(Conv2dTranspose, float, double);

struct DepthwiseConv2dTranspose : ConvolutionOp<true> {
  static constexpr auto schema = "depthwise_conv2d_transpose(Input: T, Filter: T, " CONVOLUTION_SCHEMA ") -> Output";
};
OARLOCK_REGISTER_OP(DepthwiseConv2dTranspose, float, double);

struct Conv2dInputBackward {
  static constexpr auto schema =
      "conv2d_input_backward(Input: T, Filter: T, Grad: T, transposed: bool, " CONVOLUTION_SCHEMA ") -> Out";
  static Meta infer(const Meta& x, const Meta& filter, const Meta& grad, bool transposed, CONVOLUTION_PARAMETERS) {
    require_gradient(grad, CONVOLUTION_OPTIONS.result(x, filter, transposed).shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> filter, In<T> grad, bool transposed, CONVOLUTION_PARAMETERS,
                  Out<T> out) {
    const Convolution shape = CONVOLUTION_OPTIONS.describe(x.meta(), filter.meta(), transposed);
    if (transposed) {
      convolve(device, shape, out.data(), grad.data(), filter.data());
    } else {
      convolve_backward_input(device, shape, out.data(), grad.data(), filter.data());
    }
  }
};
OARLOCK_REGISTER_OP(Conv2dInputBackward, float, double);

struct Conv2dFilterBackward {
  static constexpr auto schema =
      "conv2d_filter_backward(Input: T, Filter: T, Grad: T, transposed: bool, " CONVOLUTION_SCHEMA ") -> Out";
  static Meta infer(const Meta& x, const Meta& filter, const Meta& grad, bool transposed, CONVOLUTION_PARAMETERS) {
    require_gradient(grad, CONVOLUTION_OPTIONS.result(x, filter, transposed).shape);
    return filter;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> filter, In<T> grad, bool transposed, CONVOLUTION_PARAMETERS,
                  Out<T> out) {
    const Convolution shape = CONVOLUTION_OPTIONS.describe(x.meta(), filter.meta(), transposed);
    convolve_backward_filter(device, shape, out.data(), (transposed ? x : grad).data(), (transposed ? grad : x).data());
  }
};
OARLOCK_REGISTER_OP(Conv2dFilterBackward, float, double);

// Images that are repeated along their axes of size 1.
struct Repeated {
  int64_t steps[4];

  explicit Repeated(const Shape& shape) {
    for (int axis = 0; axis < 4; ++axis) steps[axis] = shape[axis] == 1 ? 0 : shape.count(axis + 1, 4);
  }
  HOST_DEVICE int64_t at(const int64_t* place) const {
    return place[0] * steps[0] + place[1] * steps[1] + place[2] * steps[2] + place[3] * steps[3];
  }
};

// What inference runs in place of a convolution and the ops after it (see inference/passes.h). `Transformed` is the
// filter as winograd::transform_filter gives it.
struct ConvolutionLayer {
  static constexpr auto schema =
      "convolution_layer(Input: T, Filter: T, Bias: T, Addend: T?, Transformed: T?, activation: string = \"\", "
      "transposed: bool = false, " CONVOLUTION_SCHEMA ") -> Output";

  static Activation activation_named(const std::string& name) {
    if (name.empty()) return Activation::kNone;
    if (name == "relu") return Activation::kRelu;
    if (name == "relu6") return Activation::kRelu6;
    require(name == "hard_swish", "'{}' cannot be part of a convolution", name);
    return Activation::kHardSwish;
  }

  static Meta infer(const Meta& x, const Meta& filter, const Meta& bias, const Meta* addend, const Meta* transformed,
                    const std::string& activation, bool transposed, CONVOLUTION_PARAMETERS) {
    const Meta out = CONVOLUTION_OPTIONS.result(x, filter, transposed);
    activation_named(activation);
    require(compatible(bias.shape, Shape{out.dim(1)}), "Bias must have one value for each of {} channels", out.dim(1));
    if (transformed != nullptr) {
      require(!transposed && winograd::suits(CONVOLUTION_OPTIONS.describe(x, filter, false)) &&
                  transformed->shape == Shape{winograd::kPoints, filter.dim(1), filter.dim(0)},
              "{} is no transform of the filter {}", *transformed, filter);
    }
    if (addend == nullptr) return out;
    require(addend->rank() == 4, "cannot add {} to the convolution's result, {}", *addend, out);
    Shape total = out.shape;
    for (int axis = 0; axis < 4; ++axis) {
      const int64_t size = addend->dim(axis);
      if (total[axis] == 1) total[axis] = size;
      require(compatible(size, total[axis]) || size == 1, "cannot add {} to the convolution's result, {}", *addend,
              out);
    }
    return out.with_shape(total);
  }

  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> filter, In<T> bias, In<T> addend, In<T> transformed,
                  const std::string& name, bool transposed, CONVOLUTION_PARAMETERS, Out<T> out) {
    const Convolution shape = CONVOLUTION_OPTIONS.describe(x.meta(), filter.meta(), transposed);
    const Shape sums_shape = result_shape(shape, transposed);
    const Activation activation = activation_named(name);
    const bool repeats = addend && addend.shape() != sums_shape;
    if constexpr (!Device::kIsGpu) {
      if (!transposed && !repeats) {
        return run_fused(device, shape, out, x, filter, transformed, {bias.data(), addend.data(), activation});
      }
    }
    T* sums = repeats ? workspace<T>(context.scratch[0], sums_shape.count()) : out.data();
    if (transposed) {
      convolve_backward_input(device, shape, sums, x.data(), filter.data());
    } else {
      convolve(device, shape, sums, x.data(), filter.data());
    }
    const int64_t channels = out.dim(1);
    const int64_t pixels = out.shape().count(2, 4);
    if (out.size() == 0) return;
    if (!repeats) {
      device.map_2d(out.size() / pixels, pixels, [=] HOST_DEVICE(int64_t plane, int64_t pixel) {
        const int64_t at = plane * pixels + pixel;
        const T sum = out[at] + bias[plane % channels];
        out[at] = activate(activation, addend ? sum + addend[at] : sum);
      });
      return;
    }
    const Repeated of_sums(sums_shape);
    const Repeated of_addend(addend.shape());
    const int64_t width = out.dim(3);
    device.map(out.size(), [=] HOST_DEVICE(int64_t i) {
      const int64_t place[4] = {i / pixels / channels, i / pixels % channels, i % pixels / width, i % width};
      const T sum = sums[of_sums.at(place)] + bias[place[1] % bias.size()];
      out[i] = activate(activation, sum + addend[of_addend.at(place)]);
    });
  }

  template <class T>
  static void run_fused(Cpu& cpu, const Convolution& shape, Out<T> out, In<T> x, In<T> filter, In<T> transformed,
                        const Finish<T>& finish) {
    constexpr int64_t kLeastSide = 3;  // Below this, most of each patch would be padding.
    if constexpr (std::is_same_v<T, float>) {
      if (transformed && std::min(shape.rows.output, shape.columns.output) >= kLeastSide) {
        return winograd::convolve_and_finish(cpu, shape, out.data(), x.data(), transformed.data(), finish);
      }
    }
    convolve_and_finish(cpu, shape, out.data(), x.data(), filter.data(), finish);
  }
};
OARLOCK_REGISTER_OP(ConvolutionLayer, float, double);

}  // namespace
}  // namespace oarlock
