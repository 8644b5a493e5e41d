// Sorting, and the places of extremes. A NaN counts as the largest number, and of equal ones the earlier comes first.
#include "operators/layout.h"
#include "operators/scalar_math.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

template <class T>
HOST_DEVICE bool precedes(T a, T b, bool descending) {
  const T low = descending ? b : a;
  const T high = descending ? a : b;
  return low < high || (is_nan(high) && !is_nan(low));
}

// Heapsort: it needs no memory and no recursion, so each line may be one thread of any device.
template <class T>
struct LineSorter {
  const T* values;
  int64_t* places;
  int64_t step;  // Between the line's elements, in both arrays.
  bool descending;

  HOST_DEVICE int64_t& place(int64_t j) const { return places[j * step]; }
  HOST_DEVICE bool before(int64_t a, int64_t b) const {
    return a < b ? !precedes(values[b * step], values[a * step], descending)
                 : precedes(values[a * step], values[b * step], descending);
  }
  // Puts `moved` at `root`, or below it.
  HOST_DEVICE void sink(int64_t moved, int64_t root, int64_t count) const {
    for (int64_t child = 2 * root + 1; child < count; root = child, child = 2 * root + 1) {
      if (child + 1 < count && before(place(child), place(child + 1))) ++child;
      if (!before(moved, place(child))) break;
      place(root) = place(child);
    }
    place(root) = moved;
  }
  HOST_DEVICE void sort(int64_t count) const {
    for (int64_t root = count - 1; root >= 0; --root) sink(root, root, count);
    for (int64_t last = count - 1; last > 0; --last) {
      const int64_t moved = place(last);
      place(last) = place(0);
      sink(moved, 0, last);
    }
  }
};

