// Pooling and softmax over each sequence of a tensor with LoD.
#include <cmath>

#include "operators/sequences.h"

namespace oarlock {
namespace {

enum class Pool { kSum, kAverage, kSqrt, kMax, kFirst, kLast };

Pool pool_named(const std::string& name) {
  if (name == "SUM") return Pool::kSum;
  if (name == "AVERAGE") return Pool::kAverage;
  if (name == "SQRT") return Pool::kSqrt;
  if (name == "MAX") return Pool::kMax;
  if (name == "FIRST") return Pool::kFirst;
  if (name == "LAST") return Pool::kLast;
  fail("the pool type '{}' is none of SUM, AVERAGE, SQRT, MAX, FIRST and LAST", name);
}

HOST_DEVICE bool adds(Pool pool) { return pool == Pool::kSum || pool == Pool::kAverage || pool == Pool::kSqrt; }

// The weight of each of `length` rows in a pool that adds.
template <class T>
HOST_DEVICE T row_weight(Pool pool, int64_t length) {
  const auto count = static_cast<T>(length);
  return pool == Pool::kSum ? 1 : 1 / (pool == Pool::kSqrt ? std::sqrt(count) : count);
}

// The row that any other pool takes column j from.
template <class T>
HOST_DEVICE int64_t chosen_row(Pool pool, In<T> x, int64_t first, int64_t last, int64_t j) {
  if (pool != Pool::kMax) return pool == Pool::kFirst ? first : last - 1;
  int64_t best = first;
  for (int64_t row = first + 1; row < last; ++row) best = x(row, j) > x(best, j) ? row : best;
  return best;
}

// Only Paddle's gradient op reads MaxIndex. Ours finds the maxima again, so it is left empty.
struct SequencePool {
  static constexpr auto schema =
      R"(sequence_pool(X: T, pooltype: string = "AVERAGE", pad_value: float = 0) -> Out, MaxIndex)";
  static std::array<Meta, 2> infer(const Meta& x, const std::string& type) {
    pool_named(type);
    require_sequences(x, "X");
    Meta out{x.dtype, with_size(x.shape, 0, x.sequences()), std::max(x.lod_level - 1, 0)};
    if (x.lod && out.lod_level > 0) out.lod = std::make_shared<const LodLevels>(x.lod->begin(), x.lod->end() - 1);
    return {out, Meta{DType::kInt32, {0}}};
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("sequence_pool_backward", {g.value("X"), g.of("Out")}, {{"pooltype", g.attribute("pooltype")}}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const std::string& type, float padding, Out<T> out) {
    const Pool pool = pool_named(type);
    const int64_t* offsets = to_device(device, context.scratch[0], offsets_of(x.meta()));
    const int64_t width = x.columns();
    device.map(
        out.rows(),
        [=] HOST_DEVICE(int64_t i) {
          const int64_t first = offsets[i];
          const int64_t last = offsets[i + 1];
          if (first == last) {
            for (int64_t j = 0; j < width; ++j) out(i, j) = padding;
          } else if (adds(pool)) {
            const T weight = row_weight<T>(pool, last - first);
            for (int64_t j = 0; j < width; ++j) out(i, j) = weight * x(first, j);
            for (int64_t row = first + 1; row < last; ++row) {
              for (int64_t j = 0; j < width; ++j) out(i, j) += weight * x(row, j);
            }
          } else {
            for (int64_t j = 0; j < width; ++j) out(i, j) = x(chosen_row(pool, x, first, last, j), j);
          }
        },
        width);
  }
};
OARLOCK_REGISTER_OP(SequencePool, float, double);

struct SequencePoolBackward {
  static constexpr auto schema = "sequence_pool_backward(X: T, Grad: T, pooltype: string) -> Out";
  static Meta infer(const Meta& x, const Meta& grad) {
    require_sequences(x, "X");
    require_gradient(grad, with_size(x.shape, 0, x.sequences()));
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> grad, const std::string& type, Out<T> out) {
    const Pool pool = pool_named(type);
    const int64_t* offsets = to_device(device, context.scratch[0], offsets_of(x.meta()));
    const int64_t width = x.columns();
    if (!adds(pool)) device.fill(out.data(), out.size(), T{0});
    device.map(
        grad.rows(),
        [=] HOST_DEVICE(int64_t i) {
          const int64_t first = offsets[i];
          const int64_t last = offsets[i + 1];
          if (first == last) return;
          if (adds(pool)) {
            const T weight = row_weight<T>(pool, last - first);
            for (int64_t row = first; row < last; ++row) {
              for (int64_t j = 0; j < width; ++j) out(row, j) = weight * grad(i, j);
            }
          } else {
            for (int64_t j = 0; j < width; ++j) out(chosen_row(pool, x, first, last, j), j) = grad(i, j);
          }
        },
        width);
  }
};
OARLOCK_REGISTER_OP(SequencePoolBackward, float, double);

struct SequenceSoftmax {
  static constexpr auto schema = "sequence_softmax(X: T) -> Out";
  static Meta infer(const Meta& x) {
    require_sequences(x, "X");
    require(compatible(x.shape.count(1, x.rank()), 1), "X must hold one number in each row");
    return x;
  }
  static void grad(Gradient& g) { g.set("X", g.op("sequence_softmax_backward", {g.value("Out"), g.of("Out")})); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, Out<T> out) {
    const int64_t* offsets = to_device(device, context.scratch[0], offsets_of(x.meta()));
    device.map(x.meta().sequences(), [=] HOST_DEVICE(int64_t i) {
      if (offsets[i] == offsets[i + 1]) return;
      const T peak = x[chosen_row(Pool::kMax, x, offsets[i], offsets[i + 1], 0)];
      for (int64_t row = offsets[i]; row < offsets[i + 1]; ++row) out[row] = x[row] - peak;
    });
    device.apply(Function::kExp, out.data(), out.data(), out.size());
    device.map(x.meta().sequences(), [=] HOST_DEVICE(int64_t i) {
      T total = 0;
      for (int64_t row = offsets[i]; row < offsets[i + 1]; ++row) total += out[row];
      for (int64_t row = offsets[i]; row < offsets[i + 1]; ++row) out[row] /= total;
    });
  }
};
OARLOCK_REGISTER_OP(SequenceSoftmax, float, double);

struct SequenceSoftmaxBackward {
  static constexpr auto schema = "sequence_softmax_backward(Softmax: T, Grad: T) -> Out";
  static Meta infer(const Meta& y, const Meta& grad) {
    require_gradient(grad, y.shape);
    return SequenceSoftmax::infer(y);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> y, In<T> grad, Out<T> out) {
    const int64_t* offsets = to_device(device, context.scratch[0], offsets_of(y.meta()));
    device.map(y.meta().sequences(), [=] HOST_DEVICE(int64_t i) {
      T dot = 0;
      for (int64_t row = offsets[i]; row < offsets[i + 1]; ++row) dot += y[row] * grad[row];
      for (int64_t row = offsets[i]; row < offsets[i + 1]; ++row) out[row] = y[row] * (grad[row] - dot);
    });
  }
};
OARLOCK_REGISTER_OP(SequenceSoftmaxBackward, float, double);

}  // namespace
}  // namespace oarlock
