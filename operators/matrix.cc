// Matrix products.
#include "framework/op.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

template <class T>
Matrix<T> transposed(Matrix<T> matrix) {
  matrix.transposed = !matrix.transposed;
  return matrix;
}

// Each operand is flattened into a matrix, whose rows are its first `*_num_col_dims` axes.
struct Mul {
  static constexpr auto schema = "mul(X: T, Y: T, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Out";
  static Meta infer(const Meta& x, const Meta& y, int64_t x_axes, int64_t y_axes) {
    require(x_axes > 0 && x_axes < x.rank() && y_axes > 0 && y_axes < y.rank(),
            "X and Y cannot be made matrices by cutting them after {} and {} axes", x_axes, y_axes);
    const int64_t columns = x.shape.count(x_axes, x.rank());
    const int64_t rows = y.shape.count(0, y_axes);
    require(compatible(columns, rows), "X has {} columns, but Y has {} rows", columns, rows);
    return x.with_shape(joined(x.shape.slice(0, x_axes), y.shape.slice(y_axes, y.rank())));
  }
  static void grad(Gradient& g) {
    for (const std::string slot : {"X", "Y"}) {
      const Attributes attributes = {{"x_num_col_dims", g.attribute("x_num_col_dims")},
                                     {"y_num_col_dims", g.attribute("y_num_col_dims")},
                                     {"of_y", slot == "Y"}};
      g.set(slot, g.op("mul_backward", {g.value("X"), g.value("Y"), g.of("Out")}, attributes));
    }
  }
  template <class T>
  static Matrix<T> flat(In<T> x, int64_t axes) {
    return {x.data(), x.shape().count(0, axes), x.shape().count(axes, x.shape().rank())};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> y, int64_t x_axes, int64_t y_axes, Out<T> out) {
    device.matmul(out.data(), flat(x, x_axes), flat(y, y_axes));
  }
};
OARLOCK_REGISTER_OP(Mul, float, double);

struct MulBackward {
  static constexpr auto schema =
      "mul_backward(X: T, Y: T, Grad: T, x_num_col_dims: int, y_num_col_dims: int, of_y: bool) -> Out";
  static Meta infer(const Meta& x, const Meta& y, const Meta& grad, int64_t x_axes, int64_t y_axes, bool of_y) {
    require_gradient(grad, Mul::infer(x, y, x_axes, y_axes).shape);
    return of_y ? y : x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> y, In<T> grad, int64_t x_axes, int64_t y_axes, bool of_y, Out<T> out) {
    if (of_y)
      device.matmul(out.data(), transposed(Mul::flat(x, x_axes)), Mul::flat(grad, x_axes));
    else
      device.matmul(out.data(), Mul::flat(grad, x_axes), transposed(Mul::flat(y, y_axes)));
  }
};
OARLOCK_REGISTER_OP(MulBackward, float, double);

// Matrices that lie `step` elements apart.
template <class T>
struct Matrices {
  Matrix<T> first;
  int64_t step;

  Matrix<T> operator[](int64_t index) const {
    return {first.data + index * step, first.rows, first.columns, first.transposed};
  }
};

template <class T>
Matrices<T> transposed(const Matrices<T>& matrices) {
  return {transposed(matrices.first), matrices.step};
}

// With an `out_step` of 0 the products are added up, as the gradients of a matrix that served the whole batch are.
template <class Device, class T>
void multiply(Device& device, int64_t count, T* out, int64_t out_step, const Matrices<T>& a, const Matrices<T>& b,
              T alpha) {
  if constexpr (Device::kIsGpu) {
    if (out_step != 0) return device.matmul(out, a.first, b.first, alpha, T{0}, {count, a.step, b.step, out_step});
  }
  for (int64_t i = 0; i < count; ++i)
    device.matmul(out + i * out_step, a[i], b[i], alpha, static_cast<T>(i > 0 && out_step == 0));
}

// An operand of matmul: one matrix, or a stack of them.
struct Stack {
  Shape batch;
  int64_t rows;
  int64_t columns;
  bool transposed;

