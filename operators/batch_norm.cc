// Scaling and shifting each channel: by its statistics, or by given numbers.
#include <cmath>

#include "framework/op.h"
#include "operators/gradient_rules.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// A tensor seen as [outer, channels, inner].
struct Channels {
  int64_t outer;
  int64_t count;
  int64_t inner;

  Channels(const Meta& x, const std::string& layout) {
    require(layout == "NCHW" || layout == "NHWC" || layout == "AnyLayout", "data_layout must be NCHW or NHWC, not '{}'",
            layout);
    require(x.rank() >= 2, "{} has no axis of channels", x);
    const int axis = layout == "NHWC" ? x.rank() - 1 : 1;
    outer = x.shape.count(0, axis);
    count = x.dim(axis);
    inner = x.shape.count(axis + 1, x.rank());
  }

  void require_one_each(const char* name, const Meta& values) const {
    require(compatible(values.shape, Shape{count}), "{} is {}, but must have one value for each of {} channels", name,
            values, count);
  }
  // Where `sum` keeps each plane's total.
  Meta subtotals(DType dtype) const { return {dtype, inner == 1 ? Shape{0} : Shape{outer, count}}; }
  // What a channel's sum is divided by.
  int64_t samples() const { return std::max<int64_t>(1, outer * inner); }
};

// body(element, channel) for each element.
template <class Device, class Body>
void map_channels(Device& device, const Channels channels, const Body body) {
  if (channels.inner == 1) {
    device.map_2d(channels.outer, channels.count,
                  [=] HOST_DEVICE(int64_t i, int64_t c) { body(i * channels.count + c, c); });
  } else {
    device.map_2d(channels.outer * channels.count, channels.inner,
                  [=] HOST_DEVICE(int64_t i, int64_t j) { body(i * channels.inner + j, i % channels.count); });
  }
}

// out[channel] = the sum of term(element, channel).
template <class Device, class T, class Term>
void sum_channels(Device& device, const Channels channels, T* out, T* subtotals, const Term term) {
  if (channels.inner == 1) {
    device.sum_columns(out, 1, channels.outer, channels.count,
                       [=] HOST_DEVICE(int64_t, int64_t i, int64_t c) { return term(i * channels.count + c, c); });
    return;
  }
  device.sum_rows(subtotals, channels.outer * channels.count, channels.inner,
                  [=] HOST_DEVICE(int64_t i, int64_t j) { return term(i * channels.inner + j, i % channels.count); });
  device.sum_columns(out, 1, channels.outer, channels.count,
                     [=] HOST_DEVICE(int64_t, int64_t i, int64_t c) { return subtotals[i * channels.count + c]; });
}

// SavedMean and SavedVariance are the mean and the reciprocal deviation that were used, whichever those are.
struct BatchNorm {
  static constexpr auto schema =
      "batch_norm(X: T, Scale: T, Bias: T, Mean: T, Variance: T, MomentumTensor: float32?, "
      "data_layout: string = \"NCHW\", epsilon: float = 1e-5, momentum: float = 0.9, is_test: bool = false, "
      "use_global_stats: bool = false, trainable_statistics: bool = false) -> "
      "Y, MeanOut=Mean, VarianceOut=Variance, SavedMean, SavedVariance, ReserveSpace";

  static bool is_frozen(bool test, bool global, bool trainable) { return global || (test && !trainable); }

  static std::array<Meta, 4> infer(const Meta& x, const Meta& scale, const Meta& bias, const Meta& mean,
                                   const Meta& variance, const Meta* momentum, const std::string& layout,
                                   float epsilon) {
    const Channels channels(x, layout);
    channels.require_one_each("Scale", scale);
    channels.require_one_each("Bias", bias);
    channels.require_one_each("Mean", mean);
    channels.require_one_each("Variance", variance);
    require(momentum == nullptr || compatible(momentum->count(), 1), "MomentumTensor must hold one number");
    require(epsilon >= 0, "epsilon must not be negative, but is {}", epsilon);
    return {x, scale, scale, channels.subtotals(x.dtype)};
  }

