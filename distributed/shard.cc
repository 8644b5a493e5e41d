#include "distributed/shard.h"

#include "distributed/first_values.h"
#include "distributed/geo.h"
#include "distributed/gradients.h"
#include "distributed/partition.h"
#include "distributed/table_calls.h"
#include "distributed/transport.h"
#include "framework/cpu.h"
#include "io/scope_state.h"

namespace oarlock {
namespace {

constexpr size_t kPrefetchAhead = 32;  // Rows.

void gather_rows(const Tensor& table, size_t row_bytes, std::span<const int64_t> rows, Bytes& payload) {
  const std::byte* first = table.bytes().data();
  std::byte* out = payload.allocate(rows.size() * row_bytes);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + kPrefetchAhead < rows.size()) {
      Cpu::prefetch(first + rows[i + kPrefetchAhead] * row_bytes, static_cast<int64_t>(row_bytes));
    }
    out = std::copy_n(first + rows[i] * row_bytes, row_bytes, out);
  }
}

}  // namespace

Shard::Shard(const wire::Start& start, const Options& options)
    : server_(options.server), limit_(options.server, options.memory_limit) {
  require(start.mode() >= 0 && start.mode() <= static_cast<int>(Mode::kGeo), "there is no mode {}", start.mode());
  const Program startup = parse_program(start.startup_program());
  job_ = partition(parse_program(start.main_program()), startup, static_cast<Mode>(start.mode()), options.servers);
  require_fits();

  scope_.set_progress({.seed = start.seed()});
  make_first_values(job_, server_, startup, limit_, scope_);
  for (const JobVariable& variable : job_.variables) {
    if (!variable.hash_table || !variable.layout.is_on(server_)) continue;
    hash_tables_[&variable] = HashTable::in(scope_.var(variable.name)).shared_from_this();
  }
  if (!options.load_from.empty())
    origin_ = load_first_values(job_, server_, options.load_from, scope_, [this] { require_fits(); });

  Names fed;
  for (const PushedValue& value : job_.pushed) {
    if (value.layout.is_on(server_)) fed.push_back(value.name);
  }
  runner_.emplace(compile(server_program(job_, server_), fed, {}), scope_, RunnerOptions{.threads = default_threads()});
  for (size_t i = 0; i < fed.size(); ++i) feeds_.push_back(&runner_->feed(i));
  for (const JobVariable& variable : job_.variables) {
    if (variable.is_table && variable.mirror == Mirror::kAfterUpdate && variable.layout.is_on(server_)) {
      changed_at_[variable.name].resize(static_cast<size_t>(variable.layout.rows_on(server_)));
    }
  }
}

const JobVariable& Shard::variable(int number) const {
  require(number >= 0 && number < std::ssize(job_.variables), "the job has no variable number {}", number);
  return job_.variables[number];
}

ModelSize Shard::size() const {
  ModelSize size;
  for (const JobVariable& variable : job_.variables) size.bytes += variable.layout.bytes_on(server_);
  for (const auto& [variable, table] : hash_tables_) {
    size.bytes += table->bytes();
    size.table_rows += table->size();
  }
  return size;
}

HashTable* Shard::hash_table(int number) const {
  const JobVariable& table = variable(number);
  require(table.hash_table.has_value(), "{} is not a hash table", table.name);
  require_whole();
  const auto found = hash_tables_.find(&table);
  return found != hash_tables_.end() ? found->second.get() : nullptr;
}

Reply Shard::query(const wire::Query& query) const {
  const HashTable* table = hash_table(query.table());
  return table != nullptr ? query_table(*table, query) : Reply{};
}

Reply Shard::edit(const Request& request) {
  const wire::Edit& edit = request.header.edit();
  HashTable* table = hash_table(edit.table());
  loaded_.clear();
  if (table == nullptr) return {};
  if (edit.assign() > 0) limit_.require_room(size());
  return edit_table(*table, variable(edit.table()).layout, server_, request);
}

void Shard::require_whole() const {
  require(damaged_.empty(), "a load failed halfway; load {} again before training or saving",
          damaged_.empty() ? "" : job_.variables[*damaged_.begin()].name);
}

