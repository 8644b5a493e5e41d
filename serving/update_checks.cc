#include "serving/update_checks.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "framework/hash_table.h"

namespace oarlock::serving {
namespace {

using inference::Model;
using inference::Port;

template <class T>
bool has_nan(const T* values, int64_t count) {
  return std::any_of(values, values + count, [](T value) { return std::isnan(value); });
}

bool has_nan(const HashTable& table) {
  constexpr int64_t kRowsAtOnce = 4096;
  Ints ids;
  std::vector<float> rows;
  for (int shard = 0; shard < table.spec().shards(); ++shard) {
    for (int64_t position = 0; position >= 0; ids.clear(), rows.clear()) {
      position = table.scan(shard, position, kRowsAtOnce, ids, rows);
      if (has_nan(rows.data(), std::ssize(rows))) return true;
    }
  }
  return false;
}

bool has_nan(const Variable& weight) {
  if (weight.kind() == VarKind::kResource) return has_nan(HashTable::in(weight));
  const Tensor& tensor = weight.tensor();
  if (tensor.dtype() == DType::kFloat64) return has_nan(tensor.data<double>(), tensor.count());
  return tensor.dtype() == DType::kFloat32 && has_nan(tensor.data<float>(), tensor.count());
}

// Their bytes only pose as float32, and often spell a NaN. Packing has refused any true one.
std::set<std::string> packed_tables(const Program& program) {
  std::set<std::string> tables;
  for (const Block& block : program.blocks) {
    std::set<Names> packed_rows;
    for (const auto& op : block.ops) {
      if (op->type == "unpack_rows") packed_rows.insert(op->input("X"));
    }
    for (const auto& op : block.ops) {
      if (packed_rows.contains(op->output("Out"))) tables.insert(op->input("W").begin(), op->input("W").end());
    }
  }
  return tables;
}

bool runs_on_zeros(const Model& model) {
  try {
    run_on_zeros(model);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool is_alike(const Port& a, const Port& b) {
  return a.text == b.text && a.meta.dtype == b.meta.dtype && a.meta.lod_level == b.meta.lod_level &&
         a.meta.rank() == b.meta.rank();
}

}  // namespace

void run_on_zeros(const Model& model) {
  constexpr int64_t kSide = 32;  // Of an image: networks often halve it five times.
  constexpr int64_t kMostElements = int64_t{1} << 24;
  std::vector<Tensor> feeds;
  for (const Port& port : model.program()->inputs) {
    Shape shape = port.meta.shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == kUnknown) shape[axis] = axis == 0 ? 1 : kSide;
    }
    require(shape.count() <= kMostElements, "the input '{}' is too large for a trial", port.name);
    Tensor& feed = feeds.emplace_back(port.meta.dtype, shape);
    std::ranges::fill(feed.mutable_bytes(), std::byte{0});
    LodLevels levels(port.meta.lod_level, {0, 1});
    if (!levels.empty()) levels.back().back() = shape[0];
    feed.set_lod(std::make_shared<const LodLevels>(std::move(levels)));
  }
  model.run(feeds);
}

void require_no_nan(const Program& program, const Scope& weights) {
  const std::set<std::string> packed = packed_tables(program);
  for (const std::string& name : weights.names()) {
    require(packed.contains(name) || !has_nan(*weights.find(name)), "its weight '{}' holds NaN", name);
  }
}

void require_replaces(const Model& old_model, const Model& new_model) {
  const std::span<const Port> before = old_model.inputs();
  const std::span<const Port> after = new_model.inputs();
  for (const Port& port : after) {
    const auto old = std::ranges::find(before, port.name, &Port::name);
    require(before.size() == after.size() && old != before.end(), "it takes the inputs {}, and clients send {}",
            inference::listed_names(after), inference::listed_names(before));
    require(is_alike(*old, port) && compatible(old->meta.shape, port.meta.shape),
            "it takes '{}' as {}, and clients send {}", port.name, port.meta, old->meta);
  }
  require(before.size() == after.size(), "it takes no inputs");
  require(std::ranges::equal(old_model.outputs(), new_model.outputs(), is_alike),
          "its outputs differ in number, type or rank");
  try {
    run_on_zeros(new_model);
  } catch (const Error& error) {
    require(!runs_on_zeros(old_model), "it fails on a sample that the present model answers: {}", error.what());
  }
}

}  // namespace oarlock::serving
