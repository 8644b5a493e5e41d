// Losses of a choice among very many classes, which score only a few of them for each row.
#include <bit>
#include <cmath>
#include <unordered_set>

#include "operators/gradient_rules.h"
#include "operators/scalar_math.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

void check_classifier(const Meta& x, const Meta& weight, const Meta* bias) {
  require(x.rank() == 2 && weight.rank() == 2 && compatible(x.dim(1), weight.dim(1)),
          "the input and the weight must be matrices of one width");
  require(bias == nullptr || compatible(bias->count(), weight.dim(0)),
          "Bias must hold one number for each row of the weight");
}

// logits(i, k) = x(i) . weight(ids(i, k)) + bias(ids(i, k)). The ids must be in range.
template <class Device, class T>
void picked_logits(Device& device, In<T> x, In<T> weight, In<T> bias, const int64_t* ids, Out<T> logits) {
  const int64_t picks = logits.columns();
  device.sum_rows(logits.data(), logits.size(), x.columns(),
                  [=] HOST_DEVICE(int64_t k, int64_t j) { return x(k / picks, j) * weight(ids[k], j); });
  if (bias) device.map(logits.size(), [=] HOST_DEVICE(int64_t k) { logits[k] += bias[ids[k]]; });
}

// Gives the gradient of X, and for each id that of its row of the weight.
struct PickedLogitsBackward {
  static constexpr auto schema = "picked_logits_backward(X: T, W: T, Ids: int64, Grad: T) -> XGrad, Rows";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& weight, const Meta& ids, const Meta& grad) {
    check_classifier(x, weight, nullptr);
    require_gradient(grad, {x.dim(0), ids.dim(-1)});
    require_gradient(grad, ids.shape);
    return {x, Meta{x.dtype, {ids.count(), x.dim(1)}}};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> weight, In<int64_t> ids, In<T> grad, Out<T> x_grad, Out<T> rows) {
    require_indices(device, ids.span(), weight.rows(), "id");
    const int64_t picks = ids.columns();
    device.sum_columns(x_grad.data(), x.rows(), picks, x.columns(),
                       [=] HOST_DEVICE(int64_t i, int64_t k, int64_t j) { return grad(i, k) * weight(ids(i, k), j); });
    device.map_2d(rows.rows(), rows.columns(),
                  [=] HOST_DEVICE(int64_t k, int64_t j) { rows(k, j) = grad[k] * x(k / picks, j); });
  }
};
OARLOCK_REGISTER_OP(PickedLogitsBackward, float, double);

// As in Fluid, `is_sparse` concerns the weight, and the gradient of the bias is always dense.
void set_picked_gradients(Gradient& g, std::string_view input, std::string_view weight, const std::string& ids,
                          const std::string& of_logits) {
  const Names both = g.op_outputs("picked_logits_backward", {g.value(input), g.value(weight), ids, of_logits});
  g.set(input, both[0]);
  g.set(weight,
        g.op("lookup_table_backward", {g.value(weight), ids, both[1]}, {{"is_sparse", g.attribute("is_sparse")}}));
  if (g.has("Bias")) g.set("Bias", g.op("picked_bias_backward", {g.value("Bias"), ids, of_logits}));
}

struct PickedBiasBackward {
  static constexpr auto schema = "picked_bias_backward(Bias: T, Ids: int64, Grad: T) -> Out";
  static Meta infer(const Meta& bias, const Meta& ids, const Meta& grad) {
    require_gradient(grad, ids.shape);
    return bias;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> /*bias*/, In<int64_t> ids, In<T> grad, Out<T> out) {
    device.fill(out.data(), out.size(), T{0});
    device.scatter_add_rows(out.data(), out.size(), 1, ids.span(), grad.data());
  }
};
OARLOCK_REGISTER_OP(PickedBiasBackward, float, double);

