#include "serving/batch_layout.h"

#include <algorithm>
#include <set>

#include "framework/op_registry.h"
#include "serving/sample_rules.h"

namespace oarlock::serving {
namespace {

// Follows the rows of the inputs through the ops. Throws Error at the first thing that stands in a batch's way.
struct RowTracer {
  std::map<std::string, RowsOf> rows;
  std::set<std::pair<RowsOf, RowsOf>> agreeing;

  void follow(const Block& block, const OpDesc& op) {
    std::vector<RowsOf> met;
    for (const std::string& name : op.input_names()) {
      if (rows.contains(name)) met.push_back(rows[name]);
    }
    if (met.empty()) {
      require(!get_op(op.type).traits.random, "its op {} draws random numbers", op.type);
      for (const std::string& name : op.output_names()) rows.erase(name);
      return;
    }
    const SampleRule rule = sample_rule(block, op, [&](const std::string& name) { return rows.contains(name); });
    RowsOf result = met.front();
    require(rule == SampleRule::kKeepsRows || (rule == SampleRule::kPoolsSequences && !result.sequences),
            "its op {} may mix samples", op.type);
    for (const RowsOf& other : met) {
      if (other != result) agreeing.emplace(result, other);
    }
    result.sequences |= rule == SampleRule::kPoolsSequences;
    for (const std::string& name : op.output_names()) {
      if (const auto var = block.find_var(name); !var || !var->persistable) rows[name] = result;
    }
  }
};

// kUnknown for the sequences of an input without offsets.
int64_t count_of(const RowsOf& rows, const Tensors& feeds) {
  const Meta& meta = feeds[rows.input].meta();
  return rows.sequences ? meta.sequences() : meta.shape[0];
}

Shape row_shape(const Tensor& tensor) { return tensor.shape().slice(1, tensor.shape().rank()); }

Tensor join_input(std::span<const Tensors* const> requests, size_t input) {
  Meta meta = (*requests.front())[input].meta();
  meta.shape[0] = 0;
  Ints offsets = {0};
  for (const Tensors* request : requests) {
    const Tensor& part = (*request)[input];
    for (size_t i = 1; meta.lod && i < part.lod()->front().size(); ++i)
      offsets.push_back(meta.shape[0] + part.lod()->front()[i]);
    meta.shape[0] += part.shape()[0];
  }
  if (meta.lod) meta.lod = std::make_shared<const LodLevels>(1, std::move(offsets));
  Tensor joined;
  joined.reset(meta);
  std::byte* to = joined.mutable_bytes().data();
  for (const Tensors* request : requests)
    to = std::copy_n((*request)[input].bytes().data(), (*request)[input].byte_size(), to);
  return joined;
}

// Whether a result has the rows, and any offsets, that the requests' inputs add up to.
bool lines_up(const Tensor& result, const RowsOf& rows, std::span<const Tensors* const> requests) {
  if (result.shape().rank() == 0 || (result.lod() && (rows.sequences || result.lod()->size() > 1))) return false;
  int64_t first = 0;
  Ints offsets = {0};
  for (const Tensors* request : requests) {
    const Lod& lod = (*request)[rows.input].lod();
    if (count_of(rows, *request) < 0) return false;
    for (size_t i = 1; lod && i < lod->front().size(); ++i) offsets.push_back(first + lod->front()[i]);
    first += count_of(rows, *request);
  }
  return first == result.shape()[0] && (!result.lod() || result.lod()->front() == offsets);
}

}  // namespace

BatchLayout::BatchLayout(const inference::ModelProgram& model) {
  try {
    require(model.program.blocks.size() == 1, "it has control flow");
    RowTracer tracer;
    for (const inference::Port& port : model.inputs) {
      require(port.meta.shape[0] == kUnknown, "its input '{}' has a fixed number of rows", port.name);
      tracer.rows[port.name] = {declared_.size()};
      declared_.push_back(port.meta.shape);
    }
    for (const auto& op : model.program.main().ops) {
      if (op->type != "feed" && op->type != "fetch") tracer.follow(model.program.main(), *op);
    }
    for (const inference::Port& port : model.outputs) {
      require(tracer.rows.contains(port.name), "its output '{}' has no row for each sample", port.name);
      outputs_.push_back(tracer.rows[port.name]);
    }
    agreeing_.assign(tracer.agreeing.begin(), tracer.agreeing.end());
  } catch (const Error& error) {
    obstacle_ = error.what();
  }
}

int64_t BatchLayout::samples(const Tensors& feeds) const {
  if (!obstacle_.empty()) return 0;
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].meta().lod_level > 1 || !compatible(feeds[i].shape(), declared_[i])) return 0;
  }
  for (const auto& [a, b] : agreeing_) {
    if (count_of(a, feeds) < 0 || count_of(a, feeds) != count_of(b, feeds)) return 0;
    const Lod& one = feeds[a.input].lod();
    const Lod& other = feeds[b.input].lod();
    if (!a.sequences && !b.sequences && one && other && *one != *other) return 0;
  }
  return count_of({0, feeds.front().lod() != nullptr}, feeds);
}

bool BatchLayout::can_join(const Tensors& first, const Tensors& other) {
  return std::ranges::equal(first, other, [](const Tensor& a, const Tensor& b) {
    return a.meta().lod_level == b.meta().lod_level && row_shape(a) == row_shape(b);
  });
}

Tensors BatchLayout::join(std::span<const Tensors* const> requests) {
  Tensors joined(requests.front()->size());
  for (size_t input = 0; input < joined.size(); ++input) joined[input] = join_input(requests, input);
  return joined;
}

std::optional<std::vector<Tensors>> BatchLayout::split(const Tensors& results,
                                                       std::span<const Tensors* const> requests) const {
  std::vector<Tensors> parts(requests.size());
  for (size_t output = 0; output < results.size(); ++output) {
    const Tensor& result = results[output];
    const RowsOf& rows = outputs_[output];
    if (!lines_up(result, rows, requests)) return std::nullopt;
    const std::byte* from = result.bytes().data();
    for (size_t i = 0; i < requests.size(); ++i) {
      Meta meta = result.meta();
      meta.shape[0] = count_of(rows, *requests[i]);
      if (meta.lod) meta.lod = (*requests[i])[rows.input].lod();
      Tensor& part = parts[i].emplace_back();
      part.reset(meta);
      std::copy_n(from, part.byte_size(), part.mutable_bytes().data());
      from += part.byte_size();
    }
  }
  return parts;
}

}  // namespace oarlock::serving
