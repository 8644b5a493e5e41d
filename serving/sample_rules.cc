#include "serving/sample_rules.h"

#include <algorithm>

namespace oarlock::serving {
namespace {

bool is_among(std::string_view word, std::string_view words) {
  for (size_t at = 0; !word.empty() && (at = words.find(word, at)) != std::string_view::npos; ++at) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ')) return true;
  }
  return false;
}

// Ops that work on each row or sequence of these slots by itself, provided that their other inputs do not vary.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kPlainOps = {{
    {"X",
     "abs affine_channel assign bilinear_interp brelu cast ceil clip cos data_norm elu exp floor gelu hard_sigmoid "
     "hard_swish leaky_relu log logsigmoid lrn nearest_interp one_hot one_hot_v2 pad2d pool2d pow prelu reciprocal "
     "relu relu6 round rsqrt scale sequence_conv sequence_reverse sequence_softmax sigmoid sign sin softplus softsign "
     "sqrt square swish tanh unpack_rows"},
    {"X CVM", "cvm"},
    {"Ids", "lookup_hash_table lookup_table lookup_table_v2"},
    {"Input", "conv2d conv2d_transpose depthwise_conv2d gru lstm"},
    {"Emission", "crf_decoding"},
    {"X Y", "cos_sim"},
}};

class OpView {
 public:
  OpView(const Block& block, const OpDesc& op, const std::function<bool(const std::string&)>& varies)
      : block_(block), op_(op), varies_(varies) {}

  bool keeps_rows() const {
    for (const auto& [slots, types] : kPlainOps) {
      if (is(types)) return vary_exactly(slots);
    }
    if (op_.type.starts_with("elementwise_") || is("equal not_equal less_than less_equal greater_than greater_equal")) {
      return broadcasts_by_row();
    }
    if (is("matmul")) return multiplies_by_row();
    if (is("slice")) return vary_exactly("Input") && !has_tensor_arguments() && spares_rows("Input", list("axes"));
    if (is("fill_constant_batch_size_like")) return number("input_dim_idx", 0) == 0 && number("output_dim_idx", 0) == 0;
    return vary_exactly("X") && keeps_rows_of_x();
  }

  bool vary_exactly(std::string_view slots) const {
    return std::ranges::all_of(op_.inputs, [&](const auto& slot) {
      return std::ranges::all_of(slot.second,
                                 [&](const auto& name) { return varies_(name) == is_among(slot.first, slots); });
    });
  }

 private:
  bool keeps_rows_of_x() const {
    if (is("sum")) return true;
    if (is("batch_norm dropout")) return flag("is_test");
    if (is("mul")) return spares_rows("X", {number("x_num_col_dims", 1)});
    if (is("layer_norm")) return spares_rows("X", {number("begin_norm_axis", 1)});
    if (has_tensor_arguments()) return false;
    if (is("concat split stack")) return spares_rows("X", {number("axis", 0)});
    if (is("softmax log_softmax arg_max arg_min norm top_k")) return spares_rows("X", {number("axis", -1)});
    if (is("flatten flatten2")) return number("axis", 1) == 1;
    if (is("squeeze squeeze2 unsqueeze unsqueeze2")) return spares_rows("X", list("axes"));
    if (is("transpose transpose2")) return !list("axis").empty() && list("axis").front() == 0;
    if (is("expand")) return !list("expand_times").empty() && list("expand_times").front() == 1;
    if (op_.type.starts_with("reduce_")) return !flag("reduce_all") && spares_rows("X", list("dim"));
    return is("reshape reshape2") && row_size(shape(op_.input("X"))) > 0 &&
           row_size(shape(op_.input("X"))) == row_size(shape(op_.output("Out")));
  }

  bool broadcasts_by_row() const {
    const Shape x = shape(op_.input("X"));
    const Shape y = shape(op_.input("Y"));
    if (x.rank() == 0 || y.rank() == 0) return false;
    const bool first_axes_meet = x.rank() == y.rank() || number("axis", -1) == 0;
    if (vary_exactly("X Y")) return first_axes_meet;
    const auto& [varying, fixed] = vary_exactly("X") ? std::pair(x, y) : std::pair(y, x);
    return fixed.rank() <= varying.rank() && (!first_axes_meet || fixed[0] == 1);
  }

  bool multiplies_by_row() const {
    const int x = shape(op_.input("X")).rank();
    const int y = shape(op_.input("Y")).rank();
    if (vary_exactly("X Y")) return x == y && x > 2;
    return vary_exactly("X") && y == 2 && (x > 2 || (x == 2 && !flag("transpose_X")));
  }

  bool spares_rows(std::string_view slot, const Ints& axes) const {
    const int rank = shape(op_.input(slot)).rank();
    return !axes.empty() &&
           std::ranges::all_of(axes, [&](int64_t axis) { return axis > 0 || (axis < 0 && axis > -rank); });
  }

  // Such as AxisTensor, which takes the place of an attribute.
  bool has_tensor_arguments() const {
    return std::ranges::count_if(op_.inputs, [](const auto& slot) { return !slot.second.empty(); }) > 1;
  }

  static int64_t row_size(const Shape& shape) {
    return shape.rank() > 0 && shape[0] == kUnknown ? shape.count(1, shape.rank()) : kUnknown;
  }
  Shape shape(const Names& names) const {
    const auto var = names.empty() ? nullptr : block_.find_var(names.front());
    return var ? var->meta.shape : Shape();
  }
  bool is(std::string_view types) const { return is_among(op_.type, types); }
  int64_t number(std::string_view name, int64_t fallback) const {
    const auto* value = op_.find<int64_t>(name);
    return value != nullptr ? *value : fallback;
  }
  bool flag(std::string_view name) const {
    const auto* value = op_.find<bool>(name);
    return value != nullptr ? *value : number(name, 0) != 0;
  }
  Ints list(std::string_view name) const {
    const auto* value = op_.find<Ints>(name);
    return value != nullptr ? *value : Ints();
  }

  const Block& block_;
  const OpDesc& op_;
  const std::function<bool(const std::string&)>& varies_;
};

}  // namespace

SampleRule sample_rule(const Block& block, const OpDesc& op, const std::function<bool(const std::string&)>& varies) {
  const OpView view(block, op, varies);
  if (op.type == "sequence_pool") return SampleRule::kPoolsSequences;
  if (op.type == "fused_embedding_seq_pool" && view.vary_exactly("Ids")) return SampleRule::kPoolsSequences;
  return view.keeps_rows() ? SampleRule::kKeepsRows : SampleRule::kMixes;
}

}  // namespace oarlock::serving
