// The losses of an order among items.
#include "operators/layout.h"
#include "operators/scalar_math.h"
#include "operators/shape_rules.h"
#include "operators/term.h"

namespace oarlock {
namespace {

void require_pairs(const Meta& label, const Meta& left, const Meta& right) {
  require(compatible(left.shape, right.shape) && compatible(left.shape, label.shape),
          "the labels and both scores must have one shape");
}

// RankNet's. The label is the probability that Left ranks higher.
struct RankLoss {
  static constexpr auto schema = "rank_loss(Label: T, Left: T, Right: T) -> Out";
  static constexpr auto layer = "(label, left, right, name)";
  static Meta infer(const Meta& label, const Meta& left, const Meta& right) {
    require_pairs(label, left, right);
    return label.without_lod();
  }
  static void grad(Gradient& g) {
    const Term predicted = (value_of(g, "Left") - value_of(g, "Right")).through("sigmoid");
    const Term of_left = gradient_at(g, "Out") * (predicted - value_of(g, "Label"));
    g.set("Left", of_left);
    g.set("Right", -of_left);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> label, In<T> left, In<T> right, Out<T> out) {
    device.map(out.size(),
               [=] HOST_DEVICE(int64_t i) { out[i] = softplus(left[i] - right[i]) - label[i] * (left[i] - right[i]); });
  }
};
OARLOCK_REGISTER_OP(RankLoss, float, double);

// The label is 1 if X1 ranks higher, and -1 if X2 does.
struct MarginRankLoss {
  static constexpr auto schema = "margin_rank_loss(Label: T, X1: T, X2: T, margin: float = 0) -> Out, Activated";
  static constexpr auto layer = "(label, left, right, margin=0.1, name)";
  static std::array<Meta, 2> infer(const Meta& label, const Meta& left, const Meta& right) {
    require_pairs(label, left, right);
    return {label.without_lod(), label.without_lod()};
  }
  static void grad(Gradient& g) {
    const Term of_right = gradient_at(g, "Out") * value_of(g, "Activated") * value_of(g, "Label");
    g.set("X1", -of_right);
    g.set("X2", of_right);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> label, In<T> left, In<T> right, float margin, Out<T> out, Out<T> active) {
    device.map(out.size(), [=] HOST_DEVICE(int64_t i) {
      const T shortfall = margin - label[i] * (left[i] - right[i]);
      out[i] = shortfall < 0 ? 0 : shortfall;
      active[i] = shortfall > 0 ? 1 : 0;
    });
  }
};
OARLOCK_REGISTER_OP(MarginRankLoss, float, double);

// Bayesian personalized ranking: the mean loss of the labelled item against each of the others.
struct BprLoss {
  static constexpr auto schema = "bpr_loss(X: T, Label: int64) -> Y";
  static constexpr auto layer = "(input, label, name)";
  static Meta infer(const Meta& x, const Meta& label) {
    const Shape shape = with_size(x.shape, -1, 1);
    require(compatible(label.shape, shape), "the labels must have the shape {}", shape);
    require(x.dim(-1) == kUnknown || x.dim(-1) >= 2, "there must be at least two items to rank");
    return x.with_shape(shape);
  }
  static void grad(Gradient& g) { g.set("X", g.op("bpr_loss_backward", {g.value("X"), g.value("Label"), g.of("Y")})); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<int64_t> label, Out<T> out) {
    const int64_t n = x.dim(-1);
    require_indices(device, label.span(), n, "label");
    device.sum_rows(out.data(), out.size(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      return j == label[i] ? 0 : softplus(x[i * n + j] - x[i * n + label[i]]) / static_cast<T>(n - 1);
    });
  }
};
OARLOCK_REGISTER_OP(BprLoss, float, double);

struct BprLossBackward {
  static constexpr auto schema = "bpr_loss_backward(X: T, Label: int64, Grad: T) -> Out";
  static Meta infer(const Meta& x, const Meta& label, const Meta& grad) {
    require_gradient(grad, BprLoss::infer(x, label).shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<int64_t> label, In<T> grad, Out<T> out) {
    const int64_t n = x.dim(-1);
    require_indices(device, label.span(), n, "label");
    device.map_2d(label.size(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      out[i * n + j] =
          j == label[i] ? 0 : grad[i] * logistic(x[i * n + j] - x[i * n + label[i]]) / static_cast<T>(n - 1);
    });
    T* totals = workspace<T>(context.scratch[0], label.size());
    device.sum_rows(totals, label.size(), n, [=] HOST_DEVICE(int64_t i, int64_t j) { return out[i * n + j]; });
    device.map(label.size(), [=] HOST_DEVICE(int64_t i) { out[i * n + label[i]] = -totals[i]; });
  }
};
OARLOCK_REGISTER_OP(BprLossBackward, float, double);

}  // namespace
}  // namespace oarlock