void Shard::read_rows(const Request& pull, Reply& reply) {
  require_whole();
  const wire::Pull& wanted = pull.header.pull();
  require(wanted.tables_size() == wanted.counts_size() && wanted.tables_size() == wanted.testing_size(),
          "a pull is malformed");
  // Before a step, not within it, so that the servers stay in step and the script can still save or shrink.
  if (wanted.training() && !hash_tables_.empty()) limit_.require_room(size());
  BytesReader reader(pull.payload);
  for (int i = 0; i < wanted.tables_size(); ++i) {
    const JobVariable& table = variable(wanted.tables(i));
    require(table.is_table && table.layout.is_on(server_), "{} is not a table of this server", table.name);
    reader.read(ids_, wanted.counts(i));
    const size_t row_bytes = table.layout.row_bytes();
    require(ids_.size() <= (kMostMessageBytes - reply.payload.size()) / std::max<size_t>(row_bytes, 1),
            "a batch needs more than {} MiB of rows from one server", kMostMessageBytes >> 20);
    require(table.layout.holds(server_, ids_), "a pull names a row that {} lacks", table.name);
    if (table.hash_table) {
      float* rows = reply.payload.allocate<float>(ids_.size() * row_bytes / sizeof(float));
      hash_tables_.at(&table)->lookup(ids_, rows, !wanted.testing(i));
    } else {
      gather_rows(scope_.var(table.name).tensor(), row_bytes, ids_, reply.payload);
    }
  }
}

void Shard::add_mirrors(const wire::Stamp& known, Reply& reply) {
  if (!damaged_.empty()) return;
  const Mirror occasion = known.generation() == 0             ? Mirror::kAtStart
                          : known.generation() != generation_ ? Mirror::kAfterLoad
                          : known.version() != version_       ? Mirror::kAfterUpdate
                                                              : Mirror::kNever;
  reply.header.mutable_stamp()->set_version(version_);
  reply.header.mutable_stamp()->set_generation(generation_);
  reply.header.set_mirror(static_cast<int>(occasion));
  if (occasion == Mirror::kAfterUpdate && changed_at_.empty()) {
    if (!latest_mirrors_) latest_mirrors_ = mirrors(occasion, 0);
    reply.payload.append(*latest_mirrors_);
  } else {
    reply.payload.append(mirrors(occasion, known.version()));
  }
}

Bytes Shard::mirrors(Mirror occasion, int64_t since) {
  Bytes bytes;
  for (const JobVariable& variable : job_.variables) {
    if (!variable.travels(occasion) || !variable.layout.is_read_from(server_)) continue;
    const Tensor& part = scope_.var(variable.name).tensor();
    if (!variable.is_table || occasion != Mirror::kAfterUpdate) {
      bytes.append_copy(part.bytes());
      continue;
    }
    const std::vector<int64_t>& versions = changed_at_.at(variable.name);
    ids_.clear();
    for (int64_t row = 0; row < std::ssize(versions); ++row) {
      if (versions[row] > since) ids_.push_back(row);
    }
    *bytes.allocate<int64_t>(1) = std::ssize(ids_);
    bytes.append_copy(std::as_bytes(std::span(ids_)));
    gather_rows(part, variable.layout.row_bytes(), ids_, bytes);
  }
  return bytes;
}

void Shard::check(const Request& push) const { check_push(job_, server_, push); }

void Shard::update(std::span<const Request* const> pushes) {
  join_pushes(job_, server_, pushes, feeds_);
  ++version_;
  latest_mirrors_.reset();
  loaded_.clear();
  auto feed = feeds_.begin();
  for (const PushedValue& value : job_.pushed) {
    if (changed_at_.empty() || !value.layout.is_on(server_)) continue;
    const Variable& difference = **feed++;
    if (difference.kind() != VarKind::kRows) continue;
    std::vector<int64_t>& versions = changed_at_.at(geo_parameter(value));
    for (const int64_t row : difference.ids()) versions[row] = version_;
  }
  limit_.run_update(size(), [this] { runner_->run(); });
}

std::unique_ptr<Snapshot> Shard::snapshot(const Names& names, SnapshotKind kind) {
  require_whole();
  return ScopeState(scope_, ScopeState::Tables::kFixed).snapshot(names, kind);
}

std::unique_ptr<Restore> Shard::restore(const std::vector<StateEntry>& parts) {
  return ScopeState(scope_, ScopeState::Tables::kFixed).restore(parts);
}

bool Shard::count_load(const std::map<int, uint64_t>& digests) {
  if (std::ranges::includes(loaded_, digests)) return false;
  for (const auto& [variable, digest] : digests) {
    loaded_[variable] = digest;
    damaged_.erase(variable);
  }
  begin_generation();
  return true;
}

void Shard::count_failed_load(const std::vector<int>& variables) {
  damaged_.insert(variables.begin(), variables.end());
  loaded_.clear();
  begin_generation();
}

void Shard::begin_generation() {
  ++version_;
  ++generation_;
  latest_mirrors_.reset();
}

}  // namespace oarlock
