// Reading and writing the parts of an array that a tensor of indices names.
#include "operators/gradient_rules.h"
#include "operators/integers.h"
#include "operators/layout.h"
#include "operators/scalar_math.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// What an index means.
enum Picking : int64_t {
  kAlongAxis,    // A place along one axis, the same for all other axes.
  kInEachRow,    // A column, in the same row of a matrix.
  kCoordinates,  // The last axis of the indices holds places on the array's first axes.
};

Shape picked_shape(Picking how, const Shape& x, const Meta& index, int64_t axis) {
  require_integers(index);
  if (how == kInEachRow) {
    require(x.rank() == 2 && index.rank() == 2 && compatible(x[0], index.dim(0)),
            "X and Index must be matrices of equal height");
    return index.shape;
  }
  if (how == kAlongAxis) {
    require(index.rank() == 1 || (index.rank() == 2 && compatible(index.dim(1), 1)),
            "the indices must be a vector or one column");
    return with_size(x, axis, index.dim(0));
  }
  const int64_t used = index.dim(-1);
  require(used >= 0 && used <= x.rank(), "the indices' last axis must have a known size, at most {}", x.rank());
  return at_least_one_axis(joined(without_axis(index.shape, -1), x.slice(static_cast<int>(used), x.rank())));
}

// The array as a matrix, and the rows that are picked. All are in range.
struct Picks {
  int64_t height;
  int64_t width;
  std::span<const int64_t> rows;
};

template <class Device>
Picks pick_coordinates(Device& device, Variable& spare, const Shape& x, const Shape& shape, const int64_t* index) {
  const auto used = static_cast<int>(shape[shape.rank() - 1]);
  const int64_t count = shape.count(0, shape.rank() - 1);
  auto* rows = workspace<int64_t>(spare, count);
  device.fill(rows, count, int64_t{0});
  for (int axis = 0; axis < used; ++axis) {
    const int64_t size = x[axis];
    const int64_t* places = index + axis;
    const int64_t bad = find_first(
        device, count, [=] HOST_DEVICE(int64_t i) { return places[i * used] < 0 || places[i * used] >= size; });
    if (bad < count) {
      fail("the index {} at position {} is outside [0, {})", to_host(device, places + bad * used), bad * used + axis,
           size);
    }
    device.map(count, [=] HOST_DEVICE(int64_t i) { rows[i] = rows[i] * size + places[i * used]; });
  }
  return {x.count(0, used), x.count(used, x.rank()), {rows, static_cast<size_t>(count)}};
}

// Uses the first two spare variables.
template <class Device>
Picks pick(Device& device, Context& context, Picking how, const Shape& x, const Variable& index, int64_t axis) {
  const std::span<const int64_t> listed = as_int64(device, context.scratch[0], index);
  const int64_t* places = listed.data();
  if (how == kCoordinates) return pick_coordinates(device, context.scratch[1], x, index.meta().shape, places);
  const Lines lines = Lines::along(x, axis);
  require_indices(device, listed, lines.extent, "index");
  if (lines.outer == 1) return {lines.extent, lines.inner, listed};
  const int64_t each = how == kInEachRow ? index.meta().dim(1) : std::ssize(listed);
  const int64_t step = how == kInEachRow ? each : 0;
  auto* rows = workspace<int64_t>(context.scratch[1], lines.outer * each);
  device.map_2d(lines.outer, each, [=] HOST_DEVICE(int64_t i, int64_t j) {
    rows[i * each + j] = i * lines.extent + places[i * step + j];
  });
  return {lines.outer * lines.extent, lines.inner, {rows, static_cast<size_t>(lines.outer * each)}};
}

template <class Device, class T>
[[gnu::noinline]] void read_rows(Device& device, const T* x, const Picks& picks, T* out) {
  const int64_t* rows = picks.rows.data();
  const int64_t width = picks.width;
  device.map_2d(std::ssize(picks.rows), width,
                [=] HOST_DEVICE(int64_t i, int64_t j) { out[i * width + j] = x[rows[i] * width + j]; });
}

template <class Device, class T>
void add_rows(Device& device, const T* updates, const Picks& picks, T* out) {
  const int64_t count = std::ssize(picks.rows);
  const int64_t width = picks.width;
  if (count == 0 || width == 0) return;
  if constexpr (std::is_floating_point_v<T>) {
    device.scatter_add_rows(out, picks.height, width, picks.rows, updates);
  } else {
    const int64_t* rows = picks.rows.data();
    device.map(
        width,
        [=] HOST_DEVICE(int64_t j) {
          for (int64_t i = 0; i < count; ++i)
            out[rows[i] * width + j] = wrapping_sum(out[rows[i] * width + j], updates[i * width + j]);
        },
        count);
  }
}

