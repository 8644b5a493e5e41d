#include "framework/shape_inference.h"

#include "framework/gradient.h"
#include "framework/op_call.h"

namespace oarlock {
namespace {

// What has been inferred, in front of what the block declares.
class Inference {
 public:
  explicit Inference(const Block& block) : block_(block) {}

  const Meta* find(const std::string& name) const {
    if (const auto found = inferred_.find(name); found != inferred_.end()) return &found->second;
    const std::shared_ptr<VarDesc> var = block_.find_var(name);
    return var ? &var->meta : nullptr;
  }

  void apply(OpDesc& op) {
    const OpDefinition& definition = get_op(op.type);
    conform(op, definition.schema);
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
          require(find(name) != nullptr, "'{}' is not a variable of this program; was it made in another?", name);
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
  const Block& block_;
  std::map<std::string, Meta> inferred_;
};

}  // namespace

void infer_op(Block& block, OpDesc& op) {
  if (op.type == "feed" || op.type == "fetch") return;  // They only mark an inference model's inputs and outputs.
  Inference inference(block);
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
    if (const Meta* meta = inference.find(name)) block.declare(name).meta = *meta;
  }
}

}  // namespace oarlock
