#include "framework/op_call.h"

namespace oarlock {

Tensor& dense_argument(const Argument& argument, size_t index) {
  require(index < argument.variables.size(), "'{}' has too few variables", *argument.name);
  Variable& variable = *argument.variables[index];
  require(variable.kind() == VarKind::kTensor, "'{}' must be a dense tensor, but is {}", *argument.name,
          variable.meta());
  return variable.tensor();
}

Names entry_names(const OpDesc& op, const SchemaEntry& entry) {
  if (entry.role == SchemaEntry::Role::kAttribute) return {};
  if (entry.role == SchemaEntry::Role::kInput) return op.input(entry.name);
  const Names& names = op.output(entry.name);
  return names.empty() && is_result(entry) && !entry.list ? Names{std::string(kEmptyName)} : names;
}

OpDefinition::Kernel prepare_call(const OpDefinition& definition, const Call& call, size_t expected,
                                  std::vector<Meta>& results) {
  std::optional<DType> generic;
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const SchemaEntry& entry = definition.schema.entries[i];
    if (!entry.generic && !entry.dtype) continue;
    for (const Meta* meta : call.arguments[i].metas) {
      if (entry.generic && !generic) generic = meta->dtype;
      const DType wanted = entry.generic ? *generic : *entry.dtype;
      require(meta->dtype == wanted, "'{}' is {}, but must be {}", entry.name, meta->dtype, wanted);
    }
  }
  results.clear();
  definition.infer(call, results);
  require(results.size() == expected, "the op gives {} outputs, but {} are named", results.size(), expected);
  if (!generic && results.empty()) return definition.kernels.front().second;
  const DType dtype = generic ? *generic : results.front().dtype;
  for (const auto& [supported, kernel] : definition.kernels) {
    if (supported == dtype) return kernel;
  }
  fail("{} does not work on {}", definition.schema.type, dtype);
}

void add_op_context(Error& error, const OpDesc& op, const std::function<const Meta*(const std::string&)>& meta_of) {
  constexpr size_t kMostListed = 32;
  const auto* origin = op.find<std::string>("op_origin");
  error.add_context(origin != nullptr ? fmt::format("in the op {}, as part of {}", op.type, *origin)
                                      : fmt::format("in the op {}", op.type));
  for (const auto& [slot, names] : op.inputs) {
    for (size_t i = 0; i < std::min(names.size(), kMostListed); ++i) {
      const Meta* meta = meta_of(names[i]);
      error.add_context(fmt::format("  {} = {}: {}", slot, names[i], meta != nullptr ? to_string(*meta) : "no value"));
    }
    if (names.size() > kMostListed) error.add_context(fmt::format("  and {} more", names.size() - kMostListed));
  }
  if (const auto* frames = op.find<Names>("op_callstack"); frames != nullptr && !frames->empty()) {
    error.add_context(fmt::format("{} was made here (most recent call last):",
                                  (op.role() & role::kBackward) != 0 ? "whose forward op" : "which"));
    for (auto frame = frames->rbegin(); frame != frames->rend(); ++frame) error.add_context(*frame);
  }
}

void add_block_context(Error& error, const OpDesc& op) {
  const auto* frames = op.find<Names>("op_callstack");
  const bool has_line = frames != nullptr && !frames->empty();
  error.add_context(fmt::format("within the op {}{}", op.type, has_line ? ", from\n" + frames->front() : ""));
}

}  // namespace oarlock