template <Picking kHow, int64_t kAxis = 0>
struct Gathering {
  static Meta infer(const Meta& x, const Meta& index) { return {x.dtype, picked_shape(kHow, x.shape, index, kAxis)}; }
  static void grad(Gradient& g) { grad_along(g, kAxis); }
  static void grad_along(Gradient& g, int64_t axis) {
    const Attributes attributes = {{"picking", int64_t{kHow}}, {"axis", axis}};
    g.set("X", g.op("gather_backward", {g.of("Out"), g.value("X"), g.value("Index")}, attributes));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& index, Out<T> out) {
    read_rows(device, x.data(), pick(device, context, kHow, x.shape(), index, kAxis), out.data());
  }
};

// Fluid's `overwrite` only chooses a faster gradient, which is wrong where an index repeats.
struct Gather : Gathering<kAlongAxis> {
  static constexpr auto schema = "gather(X: T, Index: any) -> Out";
  static constexpr auto layer = "(input, index, overwrite=True)";
};
OARLOCK_REGISTER_OP(Gather, float, double, int32_t, int64_t, bool);

struct GatherNd : Gathering<kCoordinates> {
  static constexpr auto schema = "gather_nd(X: T, Index: any) -> Out";
  static constexpr auto layer = "(input, index, name)";
};
OARLOCK_REGISTER_OP(GatherNd, float, double, int32_t, int64_t, bool);

struct IndexSample : Gathering<kInEachRow, 1> {
  static constexpr auto schema = "index_sample(X: T, Index: any) -> Out";
  static constexpr auto layer = "(x, index)";
};
OARLOCK_REGISTER_OP(IndexSample, float, double, int32_t, int64_t);

struct IndexSelect {
  static constexpr auto schema = "index_select(X: T, Index: any, dim: int = 0) -> Out";
  static constexpr auto layer = "(input, index, dim)";
  static Meta infer(const Meta& x, const Meta& index, int64_t axis) {
    return {x.dtype, picked_shape(kAlongAxis, x.shape, index, axis)};
  }
  static void grad(Gradient& g) { Gather::grad_along(g, g.attribute_as<int64_t>("dim")); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& index, int64_t axis, Out<T> out) {
    read_rows(device, x.data(), pick(device, context, kAlongAxis, x.shape(), index, axis), out.data());
  }
};
OARLOCK_REGISTER_OP(IndexSelect, float, double, int32_t, int64_t);

struct GatherBackward {
  static constexpr auto schema = "gather_backward(Grad: T, X: T, Index: any, picking: int, axis: int) -> Out";
  static Meta infer(const Meta& grad, const Meta& x, const Meta& index, int64_t how, int64_t axis) {
    require(how == kAlongAxis || how == kCoordinates || (how == kInEachRow && axis == 1), "{} is no way to pick", how);
    require_gradient(grad, picked_shape(Picking{how}, x.shape, index, axis));
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> grad, In<T> /*x*/, const Variable& index, int64_t how,
                  int64_t axis, Out<T> out) {
    device.fill(out.data(), out.size(), T{0});
    add_rows(device, grad.data(), pick(device, context, Picking{how}, out.shape(), index, axis), out.data());
  }
};
OARLOCK_REGISTER_OP(GatherBackward, float, double);

Meta scattered(Picking how, const Meta& x, const Meta& index, const Meta& updates) {
  const Shape wanted = picked_shape(how, x.shape, index, 0);
  require(compatible(updates.shape, wanted), "the updates must have the shape {}", wanted);
  return x;
}

