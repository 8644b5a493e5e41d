// One server's share of the model: ordinary tensors and hash tables in a scope, updated by the program's own optimizer
// ops.
#pragma once

#include <optional>
#include <set>

#include "distributed/job.h"
#include "distributed/memory_limit.h"
#include "distributed/message.h"
#include "framework/executor.h"
#include "framework/state.h"

namespace oarlock {

class HashTable;

// For one thread at a time. Only its snapshots may be read from another.
class Shard {
 public:
  struct Options {
    int server = 0;
    int servers = 1;
    std::string load_from;
    size_t memory_limit = 0;
  };
  Shard(const wire::Start& start, const Options& options);

  const Job& job() const { return job_; }
  const JobVariable& variable(int number) const;         // Throws if there is none.
  const std::string& origin() const { return origin_; }  // The manifest of the save that it started from, if any.
  int64_t version() const { return version_; }
  int64_t generation() const { return generation_; }
  ModelSize size() const;
  void require_fits() const { limit_.require_fits(size()); }

  Reply query(const wire::Query& query) const;
  Reply edit(const Request& request);
  void read_rows(const Request& pull, Reply& reply);
  // Stamps a reply, and adds what a trainer whose copies stand at `known` lacks.
  void add_mirrors(const wire::Stamp& known, Reply& reply);

  void check(const Request& push) const;
  // One update, with the mean of the pushes.
  void update(std::span<const Request* const> pushes);

  std::unique_ptr<Snapshot> snapshot(const Names& names, SnapshotKind kind);
  std::unique_ptr<Restore> restore(const std::vector<StateEntry>& parts);
  // Ends a load that wrote what these digests stand for. Returns false if it only repeated
  // an earlier one, as when every trainer runs the same script: then gradients under way stay good.
  bool count_load(const std::map<int, uint64_t>& digests);
  // Nothing is read or updated until these variables have been loaded again.
  void count_failed_load(const std::vector<int>& variables);

 private:
  void require_whole() const;
  HashTable* hash_table(int number) const;  // Null if other servers have all of it.
  void begin_generation();
  Bytes mirrors(Mirror occasion, int64_t since);

  Job job_;
  int server_;
  MemoryLimit limit_;
  Scope scope_;
  std::string origin_;
  std::map<const JobVariable*, std::shared_ptr<HashTable>> hash_tables_;
  std::optional<Runner> runner_;
  std::vector<Variable*> feeds_;
  int64_t version_ = 1;
  int64_t generation_ = 1;
  std::optional<Bytes> latest_mirrors_;                     // All the trainers of a step get the same bytes.
  std::map<std::string, std::vector<int64_t>> changed_at_;  // In geo mode, the version of each row of each table.
  std::map<int, uint64_t> loaded_;                          // The digests of the loads since the last update.
  std::set<int> damaged_;
  std::vector<int64_t> ids_;
};

}  // namespace oarlock
