// Lengths of vectors, and how alike two of them are.
#include <cmath>

#include "operators/gradient_rules.h"
#include "operators/layout.h"
#include "operators/shape_rules.h"
#include "operators/term.h"

namespace oarlock {
namespace {

// lengths[i] = sqrt(max(the sum of line i's squares + epsilon, least)).
template <class Device, class T>
void measure(Device& device, In<T> x, const Lines& lines, T epsilon, T least, Out<T> lengths) {
  device.sum_rows(lengths.data(), lines.count(), lines.extent,
                  [=] HOST_DEVICE(int64_t i, int64_t j) { return x[lines.at(i, j)] * x[lines.at(i, j)]; });
  device.map(lines.count(), [=] HOST_DEVICE(int64_t i) {
    const T square = lengths[i] + epsilon;
    lengths[i] = std::sqrt(square < least ? least : square);
  });
}

struct Normalize {
  static constexpr auto schema = "norm(X: T, axis: int, epsilon: float = 1e-10) -> Out, Norm";
  static std::array<Meta, 2> infer(const Meta& x, int64_t axis) {
    return {x, Meta{x.dtype, with_size(x.shape, axis, 1)}};
  }
  static void grad(Gradient& g) {
    const Term length = value_of(g, "Norm");
    const Term unit = value_of(g, "X") / length;
    const Term arriving = gradient_at(g, "Out");
    Term along = (arriving * unit).shrunk_to(length);
    if (g.reaches("Norm")) along = along - gradient_at(g, "Norm") * length;
    g.set("X", (arriving - unit * along) / length);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t axis, float epsilon, Out<T> out, Out<T> lengths) {
    const Lines lines = Lines::along(x.shape(), axis);
    measure(device, x, lines, T{epsilon}, T{0}, lengths);
    device.map_2d(lines.count(), lines.extent,
                  [=] HOST_DEVICE(int64_t i, int64_t j) { out[lines.at(i, j)] = x[lines.at(i, j)] / lengths[i]; });
  }
};
OARLOCK_REGISTER_OP(Normalize, float, double);

// Of matching rows, or of each row of X and the only one of Y.
struct CosineSimilarity {
  static constexpr auto schema = "cos_sim(X: T, Y: T) -> Out, XNorm, YNorm";
  static constexpr auto layer = "(X, Y)";
  static constexpr double kLeastSquare = 1e-8;  // Fluid's. With it, a row of zeros gives 0.
  static std::array<Meta, 3> infer(const Meta& x, const Meta& y) {
    require(x.rank() >= 2 && compatible(x.shape.slice(1, x.rank()), y.shape.slice(1, y.rank())),
            "X and Y must hold rows of one shape");
    require(compatible(x.dim(0), y.dim(0)) || y.dim(0) == 1, "Y must have as many rows as X, or one");
    return {x.with_shape({x.dim(0), 1}), Meta{x.dtype, {x.dim(0), 1}}, Meta{x.dtype, {y.dim(0), 1}}};
  }
  static void grad(Gradient& g) {
    const Term arriving = gradient_at(g, "Out");
    const Term across = arriving / (value_of(g, "XNorm") * value_of(g, "YNorm"));
    const Term along = arriving * value_of(g, "Out");
    for (const auto& [own, other] : {std::pair("X", "Y"), std::pair("Y", "X")}) {
      const std::string slot = std::string(own) + "Norm";
      const Term rows = value_of(g, own);
      const Term length = value_of(g, slot);
      Term inward = along.shrunk_to(length) / length;
      if (g.reaches(slot)) inward = inward - gradient_at(g, slot);
      g.set(own, (value_of(g, other) * across).shrunk_to(rows) - rows * (inward / length));
    }
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> y, Out<T> out, Out<T> x_lengths, Out<T> y_lengths) {
    measure(device, x, {x.rows(), x.columns(), 1}, T{0}, T(kLeastSquare), x_lengths);
    measure(device, y, {y.rows(), y.columns(), 1}, T{0}, T(kLeastSquare), y_lengths);
    const int64_t step = y.rows() == 1 ? 0 : 1;
    device.sum_rows(out.data(), x.rows(), x.columns(),
                    [=] HOST_DEVICE(int64_t i, int64_t j) { return x(i, j) * y(i * step, j); });
    device.map(x.rows(), [=] HOST_DEVICE(int64_t i) { out[i] /= x_lengths[i] * y_lengths[i * step]; });
  }
};
OARLOCK_REGISTER_OP(CosineSimilarity, float, double);

// For each row, the products of each element of x with each of y.
template <class Device, class T>
Matrix<T> outer_products(Device& device, Variable& spare, In<T> x, In<T> y) {
  const int64_t width = x.columns() * y.columns();
  T* products = workspace<T>(spare, x.rows() * width);
  device.map_2d(x.size(), y.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
    products[i * y.columns() + j] = x[i] * y(i / x.columns(), j);
  });
  return {products, x.rows(), width};
}

// Out[i, k] = X[i] Weight[k] Y[i] + Bias[k].
struct Bilinear {
  static constexpr auto schema = "bilinear_tensor_product(X: T, Y: T, Weight: T, Bias: T?) -> Out";
  static Meta infer(const Meta& x, const Meta& y, const Meta& weight, const Meta* bias) {
    require(x.rank() == 2 && y.rank() == 2 && compatible(x.dim(0), y.dim(0)),
            "X and Y must be matrices of equal height");
    const Shape wanted{weight.dim(0), x.dim(1), y.dim(1)};
    require(compatible(weight.shape, wanted) && weight.count() != 0, "the weight must be {}, and not empty", wanted);
    require(bias == nullptr || compatible(bias->shape, Shape{1, weight.dim(0)}), "the bias must be [1, {}]",
            weight.dim(0));
    return x.with_shape({x.dim(0), weight.dim(0)});
  }
  static void grad(Gradient& g) {
    const Names gradients =
        g.op_outputs("bilinear_tensor_product_backward", {g.value("X"), g.value("Y"), g.value("Weight"), g.of("Out")});
    set_each(g, {"X", "Y", "Weight"}, gradients);
    g.set("Bias", gradient_at(g, "Out").through("reduce_sum", {{"keep_dim", true}}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> y, In<T> weight, In<T> bias, Out<T> out) {
    device.matmul(out.data(), outer_products(device, context.scratch[0], x, y),
                  Matrix<T>{weight.data(), weight.rows(), weight.columns(), true});
    if (bias) device.map_2d(out.rows(), out.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) { out(i, j) += bias[j]; });
  }
};
OARLOCK_REGISTER_OP(Bilinear, float, double);

struct BilinearBackward {
  static constexpr auto schema =
      "bilinear_tensor_product_backward(X: T, Y: T, Weight: T, Grad: T) -> OfX, OfY, OfWeight";
  static std::array<Meta, 3> infer(const Meta& x, const Meta& y, const Meta& weight, const Meta& grad) {
    require_gradient(grad, Bilinear::infer(x, y, weight, nullptr).shape);
    return {x, y, weight};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> y, In<T> weight, In<T> grad, Out<T> of_x,
                  Out<T> of_y, Out<T> of_weight) {
    device.matmul(of_weight.data(), Matrix<T>{grad.data(), grad.rows(), grad.columns(), true},
                  outer_products(device, context.scratch[0], x, y));
    T* of_products = workspace<T>(context.scratch[1], x.rows() * weight.columns());
    device.matmul(of_products, Matrix<T>{grad.data(), grad.rows(), grad.columns()},
                  Matrix<T>{weight.data(), weight.rows(), weight.columns()});
    const int64_t m = x.columns();
    const int64_t n = y.columns();
    device.sum_rows(of_x.data(), x.size(), n,
                    [=] HOST_DEVICE(int64_t i, int64_t j) { return of_products[i * n + j] * y(i / m, j); });
    device.sum_columns(of_y.data(), x.rows(), m, n, [=] HOST_DEVICE(int64_t k, int64_t i, int64_t j) {
      return of_products[(k * m + i) * n + j] * x(k, i);
    });
  }
};
OARLOCK_REGISTER_OP(BilinearBackward, float, double);

}  // namespace
}  // namespace oarlock
