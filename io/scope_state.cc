#include "io/scope_state.h"

#include <algorithm>
#include <utility>

#include "io/frozen_bytes.h"

namespace oarlock {
namespace {

// A snapshot may keep old bytes up to a sixth of its size. With the bookkeeping that stays under a quarter.
constexpr size_t kBudgetDivisor = 6;
constexpr size_t kLeastBudget = size_t{16} << 20;

class ScopeSnapshot : public Snapshot {
 public:
  ScopeSnapshot(const Scope& scope, const Names& names, SnapshotKind /*kind*/) {
    scope.require_whole();
    size_t total = 0;
    for (const std::string& name : names) {
      const Variable* variable = scope.find(name);
      require(variable != nullptr && variable->initialized(),
              "cannot save '{}': it has no value. Run the startup program, or load it, first", name);
      total += variable->tensor().byte_size();
    }
    const auto budget = std::make_shared<FreezeBudget>(std::max(kLeastBudget, total / kBudgetDivisor));
    for (const std::string& name : names) {
      const Variable& variable = *scope.find(name);
      StateEntry& entry = entries_.emplace_back(StateEntry{name, variable.meta()});
      Source& source = sources_.emplace_back();
      require(variable.kind() != VarKind::kResource, "cannot save '{}': it is not a tensor", name);
      if (variable.kind() == VarKind::kRows) {
        source.ids.assign(variable.ids().begin(), variable.ids().end());
        entry.row_count = static_cast<int64_t>(source.ids.size());
      }
      const Tensor& tensor = variable.tensor();
      source.values = std::make_unique<FrozenBytes>(tensor.buffer(), tensor.byte_size(), budget);
    }
  }

  const std::vector<StateEntry>& entries() const override { return entries_; }

  std::span<const std::byte> next(size_t entry) override {
    constexpr size_t kIdsPerPiece = size_t{1} << 17;
    Source& source = sources_.at(entry);
    if (source.ids_read == source.ids.size()) return source.values->next(piece_);
    const size_t count = std::min(kIdsPerPiece, source.ids.size() - source.ids_read);
    source.ids_read += count;
    return std::as_bytes(std::span(source.ids).subspan(source.ids_read - count, count));
  }

  void mark_saved() override {}

 private:
  struct Source {
    Ints ids;
    size_t ids_read = 0;
    std::unique_ptr<FrozenBytes> values;
  };

  std::vector<StateEntry> entries_;
  std::vector<Source> sources_;
  std::vector<std::byte> piece_;
};

class ScopeRestore : public Restore {
 public:
  ScopeRestore(Scope& scope, const std::vector<StateEntry>& entries) : scope_(scope), entries_(entries) {
    for (const StateEntry& entry : entries) variables_.push_back(&scope.var(entry.name));
  }

  // The variables lose their values, so that a later load of only some of them cannot hide the damage.
  ~ScopeRestore() override {
    if (!started_ || finished_) return;
    for (Variable* variable : variables_) *variable = Variable();
    scope_.set_damaged("a load into this scope failed halfway; load it again before it runs or is saved");
  }

  void write(size_t entry, uint64_t offset, std::span<const std::byte> bytes) override {
    start();
    Variable& variable = *variables_.at(entry);
    if (variable.kind() == VarKind::kRows) {
      const auto ids = std::as_writable_bytes(variable.mutable_ids());
      const size_t skipped = std::min<uint64_t>(offset, ids.size());
      const size_t count = std::min(ids.size() - skipped, bytes.size());
      std::ranges::copy(bytes.first(count), ids.subspan(skipped).begin());
      bytes = bytes.subspan(count);
      offset -= skipped;
    }
    std::ranges::copy(bytes, variable.tensor().mutable_bytes(offset, bytes.size()).begin());
  }

  void apply_block(size_t entry, std::span<const std::byte> /*block*/) override {
    fail("'{}' is not a hash table", entries_.at(entry).name);
  }

  void finish() override {
    start();
    finished_ = true;
    scope_.set_damaged("");
  }

 private:
  void start() {
    if (std::exchange(started_, true)) return;
    for (size_t i = 0; i < entries_.size(); ++i) {
      const StateEntry& entry = entries_[i];
      if (entry.meta.kind == VarKind::kRows) {
        variables_[i]->reset_rows(entry.meta, entry.row_count);
      } else {
        variables_[i]->dense().reset(entry.meta);
      }
    }
  }

  Scope& scope_;
  std::vector<StateEntry> entries_;
  std::vector<Variable*> variables_;
  bool started_ = false;
  bool finished_ = false;
};

}  // namespace

bool ScopeState::holds(const std::string& name) const {
  const Variable* variable = scope_.find(name);
  return variable != nullptr && variable->initialized();
}

std::unique_ptr<Snapshot> ScopeState::snapshot(const Names& names, SnapshotKind kind) {
  return std::make_unique<ScopeSnapshot>(scope_, names, kind);
}

std::unique_ptr<Restore> ScopeState::restore(const std::vector<StateEntry>& entries) {
  return std::make_unique<ScopeRestore>(scope_, entries);
}

}  // namespace oarlock
