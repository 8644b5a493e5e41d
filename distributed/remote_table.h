// A hash table on the servers, for a script to read out, fill and shrink. The methods are those of HashTable.
#pragma once

#include "distributed/job.h"
#include "framework/hash_table.h"

namespace oarlock {

class LanePool;

// Thread-safe. It must not outlive the client that gave it.
class RemoteTable {
 public:
  RemoteTable(const Job& job, const std::string& name, LanePool& lanes);

  const TableSpec& spec() const { return *spec_; }
  int64_t size() const;
  void lookup(std::span<const int64_t> ids, float* rows, bool training) const;
  void assign(std::span<const int64_t> ids, const float* rows);
  int64_t shrink(const ShrinkRule& rule);
  int64_t scan(int shard, int64_t position, int64_t limit, std::vector<int64_t>& ids, std::vector<float>& rows) const;

 private:
  const JobVariable& variable() const { return job_.variables[number_]; }
  // Calls visit(some ids, the place of their first float) for runs that fit a message well.
  template <class Visit>
  void in_pieces(std::span<const int64_t> ids, const Visit& visit) const;

  const Job& job_;
  LanePool& lanes_;
  int number_ = 0;
  const TableSpec* spec_ = nullptr;
};

}  // namespace oarlock