  static Stack of(const Shape& shape, bool transposed, bool vector_is_row) {
    const int rank = shape.rank();
    require(rank > 0, "an operand has no axes");
    if (rank == 1) return {{}, vector_is_row ? 1 : shape[0], vector_is_row ? shape[0] : 1, transposed};
    return {shape.slice(0, rank - 2), shape[rank - 2], shape[rank - 1], transposed};
  }
  int64_t height() const { return transposed ? columns : rows; }
  int64_t width() const { return transposed ? rows : columns; }
  int64_t step() const { return batch.rank() > 0 ? rows * columns : 0; }
  template <class T>
  Matrices<T> in(const T* data) const {
    return {{data, rows, columns, transposed}, step()};
  }
};

struct Product {
  Stack x;
  Stack y;
  Stack out;

  Product(const Shape& left, const Shape& right, bool transpose_x, bool transpose_y)
      : x(Stack::of(left, transpose_x, true)),
        y(Stack::of(right, transpose_y, false)),
        out{x.batch.rank() > 0 ? x.batch : y.batch, x.height(), y.width(), false} {}

  // A stack times one matrix is one tall product.
  Product& fold_batch() {
    if (y.batch.rank() > 0 || x.transposed) return *this;
    out.rows = x.rows *= x.batch.count();
    out.batch = x.batch = {};
    return *this;
  }
};

struct Matmul {
  static constexpr auto schema =
      "matmul(X: T, Y: T, transpose_X: bool = false, transpose_Y: bool = false, alpha: float = 1) -> Out";
  static Meta infer(const Meta& x, const Meta& y, bool transpose_x, bool transpose_y) {
    const Product p(x.shape, y.shape, transpose_x, transpose_y);
    require(compatible(p.x.width(), p.y.height()), "X has {} columns, but Y has {} rows", p.x.width(), p.y.height());
    require(p.x.batch.rank() == 0 || p.y.batch.rank() == 0 || compatible(p.x.batch, p.y.batch),
            "the batch shapes {} and {} differ", p.x.batch, p.y.batch);
    Shape shape = p.out.batch;
    if (x.rank() > 1 || p.out.rows != 1) shape.push_back(p.out.rows);
    if (y.rank() > 1 || p.out.columns != 1) shape.push_back(p.out.columns);
    return x.with_shape(at_least_one_axis(shape));
  }
  static void grad(Gradient& g) {
    for (const std::string slot : {"X", "Y"}) {
      Attributes attributes = g.attributes();
      attributes["of_y"] = slot == "Y";
      g.set(slot, g.op("matmul_backward", {g.value("X"), g.value("Y"), g.of("Out")}, attributes));
    }
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> y, bool transpose_x, bool transpose_y, float alpha, Out<T> out) {
    const Product p = Product(x.shape(), y.shape(), transpose_x, transpose_y).fold_batch();
    multiply(device, p.out.batch.count(), out.data(), p.out.step(), p.x.in(x.data()), p.y.in(y.data()), T{alpha});
  }
};
OARLOCK_REGISTER_OP(Matmul, float, double);

struct MatmulBackward {
  static constexpr auto schema =
      "matmul_backward(X: T, Y: T, Grad: T, transpose_X: bool, transpose_Y: bool, alpha: float, of_y: bool) -> Out";
  static Meta infer(const Meta& x, const Meta& y, const Meta& grad, bool transpose_x, bool transpose_y, float /*alpha*/,
                    bool of_y) {
    require_gradient(grad, Matmul::infer(x, y, transpose_x, transpose_y).shape);
    return of_y ? y : x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> y, In<T> grad, bool transpose_x, bool transpose_y, float alpha,
                  bool of_y, Out<T> out) {
    const Product p = Product(x.shape(), y.shape(), transpose_x, transpose_y).fold_batch();
    const Stack& target = of_y ? p.y : p.x;
    if (p.out.batch.count() == 0) device.fill(out.data(), out.size(), T{0});
    const Matrices<T> a = of_y ? transposed(p.x.in(x.data())) : p.out.in(grad.data());
    const Matrices<T> b = of_y ? p.out.in(grad.data()) : transposed(p.y.in(y.data()));
    multiply(device, p.out.batch.count(), out.data(), target.step(), target.transposed ? transposed(b) : a,
             target.transposed ? transposed(a) : b, T{alpha});
  }
};
OARLOCK_REGISTER_OP(MatmulBackward, float, double);

}  // namespace
}  // namespace oarlock
