// Ops that move the rows of sequences about, or cut them anew. The host works out which row goes where.
#include <algorithm>

#include "operators/scalar_math.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

// Sequence i of X, or row i if it has none, is repeated as often as sequence i of Y is long.
struct SequenceExpand {
  static constexpr auto schema = "sequence_expand(X: T, Y: any, ref_level: int = -1) -> Out";
  static Spans repeats(const Meta& x, const Meta& y, int64_t level) {
    const Offsets& counts = level == -1 || !y.lod ? offsets_of(y) : (*y.lod)[level];
    const int64_t pieces = x.lod ? x.sequences() : x.dim(0);
    require(pieces == std::ssize(counts) - 1, "X has {} {}, but Y has {} sequences", pieces,
            x.lod ? "sequences" : "rows", counts.size() - 1);
    Spans spans;
    for (int64_t i = 0; i < pieces; ++i) {
      const int64_t first = x.lod ? x.lod->back()[i] : i;
      spans.firsts.resize(counts[i + 1], first);
      spans.lengths.resize(counts[i + 1], x.lod ? x.lod->back()[i + 1] - first : 1);
    }
    return spans;
  }
  static Meta infer(const Meta& x, const Meta& y, int64_t level) {
    require(x.lod_level <= 1, "X may have one level of sequences at most");
    if (x.lod) require_sequences(x, "X");
    require_sequences(y, "Y");
    if (!y.lod) return {x.dtype, with_size(x.shape, 0, kUnknown), x.lod_level};
    require(level >= -1 && level < std::ssize(*y.lod), "Y has no level {}", level);
    const Meta out = with_sequences(x, repeats(x, y, level).packed_offsets());
    return x.lod ? out : out.without_lod();
  }
  static void grad(Gradient& g) {
    const Attributes attributes = {{"ref_level", g.attribute("ref_level")}, {"by_row", false}};
    g.set("X", g.op("sequence_expand_backward", {g.value("X"), g.value("Y"), g.of("Out")}, attributes));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& y, int64_t level, Out<T> out) {
    take_rows(device, context.scratch[0], out.data(), x.data(), x.rows(), x.columns(),
              repeats(x.meta(), y.meta(), level).rows());
  }
};
OARLOCK_REGISTER_OP(SequenceExpand, float, double, int32_t, int64_t);

// Row i of X fills a sequence like Y's sequence i.
struct SequenceExpandAs {
  static constexpr auto schema = "sequence_expand_as(X: T, Y: any) -> Out";
  static Meta infer(const Meta& x, const Meta& y) {
    require_sequences(y, "Y");
    require(compatible(x.dim(0), y.sequences()), "X has {} rows, but Y has {} sequences", x.dim(0), y.sequences());
    return {x.dtype, with_size(x.shape, 0, y.dim(0)), std::max(y.lod_level, 1), y.lod};
  }
  static void grad(Gradient& g) {
    const Attributes attributes = {{"ref_level", int64_t{-1}}, {"by_row", true}};
    g.set("X", g.op("sequence_expand_backward", {g.value("X"), g.value("Y"), g.of("Out")}, attributes));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& y, Out<T> out) {
    take_rows(device, context.scratch[0], out.data(), x.data(), x.rows(), x.columns(),
              SequenceExpand::repeats(x.meta().without_lod(), y.meta(), -1).rows());
  }
};
OARLOCK_REGISTER_OP(SequenceExpandAs, float, double, int32_t, int64_t);

