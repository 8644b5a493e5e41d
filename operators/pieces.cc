// Joining tensors, and cutting pieces out of them.
#include "operators/gradient_rules.h"
#include "operators/integers.h"
#include "operators/layout.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// The pieces lie side by side in each of the whole's `rows` rows.
template <class Device, class T>
void join(Device& device, InList<T> pieces, int64_t rows, Out<T> whole) {
  if (whole.size() == 0) return;
  T* at = whole.data();
  for (size_t k = 0; k < pieces.size(); ++k) {
    const In<T> piece = pieces[k];
    const int64_t width = piece.size() / rows;
    copy_block(device, at, whole.size() / rows, piece.data(), width, rows, width);
    at += width;
  }
}

template <class Device, class T>
void cut(Device& device, In<T> whole, int64_t axis, OutList<T> pieces) {
  if (whole.size() == 0) return;
  const int64_t rows = Lines::along(whole.shape(), axis).outer;
  const T* at = whole.data();
  for (size_t k = 0; k < pieces.size(); ++k) {
    const Out<T> piece = pieces[k];
    const int64_t width = piece.size() / rows;
    copy_block(device, piece.data(), width, at, whole.size() / rows, rows, width);
    at += width;
  }
}

// The offsets of the pieces' sequences, one piece after the other.
Lod chained_lod(MetaList pieces) {
  if (!pieces[0]->lod) return nullptr;
  LodLevels levels(pieces[0]->lod->size(), {0});
  for (const Meta* piece : pieces) {
    for (size_t level = 0; level < levels.size(); ++level) {
      const int64_t base = levels[level].back();
      for (const int64_t offset : std::span((*piece->lod)[level]).subspan(1)) levels[level].push_back(base + offset);
    }
  }
  return std::make_shared<const LodLevels>(std::move(levels));
}

struct Concat {
  static constexpr auto schema = "concat(X: T[], axis: int = 0) -> Out";
  static Meta infer(MetaList pieces, int64_t axis) {
    require(!pieces.empty(), "there is nothing to join");
    Meta out = *pieces[0];
    const int along = out.shape.axis(axis);
    for (const Meta* piece : pieces.subspan(1)) {
      require(piece->rank() == out.rank(), "the pieces {} and {} differ in rank", pieces[0]->shape, piece->shape);
      for (int at = 0; at < out.rank(); ++at) {
        int64_t& size = out.shape[at];
        const int64_t other = piece->shape[at];
        require(at == along || compatible(size, other), "the pieces {} and {} may differ on axis {} only",
                pieces[0]->shape, piece->shape, along);
        size = at != along ? std::max(size, other) : size == kUnknown || other == kUnknown ? kUnknown : size + other;
      }
    }
    if (along > 0) return out;
    const auto nests_alike = [&](const Meta* piece) { return piece->lod_level == out.lod_level; };
    if (!std::ranges::all_of(pieces, nests_alike)) return out.without_lod();
    out.lod = chained_lod(pieces);
    return out;
  }
  static void grad(Gradient& g) {
    const Names pieces = g.values("X");
    g.set_all("X",
              g.op_outputs("concat_backward", {g.of("Out"), pieces}, {{"axis", g.attribute("axis")}}, pieces.size()));
  }
  template <class Device, class T>
  static void run(Device& device, InList<T> pieces, int64_t axis, Out<T> out) {
    join(device, pieces, Lines::along(out.shape(), axis).outer, out);
  }
};
OARLOCK_REGISTER_OP(Concat, float, double, int32_t, int64_t, bool);

struct ConcatBackward {
  static constexpr auto schema = "concat_backward(Grad: T, X: T[], axis: int) -> Out[]";
  static void infer(Results& outs, const Meta& grad, MetaList pieces, int64_t axis) {
    require_gradient(grad, Concat::infer(pieces, axis).shape);
    for (const Meta* piece : pieces) {
      require_dense(*piece, "each X");
      outs.push_back(*piece);
    }
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, VariableList /*pieces*/, int64_t axis, OutList<T> outs) {
    cut(device, grad, axis, outs);
  }
};
OARLOCK_REGISTER_OP(ConcatBackward, float, double);

// Into `num` equal pieces, or else into `sections`, of which one may be -1.
struct Split {
  static constexpr auto schema = "split(X: T, axis: int = 0, num: int = 0, sections: ints = []) -> Out[]";
  static constexpr int64_t kMostPieces = 1 << 16;
  static void infer(Results& outs, const Meta& x, int64_t axis, int64_t num, const Ints& sections) {
    const int64_t size = x.dim(axis);
    const Meta like = x.shape.axis(axis) == 0 ? x.without_lod() : x;
    const auto piece = [&](int64_t length) { return like.with_shape(with_size(x.shape, axis, length)); };
    if (sections.empty()) {
      require(num > 0 && num <= kMostPieces && (size == kUnknown || size % num == 0),
              "a size of {} cannot be cut into {} equal pieces", size, num);
      return outs.assign(num, piece(size == kUnknown ? kUnknown : size / num));
    }
    int64_t given = 0;
    for (const int64_t length : sections) {
      require(!__builtin_add_overflow(given, std::max<int64_t>(length, 0), &given), "the sections are too long");
    }
    const auto open = std::ranges::count(sections, -1);
    require(
        open <= 1 && std::ranges::min(sections) >= -1 && (size == kUnknown || (open ? given <= size : given == size)),
        "the sections do not add up to {}", size);
    for (const int64_t length : sections) outs.push_back(piece(length < 0 && size >= 0 ? size - given : length));
  }
  static void grad(Gradient& g) { g.set("X", g.op("concat", {g.of_all("Out")}, {{"axis", g.attribute("axis")}})); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t axis, int64_t /*num*/, const Ints& /*sections*/, OutList<T> outs) {
    cut(device, x, axis, outs);
  }
};
OARLOCK_REGISTER_OP(Split, float, double, int32_t, int64_t, bool);

