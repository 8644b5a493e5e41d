// The losses of a yes-or-no prediction.
#include <cmath>

#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

struct BinaryLoss {
  static Meta infer(const Meta& x, const Meta& label) {
    require(compatible(x.shape, label.shape), "the predictions {} and the labels {} differ in shape", x.shape,
            label.shape);
    return x;
  }
};

struct BinaryLossBackward {
  static Meta infer(const Meta& x, const Meta& label, const Meta& grad) {
    require_gradient(grad, x.shape);
    return BinaryLoss::infer(x, label);
  }
};

struct LogLoss : BinaryLoss {
  static constexpr auto schema = "log_loss(Predicted: T, Labels: T, epsilon: float = 1e-4) -> Loss";
  static void grad(Gradient& g) {
    g.set("Predicted",
          g.op("log_loss_backward", {g.value("Predicted"), g.value("Labels"), g.of("Loss")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> p, In<T> label, float epsilon, Out<T> out) {
    device.map(p.size(), [=] HOST_DEVICE(int64_t i) {
      out[i] = -label[i] * std::log(p[i] + epsilon) - (1 - label[i]) * std::log(1 - p[i] + epsilon);
    });
  }
};
OARLOCK_REGISTER_OP(LogLoss, float, double);

struct LogLossBackward : BinaryLossBackward {
  static constexpr auto schema = "log_loss_backward(Predicted: T, Labels: T, Grad: T, epsilon: float) -> Out";
  template <class Device, class T>
  static void run(Device& device, In<T> p, In<T> label, In<T> grad, float epsilon, Out<T> out) {
    device.map(p.size(), [=] HOST_DEVICE(int64_t i) {
      out[i] = grad[i] * ((1 - label[i]) / (1 - p[i] + epsilon) - label[i] / (p[i] + epsilon));
    });
  }
};
OARLOCK_REGISTER_OP(LogLossBackward, float, double);

// Divides by the number of labels that count.
template <class Device, class T>
void normalize(Device& device, Variable& spare, In<T> label, T ignored, Out<T> out) {
  T* counted = workspace<T>(spare, 1);
  device.sum_rows(counted, 1, label.size(), [=] HOST_DEVICE(int64_t, int64_t j) { return T(label[j] != ignored); });
  device.map(out.size(), [=] HOST_DEVICE(int64_t i) { out[i] /= std::max<T>(*counted, 1); });
}

struct SigmoidCrossEntropy : BinaryLoss {
  static constexpr auto schema =
      "sigmoid_cross_entropy_with_logits(X: T, Label: T, ignore_index: int = -100, normalize: bool = false) -> Out";
  static void grad(Gradient& g) {
    g.set("X", g.op("sigmoid_cross_entropy_backward", {g.value("X"), g.value("Label"), g.of("Out")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> label, int64_t ignore_index, bool divide,
                  Out<T> out) {
    const auto ignored = static_cast<T>(ignore_index);
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) {
      const T loss = std::max<T>(x[i], 0) - x[i] * label[i] + std::log1p(std::exp(-std::abs(x[i])));
      out[i] = label[i] == ignored ? 0 : loss;
    });
    if (divide) normalize(device, context.scratch[0], label, ignored, out);
  }
};
OARLOCK_REGISTER_OP(SigmoidCrossEntropy, float, double);

struct SigmoidCrossEntropyBackward : BinaryLossBackward {
  static constexpr auto schema =
      "sigmoid_cross_entropy_backward(X: T, Label: T, Grad: T, ignore_index: int, normalize: bool) -> Out";
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> label, In<T> grad, int64_t ignore_index, bool divide,
                  Out<T> out) {
    const auto ignored = static_cast<T>(ignore_index);
    device.apply(Function::kSigmoid, out.data(), x.data(), x.size());
    device.map(x.size(),
               [=] HOST_DEVICE(int64_t i) { out[i] = label[i] == ignored ? 0 : grad[i] * (out[i] - label[i]); });
    if (divide) normalize(device, context.scratch[0], label, ignored, out);
  }
};
OARLOCK_REGISTER_OP(SigmoidCrossEntropyBackward, float, double);

}  // namespace
}  // namespace oarlock
