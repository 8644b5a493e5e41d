#include "io/scope_state.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "framework/hash_table.h"
#include "io/frozen_bytes.h"

namespace oarlock {
namespace {

// A snapshot may keep old bytes up to a sixth of its size. With the bookkeeping that stays under a quarter.
constexpr size_t kBudgetDivisor = 6;
constexpr size_t kLeastBudget = size_t{16} << 20;

class ScopeSnapshot : public Snapshot {
 public:
  ScopeSnapshot(const Scope& scope, const Names& names, SnapshotKind kind) {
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
      if (variable.kind() == VarKind::kResource) {
        source.table = HashTable::in(variable).snapshot(kind);
        entry.row_count = source.table->row_count();
        continue;
      }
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
    if (source.table) return source.table->next();
    if (source.ids_read == source.ids.size()) return source.values->next(piece_);
    const size_t count = std::min(kIdsPerPiece, source.ids.size() - source.ids_read);
    source.ids_read += count;
    return std::as_bytes(std::span(source.ids).subspan(source.ids_read - count, count));
  }

  void mark_saved() override {
    for (const Source& source : sources_) {
      if (source.table) source.table->mark_saved();
    }
  }

 private:
  struct Source {
    Ints ids;
    size_t ids_read = 0;
    std::unique_ptr<FrozenBytes> values;
    std::unique_ptr<TableSnapshot> table;
  };

  std::vector<StateEntry> entries_;
  std::vector<Source> sources_;
  std::vector<std::byte> piece_;
};

HashTable* table_in(const Variable& variable) {
  return variable.kind() == VarKind::kResource ? dynamic_cast<HashTable*>(variable.resource().get()) : nullptr;
}

bool can_take(const HashTable* table, const TableSpec& stored) {
  return table != nullptr && table->spec().width == stored.width &&
         (table->spec().state == stored.state || stored.state.empty());
}

class ScopeRestore : public Restore {
 public:
  ScopeRestore(Scope& scope, const std::vector<StateEntry>& entries, bool fixed_tables)
      : scope_(scope), entries_(entries), fixed_tables_(fixed_tables) {
    for (const StateEntry& entry : entries) variables_.push_back(&scope.var(entry.name));
  }

  // The variables lose their values, so that a later load of only some of them cannot hide the damage.
  ~ScopeRestore() override {
    if (!started_ || finished_) return;
    for (Variable* variable : variables_) {
      if (HashTable* table = table_in(*variable); table != nullptr && fixed_tables_) {
        table->clear();
      } else {
        *variable = Variable();
      }
    }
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
    if (!bytes.empty())
      std::memcpy(variable.tensor().mutable_bytes(offset, bytes.size()).data(), bytes.data(), bytes.size());
  }

  std::span<std::byte> memory_for(size_t entry, uint64_t offset, size_t size) override {
    start();
    Variable& variable = *variables_.at(entry);
    return variable.kind() == VarKind::kTensor ? variable.tensor().mutable_bytes(offset, size) : std::span<std::byte>();
  }

  void apply_block(size_t entry, std::span<const std::byte> bytes) override {
    require(entries_.at(entry).meta.kind == VarKind::kResource, "'{}' is not a hash table", entries_[entry].name);
    start();
    const TableBlock block(bytes);
    Variable& variable = *variables_[entry];
    if (block.spec && !fixed_tables_ && !can_take(table_in(variable), *block.spec)) {
      variable.set_resource(std::make_shared<HashTable>(*block.spec), block.spec->meta());
    }
    HashTable::in(variable).apply(block);
  }

  void finish() override {
    start();
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (entries_[i].meta.dtype != DType::kBool || entries_[i].meta.kind == VarKind::kResource) continue;
      // A file may hold any byte, but C++ takes a bool for 0 or 1.
      for (std::byte& byte : variables_[i]->tensor().mutable_bytes()) byte = std::min(byte, std::byte{1});
    }
    finished_ = true;
    scope_.set_damaged("");
  }

 private:
  void start() {
    if (std::exchange(started_, true)) return;
    for (size_t i = 0; i < entries_.size(); ++i) {
      const StateEntry& entry = entries_[i];
      if (entry.meta.kind == VarKind::kResource) {
        if (HashTable* table = table_in(*variables_[i])) table->clear();
      } else if (entry.meta.kind == VarKind::kRows) {
        variables_[i]->reset_rows(entry.meta, entry.row_count);
      } else {
        variables_[i]->dense().reset(entry.meta);
      }
    }
  }

  Scope& scope_;
  std::vector<StateEntry> entries_;
  std::vector<Variable*> variables_;
  bool fixed_tables_;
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
  return std::make_unique<ScopeRestore>(scope_, entries, tables_ == Tables::kFixed);
}

}  // namespace oarlock