struct SequenceExpandBackward {
  static constexpr auto schema = "sequence_expand_backward(X: T, Y: any, Grad: T, ref_level: int, by_row: bool) -> Out";
  static Meta infer(const Meta& x, const Meta& y, const Meta& grad, int64_t level, bool by_row) {
    require_gradient(grad, SequenceExpand::infer(by_row ? x.without_lod() : x, y, level).shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& y, In<T> grad, int64_t level, bool by_row,
                  Out<T> out) {
    const Spans spans = SequenceExpand::repeats(by_row ? x.meta().without_lod() : x.meta(), y.meta(), level);
    return_rows(device, context.scratch[0], out, x.rows(), x.columns(), grad, spans.rows());
  }
};
OARLOCK_REGISTER_OP(SequenceExpandBackward, float, double);

// Sequence i of the result is sequence i of each input in turn.
struct SequenceConcat {
  static constexpr auto schema = "sequence_concat(X: T[]) -> Out";
  static Meta infer(MetaList xs) {
    const Meta& first = *xs[0];
    for (const Meta* x : xs) {
      require_sequences(*x, "each X");
      require(x->lod_level <= 1, "each X must have one level of sequences");
      require(compatible(with_size(x->shape, 0, kUnknown), first.shape), "the rows of {} and {} differ", first, *x);
      require(compatible(x->sequences(), first.sequences()), "{} and {} differ in their number of sequences", first,
              *x);
    }
    if (!first.lod) return with_open_sequences(first);
    Offsets offsets(first.lod->back().size());
    for (const Meta* x : xs) std::ranges::transform(offsets, offsets_of(*x), offsets.begin(), std::plus());
    return with_sequences(first, std::move(offsets));
  }
  static void grad(Gradient& g) {
    const Names xs = g.values("X");
    g.set_all("X", g.op_outputs("sequence_concat_backward", {xs, g.of("Out")}, {}, xs.size()));
  }
  // The row of the result for each row of the first input, then of the second, and so on.
  static Ints places(VariableList xs) {
    Offsets next(offsets_of(xs[0]->meta()).size());
    for (const Variable* x : xs) std::ranges::transform(next, offsets_of(x->meta()), next.begin(), std::plus());
    Ints places;
    for (const Variable* x : xs) {
      const Offsets& offsets = offsets_of(x->meta());
      for (size_t i = 0; i + 1 < offsets.size(); ++i) {
        for (int64_t row = offsets[i]; row < offsets[i + 1]; ++row) places.push_back(next[i]++);
      }
    }
    return places;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, VariableList xs, Out<T> out) {
    const Ints all = places(xs);
    const int64_t* to = to_device(device, context.scratch[0], all);
    for (const Variable* each : xs) {
      const In<T> x(each->tensor());
      device.map_2d(x.rows(), x.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) { out(to[i], j) = x(i, j); });
      to += x.rows();
    }
  }
};
OARLOCK_REGISTER_OP(SequenceConcat, float, double, int32_t, int64_t);

struct SequenceConcatBackward {
  static constexpr auto schema = "sequence_concat_backward(X: T[], Grad: T) -> Out[]";
  static void infer(MetaList xs, const Meta& grad, Results& results) {
    require_gradient(grad, SequenceConcat::infer(xs).shape);
    for (const Meta* x : xs) results.push_back(*x);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, VariableList xs, In<T> grad, OutList<T> outs) {
    const Ints all = SequenceConcat::places(xs);
    const int64_t* from = to_device(device, context.scratch[0], all);
    for (size_t i = 0; i < outs.size(); ++i) {
      const Out<T> out = outs[i];
      device.gather_rows(out.data(), out.columns(), grad.data(), grad.rows(), out.columns(), {from, from + out.rows()});
      from += out.rows();
    }
  }
};
OARLOCK_REGISTER_OP(SequenceConcatBackward, float, double);

