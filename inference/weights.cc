#include "inference/weights.h"

#include <algorithm>

#include "io/scope_state.h"

namespace oarlock::inference {
namespace {

// The tensors of a combined file, by name. Without a manifest, their order alone tells the names.
std::map<std::string, StoredVariable> combined_tensors(const ModelProgram& program, SavedState& saved,
                                                       const std::string& file) {
  std::map<std::string, StoredVariable> tensors;
  const std::optional<Manifest>& manifest = saved.manifest();
  if (file.empty()) return tensors;
  const std::vector<StoredVariable> stored = saved.find_combined(file);
  const bool named = manifest && manifest->files.contains(file);
  require<IoError>(named || stored.size() == program.combined_order.size(), "{} holds {} tensors, but the model has {}",
                   join_path(saved.folder(), file), stored.size(), program.combined_order.size());
  for (size_t i = 0; i < stored.size(); ++i) {
    tensors[named ? stored[i].record.entry.name : program.combined_order[i]] = stored[i];
  }
  return tensors;
}

bool fits(const Meta& stored, const Meta& declared) {
  if (stored.kind != declared.kind) return false;
  return stored.kind != VarKind::kTensor ||
         (stored.dtype == declared.dtype && compatible(stored.shape, declared.shape));
}

}  // namespace

std::vector<Transfer> find_weights(const ModelProgram& program, SavedState& saved, const std::string& combined) {
  const std::map<std::string, StoredVariable> tensors = combined_tensors(program, saved, combined);
  std::vector<Transfer> weights;
  for (const VarDesc& var : program.weights) {
    const auto tensor = tensors.find(var.name);
    const bool is_table = var.meta.kind == VarKind::kResource;  // It has a file of its own even beside a combined one.
    const std::optional<StoredVariable> stored = tensor != tensors.end()        ? tensor->second
                                                 : combined.empty() || is_table ? saved.find(var.name, var.meta.kind)
                                                                                : std::nullopt;
    if (!stored) fail<IoError>("{} lacks the weight '{}'", saved.folder(), var.name);
    require<IoError>(fits(stored->record.entry.meta, var.meta),
                     "{} holds the weight '{}' as {}, but the model needs {}", saved.folder(), var.name,
                     stored->record.entry.meta, var.meta);
    weights.push_back({.source = *stored, .name = var.name, .weights_only = is_table});
  }
  return weights;
}

size_t bytes_needed(std::span<const Transfer> weights) {
  constexpr double kIndexAndHead = 24;  // Of a hash table's row.
  constexpr double kMost = 1e18;
  double bytes = 0;
  for (const Transfer& weight : weights) {
    const StateEntry& entry = weight.source.record.entry;
    const bool by_rows = entry.meta.kind != VarKind::kTensor;
    auto size = static_cast<double>(size_of(entry.meta.dtype));
    for (int axis = by_rows ? 1 : 0; axis < entry.meta.rank(); ++axis)
      size *= static_cast<double>(entry.meta.shape[axis]);
    bytes += by_rows ? static_cast<double>(entry.row_count) * (size + kIndexAndHead) : size;
  }
  return static_cast<size_t>(std::clamp(bytes, 0.0, kMost));
}

std::unique_ptr<Scope> load_weights(SavedState& saved, const std::vector<Transfer>& weights) {
  auto scope = std::make_unique<Scope>();
  ScopeState holder(*scope);
  saved.restore(holder, weights);
  for (const Transfer& weight : weights) {
    require<IoError>(holder.holds(weight.name), "the weight '{}' in {} is empty", weight.name, saved.folder());
  }
  return scope;
}

}  // namespace oarlock::inference