HOST_DEVICE double fraction(uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

// Zipf's law, for ids that are sorted by falling frequency.
struct LogUniform {
  int64_t classes;

  HOST_DEVICE double log_range() const { return std::log1p(static_cast<double>(classes)); }
  HOST_DEVICE int64_t draw(uint64_t bits) const {
    const auto id = static_cast<int64_t>(std::expm1(fraction(bits) * log_range()));
    return id < classes ? id : classes - 1;
  }
  HOST_DEVICE double chance(int64_t id) const { return std::log1p(1 / (static_cast<double>(id) + 1)) / log_range(); }
};

// Where nce's negative classes come from. A custom distribution is drawn from by Walker's alias method.
struct Noise {
  enum Kind : int64_t { kUniform, kLogUniform, kCustom };

  int64_t kind;
  int64_t classes;
  In<float> chances;
  In<int32_t> aliases;
  In<float> alias_limits;

  HOST_DEVICE LogUniform zipf() const { return {classes - 1}; }  // As in Fluid, it never draws the last class.
  HOST_DEVICE int64_t draw(Random random, uint64_t index) const {
    const uint64_t bits = random.bits(2 * index);
    if (kind == kLogUniform) return zipf().draw(bits);
    const auto id = static_cast<int64_t>(bits % static_cast<uint64_t>(classes));
    return kind == kCustom && random.uniform(2 * index + 1) >= alias_limits[id] && aliases[id] >= 0 ? aliases[id] : id;
  }
  HOST_DEVICE double chance(int64_t id) const {
    return kind == kUniform ? 1 / static_cast<double>(classes) : kind == kCustom ? chances[id] : zipf().chance(id);
  }
};

void check_noise(int64_t kind, int64_t classes, const Meta* chances) {
  require(kind >= Noise::kUniform && kind <= Noise::kCustom, "no sampler has the number {}", kind);
  require(classes > 1, "there must be two classes at least, not {}", classes);
  require(kind != Noise::kCustom || (chances != nullptr && compatible(chances->count(), classes)),
          "a custom distribution must give each of the {} classes a chance, an alias and an alias's chance", classes);
}

void check_weights(const Meta* weights, int64_t rows) {
  require(weights == nullptr || compatible(weights->count(), rows), "SampleWeight must hold one number for each row");
}

// Noise-contrastive estimation. SampleLabels holds each row's labels and then its negative classes. As in Fluid, the
// model's chance of a class is the sigmoid of its logit; SampleLogits holds those.
struct Nce {
  static constexpr auto schema =
      "nce(Input: T, Label: int64, Weight: T, Bias: T?, SampleWeight: T?, CustomDistProbs: float32?, "
      "CustomDistAlias: int32?, CustomDistAliasProbs: float32?, num_total_classes: int, num_neg_samples: int = 10, "
      "sampler: int = 0, custom_neg_classes: ints = [], seed: int = 0, is_sparse: bool = false) -> Cost, SampleLogits, "
      "SampleLabels";
  static constexpr OpTraits traits{.random = true};
  static std::array<Meta, 3> infer(const Meta& x, const Meta& labels, const Meta& weight, const Meta* bias,
                                   const Meta* weights, const Meta* chances, const Meta* aliases,
                                   const Meta* alias_limits, int64_t classes, int64_t negatives, int64_t sampler,
                                   const Ints& fixed) {
    check_classifier(x, weight, bias);
    for (const Meta* table : {chances, aliases, alias_limits}) check_noise(sampler, classes, table);
    check_weights(weights, x.dim(0));
    require(compatible(weight.dim(0), classes), "Weight must have a row for each of the {} classes", classes);
    require(labels.rank() <= 2 && compatible(labels.dim(0), x.dim(0)), "Label must have a row for each of Input");
    require(negatives > 0 && negatives < (int64_t{1} << 31), "there cannot be {} negative samples", negatives);
    require(fixed.empty() || std::ssize(fixed) == negatives, "custom_neg_classes must hold {} classes", negatives);
    const int64_t trues = labels.shape.count(1, labels.rank());
    const Shape picks{x.dim(0), trues == kUnknown ? kUnknown : trues + negatives};
    return {Meta{x.dtype, {x.dim(0), 1}}, Meta{x.dtype, picks}, Meta{DType::kInt64, picks}};
  }
  static void grad(Gradient& g) {
    refuse_gradients(g, {"SampleLogits"});
    const std::string ids = g.value("SampleLabels");
    const std::vector<Gradient::Operand> inputs = {g.value("SampleLogits"), ids, g.of("Cost"),
                                                   values_if_any(g, "SampleWeight"),
                                                   values_if_any(g, "CustomDistProbs")};
    set_picked_gradients(g, "Input", "Weight", ids, g.op("nce_backward", inputs, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<int64_t> labels, In<T> weight, In<T> bias,
                  In<T> weights, In<float> chances, In<int32_t> aliases, In<float> alias_limits, int64_t classes,
                  int64_t negatives, int64_t sampler, const Ints& fixed_classes, int64_t seed, bool /*sparse*/,
                  Out<T> cost, Out<T> scores, Out<int64_t> ids) {
    const Noise noise{sampler, classes, chances, aliases, alias_limits};
    const Random random = context.random(seed).fork(context.replica);
    const int64_t* fixed = fixed_classes.empty() ? nullptr : to_device(device, context.scratch[0], fixed_classes);
    const int64_t trues = labels.columns();
    require_indices(device, labels.span(), classes, "label");
    device.map_2d(ids.rows(), ids.columns(), [=] HOST_DEVICE(int64_t i, int64_t k) {
      ids(i, k) = k < trues          ? labels(i, k)
                  : fixed != nullptr ? fixed[k - trues]
                                     : noise.draw(random, i * ids.columns() + k);
    });
    require_indices(device, ids.span(), classes, "negative class");
    picked_logits(device, x, weight, bias, ids.data(), scores);
    device.sum_rows(cost.data(), ids.rows(), ids.columns(), [=] HOST_DEVICE(int64_t i, int64_t k) {
      // The logarithm of the odds of the model against the noise, which stays finite where the sigmoid is 0.
      const T odds =
          -softplus(-scores(i, k)) - static_cast<T>(std::log(noise.chance(ids(i, k)) * static_cast<double>(negatives)));
      return (weights ? weights[i] : 1) * softplus(k < trues ? -odds : odds);
    });
    device.apply(Function::kSigmoid, scores.data(), scores.data(), scores.size());
  }
};
OARLOCK_REGISTER_OP(Nce, float, double);

// Gives the gradient of the logits.
struct NceBackward {
  static constexpr auto schema =
      "nce_backward(Scores: T, Ids: int64, Grad: T, SampleWeight: T?, CustomDistProbs: float32?, "
      "num_total_classes: int, num_neg_samples: int, sampler: int) -> Out";
  static Meta infer(const Meta& scores, const Meta& ids, const Meta& grad, const Meta* weights, const Meta* chances,
                    int64_t classes, int64_t negatives, int64_t sampler) {
    check_noise(sampler, classes, chances);
    check_weights(weights, scores.dim(0));
    require(negatives > 0, "there cannot be {} negative samples", negatives);
    require_gradient(scores, ids.shape);
    require_gradient(grad, {scores.dim(0), 1});
    return scores;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> scores, In<int64_t> ids, In<T> grad, In<T> weights, In<float> chances,
                  int64_t classes, int64_t negatives, int64_t sampler, Out<T> out) {
    require_indices(device, ids.span(), classes, "class");
    const Noise noise{sampler, classes, chances};
    device.map_2d(ids.rows(), ids.columns(), [=] HOST_DEVICE(int64_t i, int64_t k) {
      const auto expected = static_cast<T>(noise.chance(ids(i, k)) * static_cast<double>(negatives));
      const T score = scores(i, k);
      const T share = k < ids.columns() - negatives ? -expected : score;
      out(i, k) = share == 0 ? 0 : grad[i] * (weights ? weights[i] : 1) * (1 - score) * share / (score + expected);
    });
  }
};
OARLOCK_REGISTER_OP(NceBackward, float, double);

// Each row's way through a binary tree: a custom one, whose paths end at the first negative node, or else the complete
// tree with a leaf for each class, from the leaf up.
struct Paths {
  In<int64_t> labels;
  In<int64_t> nodes;
  In<int64_t> turns;
  int64_t classes;

  HOST_DEVICE uint64_t code(int64_t i) const { return static_cast<uint64_t>(labels[i] + classes); }
  HOST_DEVICE bool has(int64_t i, int64_t k) const {
    if (!nodes) return code(i) >> (k + 1) != 0;
    for (int64_t earlier = 0; earlier <= k; ++earlier) {
      if (nodes(i, earlier) < 0) return false;
    }
    return true;
  }
  HOST_DEVICE bool turn(int64_t i, int64_t k) const { return nodes ? turns(i, k) != 0 : (code(i) >> k & 1) != 0; }
  // Beyond its end a path stays at its first node, so that a sparse gradient names no row in vain.
  HOST_DEVICE int64_t node(int64_t i, int64_t k) const {
    if (!has(i, 0)) return 0;
    if (!has(i, k)) k = 0;
    return nodes ? nodes(i, k) : static_cast<int64_t>(code(i) >> (k + 1)) - 1;
  }
};

// Checks the paths, and returns the shape [rows, longest path].
Shape path_shape(int64_t rows, const Meta& weight, const Meta& labels, const Meta* nodes, const Meta* turns,
                 int64_t classes) {
  require((nodes == nullptr) == (turns == nullptr), "PathTable and PathCode come together");
  if (nodes != nullptr) {
    require(nodes->rank() == 2 && compatible(nodes->dim(0), rows) && compatible(nodes->shape, turns->shape),
            "PathTable and PathCode must both be [rows, longest path]");
    return {rows, nodes->dim(1)};
  }
  require(classes > 1 && (weight.dim(0) == kUnknown || weight.dim(0) >= classes - 1),
          "there must be two classes at least, and a row of W for each but one");
  require(compatible(labels.count(), rows), "Label must hold one class for each row");
  return {rows, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(classes - 1)))};
}

template <class Device>
void list_nodes(Device& device, const Paths& paths, int64_t height, int64_t rows, int64_t steps, int64_t* ids) {
  if (!paths.nodes) require_indices(device, paths.labels.span(), paths.classes, "label");
  device.map_2d(rows, steps, [=] HOST_DEVICE(int64_t i, int64_t k) { ids[i * steps + k] = paths.node(i, k); });
  require_indices(device, {ids, ids + rows * steps}, height, "node");
}

// PreOut holds the logits. Paddle's programs name W as W_Out too, which then is a copy. Otherwise it is empty.
struct HierarchicalSigmoid {
  static constexpr auto schema =
      "hierarchical_sigmoid(X: T, W: T, Label: int64, PathTable: int64?, PathCode: int64?, Bias: T?, "
      "num_classes: int = 2, is_sparse: bool = false) -> Out, PreOut, W_Out";
  static std::array<Meta, 3> infer(const Meta& x, const Meta& weight, const Meta& labels, const Meta* nodes,
                                   const Meta* turns, const Meta* bias, int64_t classes) {
    check_classifier(x, weight, bias);
    return {x.with_shape({x.dim(0), 1}), Meta{x.dtype, path_shape(x.dim(0), weight, labels, nodes, turns, classes)},
            Meta{x.dtype, with_size(weight.shape, 0, kUnknown)}};
  }
  static void grad(Gradient& g) {
    refuse_gradients(g, {"PreOut"});
    const std::vector<Gradient::Operand> inputs = {
        g.value("PreOut"), g.value("W"), g.value("Label"), values_if_any(g, "PathTable"), values_if_any(g, "PathCode"),
        g.of("Out")};
    const Names both = g.op_outputs("hierarchical_sigmoid_backward", inputs, g.attributes());
    set_picked_gradients(g, "X", "W", both[0], both[1]);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> weight, In<int64_t> labels, In<int64_t> nodes,
                  In<int64_t> turns, In<T> bias, int64_t classes, bool /*sparse*/, Out<T> out, Out<T> logits,
                  Variable& copy) {
    const Paths paths{labels, nodes, turns, classes};
    auto* ids = workspace<int64_t>(context.scratch[0], logits.size());
    list_nodes(device, paths, weight.rows(), logits.rows(), logits.columns(), ids);
    picked_logits(device, x, weight, bias, ids, logits);
    device.sum_rows(out.data(), logits.rows(), logits.columns(), [=] HOST_DEVICE(int64_t i, int64_t k) {
      return paths.has(i, k) ? softplus(paths.turn(i, k) ? -logits(i, k) : logits(i, k)) : 0;
    });
    const bool in_place = context.op->output("W_Out") == context.op->input("W");
    copy.dense().reset(dtype_of<T>(), {in_place ? weight.rows() : 0, weight.columns()});
    device.copy(copy.tensor().mutable_data<T>(), weight.data(), copy.tensor().count());
  }
};
OARLOCK_REGISTER_OP(HierarchicalSigmoid, float, double);

// Gives the nodes, and the gradient of their logits.
struct HierarchicalSigmoidBackward {
  static constexpr auto schema =
      "hierarchical_sigmoid_backward(Logits: T, W: T, Label: int64, PathTable: int64?, PathCode: int64?, Grad: T, "
      "num_classes: int) -> Ids, Out";
  static std::array<Meta, 2> infer(const Meta& logits, const Meta& weight, const Meta& labels, const Meta* nodes,
                                   const Meta* turns, const Meta& grad, int64_t classes) {
    require_gradient(logits, path_shape(logits.dim(0), weight, labels, nodes, turns, classes));
    require_gradient(grad, {logits.dim(0), 1});
    return {logits.with_dtype(DType::kInt64), logits};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> logits, In<T> weight, In<int64_t> labels, In<int64_t> nodes, In<int64_t> turns,
                  In<T> grad, int64_t classes, Out<int64_t> ids, Out<T> out) {
    const Paths paths{labels, nodes, turns, classes};
    list_nodes(device, paths, weight.rows(), ids.rows(), ids.columns(), ids.data());
    device.apply(Function::kSigmoid, out.data(), logits.data(), out.size());
    device.map_2d(ids.rows(), ids.columns(), [=] HOST_DEVICE(int64_t i, int64_t k) {
      out(i, k) = paths.has(i, k) ? grad[i] * (out(i, k) - static_cast<T>(paths.turn(i, k))) : 0;
    });
  }
};
OARLOCK_REGISTER_OP(HierarchicalSigmoidBackward, float, double);

// Draws `count` different classes, and returns how many draws that took.
int64_t draw_distinct(const LogUniform& zipf, Random random, int64_t count, Ints& drawn) {
  std::unordered_set<int64_t> seen;
  int64_t tries = 0;
  while (std::ssize(drawn) < count) {
    const int64_t id = zipf.draw(random.bits(tries++));
    if (seen.insert(id).second) drawn.push_back(id);
  }
  return tries;
}

// For a sampled softmax: the logits of each row's labels and of classes that are drawn for the whole batch, less the
// logarithms of their chances to be drawn.
struct SampleLogits {
  static constexpr auto schema =
      "sample_logits(Logits: T, Labels: int64, CustomizedSamples: int64?, CustomizedProbabilities: T?, "
      "num_samples: int, use_customized_samples: bool = false, remove_accidental_hits: bool = true, seed: int = 0) -> "
      "Samples, Probabilities, SampledLogits, SampledLabels, LogitsDim, LabelsDim";
  static constexpr OpTraits traits{.random = true};
  static std::array<Meta, 6> infer(const Meta& logits, const Meta& labels, const Meta* given, const Meta* given_chances,
                                   int64_t count, bool custom) {
    require(logits.rank() == 2 && labels.rank() == 2 && compatible(logits.dim(0), labels.dim(0)),
            "Logits and Labels must be matrices of one height");
    require(count > 0 && count < (int64_t{1} << 31) && (custom || logits.dim(1) == kUnknown || count <= logits.dim(1)),
            "{} different classes cannot be drawn from {}", count, logits.dim(1));
    const Meta scores{logits.dtype, {logits.dim(0), labels.dim(1) == kUnknown ? kUnknown : labels.dim(1) + count}};
    for (const Meta* each : {given, given_chances}) {
      require(!custom || (each != nullptr && compatible(each->shape, scores.shape)),
              "the customized samples and their probabilities must both have the shape {}", scores.shape);
    }
    return {scores.with_dtype(DType::kInt64),
            scores,
            scores,
            labels.without_lod(),
            shape_carrier(logits),
            shape_carrier(labels)};
  }
  static void grad(Gradient& g) {
    g.set("Logits", g.op("sample_logits_backward", {g.value("LogitsDim"), g.value("Samples"), g.of("SampledLogits")}));
  }
  template <class Device, class T>
  static void sample(Device& device, Context& context, Random random, int64_t classes, In<int64_t> labels,
                     Out<int64_t> ids, Out<T> chances) {
    const LogUniform zipf{classes};
    const int64_t trues = labels.columns();
    const int64_t count = ids.columns() - trues;
    Ints drawn;
    const int64_t tries = draw_distinct(zipf, random, count, drawn);
    const int64_t* negatives = to_device(device, context.scratch[0], drawn);
    require_indices(device, labels.span(), classes, "label");
    device.map_2d(ids.rows(), ids.columns(), [=] HOST_DEVICE(int64_t i, int64_t k) {
      ids(i, k) = k < trues ? labels(i, k) : negatives[k - trues];
      const double once = zipf.chance(ids(i, k));
      const auto draws = static_cast<double>(tries);
      chances(i, k) = static_cast<T>(tries == count ? once * draws : -std::expm1(draws * std::log1p(-once)));
    });
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> logits, In<int64_t> labels, In<int64_t> given,
                  In<T> given_chances, int64_t /*count*/, bool custom, bool removes_hits, int64_t seed,
                  Out<int64_t> ids, Out<T> chances, Out<T> out, Out<int64_t> places) {
    if (custom) {
      require_indices(device, given.span(), logits.columns(), "sample");
      device.copy(ids.data(), given.data(), ids.size());
      device.copy(chances.data(), given_chances.data(), chances.size());
    } else {
      sample(device, context, context.random(seed).fork(context.replica), logits.columns(), labels, ids, chances);
    }
    const int64_t trues = labels.columns();
    device.map_2d(ids.rows(), trues, [=] HOST_DEVICE(int64_t i, int64_t k) { places(i, k) = k; });
    device.map_2d(ids.rows(), ids.columns(), [=] HOST_DEVICE(int64_t i, int64_t k) {
      bool hit = false;
      for (int64_t label = 0; label < trues; ++label) hit = hit || ids(i, label) == ids(i, k);
      out(i, k) =
          logits(i, ids(i, k)) - std::log(chances(i, k)) - static_cast<T>(removes_hits && k >= trues && hit ? 1e20 : 0);
    });
  }
};
OARLOCK_REGISTER_OP(SampleLogits, float, double);

struct SampleLogitsBackward {
  static constexpr auto schema = "sample_logits_backward(LogitsDim: any, Samples: int64, Grad: T) -> Out";
  static Meta infer(const Meta& carrier, const Meta& ids, const Meta& grad) {
    const Shape shape = carried_shape(carrier);
    require(shape.rank() == 2, "LogitsDim must carry the shape of a matrix");
    require_gradient(grad, {shape[0], ids.dim(-1)});
    require_gradient(grad, ids.shape);
    return {grad.dtype, shape};
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& /*carrier*/, In<int64_t> ids, In<T> grad, Out<T> out) {
    require_indices(device, ids.span(), out.columns(), "sample");
    device.fill(out.data(), out.size(), T{0});
    device.map(
        ids.rows(),
        [=] HOST_DEVICE(int64_t i) {
          for (int64_t k = 0; k < ids.columns(); ++k) out(i, ids(i, k)) += grad(i, k);
        },
        ids.columns());
  }
};
OARLOCK_REGISTER_OP(SampleLogitsBackward, float, double);

}  // namespace
}  // namespace oarlock
