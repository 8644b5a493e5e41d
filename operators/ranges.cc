// Tensors that follow from sizes and places: shapes, ranges, diagonals and position codes.
#include <cmath>

#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/scalar_math.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

template <class Device, class T>
void set_element(Device& device, Out<T> out, int64_t at, T value) {
  device.fill(out.data() + at, 1, value);
}

struct ShapeOf {
  static constexpr auto schema = "shape(Input: any) -> Out";
  static constexpr auto layer = "(input)";
  static Meta infer(const Meta& x) { return {DType::kInt32, {x.rank()}}; }
  template <class Device, class T>
  static void run(Device& device, const Variable& x, Out<T> out) {
    const Shape& shape = x.meta().shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      require(shape[axis] <= INT32_MAX, "the size {} does not fit into int32", shape[axis]);
      set_element(device, out, axis, static_cast<T>(shape[axis]));
    }
  }
};
OARLOCK_REGISTER_OP(ShapeOf, int32_t);

struct SizeOf {
  static constexpr auto schema = "size(Input: any) -> Out";
  static constexpr auto layer = "(input)";
  static Meta infer() { return {DType::kInt64, {1}}; }
  template <class Device, class T>
  static void run(Device& device, const Variable& x, Out<T> out) {
    set_element(device, out, 0, x.meta().count());
  }
};
OARLOCK_REGISTER_OP(SizeOf, int64_t);

struct IsEmpty {
  static constexpr auto schema = "is_empty(X: any) -> Out";
  static constexpr auto layer = "(x, cond) -> Out!";
  static Meta infer() { return {DType::kBool, {1}}; }
  template <class Device, class T>
  static void run(Device& device, const Variable& x, Out<T> out) {
    set_element(device, out, 0, x.meta().count() == 0);
  }
};
OARLOCK_REGISTER_OP(IsEmpty, bool);

// A vector whose length three numbers decide.
struct Progression {
  static Meta infer(const Meta& first, const Meta& second, const Meta& third) {
    for (const Meta* each : {&first, &second, &third})
      require(compatible(each->count(), 1), "{} must be one number", *each);
    return {first.dtype, {kUnknown}};
  }
};

struct Range : Progression {
  static constexpr auto schema = "range(Start: T, End: T, Step: T) -> Out";
  template <class Device, class T>
  static void run(Device& device, In<T> first, In<T> last, In<T> by, Variable& result) {
    const T start = to_host(device, first.data());
    const T end = to_host(device, last.data());
    const T step = to_host(device, by.data());
    // Integers need all their bits. Floats divide in their own precision, so that 0.3 / 0.1 is 3.
    using Exact = std::conditional_t<std::is_integral_v<T>, long double, T>;
    const Exact count = std::ceil((static_cast<Exact>(end) - static_cast<Exact>(start)) / static_cast<Exact>(step));
    require(step != 0 && count < 0x1p62, "steps of {} do not lead from {} to {}", step, start, end);
    result.dense().reset(dtype_of<T>(), {count > 0 ? static_cast<int64_t>(count) : 0});
    const Out<T> out(result.tensor());
    device.map(out.size(),
               [=] HOST_DEVICE(int64_t i) { out[i] = wrapping_sum(start, wrapping_product(static_cast<T>(i), step)); });
  }
};
OARLOCK_REGISTER_OP(Range, float, double, int32_t, int64_t);

struct Linspace : Progression {
  static constexpr auto schema = "linspace(Start: T, Stop: T, Num: int32) -> Out";
  template <class Device, class T>
  static void run(Device& device, In<T> start, In<T> stop, In<int32_t> num, Variable& result) {
    const int64_t count = to_host(device, num.data());
    require(count > 0, "the number of points must be positive, but is {}", count);
    result.dense().reset(dtype_of<T>(), {count});
    const Out<T> out(result.tensor());
    device.map(count, [=] HOST_DEVICE(int64_t i) {
      const double part = i == 0 ? 0 : static_cast<double>(i) / static_cast<double>(count - 1);
      out[i] = static_cast<T>((1 - part) * start[0] + part * stop[0]);
    });
  }
};
OARLOCK_REGISTER_OP(Linspace, float, double);

struct Eye {
  static constexpr auto schema = "eye(num_rows: long, num_columns: long = -1, dtype: int = 5) -> Out";
  static Meta infer(int64_t rows, int64_t columns, DType dtype) {
    require(rows >= 0 && columns >= -1, "a matrix cannot have {} rows and {} columns", rows, columns);
    return {dtype, {rows, columns == -1 ? rows : columns}};
  }
  template <class Device, class T>
  static void run(Device& device, int64_t /*rows*/, int64_t /*columns*/, DType /*dtype*/, Out<T> out) {
    device.map(out.size(), [=] HOST_DEVICE(int64_t i) { out[i] = i / out.columns() == i % out.columns() ? 1 : 0; });
  }
};
OARLOCK_REGISTER_OP(Eye, float, double, int32_t, int64_t);

struct Diagonal {
  static constexpr auto schema = "diag(Diagonal: T) -> Out";
  static Meta infer(const Meta& x) {
    require(x.rank() == 1, "the diagonal must be a vector");
    return {x.dtype, {x.dim(0), x.dim(0)}};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, Out<T> out) {
    device.map_2d(x.size(), x.size(), [=] HOST_DEVICE(int64_t i, int64_t j) { out(i, j) = i == j ? x[i] : 0; });
  }
};
OARLOCK_REGISTER_OP(Diagonal, float, double, int32_t, int64_t);

// alpha * X + beta * the Transformer's code of each place: sines in the first half of a row, cosines in the second.
struct AddPositionEncoding {
  static constexpr auto schema = "add_position_encoding(X: T, alpha: float = 1, beta: float = 1) -> Out";
  static constexpr auto layer = "(input, ..., name)";
  static Meta infer(const Meta& x) {
    require(x.rank() == (x.lod_level > 0 ? 2 : 3), "X must be [batch, steps, width], or sequences of rows");
    if (x.lod) require_sequences(x, "X");
    require(x.dim(-1) == kUnknown || x.dim(-1) % 2 == 0, "the width must be even");
    return x;
  }
  static void grad(Gradient& g) { g.set("X", g.op("scale", {g.of("Out")}, {{"scale", g.attribute("alpha")}})); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, float alpha, float beta, Out<T> out) {
    const Lod& lod = x.meta().lod;
    const int64_t* offsets = lod ? to_device(device, context.scratch[0], lod->back()) : nullptr;
    const int64_t steps = x.dim(-2);
    const int64_t half = x.dim(-1) / 2;
    device.map_2d(lod ? x.meta().sequences() : x.rows(), half, [=] HOST_DEVICE(int64_t i, int64_t k) {
      const int64_t first = offsets != nullptr ? offsets[i] : i * steps;
      const int64_t length = offsets != nullptr ? offsets[i + 1] - first : steps;
      const double rate = std::pow(1e-4, half > 1 ? static_cast<double>(k) / static_cast<double>(half - 1) : 1.0);
      for (int64_t step = 0; step < length; ++step) {
        const int64_t at = (first + step) * 2 * half + k;
        const double angle = rate * static_cast<double>(step);
        out[at] = alpha * x[at] + static_cast<T>(beta * std::sin(angle));
        out[at + half] = alpha * x[at + half] + static_cast<T>(beta * std::cos(angle));
      }
    });
  }
};
OARLOCK_REGISTER_OP(AddPositionEncoding, float, double);

}  // namespace
}  // namespace oarlock
