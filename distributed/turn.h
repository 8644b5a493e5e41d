// Saves and loads take turns. Each begins with a cut that is the same on every server: all of them freeze and say which
// pushes they have dealt with, then each catches up with the furthest, and only then takes its snapshot or loads.
#pragma once

#include <mutex>

#include "distributed/shard.h"

namespace oarlock {

// A lane of one process.
using LaneKey = std::pair<uint64_t, int>;
inline LaneKey lane_of(const wire::Request& request) { return {request.incarnation(), request.lane()}; }
using Marks = std::map<LaneKey, int64_t>;

// A snapshot that a trainer is reading. Thread-safe, because an update may be waiting for this very reader.
class OpenSnapshot {
 public:
  // `entries` gives, for each variable that the reader named, its place in the snapshot if it has one.
  void open(LaneKey reader, std::unique_ptr<Snapshot> snapshot, std::vector<std::optional<size_t>> entries);
  Reply read(const wire::Request& request);
  void close(LaneKey reader, bool saved);
  // Whoever reads it, if no incarnation is given; and then for good.
  void abandon(std::optional<uint64_t> incarnation);

 private:
  std::mutex mutex_;
  LaneKey reader_;
  std::unique_ptr<Snapshot> snapshot_;
  std::vector<std::optional<size_t>> entries_;
  bool ended_ = false;
};

class Turn {
 public:
  Turn(Shard& shard, int server, OpenSnapshot& snapshot) : shard_(shard), server_(server), snapshot_(snapshot) {}

  bool is_loading() const { return phase_ == Phase::kLoading; }
  // True if pushes and edits must wait, all but those that the cut needs.
  bool is_frozen() const { return phase_ == Phase::kFrozen || is_loading(); }
  bool needs(const wire::Request& change) const;

  // These give nothing if the request must wait.
  std::optional<Reply> freeze(const wire::Request& request, const Marks& marks);
  std::optional<Reply> cut(const wire::Request& request, const Marks& marks, const std::set<uint64_t>& gone);
  void write(const Request& request);

  enum class Outcome { kNothing, kSaved, kLoaded };
  Outcome release(const wire::Request& request);
  void forget(uint64_t incarnation);

 private:
  enum class Phase { kFree, kFrozen, kReading, kLoading };

  void require_owner(const wire::Request& request, Phase phase) const;
  Outcome end(const wire::Release& release);

  Shard& shard_;
  int server_;
  OpenSnapshot& snapshot_;
  Phase phase_ = Phase::kFree;
  LaneKey owner_;
  Marks targets_;
  std::vector<int> variables_;
  std::vector<std::optional<size_t>> entries_;
  std::unique_ptr<Restore> restore_;
};

}  // namespace oarlock
