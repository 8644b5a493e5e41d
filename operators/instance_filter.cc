// Keeping the samples of a batch that carry certain tags.
#include "operators/sequences.h"

namespace oarlock {
namespace {

// A sample is a row of Ins, or with `is_lod` a sequence, and a sequence of Ins_tag holds its tags. A row of IndexMap
// says where a kept sample starts in Out and in Ins, and how long it is. Since later ops need a row, an empty choice
// gives one of `out_val_if_empty`, with a LossWeight of 0.
struct FilterByTag {
  static constexpr auto schema =
      "filter_by_instag(Ins: T, Ins_tag: int64, Filter_tag: int64, is_lod: bool, out_val_if_empty: long = 0) -> "
      "Out, LossWeight, IndexMap";
  static constexpr auto layer = "(ins, ins_tag, filter_tag, ...) -> Out, LossWeight!";
  static constexpr OpTraits traits{.host = true};
  static std::array<Meta, 3> infer(const Meta& x, const Meta& tags, const Meta& /*wanted*/, bool nested) {
    require(x.rank() == 2, "Ins must be a matrix");
    require_sequences(tags, "Ins_tag");
    require(compatible(tags.count(), tags.dim(0)), "Ins_tag must be one column");
    if (nested) require_sequences(x, "Ins");
    require(compatible(nested ? x.sequences() : x.dim(0), tags.sequences()), "each sample needs one sequence of tags");
    return {with_open_sequences(x), with_open_sequences({x.dtype, {1, 1}}),
            with_open_sequences({DType::kInt64, {1, 3}})};
  }
  static void grad(Gradient& g) {
    g.set("Ins",
          g.op("filter_by_instag_backward", {g.of("Out"), g.value("Ins"), g.value("LossWeight"), g.value("IndexMap")}));
  }
  template <class Device, class T>
  static void run(In<T> x, In<int64_t> tags, In<int64_t> wanted, bool nested, int64_t filler, Variable& kept,
                  Variable& weights, Variable& index) {
    const Spans tag_spans = Spans::of(tags.meta());
    const Spans samples = nested ? Spans::of(x.meta()) : Spans::padded(Ints(x.rows(), 1), 1);
    Offsets offsets{0};
    Ints places;
    for (int64_t i = 0; i < samples.count(); ++i) {
      const auto own = tags.span().subspan(tag_spans.firsts[i], tag_spans.lengths[i]);
      if (std::ranges::find_first_of(own, wanted.span()) == own.end()) continue;
      places.insert(places.end(), {offsets.back(), samples.firsts[i], samples.lengths[i]});
      offsets.push_back(offsets.back() + samples.lengths[i]);
    }
    const bool none = places.empty();
    if (none) {
      offsets = {0, 1};
      places = {0, 1, 1};
    }
    const Offsets each = Spans::padded(Ints(offsets.size() - 1, 1), 1).packed_offsets();
    kept.dense().reset(with_sequences(x.meta(), offsets));
    weights.dense().reset(with_sequences({dtype_of<T>(), {1, 1}}, each));
    index.dense().reset(with_sequences({DType::kInt64, {1, 3}}, each));
    std::ranges::copy(places, index.tensor().mutable_data<int64_t>());
    std::ranges::fill(Out<T>(weights.tensor()).span(), none ? T{0} : T{1});
    const Out<T> out(kept.tensor());
    std::ranges::fill(out.span(), static_cast<T>(filler));
    for (size_t k = 0; k < places.size() && !none; k += 3) {
      std::copy_n(x.data() + places[k + 1] * x.columns(), places[k + 2] * x.columns(),
                  out.data() + places[k] * x.columns());
    }
  }
};
OARLOCK_REGISTER_OP(FilterByTag, float, double, int32_t, int64_t);

struct FilterByTagBackward {
  static constexpr auto schema = "filter_by_instag_backward(Grad: T, Ins: T, LossWeight: T, IndexMap: int64) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& grad, const Meta& x, const Meta& weights, const Meta& index) {
    require_gradient(grad, {kUnknown, x.dim(-1)});
    require(x.rank() == 2 && compatible(index.shape, Shape{weights.count(), 3}), "IndexMap does not fit");
    return x;
  }
  template <class Device, class T>
  static void run(In<T> grad, In<T> /*x*/, In<T> weights, In<int64_t> index, Out<T> out) {
    std::ranges::fill(out.span(), T{0});
    for (int64_t i = 0; i < index.rows(); ++i) {
      if (weights[i] == 0) continue;
      const int64_t from = index(i, 0);
      const int64_t to = index(i, 1);
      const int64_t length = index(i, 2);
      require(std::min({from, to, length}) >= 0 && length <= grad.rows() - from && length <= out.rows() - to,
              "row {} of IndexMap is out of range", i);
      std::copy_n(grad.data() + from * out.columns(), length * out.columns(), out.data() + to * out.columns());
    }
  }
};
OARLOCK_REGISTER_OP(FilterByTagBackward, float, double);

}  // namespace
}  // namespace oarlock