struct SequenceReverse {
  static constexpr auto schema = "sequence_reverse(X: T) -> Y";
  static Meta infer(const Meta& x) {
    require_sequences(x, "X");
    return x;
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("sequence_reverse", {g.op("lod_reset_backward", {g.value("X"), g.of("Y")})}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, Out<T> out) {
    const Spans spans = Spans::of(x.meta());
    Ints sources = spans.rows();
    for (int64_t i = 0; i < spans.count(); ++i) {
      std::ranges::reverse(std::span(sources).subspan(spans.firsts[i], spans.lengths[i]));
    }
    take_rows(device, context.scratch[0], out.data(), x.data(), x.rows(), x.columns(), sources);
  }
};
OARLOCK_REGISTER_OP(SequenceReverse, float, double, int32_t, int64_t);

struct SequenceSlice {
  static constexpr auto schema = "sequence_slice(X: T, Offset: any, Length: any) -> Out";
  static Meta infer(const Meta& x, const Meta& offsets, const Meta& lengths) {
    require_sequences(x, "X");
    require(x.lod_level <= 1, "X must have one level of sequences");
    require_one_each(offsets, x.sequences(), "Offset");
    require_one_each(lengths, x.sequences(), "Length");
    return with_open_sequences(x);
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("sequence_slice_backward", {g.value("X"), g.value("Offset"), g.value("Length"), g.of("Out")}));
  }
  static Spans slices(const Meta& x, const Ints& offsets, const Ints& lengths) {
    Spans spans = Spans::of(x);
    for (int64_t i = 0; i < spans.count(); ++i) {
      require(offsets[i] >= 0 && lengths[i] >= 0 && lengths[i] <= spans.lengths[i] - offsets[i],
              "sequence {} has {} steps, so {} cannot be taken from step {} on", i, spans.lengths[i], lengths[i],
              offsets[i]);
      spans.firsts[i] += offsets[i];
    }
    spans.lengths = lengths;
    return spans;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& offsets, const Variable& lengths,
                  Variable& out) {
    const Spans spans = slices(x.meta(), integers_to_host(device, offsets), integers_to_host(device, lengths));
    out.dense().reset(with_sequences(x.meta(), spans.packed_offsets()));
    take_rows(device, context.scratch[0], out.tensor().mutable_data<T>(), x.data(), x.rows(), x.columns(),
              spans.rows());
  }
};
OARLOCK_REGISTER_OP(SequenceSlice, float, double, int32_t, int64_t);