struct Argsort {
  static constexpr auto schema = "argsort(X: T, axis: int = -1, descending: bool = false) -> Out, Indices";
  static constexpr auto layer = "(input, ..., name) -> Out!, Indices!";
  static std::array<Meta, 2> infer(const Meta& x, int64_t axis) {
    x.shape.axis(axis);
    return {x, x.with_dtype(DType::kInt64)};
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("argsort_backward", {g.of("Out"), g.value("Indices")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t axis, bool descending, Out<T> out, Out<int64_t> indices) {
    if (x.size() == 0) return;
    const Lines lines = Lines::along(x.shape(), axis);
    device.map(
        lines.count(),
        [=] HOST_DEVICE(int64_t line) {
          const int64_t first = lines.at(line, 0);
          LineSorter<T>{x.data() + first, indices.data() + first, lines.inner, descending}.sort(lines.extent);
          for (int64_t j = 0; j < lines.extent; ++j)
            out[lines.at(line, j)] = x[lines.at(line, indices[lines.at(line, j)])];
        },
        lines.extent);
  }
};
OARLOCK_REGISTER_OP(Argsort, float, double, int32_t, int64_t);

struct ArgsortBackward {
  static constexpr auto schema = "argsort_backward(Grad: T, Indices: int64, axis: int) -> Out";
  static Meta infer(const Meta& grad, const Meta& indices) {
    require_gradient(grad, indices.shape);
    return grad;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, In<int64_t> indices, int64_t axis, Out<T> out) {
    const Lines lines = Lines::along(grad.shape(), axis);
    require_indices(device, indices.span(), lines.extent, "index");
    device.map_2d(lines.count(), lines.extent, [=] HOST_DEVICE(int64_t i, int64_t j) {
      out[lines.at(i, indices[lines.at(i, j)])] = grad[lines.at(i, j)];
    });
  }
};
OARLOCK_REGISTER_OP(ArgsortBackward, float, double);

// The largest values of each row, falling.
struct TopK {
  static constexpr auto schema = "top_k(X: T, k: int = 1, K: int32?) -> Out, Indices";
  static std::array<Meta, 2> infer(const Meta& x, int64_t k, const Meta* computed) {
    if (computed == nullptr) return results(x, k);
    require(compatible(computed->count(), 1), "K must be one number");
    const Meta out = x.with_shape(with_size(x.shape, -1, kUnknown));
    return {out, out.with_dtype(DType::kInt64)};
  }
  static std::array<Meta, 2> results(const Meta& x, int64_t k) {
    require(k >= 1 && (x.dim(-1) == kUnknown || k <= x.dim(-1)), "k must be from 1 to {}, but is {}", x.dim(-1), k);
    const Meta out = x.with_shape(with_size(x.shape, -1, k));
    return {out, out.with_dtype(DType::kInt64)};
  }
  static void grad(Gradient& g) { g.set("X", g.op("top_k_backward", {g.of("Out"), g.value("X"), g.value("Indices")})); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t given, In<int32_t> computed, Variable& largest, Variable& where) {
    const int64_t k = computed ? to_host(device, computed.data()) : given;
    if (computed) {
      const std::array<Meta, 2> sized = results(x.meta(), k);
      largest.dense().reset(sized[0]);
      where.dense().reset(sized[1]);
    }
    const Out<T> out(largest.tensor());
    const Out<int64_t> indices(where.tensor());
    const int64_t n = x.dim(-1);
    device.map(
        out.size() / k,
        [=] HOST_DEVICE(int64_t i) {
          T* best = out.data() + i * k;
          int64_t* places = indices.data() + i * k;
          for (int64_t j = 0; j < n; ++j) {
            const T value = x[i * n + j];
            if (j >= k && !precedes(value, best[k - 1], true)) continue;
            int64_t at = std::min(j, k - 1);
            for (; at > 0 && precedes(value, best[at - 1], true); --at) {
              best[at] = best[at - 1];
              places[at] = places[at - 1];
            }
            best[at] = value;
            places[at] = j;
          }
        },
        n);
  }
};
OARLOCK_REGISTER_OP(TopK, float, double, int32_t, int64_t);

struct TopKBackward {
  static constexpr auto schema = "top_k_backward(Grad: T, X: T, Indices: int64) -> Out";
  static Meta infer(const Meta& grad, const Meta& x, const Meta& indices) {
    require_gradient(grad, with_size(x.shape, -1, indices.dim(-1)));
    require_gradient(grad, indices.shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, In<T> /*x*/, In<int64_t> indices, Out<T> out) {
    const int64_t n = out.dim(-1);
    const int64_t k = indices.dim(-1);
    require_indices(device, indices.span(), n, "index");
    device.fill(out.data(), out.size(), T{0});
    device.map(grad.size(), [=] HOST_DEVICE(int64_t at) { out[at / k * n + indices[at]] = grad[at]; });
  }
};
OARLOCK_REGISTER_OP(TopKBackward, float, double);

template <bool kLargest>
struct PlaceOfExtreme {
  static Meta infer(const Meta& x, int64_t axis, bool keep, int64_t dtype) {
    require(x.dim(axis) != 0, "an empty axis has no extreme");
    require(dtype == -1 || dtype == static_cast<int64_t>(DType::kInt64), "the places can only be int64");
    return {DType::kInt64, keep ? with_size(x.shape, axis, 1) : at_least_one_axis(without_axis(x.shape, axis))};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t axis, bool /*keep*/, int64_t /*dtype*/, Out<int64_t> out) {
    const Lines lines = Lines::along(x.shape(), axis);
    device.map(
        lines.count(),
        [=] HOST_DEVICE(int64_t line) {
          int64_t best = 0;
          for (int64_t j = 1; j < lines.extent; ++j) {
            if (precedes(x[lines.at(line, j)], x[lines.at(line, best)], kLargest)) best = j;
          }
          out[line] = best;
        },
        lines.extent);
  }
};

struct Argmax : PlaceOfExtreme<true> {
  static constexpr auto schema = "arg_max(X: T, axis: long = 0, keepdims: bool = false, dtype: int = -1) -> Out";
  static constexpr auto layer = "argmax(x, axis) -> Out!";
};
OARLOCK_REGISTER_OP(Argmax, float, double, int32_t, int64_t);

struct Argmin : PlaceOfExtreme<false> {
  static constexpr auto schema = "arg_min(X: T, axis: long = 0, keepdims: bool = false, dtype: int = -1) -> Out";
  static constexpr auto layer = "argmin(x, axis) -> Out!";
};
OARLOCK_REGISTER_OP(Argmin, float, double, int32_t, int64_t);

}  // namespace
}  // namespace oarlock
