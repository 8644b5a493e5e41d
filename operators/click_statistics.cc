// Features that are running statistics. What the backward pass gives a statistic is not a derivative, but the batch's
// own counts, for a parameter server to add.
#include <cmath>

#include "operators/gradient_rules.h"
#include "operators/sequences.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// A row starts with its counts of shows and clicks. They become logarithms of shows and of the click rate, or go.
struct ContinuousValueModel {
  static constexpr auto schema = "cvm(X: T, CVM: T, use_cvm: bool = true) -> Y";
  static constexpr int64_t kCounts = 2;
  static Meta infer(const Meta& x, const Meta& /*observed*/, bool kept) {
    require(x.rank() == 2 && (x.dim(1) == kUnknown || x.dim(1) >= kCounts),
            "X must be a matrix of at least two columns");
    return x.with_shape({x.dim(0), kept || x.dim(1) == kUnknown ? x.dim(1) : x.dim(1) - kCounts});
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("cvm_backward", {g.value("X"), g.value("CVM"), g.of("Y")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Variable& /*observed*/, bool kept, Out<T> out) {
    const int64_t skipped = x.columns() - out.columns();
    device.map_2d(out.rows(), out.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) { out(i, j) = x(i, j + skipped); });
    if (!kept) return;
    device.map(x.rows(), [=] HOST_DEVICE(int64_t i) {
      out(i, 0) = std::log1p(x(i, 0));
      out(i, 1) = std::log1p(x(i, 1)) - out(i, 0);
    });
  }
};
OARLOCK_REGISTER_OP(ContinuousValueModel, float, double);

// The counts of a row get the show and click of its sample, which is the row or its sequence.
struct ContinuousValueModelBackward {
  static constexpr auto schema = "cvm_backward(X: T, CVM: T, Grad: T, use_cvm: bool) -> Out";
  static constexpr int64_t kCounts = ContinuousValueModel::kCounts;
  static Meta infer(const Meta& x, const Meta& observed, const Meta& grad, bool kept) {
    require_gradient(grad, ContinuousValueModel::infer(x, observed, kept).shape);
    if (x.lod) require_sequences(x, "X");
    require(compatible(observed.shape, Shape{x.lod_level > 0 ? x.sequences() : x.dim(0), kCounts}),
            "CVM must hold a show and a click for each sample");
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> observed, In<T> grad, bool /*kept*/, Out<T> out) {
    const Lod& lod = x.meta().lod;
    const int64_t* offsets = lod ? to_device(device, context.scratch[0], lod->back()) : nullptr;
    const int64_t skipped = out.columns() - grad.columns();
    device.map_2d(observed.rows(), out.columns(), [=] HOST_DEVICE(int64_t sample, int64_t j) {
      const int64_t end = offsets != nullptr ? offsets[sample + 1] : sample + 1;
      for (int64_t i = offsets != nullptr ? offsets[sample] : sample; i < end; ++i) {
        out(i, j) = j < kCounts ? observed(sample, j) : grad(i, j - skipped);
      }
    });
  }
};
OARLOCK_REGISTER_OP(ContinuousValueModelBackward, float, double);

// With a positive `slot_dim`, each run of that many columns starts with its shows, and is absent where it has none.
template <class T>
HOST_DEVICE bool is_present(const In<T>& x, int64_t i, int64_t j, int64_t slot_dim) {
  return slot_dim <= 0 || !(std::abs(x(i, j - j % slot_dim)) < T(1e-7));
}

void require_columns(const Meta& x, int64_t slot_dim, std::initializer_list<const Meta*> vectors) {
  require(x.rank() == 2, "X must be a matrix");
  require(slot_dim <= 0 || x.dim(1) == kUnknown || x.dim(1) % slot_dim == 0, "slots of {} do not fill a row", slot_dim);
  for (const Meta* each : vectors) {
    if (each != nullptr)
      require(compatible(each->shape, Shape{x.dim(1)}), "{} must hold one number for each column of X", *each);
  }
}

// Standardizes each column by the count, sum and sum of squares of all rows so far.
struct DataNorm {
  static constexpr auto schema =
      "data_norm(X: T, BatchSize: T, BatchSum: T, BatchSquareSum: T, scale_w: T?, bias: T?, slot_dim: int = -1, "
      "enable_scale_and_shift: bool = false, epsilon: float = 1e-4) -> Y, Means, Scales";
  static std::array<Meta, 3> infer(const Meta& x, const Meta& size, const Meta& sum, const Meta& squares,
                                   const Meta* weight, const Meta* bias, int64_t slot_dim, bool affine) {
    require_columns(x, slot_dim, {&size, &sum, &squares, weight, bias});
    require(affine == (weight != nullptr) && affine == (bias != nullptr),
            "scale_w and bias go with enable_scale_and_shift");
    const Meta each{x.dtype, {x.dim(1)}};
    return {x, each, each};
  }
  static void grad(Gradient& g) {
    const Names all = g.op_outputs(
        "data_norm_backward",
        {g.value("X"), g.value("Means"), g.value("Scales"), values_if_any(g, "scale_w"), g.of("Y")}, g.attributes());
    set_each(g, {"X", "BatchSize", "BatchSum", "BatchSquareSum", "scale_w", "bias"}, all);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> size, In<T> sum, In<T> squares, In<T> weight, In<T> bias,
                  int64_t slot_dim, bool affine, float /*epsilon*/, Out<T> out, Out<T> means, Out<T> scales) {
    device.map(x.columns(), [=] HOST_DEVICE(int64_t j) {
      means[j] = sum[j] / size[j];
      scales[j] = std::sqrt(size[j] / squares[j]);
    });
    device.map_2d(x.rows(), x.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
      const T standard = (x(i, j) - means[j]) * scales[j];
      out(i, j) = !is_present(x, i, j, slot_dim) ? 0 : affine ? standard * weight[j] + bias[j] : standard;
    });
  }
};
OARLOCK_REGISTER_OP(DataNorm, float, double);