  static void grad(Gradient& g) {
    refuse_gradients(g, {"SavedMean", "SavedVariance", "ReserveSpace"});
    const bool frozen = is_frozen(g.attribute_as<bool>("is_test"), g.attribute_as<bool>("use_global_stats"),
                                  g.attribute_as<bool>("trainable_statistics"));
    const Names gradients =
        g.op_outputs("batch_norm_backward",
                     {g.value("X"), g.value("Scale"), g.of("Y"), g.value("SavedMean"), g.value("SavedVariance")},
                     {{"data_layout", g.attribute("data_layout")}, {"frozen", frozen}});
    set_each(g, {"X", "Scale", "Bias"}, gradients);
  }

  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> scale, In<T> bias, In<T> moving_mean,
                  In<T> moving_variance, In<float> given_momentum, const std::string& layout, float epsilon,
                  float momentum, bool test, bool global, bool trainable, Out<T> y, Update<T> mean_update,
                  Update<T> variance_update, Out<T> mean, Out<T> spread, Out<T> subtotals) {
    const Channels channels(x.meta(), layout);
    if (is_frozen(test, global, trainable)) {
      device.copy(mean.data(), moving_mean.data(), mean.size());
      device.copy(spread.data(), moving_variance.data(), spread.size());
    } else {
      measure(device, channels, x, mean, spread, subtotals);
      // Replicas share the moving statistics. They follow the first one's batches, and so repeat from run to run.
      if (context.replica == 0 && x.size() > 0) {
        T* means = mean_update.all();
        T* variances = variance_update.all();
        device.map(channels.count, [=] HOST_DEVICE(int64_t c) {
          const T kept = given_momentum.size() > 0 ? given_momentum[0] : momentum;
          means[c] = kept * means[c] + (1 - kept) * mean[c];
          variances[c] = kept * variances[c] + (1 - kept) * spread[c];
        });
      }
    }
    device.map(channels.count, [=] HOST_DEVICE(int64_t c) { spread[c] = 1 / std::sqrt(spread[c] + epsilon); });
    map_channels(device, channels,
                 [=] HOST_DEVICE(int64_t i, int64_t c) { y[i] = (x[i] - mean[c]) * (spread[c] * scale[c]) + bias[c]; });
  }

  template <class Device, class T>
  static void measure(Device& device, const Channels& channels, In<T> x, Out<T> mean, Out<T> variance,
                      Out<T> subtotals) {
    const auto samples = static_cast<T>(channels.samples());
    sum_channels(device, channels, mean.data(), subtotals.data(), [=] HOST_DEVICE(int64_t i, int64_t) { return x[i]; });
    device.map(channels.count, [=] HOST_DEVICE(int64_t c) { mean[c] /= samples; });
    sum_channels(device, channels, variance.data(), subtotals.data(),
                 [=] HOST_DEVICE(int64_t i, int64_t c) { return (x[i] - mean[c]) * (x[i] - mean[c]); });
    device.map(channels.count, [=] HOST_DEVICE(int64_t c) { variance[c] /= samples; });
  }
};
OARLOCK_REGISTER_OP(BatchNorm, float, double);

// Without Mean and Spread, this is the gradient of affine_channel.
struct BatchNormBackward {
  static constexpr auto schema =
      "batch_norm_backward(X: T, Scale: T, Grad: T, Mean: T?, Spread: T?, data_layout: string, frozen: bool) -> "
      "Out, ScaleGrad, BiasGrad, Subtotals";
  static std::array<Meta, 4> infer(const Meta& x, const Meta& scale, const Meta& grad, const Meta* mean,
                                   const Meta* spread, const std::string& layout) {
    const Channels channels(x, layout);
    require_gradient(grad, x.shape);
    channels.require_one_each("Scale", scale);
    if (mean != nullptr) channels.require_one_each("SavedMean", *mean);
    if (spread != nullptr) channels.require_one_each("SavedVariance", *spread);
    return {x, scale, scale, channels.subtotals(x.dtype)};
  }

  template <class T>
  HOST_DEVICE static T at_or(In<T> values, int64_t i, T otherwise) {
    return values.size() > 0 ? values[i] : otherwise;
  }

  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> scale, In<T> grad, In<T> mean, In<T> spread, const std::string& layout,
                  bool frozen, Out<T> out, Out<T> scale_grad, Out<T> bias_grad, Out<T> subtotals) {
    const Channels channels(x.meta(), layout);
    sum_channels(device, channels, bias_grad.data(), subtotals.data(),
                 [=] HOST_DEVICE(int64_t i, int64_t) { return grad[i]; });
    sum_channels(device, channels, scale_grad.data(), subtotals.data(), [=] HOST_DEVICE(int64_t i, int64_t c) {
      return grad[i] * (x[i] - at_or(mean, c, T{0})) * at_or(spread, c, T{1});
    });
    const T share = 1 / static_cast<T>(channels.samples());
    map_channels(device, channels, [=] HOST_DEVICE(int64_t i, int64_t c) {
      const T reciprocal = at_or(spread, c, T{1});
      const T normal = (x[i] - at_or(mean, c, T{0})) * reciprocal;
      const T through_statistics = frozen ? 0 : share * (bias_grad[c] + normal * scale_grad[c]);
      out[i] = scale[c] * reciprocal * (grad[i] - through_statistics);
    });
  }
};
OARLOCK_REGISTER_OP(BatchNormBackward, float, double);

struct AffineChannel {
  static constexpr auto schema = "affine_channel(X: T, Scale: T, Bias: T, data_layout: string = \"NCHW\") -> Out";
  static Meta infer(const Meta& x, const Meta& scale, const Meta& bias, const std::string& layout) {
    const Channels channels(x, layout);
    channels.require_one_each("Scale", scale);
    channels.require_one_each("Bias", bias);
    return x;
  }
  static void grad(Gradient& g) {
    const Names gradients = g.op_outputs("batch_norm_backward", {g.value("X"), g.value("Scale"), g.of("Out")},
                                         {{"data_layout", g.attribute("data_layout")}, {"frozen", true}});
    set_each(g, {"X", "Scale", "Bias"}, gradients);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> scale, In<T> bias, const std::string& layout, Out<T> out) {
    map_channels(device, Channels(x.meta(), layout),
                 [=] HOST_DEVICE(int64_t i, int64_t c) { out[i] = x[i] * scale[c] + bias[c]; });
  }
};
OARLOCK_REGISTER_OP(AffineChannel, float, double);

}  // namespace
}  // namespace oarlock
