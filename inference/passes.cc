#include "inference/passes.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "framework/fused_convolution.h"
#include "framework/graph.h"
#include "framework/op_registry.h"

namespace oarlock::inference {
namespace {

bool is_transposed(const OpDesc& op) {
  return op.type == "conv2d_transpose" || op.type == "depthwise_conv2d_transpose";
}
bool is_convolution(const OpDesc& op) {
  return op.type == "conv2d" || op.type == "depthwise_conv2d" || is_transposed(op);
}

// The op with all its slots and attributes as its schema has them, unless it is malformed.
std::optional<OpDesc> conformed(OpDesc op) {
  try {
    conform(op, get_op(op.type).schema);
    return op;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_frozen_batch_norm(const OpDesc& given) {
  const std::optional<OpDesc> op = given.type == "batch_norm" ? conformed(given) : std::nullopt;
  return op && (*op->find<bool>("use_global_stats") ||
                (*op->find<bool>("is_test") && !*op->find<bool>("trainable_statistics")));
}

// The name of the activation that a convolution_layer can do in the op's place, or else nothing.
std::string activation_of(const OpDesc& op) {
  const auto has = [&](const char* name, double value) {
    return op.find<double>(name) != nullptr && *op.find<double>(name) == value;
  };
  const bool fits = op.type == "relu" || (op.type == "relu6" && has("threshold", 6)) ||
                    (op.type == "hard_swish" && has("threshold", 6) && has("scale", 6) && has("offset", 3));
  return fits ? op.type : "";
}

// A convolution and as many of the ops after it as have been taken in.
struct Layer {
  OpDesc op;  // The convolution_layer that it is becoming.
  std::vector<OpDesc*> parts;
  std::string result;
  // Each of the convolution's channels is multiplied by its scale, and its shift is added.
  std::vector<double> scales;
  std::vector<double> shifts;
};

// What the caller or another block sees.
std::set<std::string> names_seen_outside(const Program& program, const Names& feeds, const Names& fetches) {
  std::set<std::string> names(feeds.begin(), feeds.end());
  names.insert(fetches.begin(), fetches.end());
  for (size_t i = 1; i < program.blocks.size(); ++i) {
    for (const auto& op : program.blocks[i].ops) {
      for (const Names& some : {op->input_names(), op->output_names()}) names.insert(some.begin(), some.end());
    }
  }
  return names;
}

// What is fed or written. A frozen batch norm only names its statistics as outputs.
std::set<std::string> names_that_change(const Program& program, const Names& feeds) {
  std::set<std::string> names(feeds.begin(), feeds.end());
  for (const Block& block : program.blocks) {
    for (const auto& op : block.ops) {
      const bool frozen = is_frozen_batch_norm(*op);
      for (const auto& [slot, outputs] : op->outputs) {
        if (!frozen || (slot != "MeanOut" && slot != "VarianceOut")) names.insert(outputs.begin(), outputs.end());
      }
    }
  }
  return names;
}

// The passes over a program's main block.
class Rewriter {
 public:
  Rewriter(Program& program, Scope& scope, const Names& feeds, const Names& fetches)
      : block_(program.main()),
        scope_(scope),
        variables_(names_that_change(program, feeds)),
        kept_(names_seen_outside(program, feeds, fetches)),
        graph_(block_) {
    graph_.keep(kept_);
  }

  void run() {
    for (const auto& op : block_.ops) graph_.ops.push_back(*op);
    graph_.index();
    for (OpDesc* align : graph_.all("roi_align")) convolve_before_aligning(*align);
    std::vector<OpDesc*> convolutions;
    for (OpDesc& op : graph_.ops) {
      if (is_convolution(op)) convolutions.push_back(&op);
    }
    for (OpDesc* convolution : convolutions) fuse_from(*convolution);
    block_.ops.clear();
    for (OpDesc& op : graph_.ops) block_.append(std::move(op));
  }

 private:
  // A tensor of floats that the program never changes, or else null.
  const Tensor* weight(const std::string& name) const {
    const Variable* found = graph_.is_persistable(name) && !variables_.contains(name) ? scope_.find(name) : nullptr;
    const bool fits = found != nullptr && found->initialized() && found->kind() == VarKind::kTensor &&
                      found->meta().dtype == DType::kFloat32;
    return fits ? &found->tensor() : nullptr;
  }

  // The values of an input that is a weight with one for each of the layer's channels, or else null.
  const float* per_channel(const Layer& layer, const OpDesc& op, const char* slot) const {
    const Tensor* tensor = weight(op.input(slot).front());
    return tensor != nullptr && tensor->shape() == Shape{std::ssize(layer.scales)} ? tensor->data<float>() : nullptr;
  }

  // roi_align and a 1x1 convolution are both linear, one across pixels and one across channels, so they commute. The
  // hundreds of proposals for an image have many more bins than its feature map has cells.
  void convolve_before_aligning(OpDesc& original) {
    const std::optional<OpDesc> align = conformed(original);
    if (!align || align->output("Out").empty() || graph_.producer(align->output("Out").front()) == nullptr) return;
    const OpDesc* source = graph_.producer(align->input("ROIs").front());
    if (source == nullptr || source->type != "generate_proposals") return;
    const std::vector<OpDesc*> readers = graph_.readers(align->output("Out").front());
    const auto may_move = [&](const OpDesc* op) { return is_pointwise(*op) && comes_before(&original, op); };
    if (!std::ranges::all_of(readers, may_move)) return;

    const auto place = std::ranges::find(graph_.ops, &original, [](const OpDesc& op) { return &op; });
    for (OpDesc* reader : readers) {
      OpDesc convolution = *conformed(*reader);
      OpDesc strided{"strided_roi_align", align->inputs, {{"Out", convolution.output("Output")}}, align->attributes};
      strided.attributes["strides"] = std::exchange(convolution.attributes["strides"], Ints{1, 1});
      convolution.inputs["Input"] = align->input("X");
      convolution.outputs["Output"] = strided.inputs["X"] = {new_name(strided.output("Out").front() + "@Map")};
      graph_.ops.insert(place, {std::move(convolution), Graph::stand_in(original, std::move(strided))});
      graph_.ops.remove_if([&](const OpDesc& op) { return &op == reader; });
    }
    graph_.ops.erase(place);
    graph_.index();
  }

  // A convolution with a 1x1 weight and no padding, into a temporary.
  bool is_pointwise(const OpDesc& given) const {
    const std::optional<OpDesc> op = given.type == "conv2d" ? conformed(given) : std::nullopt;
    const Tensor* filter = op ? weight(op->input("Filter").front()) : nullptr;
    return filter != nullptr && compatible(filter->shape(), {kUnknown, kUnknown, 1, 1}) &&
           std::ranges::all_of(*op->find<Ints>("paddings"), [](int64_t padding) { return padding == 0; }) &&
           !op->output("Output").empty() && graph_.producer(op->output("Output").front()) != nullptr;
  }

  // A damaged program may read a variable before it writes it.
  bool comes_before(const OpDesc* first, const OpDesc* second) const {
    const auto is_either = [&](const OpDesc& op) { return &op == first || &op == second; };
    return &*std::ranges::find_if(graph_.ops, is_either) != second;
  }

  void fuse_from(OpDesc& convolution) {
    const std::optional<OpDesc> op = conformed(convolution);
    const Tensor* filter = op ? weight(op->input("Filter").front()) : nullptr;
    if (filter == nullptr || filter->shape().rank() != 4 || filter->count() == 0 || op->output("Output").empty())
      return;
    const int64_t groups = *op->find<int64_t>("groups");
    if (groups < 1 || filter->shape()[0] % groups != 0) return;
    const auto channels = static_cast<size_t>(is_transposed(*op) ? filter->shape()[1] * groups : filter->shape()[0]);

    Layer layer{
        *op, {&convolution}, op->output("Output").front(), std::vector(channels, 1.0), std::vector(channels, 0.0)};
    layer.op.type = "convolution_layer";
    layer.op.attributes["transposed"] = is_transposed(*op);
    layer.op.attributes["activation"] = std::string();
    while (extend(layer, &Rewriter::take_scaling)) {
    }
    extend(layer, &Rewriter::take_shortcut);
    extend(layer, &Rewriter::take_activation);

    Names read;
    for (const OpDesc* part : layer.parts) std::ranges::copy(part->input_names(), std::back_inserter(read));
    give_weights(layer, *filter, groups);
    layer.op.outputs["Output"] = {layer.result};
    read.push_back(layer.op.input("Filter").front());
    graph_.replace(layer.parts, std::move(layer.op));
    for (const std::string& name : read) {
      if (weight(name) != nullptr && graph_.readers(name).empty() && !kept_.contains(name)) scope_.var(name) = {};
    }
  }

  // Offers `take` the op that alone reads the layer's result, if it may become part of the layer.
  bool extend(Layer& layer, bool (Rewriter::*take)(Layer&, const OpDesc&) const) const {
    const std::vector<OpDesc*>& readers = graph_.readers(layer.result);
    if (graph_.producer(layer.result) == nullptr || readers.size() != 1) return false;
    const std::optional<OpDesc> next = conformed(*readers.front());
    if (!next || !comes_before(layer.parts.back(), readers.front())) return false;
    const Names& result = next->output(next->type == "batch_norm" ? "Y" : "Out");
    layer.parts.push_back(readers.front());
    if (result.size() == 1 && graph_.can_join(layer.parts) && (this->*take)(layer, *next)) {
      layer.result = result.front();
      return true;
    }
    layer.parts.pop_back();
    return false;
  }

  bool take_scaling(Layer& layer, const OpDesc& op) const {
    if (op.input("X") != Names{layer.result}) return false;
    if (op.type == "elementwise_add") {
      const float* bias = *op.find<int64_t>("axis") == 1 ? per_channel(layer, op, "Y") : nullptr;
      for (size_t c = 0; bias != nullptr && c < layer.shifts.size(); ++c) layer.shifts[c] += bias[c];
      return bias != nullptr;
    }
    const bool normalises = is_frozen_batch_norm(op);
    if ((!normalises && op.type != "affine_channel") || *op.find<std::string>("data_layout") != "NCHW") return false;
    const float* scale = per_channel(layer, op, "Scale");
    const float* bias = per_channel(layer, op, "Bias");
    const float* mean = normalises ? per_channel(layer, op, "Mean") : nullptr;
    const float* variance = normalises ? per_channel(layer, op, "Variance") : nullptr;
    if (scale == nullptr || bias == nullptr) return false;
    if (normalises && (mean == nullptr || variance == nullptr || gives_statistics(op))) return false;
    for (size_t c = 0; c < layer.scales.size(); ++c) {
      const double factor = normalises ? scale[c] / std::sqrt(variance[c] + *op.find<double>("epsilon")) : scale[c];
      layer.scales[c] *= factor;
      layer.shifts[c] = (layer.shifts[c] - (normalises ? mean[c] : 0)) * factor + bias[c];
    }
    return true;
  }

  bool gives_statistics(const OpDesc& batch_norm) const {
    return std::ranges::any_of(std::array{"SavedMean", "SavedVariance", "ReserveSpace"}, [&](const char* slot) {
      const Names& names = batch_norm.output(slot);
      return !names.empty() && (kept_.contains(names.front()) || !graph_.readers(names.front()).empty());
    });
  }

  bool take_shortcut(Layer& layer, const OpDesc& op) const {
    if (op.type != "elementwise_add" || (*op.find<int64_t>("axis") != -1 && *op.find<int64_t>("axis") != 0))
      return false;
    const Names& other = op.input(op.input("X").front() == layer.result ? "Y" : "X");
    const VarDesc* declared = graph_.declared(other.front());
    if (declared == nullptr || declared->meta.rank() != 4 || declared->meta.lod_level != 0) return false;
    layer.op.inputs["Addend"] = other;
    return true;
  }

  bool take_activation(Layer& layer, const OpDesc& op) const {
    layer.op.attributes["activation"] = activation_of(op);
    return !activation_of(op).empty();
  }

  void give_weights(Layer& layer, const Tensor& original, int64_t groups) {
    const Shape& shape = original.shape();
    std::ranges::copy(layer.shifts, add_weight(layer, "Bias", {std::ssize(layer.shifts)}));
    const bool transposed = *layer.op.find<bool>("transposed");
    const float* filter = original.data<float>();
    if (std::ranges::any_of(layer.scales, [](double scale) { return scale != 1; })) {
      float* scaled = add_weight(layer, "Filter", shape);
      const int64_t run = shape.count(transposed ? 2 : 1, 4);
      for (int64_t i = 0; i < original.count() / run; ++i) {
        const int64_t channel = transposed ? i / shape[1] / (shape[0] / groups) * shape[1] + i % shape[1] : i;
        for (int64_t j = i * run; j < (i + 1) * run; ++j)
          scaled[j] = static_cast<float>(filter[j] * layer.scales[channel]);
      }
      filter = scaled;
    }

    const Ints& strides = *layer.op.find<Ints>("strides");
    const Ints& dilations = *layer.op.find<Ints>("dilations");
    if (transposed || strides.size() != 2 || dilations.size() != 2) return;
    const auto slide = [&](int axis) {
      return Slide{.taps = shape[2 + axis], .stride = strides[axis], .dilation = dilations[axis]};
    };
    if (!winograd::suits({0, shape[1] * groups, shape[0], groups, slide(0), slide(1)})) return;
    Names& transformed = transforms_[layer.op.input("Filter").front()];
    if (transformed.empty()) {
      float* values = add_weight(layer, "Transformed", {winograd::kPoints, shape[1], shape[0]});
      winograd::transform_filter(values, filter, shape[0], shape[1]);
      transformed = layer.op.input("Transformed");
    }
    layer.op.inputs["Transformed"] = transformed;
  }

  std::string new_name(std::string name) {
    while (block_.find_var(name) != nullptr || scope_.find(name) != nullptr || variables_.contains(name)) name += '_';
    return block_.declare(name).name;
  }

  float* add_weight(Layer& layer, const std::string& slot, const Shape& shape) {
    const std::string name = new_name(fmt::format("{}@{}", layer.result, slot));
    Tensor& tensor = scope_.var(name).dense();
    tensor.reset(DType::kFloat32, shape);
    block_.declare(name) = {name, tensor.meta(), true};
    layer.op.inputs[slot] = {name};
    return tensor.mutable_data<float>();
  }

  Block& block_;
  Scope& scope_;
  std::set<std::string> variables_;
  std::set<std::string> kept_;
  Graph graph_;
  std::map<std::string, Names> transforms_;  // By filter, since the levels of a pyramid share theirs.
};

}  // namespace

void optimize_for_inference(Program& program, Scope& scope, const Names& feeds, const Names& fetches) {
  const auto& ops = program.main().ops;
  if (std::ranges::any_of(ops, [](const auto& op) { return is_convolution(*op); })) {
    Rewriter(program, scope, feeds, fetches).run();
  }
}

}  // namespace oarlock::inference