struct ScatterNdAdd {
  static constexpr auto schema = "scatter_nd_add(X: T, Index: any, Updates: T) -> Out";
  static constexpr auto layer = "(ref, index, updates, name)";
  static Meta infer(const Meta& x, const Meta& index, const Meta& updates) {
    return scattered(kCoordinates, x, index, updates);
  }
  static void grad(Gradient& g) {
    g.set("X", g.of("Out"));
    g.set("Updates", g.op("gather_nd", {g.of("Out"), g.value("Index")}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& index, In<T> updates, Out<T> out) {
    device.copy(out.data(), x.data(), x.size());
    add_rows(device, updates.data(), pick(device, context, kCoordinates, x.shape(), index, 0), out.data());
  }
};
OARLOCK_REGISTER_OP(ScatterNdAdd, float, double, int32_t, int64_t);

// For each row, the last of the picks that names it, or -1.
template <class Device>
const int64_t* last_picks(Device& device, Variable& spare, const Picks& picks) {
  auto* last = workspace<int64_t>(spare, picks.height);
  const int64_t* rows = picks.rows.data();
  const int64_t count = std::ssize(picks.rows);
  device.fill(last, picks.height, int64_t{-1});
  device.map(1, [=] HOST_DEVICE(int64_t) {
    for (int64_t i = 0; i < count; ++i) last[rows[i]] = i;
  });
  return last;
}

// Each named row is replaced: by its last update, or without `overwrite` by the sum of its updates.
struct Scatter {
  static constexpr auto schema = "scatter(X: T, Ids: any, Updates: T, overwrite: bool = true) -> Out";
  static constexpr auto layer = "(input, index, updates, name, overwrite)";
  static Meta infer(const Meta& x, const Meta& index, const Meta& updates) {
    return scattered(kAlongAxis, x, index, updates);
  }
  static void grad(Gradient& g) {
    set_each(g, {"X", "Updates"}, g.op_outputs("scatter_backward", {g.of("Out"), g.value("Ids")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& index, In<T> updates, bool overwrite,
                  Out<T> out) {
    const Picks picks = pick(device, context, kAlongAxis, x.shape(), index, 0);
    const int64_t* last = last_picks(device, context.scratch[2], picks);
    device.map_2d(x.rows(), x.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
      out(i, j) = last[i] < 0 ? x(i, j) : overwrite ? updates(last[i], j) : 0;
    });
    if (!overwrite) add_rows(device, updates.data(), picks, out.data());
  }
};
OARLOCK_REGISTER_OP(Scatter, float, double, int32_t, int64_t);

struct ScatterBackward {
  static constexpr auto schema = "scatter_backward(Grad: T, Ids: any, overwrite: bool) -> OfX, OfUpdates";
  static std::array<Meta, 2> infer(const Meta& grad, const Meta& index) { return {grad, Gather::infer(grad, index)}; }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> grad, const Variable& index, bool overwrite, Out<T> of_x,
                  Out<T> of_updates) {
    const Picks picks = pick(device, context, kAlongAxis, grad.shape(), index, 0);
    const int64_t* last = last_picks(device, context.scratch[2], picks);
    const int64_t* rows = picks.rows.data();
    device.map_2d(grad.rows(), grad.columns(),
                  [=] HOST_DEVICE(int64_t i, int64_t j) { of_x(i, j) = last[i] < 0 ? grad(i, j) : 0; });
    device.map_2d(of_updates.rows(), grad.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
      of_updates(i, j) = !overwrite || last[rows[i]] == i ? grad(rows[i], j) : 0;
    });
  }
};
OARLOCK_REGISTER_OP(ScatterBackward, float, double);

// All axes but the last make the rows, as in Fluid. Ops with one seed shuffle alike, step after step.
struct ShuffleBatch {
  static constexpr auto schema = "shuffle_batch(X: T, Seed: int64?, startup_seed: int = 0) -> Out, ShuffleIdx, SeedOut";
  static constexpr OpTraits traits{.random = true};
  static std::array<Meta, 3> infer(const Meta& x, const Meta* seed) {
    require(seed == nullptr || compatible(seed->count(), 1), "the seed must be one number");
    return {x, Meta{DType::kInt64, {without_axis(x.shape, -1).count()}}, Meta{DType::kInt64, {1}}};
  }
  static void grad(Gradient& g) { g.set("X", g.op("shuffle_batch_backward", {g.of("Out"), g.value("ShuffleIdx")})); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<int64_t> seed, int64_t fixed, Out<T> out,
                  Out<int64_t> order, Out<int64_t> next_seed) {
    const Random stream = (fixed != 0 ? Random{static_cast<uint64_t>(fixed)}.fork(context.draw) : context.random(0))
                              .fork(context.replica);
    const int64_t* given = seed.data();
    device.map(1, [=] HOST_DEVICE(int64_t) {
      const Random random = given != nullptr ? Random{static_cast<uint64_t>(*given)} : stream;
      for (int64_t i = 0; i < order.size(); ++i) {
        const auto other = static_cast<int64_t>(random.bits(i) % (i + 1));
        order[i] = other == i ? i : order[other];
        order[other] = i;
      }
      next_seed[0] = static_cast<int64_t>(random.bits(order.size()) >> 1);
    });
    read_rows(device, x.data(), Picks{order.size(), x.dim(-1), order.span()}, out.data());
  }
};
OARLOCK_REGISTER_OP(ShuffleBatch, float, double, int32_t, int64_t);

struct ShuffleBatchBackward {
  static constexpr auto schema = "shuffle_batch_backward(Grad: T, ShuffleIdx: int64) -> Out";
  static Meta infer(const Meta& grad, const Meta& order) {
    require_gradient(order, ShuffleBatch::infer(grad, nullptr)[1].shape);
    return grad;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, In<int64_t> order, Out<T> out) {
    device.fill(out.data(), out.size(), T{0});
    add_rows(device, grad.data(), Picks{order.size(), grad.dim(-1), order.span()}, out.data());
  }
};
OARLOCK_REGISTER_OP(ShuffleBatchBackward, float, double);

}  // namespace
}  // namespace oarlock
