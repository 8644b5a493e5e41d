// Standardizing each sample by its own mean and variance.
#include <cmath>

#include "framework/op.h"
#include "operators/gradient_rules.h"
#include "operators/host_access.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

struct LayerNorm {
  static constexpr auto schema =
      "layer_norm(X: T, Scale: T?, Bias: T?, begin_norm_axis: int = 1, epsilon: float = 1e-5) -> Y, Mean, Variance";
  static std::array<Meta, 3> infer(const Meta& x, const Meta* scale, const Meta* bias, int64_t axis) {
    require(axis > 0 && axis < x.rank(), "begin_norm_axis must be from 1 to {}, but is {}", x.rank() - 1, axis);
    const Shape sample{x.shape.count(static_cast<int>(axis), x.rank())};
    require(sample[0] != 0, "a sample cannot be empty");
    for (const Meta* each : {scale, bias}) {
      require(each == nullptr || compatible(each->shape, sample), "Scale and Bias must have the shape {}", sample);
    }
    const Meta statistic{x.dtype, {x.shape.count(0, static_cast<int>(axis))}};
    return {x, statistic, statistic};
  }
  static void grad(Gradient& g) {
    const Names gradients = g.op_outputs("layer_norm_backward",
                                         {g.value("X"), values_if_any(g, "Scale"), g.value("Mean"), g.value("Variance"),
                                          g.of("Y"), if_reached(g, "Mean"), if_reached(g, "Variance")},
                                         g.attributes());
    set_each(g, {"X", "Scale", "Bias"}, gradients);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> scales, In<T> biases, int64_t axis, float epsilon,
                  Out<T> out, Out<T> mean, Out<T> variance) {
    const int64_t rows = mean.size();
    const int64_t n = x.shape().count(static_cast<int>(axis), x.shape().rank());
    const T share = 1 / static_cast<T>(n);
    const T* scale = scales.data();
    const T* bias = biases.data();
    device.sum_rows(mean.data(), rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) { return share * x[i * n + j]; });
    device.sum_rows(variance.data(), rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const T centred = x[i * n + j] - mean[i];
      return share * centred * centred;
    });
    const T* gain = gains(device, context.scratch[0], variance.data(), rows, epsilon);
    device.map_2d(rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      out[i * n + j] =
          (x[i * n + j] - mean[i]) * gain[i] * (scale != nullptr ? scale[j] : 1) + (bias != nullptr ? bias[j] : 0);
    });
  }
  template <class Device, class T>
  static const T* gains(Device& device, Variable& spare, const T* variance, int64_t rows, float epsilon) {
    T* gain = workspace<T>(spare, rows);
    device.map(rows, [=] HOST_DEVICE(int64_t i) { gain[i] = 1 / std::sqrt(variance[i] + epsilon); });
    return gain;
  }
};
OARLOCK_REGISTER_OP(LayerNorm, float, double);

struct LayerNormBackward {
  static constexpr auto schema =
      "layer_norm_backward(X: T, Scale: T?, Mean: T, Variance: T, Grad: T, MeanGrad: T?, VarianceGrad: T?, "
      "begin_norm_axis: int, epsilon: float) -> OfX, OfScale, OfBias";
  static std::array<Meta, 3> infer(const Meta& x, const Meta* scale, const Meta& mean, const Meta& variance,
                                   const Meta& grad, const Meta* mean_grad, const Meta* variance_grad, int64_t axis) {
    const Shape rows = LayerNorm::infer(x, scale, nullptr, axis)[1].shape;
    require_gradient(grad, x.shape);
    for (const Meta* each : {&mean, &variance, mean_grad, variance_grad}) {
      if (each != nullptr) require_gradient(*each, rows);
    }
    const Meta sample{x.dtype, {x.shape.count(static_cast<int>(axis), x.rank())}};
    return {x, sample, sample};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> scales, In<T> mean, In<T> variance, In<T> grad,
                  In<T> mean_grads, In<T> variance_grads, int64_t /*axis*/, float epsilon, Out<T> of_x, Out<T> of_scale,
                  Out<T> of_bias) {
    const int64_t rows = mean.size();
    const int64_t n = of_scale.size();
    const T share = 1 / static_cast<T>(n);
    const T* scale = scales.data();
    const T* mean_grad = mean_grads.data();
    const T* variance_grad = variance_grads.data();
    const T* gain = LayerNorm::gains(device, context.scratch[0], variance.data(), rows, epsilon);
    device.sum_columns(of_bias.data(), 1, rows, n,
                       [=] HOST_DEVICE(int64_t, int64_t i, int64_t j) { return grad[i * n + j]; });
    device.sum_columns(of_scale.data(), 1, rows, n, [=] HOST_DEVICE(int64_t, int64_t i, int64_t j) {
      return grad[i * n + j] * (x[i * n + j] - mean[i]) * gain[i];
    });
    // First as if the statistics were constants. Then what flows through them.
    device.map_2d(rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      of_x[i * n + j] = grad[i * n + j] * gain[i] * (scale != nullptr ? scale[j] : 1);
    });
    T* level = workspace<T>(context.scratch[1], 2 * rows);
    T* tilt = level + rows;
    device.sum_rows(level, rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) { return of_x[i * n + j]; });
    device.sum_rows(tilt, rows, n,
                    [=] HOST_DEVICE(int64_t i, int64_t j) { return of_x[i * n + j] * (x[i * n + j] - mean[i]); });
    device.map_2d(rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const T of_mean = (mean_grad != nullptr ? mean_grad[i] : 0) - level[i];
      const T twice_of_variance = (variance_grad != nullptr ? 2 * variance_grad[i] : 0) - tilt[i] * gain[i] * gain[i];
      of_x[i * n + j] += share * (of_mean + twice_of_variance * (x[i * n + j] - mean[i]));
    });
  }
};
OARLOCK_REGISTER_OP(LayerNormBackward, float, double);

}  // namespace
}  // namespace oarlock