// With slots, Fluid gives the statistics means over the present rows in place of sums.
struct DataNormBackward {
  static constexpr auto schema =
      "data_norm_backward(X: T, Means: T, Scales: T, Weight: T?, Grad: T, slot_dim: int, epsilon: float) -> "
      "OfX, Size, Sum, SquareSum, OfWeight, OfBias";
  static std::array<Meta, 6> infer(const Meta& x, const Meta& means, const Meta& scales, const Meta* weight,
                                   const Meta& grad, int64_t slot_dim) {
    require_columns(x, slot_dim, {&means, &scales, weight});
    require_gradient(grad, x.shape);
    return {x, means, means, means, means, means};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> means, In<T> scales, In<T> given_weight, In<T> grad, int64_t slot_dim,
                  float epsilon, Out<T> of_x, Out<T> size, Out<T> sum, Out<T> squares, Out<T> of_weight,
                  Out<T> of_bias) {
    const T* weight = given_weight.data();
    const auto over_rows = [&](Out<T> out, Quantity quantity) {
      sum_present(device, x, means, grad, slot_dim, quantity, out);
    };
    over_rows(size, Quantity::kOne);
    over_rows(sum, Quantity::kValue);
    over_rows(squares, Quantity::kSquare);
    over_rows(of_weight, Quantity::kCentredTimesGrad);
    over_rows(of_bias, Quantity::kGrad);
    device.map(x.columns(), [=] HOST_DEVICE(int64_t j) {
      const T count = size[j];
      const T divisor = slot_dim > 0 && count > 0 ? count : 1;
      size[j] = count / divisor;
      sum[j] /= divisor;
      squares[j] = squares[j] / divisor + count * epsilon;
      of_weight[j] *= scales[j];
    });
    device.map_2d(x.rows(), x.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
      of_x(i, j) = is_present(x, i, j, slot_dim) ? grad(i, j) * scales[j] * (weight != nullptr ? weight[j] : 1) : 0;
    });
  }

  enum class Quantity { kOne, kValue, kSquare, kCentredTimesGrad, kGrad };
  template <class Device, class T>
  static void sum_present(Device& device, In<T> x, In<T> means, In<T> grad, int64_t slot_dim, Quantity quantity,
                          Out<T> out) {
    device.sum_columns(out.data(), 1, x.rows(), x.columns(), [=] HOST_DEVICE(int64_t, int64_t i, int64_t j) {
      const T centred = x(i, j) - means[j];
      if (!is_present(x, i, j, slot_dim)) return T{0};
      if (quantity == Quantity::kOne) return T{1};
      if (quantity == Quantity::kValue) return x(i, j);
      if (quantity == Quantity::kGrad) return grad(i, j);
      return centred * (quantity == Quantity::kSquare ? centred : grad(i, j));
    });
  }
};
OARLOCK_REGISTER_OP(DataNormBackward, float, double);

}  // namespace
}  // namespace oarlock
