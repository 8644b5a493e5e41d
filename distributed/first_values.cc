#include "distributed/first_values.h"

#include "distributed/log.h"
#include "framework/executor.h"
#include "framework/hash_table.h"
#include "framework/initializer.h"
#include "framework/op_registry.h"
#include "framework/shape_inference.h"
#include "io/checkpoint_root.h"
#include "io/scope_state.h"

namespace oarlock {
namespace {

std::vector<bool> writers_of(const Block& block, const std::string& name) {
  std::vector<bool> writers;
  for (const auto& op : block.ops) writers.push_back(std::ranges::count(op->output_names(), name) > 0);
  return writers;
}

template <class T>
void fill(const Initializer& initializer, const Layout& layout, int server, Tensor& part) {
  const auto width = static_cast<int64_t>(layout.row_bytes() / sizeof(T));
  T* out = part.mutable_data<T>();
  if (initializer.kind == Initializer::Kind::kConstant) {
    std::fill_n(out, part.count(), initializer.at<T>(0));
    return;
  }
  for (int64_t row = 0, rows = layout.rows_on(server); row < rows; ++row) {
    const int64_t first = (layout.is_copied() ? row : layout.origin({server, row})) * width;
    for (int64_t j = 0; j < width; ++j) *out++ = initializer.at<T>(static_cast<uint64_t>(first + j));
  }
}

// By the ops' own shape rules, since a program may declare any shapes.
double bytes_to_run(Block& block) {
  double bytes = 0;
  for (const auto& op : block.ops) {
    infer_op(block, *op);
    for (const std::string& name : op->output_names()) {
      const Meta& meta = block.var(name).meta;
      bytes += static_cast<double>(std::max<int64_t>(meta.count(), 0)) * static_cast<double>(size_of(meta.dtype));
    }
  }
  return bytes;
}

void make_part(const JobVariable& variable, int server, const Program& startup, uint64_t seed, const MemoryLimit& limit,
               Variable& part) {
  const Block& block = startup.main();
  if (std::optional<TableSpec> spec =
          variable.hash_table ? find_hash_table(block, variable.name, seed) : std::nullopt) {
    const Layout& layout = variable.layout;
    return part.set_resource(std::make_shared<HashTable>(*spec, layout.part_of(server), layout.parts()), variable.meta);
  }
  const std::vector<bool> needed = with_predecessors(block, writers_of(block, variable.name));
  Program maker;
  for (size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    const OpDesc& op = maker.main().append(*block.ops[i]);
    require(!get_op(op.type).traits.effects, "a server will not run the op {} to make {}", op.type, variable.name);
    for (const std::string& name : op.output_names()) maker.main().declare(name) = block.var(name);
  }
  Tensor& tensor = part.dense();
  tensor.reset(variable.layout.part_on(server, variable.meta));
  const auto initializer = maker.main().ops.size() == 1 ? Initializer::of(*maker.main().ops[0], seed) : std::nullopt;
  if (initializer && variable.meta.dtype == DType::kFloat32)
    return fill<float>(*initializer, variable.layout, server, tensor);
  if (initializer && variable.meta.dtype == DType::kFloat64)
    return fill<double>(*initializer, variable.layout, server, tensor);

  limit.require_scratch(bytes_to_run(maker.main()), variable.name);
  Scope scratch;
  scratch.set_progress({.seed = seed});
  Runner runner(compile(maker, {}, {variable.name}), scratch);
  runner.run();
  const Tensor& whole = runner.fetch(0).tensor();
  require(whole.dtype() == variable.meta.dtype && whole.count() == variable.meta.count(),
          "the startup program makes {} as {}, but it is declared {}", variable.name, whole.meta(), variable.meta);
  variable.layout.cut(server, 0, whole.bytes(), [&](size_t, size_t) { return tensor.mutable_bytes().data(); });
}

// Takes whole variables, and keeps one server's parts of them.
class PartRestore : public Restore {
 public:
  PartRestore(const Job& job, int server, Scope& scope, const std::vector<StateEntry>& entries,
              std::function<void()> on_growth)
      : server_(server), on_growth_(std::move(on_growth)) {
    std::vector<StateEntry> parts;
    for (const StateEntry& entry : entries) {
      const Layout& layout = *layouts_.emplace_back(&job.find(entry.name)->layout);
      parts.push_back({entry.name, layout.part_on(server, entry.meta)});
    }
    parts_ = ScopeState(scope, ScopeState::Tables::kFixed).restore(parts);
  }

  void write(size_t entry, uint64_t offset, std::span<const std::byte> bytes) override {
    size_t part_offset = 0;
    share_.clear();
    layouts_[entry]->cut(server_, offset, bytes, [&](size_t first, size_t size) {
      part_offset = first;
      share_.resize(size);
      return share_.data();
    });
    if (!share_.empty()) parts_->write(entry, part_offset, share_);
  }
  void apply_block(size_t entry, std::span<const std::byte> block) override {
    parts_->apply_block(entry, block);
    on_growth_();
  }
  void finish() override { parts_->finish(); }

 private:
  int server_;
  std::function<void()> on_growth_;
  std::vector<const Layout*> layouts_;
  std::unique_ptr<Restore> parts_;
  std::vector<std::byte> share_;
};

class PartHolder : public ScopeState {
 public:
  PartHolder(const Job& job, int server, Scope& scope, std::function<void()> on_growth)
      : ScopeState(scope), job_(job), server_(server), scope_(scope), on_growth_(std::move(on_growth)) {}

  std::unique_ptr<Restore> restore(const std::vector<StateEntry>& entries) override {
    return std::make_unique<PartRestore>(job_, server_, scope_, entries, on_growth_);
  }

 private:
  const Job& job_;
  int server_;
  Scope& scope_;
  std::function<void()> on_growth_;
};

void require_accumulators(SavedState& saved, const std::string& table, const Names& needed) {
  const std::optional<StoredVariable> found = saved.find(table, VarKind::kResource);
  require(!found || needed.empty() || found->record.accumulators == needed,
          "{} holds {} without this optimizer's state, and nothing was loaded. To keep only its weights, use "
          "fleet.load_persistables(..., strict=False)",
          saved.folder(), table);
}

}  // namespace

void make_first_values(const Job& job, int server, const Program& startup, const MemoryLimit& limit, Scope& scope) {
  for (const JobVariable& variable : job.variables) {
    if (variable.layout.is_on(server))
      make_part(variable, server, startup, scope.progress().seed, limit, scope.var(variable.name));
  }
}

std::string load_first_values(const Job& job, int server, const std::string& folder, Scope& scope,
                              const std::function<void()>& on_growth) {
  SavedState saved = open_saved(local_file_system(), folder, log_line);
  std::vector<StateEntry> wanted;
  for (const JobVariable& variable : job.variables) {
    if (!variable.layout.is_on(server)) continue;
    if (variable.hash_table) require_accumulators(saved, variable.name, variable.hash_table->state);
    if (variable.is_held() || saved.find(variable.name)) {
      wanted.push_back({variable.name, variable.meta});
    } else {
      log_line(fmt::format("{} holds no {}, so it keeps the program's first value", folder, variable.name));
    }
  }
  PartHolder holder(job, server, scope, on_growth);
  saved.restore_exactly(holder, wanted);
  log_line(fmt::format("server {} has loaded {}", server, saved.folder()));
  return serialize(saved.manifest().value_or(Manifest()));
}

void check_loadable(const std::string& folder) {
  open_saved(local_file_system(), folder, [](const std::string&) {});
}

}  // namespace oarlock
