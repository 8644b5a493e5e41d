#include "inference/model_program.h"

#include <algorithm>
#include <set>

#include "framework/op_registry.h"
#include "framework/shape_inference.h"

namespace oarlock::inference {
namespace {

// The variables of the feed or fetch ops, by column.
std::vector<Port> ports_of(const Block& block, const std::string& type) {
  std::map<int64_t, Port> by_column;
  for (const auto& op : block.ops) {
    if (op->type != type) continue;
    const Names& names = type == "feed" ? op->output("Out") : op->input("X");
    const auto* column = op->find<int64_t>("col");
    require(column != nullptr && names.size() == 1 && !names[0].empty() && !by_column.contains(*column),
            "a {} op lacks its variable, or a column of its own", type);
    const VarDesc& var = block.var(names[0]);
    require(var.meta.kind == VarKind::kTensor, "the {} '{}' is not a dense tensor", type, var.name);
    Port& port = by_column[*column] = {var.name, var.meta, var.need_check_feed};
    for (int axis = 0; axis < port.meta.rank(); ++axis)
      port.meta.shape[axis] = std::max(var.meta.shape[axis], kUnknown);
    if (port.meta.rank() == 0) port.meta.shape = {kUnknown};
    require(port.meta.lod_level >= 0 && port.meta.lod_level <= Shape::kMaxRank, "the {} '{}' has the lod_level {}",
            type, var.name, port.meta.lod_level);
  }
  std::vector<Port> ports;
  ports.reserve(by_column.size());
  for (auto& [column, port] : by_column) ports.push_back(std::move(port));
  return ports;
}

void prepare_for_testing(OpDesc& op) {
  op.attributes.erase("op_callstack");  // Its author's paths and source lines would reach a server's clients.
  if (op.attributes.contains("is_test")) op.attributes["is_test"] = true;
  const OpDefinition* definition = find_op(op.type);
  require(definition == nullptr || !definition->traits.remote, "its op {} needs parameter servers", op.type);
}

// At test time, an op such as batch_norm leaves alone what it updates in training.
Names changed_by(const OpDesc& op) {
  const OpDefinition* definition = find_op(op.type);
  if (definition == nullptr) return op.output_names();
  const Schema& schema = definition->schema;
  const bool testing = op.attributes.contains("is_test") && schema.find(SchemaEntry::Role::kAttribute, "is_test");
  Names changed;
  for (const SchemaEntry& entry : schema.entries) {
    if (entry.role != SchemaEntry::Role::kOutput || (testing && !entry.updates.empty())) continue;
    const Names& names = entry.updates.empty() ? op.output(entry.name) : op.input(entry.updates);
    changed.insert(changed.end(), names.begin(), names.end());
  }
  return changed;
}

// A persistable that the program computes becomes a temporary, so that each thread has its own. The rest are weights.
void sort_persistables(ModelProgram& model) {
  std::map<std::string, VarDesc*> stored;
  for (Block& block : model.program.blocks) {
    for (const auto& var : block.vars()) {
      const VarKind kind = var->meta.kind;
      if (!var->persistable || (kind != VarKind::kTensor && kind != VarKind::kRows && kind != VarKind::kResource))
        continue;
      require(stored.emplace(var->name, var.get()).second, "it declares the weight '{}' twice", var->name);
    }
  }
  std::set<std::string> read;
  for (const Block& block : model.program.blocks) {
    for (const auto& op : block.ops) {
      for (const std::string& name : op->input_names()) {
        if (stored.contains(name) && stored[name]->persistable) read.insert(name);
      }
      for (const std::string& name : changed_by(*op)) {
        require(!read.contains(name), "its op {} changes the weight '{}', which all predictions share", op->type, name);
        if (stored.contains(name)) stored[name]->persistable = false;
      }
    }
  }
  for (const auto& [name, var] : stored) {
    if (read.contains(name)) model.weights.push_back(*var);
    if (var->meta.kind != VarKind::kResource) model.combined_order.push_back(name);
  }
}

// Follows the ids of each lookup back to the inputs that they come from unchanged.
void find_id_limits(const Block& block, std::vector<Port>& inputs) {
  const std::set<std::string_view> moves = {"assign",   "concat",  "flatten",  "flatten2",  "lod_reset", "reshape",
                                            "reshape2", "squeeze", "squeeze2", "unsqueeze", "unsqueeze2"};
  std::map<std::string, std::set<Port*>> sources;
  for (Port& port : inputs) {
    if (port.meta.dtype == DType::kInt64) sources[port.name] = {&port};
  }
  for (const auto& op : block.ops) {
    if (op->type == "feed") continue;
    std::set<Port*> from;
    const bool is_lookup = op->type == "lookup_table" || op->type == "lookup_table_v2";
    for (const std::string& name : op->input(is_lookup ? "Ids" : "X"))
      from.insert(sources[name].begin(), sources[name].end());
    for (const std::string& name : op->output_names()) sources.erase(name);
    if (moves.contains(op->type) && op->output("Out").size() == 1) sources[op->output("Out")[0]] = from;
    const auto table = is_lookup && op->input("W").size() == 1 ? block.find_var(op->input("W")[0]) : nullptr;
    if (!table || !table->persistable || table->meta.rank() != 2 || table->meta.shape[0] <= 0) continue;
    for (Port* port : from) {
      if (port->id_limit != 0 && port->id_limit <= table->meta.shape[0]) continue;
      port->id_limit = table->meta.shape[0];
      const auto* padding = op->find<int64_t>("padding_idx");
      port->padding_id = padding != nullptr ? *padding : -1;
    }
  }
}

bool shapes_follow(Block block, const std::string& input, const Shape& shape) {
  block.var(input).meta.shape = shape;
  try {
    for (const auto& op : block.ops) infer_op(block, *op);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Image models declare one size and take many. Such an axis is open: a flat array must not be cut by its declared size.
void find_open_axes(const Block& block, Port& port) {
  constexpr int64_t kLargestSide = int64_t{1} << 20;
  const Shape declared = port.meta.shape;
  if (port.binding || declared.rank() < 4) return;
  std::optional<bool> can_tell;
  for (int axis = 1; axis < declared.rank(); ++axis) {
    if (declared[axis] == kUnknown || declared[axis] > kLargestSide) continue;
    if (!can_tell) can_tell = shapes_follow(block, port.name, declared);
    Shape doubled = declared;
    doubled[axis] *= 2;
    if (!*can_tell || shapes_follow(block, port.name, doubled)) port.meta.shape[axis] = kUnknown;
  }
}

}  // namespace

ModelProgram::ModelProgram(std::string_view bytes, const std::optional<std::string>& column_rules)
    : program(parse_program(bytes)) {
  inputs = ports_of(program.main(), "feed");
  outputs = ports_of(program.main(), "fetch");
  require(!outputs.empty(), "it has no fetch op; save_inference_model writes a model that has");
  const Names feeds = names_of(inputs);
  require(std::set(feeds.begin(), feeds.end()).size() == feeds.size(), "it feeds one variable twice");
  for (Block& block : program.blocks) {
    for (const auto& op : block.ops) prepare_for_testing(*op);
  }
  sort_persistables(*this);
  find_id_limits(program.main(), inputs);
  for (Port& port : inputs) find_open_axes(program.main(), port);
  if (column_rules) columns.emplace(*column_rules, inputs);
}

Names names_of(std::span<const Port> ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

}  // namespace oarlock::inference
