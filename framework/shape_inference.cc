#include "framework/shape_inference.h"

#include "framework/blocks.h"
#include "framework/gradient.h"
#include "framework/op_call.h"

namespace oarlock {
namespace {

using Lookup = std::function<VarDesc*(const std::string&)>;

// What has been inferred, in front of what the block declares.
class Inference {
 public:
  explicit Inference(const Lookup& declared) : declared_(declared) {}

  const Meta* find(const std::string& name) const {
    if (const auto found = inferred_.find(name); found != inferred_.end()) return &found->second;
    const VarDesc* var = declared_(name);
    return var != nullptr ? &var->meta : nullptr;
  }

  void apply(OpDesc& op) {
    const OpDefinition& definition = get_op(op.type);
    conform(op, definition.schema);
    if (as_block_op(op) != nullptr) return;  // The ops of its block have described its outputs.
    const std::vector<SchemaEntry>& entries = definition.schema.entries;
    std::vector<std::vector<const Meta*>> metas(entries.size());
    std::vector<Argument> arguments;
    Names outputs;
    for (const SchemaEntry& entry : entries) {
      std::vector<const Meta*>& inputs = metas[arguments.size()];
      for (const std::string& name : entry_names(op, entry)) {
        if (is_result(entry)) {
          outputs.push_back(name);
        } else {
          require(find(name) != nullptr,
                  "'{}' is not a variable of this program; was it made in another, or inside a loop or branch?", name);
          require(definition.traits.takes_nothing || find(name)->kind != VarKind::kArray, "'{}' is an array", name);
          inputs.push_back(find(name));
        }
      }
      const bool is_attribute = entry.role == SchemaEntry::Role::kAttribute;
      arguments.push_back({&entry.name, inputs, {}, is_attribute ? &op.attributes.at(entry.name) : nullptr});
    }
    std::vector<Meta> results;
    prepare_call(definition, {arguments}, outputs.size(), results);
    for (size_t i = 0; i < outputs.size(); ++i) inferred_[outputs[i]] = results[i];
  }

 private:
  const Lookup& declared_;
  std::map<std::string, Meta> inferred_;
};

// After a loop or branch, a variable that it writes may hold its earlier value or the later.
Meta either(const Meta& earlier, Meta later) {
  if (later.kind != VarKind::kTensor || later.rank() != earlier.rank()) return later;
  for (int axis = 0; axis < later.rank(); ++axis) {
    if (!compatible(earlier.shape[axis], later.shape[axis])) later.shape[axis] = kUnknown;
  }
  return later;
}

void infer_with(const Lookup& declared, Block& block, OpDesc& op) {
  if (op.type == "feed" || op.type == "fetch") return;  // They only mark an inference model's inputs and outputs.
  Inference inference(declared);
  OpDesc checked = op;
  try {
    if (is_gradient_op(op)) {
      for (OpDesc& part : lower_gradient_op(op)) inference.apply(part);
    } else {
      inference.apply(checked);
    }
  } catch (Error& error) {
    add_op_context(error, op, [&](const std::string& name) { return inference.find(name); });
    throw;
  }
  op = std::move(checked);
  for (const std::string& name : op.output_names()) {
    const Meta* meta = inference.find(name);
    if (meta == nullptr) continue;
    VarDesc* var = declared(name);
    const bool is_outer = var != nullptr && !block.find_var(name);
    (var != nullptr ? *var : block.declare(name)).meta = is_outer ? either(var->meta, *meta) : *meta;
  }
}

}  // namespace

void infer_op(Block& block, OpDesc& op) {
  infer_with([&](const std::string& name) { return block.find_var(name).get(); }, block, op);
}

void infer_op(Program& program, int block, OpDesc& op) {
  infer_with([&](const std::string& name) { return find_visible(program, block, name); }, program.blocks.at(block), op);
}

}  // namespace oarlock