struct Stack {
  static constexpr auto schema = "stack(X: T[], axis: int = 0) -> Y";
  static Meta infer(MetaList pieces, int64_t axis) {
    require(!pieces.empty(), "there is nothing to join");
    const Shape& shape = pieces[0]->shape;
    for (const Meta* piece : pieces) {
      require(compatible(piece->shape, shape), "the pieces {} and {} differ in shape", shape, piece->shape);
    }
    return {pieces[0]->dtype, with_axis(shape, axis, std::ssize(pieces))};
  }
  static void grad(Gradient& g) {
    const size_t count = g.count("X");
    const Attributes cuts = {{"axis", g.attribute("axis")}, {"num", static_cast<int64_t>(count)}};
    Names pieces = g.op_outputs("split", {g.of("Y")}, cuts, count);
    for (std::string& piece : pieces)
      piece = g.op("squeeze2", {piece}, {{"axes", Ints{g.attribute_as<int64_t>("axis")}}});
    g.set_all("X", pieces);
  }
  template <class Device, class T>
  static void run(Device& device, InList<T> pieces, int64_t axis, Out<T> out) {
    join(device, pieces, Lines::along(out.shape(), axis).outer, out);
  }
};
OARLOCK_REGISTER_OP(Stack, float, double, int32_t, int64_t, bool);

struct Unstack {
  static constexpr auto schema = "unstack(X: T, axis: int = 0, num: int) -> Y[]";
  static void infer(Results& outs, const Meta& x, int64_t axis, int64_t num) {
    require(num > 0 && num <= Split::kMostPieces && compatible(x.dim(axis), num), "axis {} does not hold {} pieces",
            axis, num);
    outs.assign(num, Meta{x.dtype, at_least_one_axis(without_axis(x.shape, axis))});
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("unstack_backward", {g.of_all("Y"), values_if_any(g, "X")}, {{"axis", g.attribute("axis")}}));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t axis, int64_t /*num*/, OutList<T> outs) {
    cut(device, x, axis, outs);
  }
};
OARLOCK_REGISTER_OP(Unstack, float, double, int32_t, int64_t, bool);

// Only X tells whether pieces of one element came from a vector. Fluid's own gradient op does not name it.
struct UnstackBackward {
  static constexpr auto schema = "unstack_backward(Grad: T[], X: T?, axis: int) -> Out";
  static Meta infer(MetaList grads, const Meta* x, int64_t axis) {
    const Meta stacked = Stack::infer(grads, axis);
    return x != nullptr && compatible(x->count(), stacked.count()) && x->rank() == 1 ? *x : stacked;
  }
  template <class Device, class T>
  static void run(Device& device, InList<T> grads, In<T> /*x*/, int64_t axis, Out<T> out) {
    join(device, grads, Lines::along(out.shape(), axis).outer, out);
  }
};
OARLOCK_REGISTER_OP(UnstackBackward, float, double);

// Row i of the result is row i of the input that Ids[i] names.
struct Multiplex {
  static constexpr auto schema = "multiplex(X: T[], Ids: any) -> Out";
  static constexpr auto layer = "(inputs, index)";
  static Meta infer(MetaList choices, const Meta& ids) {
    Stack::infer(choices, 0);
    require(compatible(ids.shape, Shape{choices[0]->dim(0), 1}), "Ids must hold one index for each row");
    return *choices[0];
  }
  static void grad(Gradient& g) {
    const size_t count = g.count("X");
    const Attributes attributes = {{"num", static_cast<int64_t>(count)}};
    g.set_all("X", g.op_outputs("multiplex_backward", {g.of("Out"), g.value("Ids")}, attributes, count));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, InList<T> choices, const Variable& index, Out<T> out) {
    const std::span<const int64_t> listed = as_int64(device, context.scratch[0], index);
    require_indices(device, listed, std::ssize(choices), "index");
    const int64_t* ids = listed.data();
    for (int64_t k = 0; k < std::ssize(choices); ++k) {
      const In<T> x = choices[k];
      device.map_2d(out.rows(), out.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
        if (ids[i] == k) out(i, j) = x(i, j);
      });
    }
  }
};
OARLOCK_REGISTER_OP(Multiplex, float, double, int32_t, int64_t);

struct MultiplexBackward {
  static constexpr auto schema = "multiplex_backward(Grad: T, Ids: any, num: int) -> Out[]";
  static void infer(Results& outs, const Meta& grad, const Meta& ids, int64_t num) {
    require(num > 0 && num <= Split::kMostPieces && compatible(ids.count(), grad.dim(0)), "Grad does not fit Ids");
    outs.assign(num, grad);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> grad, const Variable& index, int64_t num, OutList<T> outs) {
    const int64_t* ids = as_int64(device, context.scratch[0], index).data();
    for (int64_t k = 0; k < num; ++k) {
      const Out<T> out = outs[k];
      device.map_2d(out.rows(), out.columns(),
                    [=] HOST_DEVICE(int64_t i, int64_t j) { out(i, j) = ids[i] == k ? grad(i, j) : 0; });
    }
  }
};
OARLOCK_REGISTER_OP(MultiplexBackward, float, double);

}  // namespace
}  // namespace oarlock