struct SequenceSliceBackward {
  static constexpr auto schema = "sequence_slice_backward(X: T, Offset: any, Length: any, Grad: T) -> Out";
  static Meta infer(const Meta& x, const Meta& offsets, const Meta& lengths, const Meta& grad) {
    require_gradient(grad, SequenceSlice::infer(x, offsets, lengths).shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& offsets, const Variable& lengths,
                  In<T> grad, Out<T> out) {
    const Spans spans =
        SequenceSlice::slices(x.meta(), integers_to_host(device, offsets), integers_to_host(device, lengths));
    return_rows(device, context.scratch[0], out, x.rows(), x.columns(), grad, spans.rows());
  }
};
OARLOCK_REGISTER_OP(SequenceSliceBackward, float, double);

// Each sequence keeps its elements, in rows of another width.
struct SequenceReshape {
  static constexpr auto schema = "sequence_reshape(X: T, new_dim: int) -> Out";
  static Meta infer(const Meta& x, int64_t width) {
    require_sequences(x, "X");
    require(x.rank() == 2 && x.lod_level <= 1, "X must be a matrix with one level of sequences");
    require(width > 0, "new_dim must be positive, but is {}", width);
    const Meta open{x.dtype, {kUnknown, width}, 1};
    if (!x.lod) return open;
    Offsets offsets = x.lod->back();
    for (size_t i = 1; i < offsets.size(); ++i) {
      require(offsets[i] * x.dim(1) % width == 0, "the elements of sequence {} do not fill rows of {}", i - 1, width);
      offsets[i] = offsets[i] * x.dim(1) / width;
    }
    return with_sequences(open, std::move(offsets));
  }
  static void grad(Gradient& g) { g.set("X", g.op("lod_reset_backward", {g.value("X"), g.of("Out")})); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t /*width*/, Out<T> out) {
    device.copy(out.data(), x.data(), x.size());
  }
};
OARLOCK_REGISTER_OP(SequenceReshape, float, double, int32_t, int64_t);

// X gets the LoD of Y. Failing that it gets one level, or one more, with the offsets that Y or target_lod holds.
struct LodReset {
  static constexpr auto schema = "lod_reset(X: T, Y: any?, target_lod: ints = [], append: bool = false) -> Out";
  static Meta infer(const Meta& x, const Meta* y, const Ints& offsets, bool append) {
    require(y != nullptr || !offsets.empty(), "either Y or target_lod must be given");
    const bool copies = y != nullptr && y->lod_level > 0;
    require(y == nullptr || copies || y->dim(0) == kUnknown || y->dtype == DType::kInt32 || y->dtype == DType::kInt64,
            "Y must hold sequences, or offsets as int32 or int64");
    return {x.dtype, x.shape, copies ? y->lod_level : append ? x.lod_level + 1 : 1};
  }
  static void grad(Gradient& g) { SequenceReshape::grad(g); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Variable* y, const Ints& offsets, bool append, Variable& out) {
    Lod lod = y != nullptr ? y->meta().lod : nullptr;
    if (!lod) {
      LodLevels levels = append && x.meta().lod ? *x.meta().lod : LodLevels();
      levels.push_back(y != nullptr ? integers_to_host(device, *y) : offsets);
      lod = std::make_shared<const LodLevels>(std::move(levels));
    }
    check_lod(*lod, x.rows());
    out.tensor().set_lod(std::move(lod));
    device.copy(out.tensor().mutable_data<T>(), x.data(), x.size());
  }
};
OARLOCK_REGISTER_OP(LodReset, float, double, int32_t, int64_t);

// The gradient's elements, with the shape and the sequences of X.
struct LodResetBackward {
  static constexpr auto schema = "lod_reset_backward(X: T, Grad: T) -> Out";
  static Meta infer(const Meta& x, const Meta& grad) {
    require(compatible(x.count(), grad.count()), "{} is not the gradient of the elements of {}", grad, x);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> /*x*/, In<T> grad, Out<T> out) {
    device.copy(out.data(), grad.data(), grad.size());
  }
};
OARLOCK_REGISTER_OP(LodResetBackward, float, double);

// Sequence i of Updates is added to row i of X, in the columns that Ids names.
struct SequenceScatter {
  static constexpr auto schema = "sequence_scatter(X: T, Ids: int64, Updates: T) -> Out";
  static Meta infer(const Meta& x, const Meta& ids, const Meta& updates) {
    require_sequences(ids, "Ids");
    require(compatible(ids.sequences(), x.dim(0)), "X has {} rows, but Ids has {} sequences", x.dim(0),
            ids.sequences());
    require(compatible(ids.count(), ids.dim(0)) && compatible(updates.count(), ids.count()),
            "Ids must be one column, and Updates hold one number for each");
    return x;
  }
  static void grad(Gradient& g) {
    g.set("X", g.of("Out"));
    g.set("Updates", g.op("sequence_scatter_backward", {g.of("Out"), g.value("Ids"), g.value("Updates")}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<int64_t> ids, In<T> updates, Out<T> out) {
    require_indices(device, ids.span(), x.columns(), "index");
    const int64_t* offsets = to_device(device, context.scratch[0], offsets_of(ids.meta()));
    device.copy(out.data(), x.data(), x.size());
    device.map(x.rows(), [=] HOST_DEVICE(int64_t i) {
      for (int64_t k = offsets[i]; k < offsets[i + 1]; ++k) out(i, ids[k]) = wrapping_sum(out(i, ids[k]), updates[k]);
    });
  }
};
OARLOCK_REGISTER_OP(SequenceScatter, float, double, int32_t, int64_t);

struct SequenceScatterBackward {
  static constexpr auto schema = "sequence_scatter_backward(Grad: T, Ids: int64, Updates: T) -> Out";
  static Meta infer(const Meta& grad, const Meta& ids, const Meta& updates) {
    SequenceScatter::infer(grad, ids, updates);
    return updates;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> grad, In<int64_t> ids, In<T> /*updates*/, Out<T> out) {
    require_indices(device, ids.span(), grad.columns(), "index");
    const int64_t* offsets = to_device(device, context.scratch[0], offsets_of(ids.meta()));
    device.map(grad.rows(), [=] HOST_DEVICE(int64_t i) {
      for (int64_t k = offsets[i]; k < offsets[i + 1]; ++k) out[k] = grad(i, ids[k]);
    });
  }
};
OARLOCK_REGISTER_OP(SequenceScatterBackward, float, double);

}  // namespace
}  // namespace oarlock
