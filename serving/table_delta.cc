#include "serving/table_delta.h"

#include "framework/hash_table.h"

namespace oarlock::serving {

// Stands where a scope would in a load, and keeps the blocks.
class TableDelta::Collector : public StateHolder {
 public:
  Collector(std::vector<Change>& changes, size_t most_bytes) : changes_(changes), bytes_left_(most_bytes) {}

  bool holds(const std::string&) const override { return true; }
  std::unique_ptr<Snapshot> snapshot(const Names&, SnapshotKind) override { fail("a delta cannot be saved"); }
  std::unique_ptr<Restore> restore(const std::vector<StateEntry>&) override { return std::make_unique<Blocks>(*this); }

 private:
  struct Blocks : Restore {
    explicit Blocks(Collector& collector) : collector(collector) {}
    void write(size_t, uint64_t, std::span<const std::byte>) override { fail("a hash table is stored as a tensor"); }
    void apply_block(size_t entry, std::span<const std::byte> block) override { collector.add(entry, block); }
    void finish() override {}

    Collector& collector;
  };

  // Refuses all that HashTable::apply would.
  void add(size_t entry, std::span<const std::byte> bytes) {
    Change& change = changes_.at(entry);
    const int64_t width = HashTable::in(*change.table).spec().width;
    const TableBlock block(bytes);
    require<IoError>(block.spec ? block.spec->width == width : !change.blocks.empty() && block.head.floats == width,
                     "a delta does not fit its table");
    require(block.is_finite(), "a delta holds NaN or an infinity");
    require(bytes.size() <= bytes_left_, "a delta does not fit in the memory limit (OARLOCK_SERVER_MEMORY_MB)");
    bytes_left_ -= bytes.size();
    change.blocks.emplace_back(bytes.begin(), bytes.end());
  }

  std::vector<Change>& changes_;
  size_t bytes_left_;
};

bool TableDelta::leads_from(const std::string& id, const SavedState& saved, std::span<const Transfer> tables) {
  for (const SavedState* state = &saved; state != nullptr && !tables.empty(); state = state->base()) {
    const std::optional<Manifest>& manifest = state->manifest();
    if (!manifest || !manifest->checkpoint) return false;
    for (const Transfer& table : tables) {
      const auto file = manifest->files.find(table.source.file);
      if (file == manifest->files.end() || file->second.variables.size() != 1) return false;
      if (file->second.variables.front().content != SnapshotKind::kDelta) return false;
    }
    if (!id.empty() && manifest->checkpoint->base_id == id) return true;
  }
  return false;
}

TableDelta::TableDelta(const std::string& id, SavedState& saved, std::vector<Transfer> tables, const Scope& scope,
                       size_t most_bytes) {
  for (Transfer& table : tables) {
    table.after = id;
    changes_.push_back({scope.find(table.name)});
  }
  Collector collector(changes_, most_bytes);
  saved.restore(collector, tables);
}

void TableDelta::apply() {
  for (Change& change : changes_) {
    for (std::vector<std::byte>& block : change.blocks) {
      HashTable::in(*change.table).apply(TableBlock(block));
      block = std::vector<std::byte>();
    }
  }
}

}  // namespace oarlock::serving
