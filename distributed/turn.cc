#include "distributed/turn.h"

namespace oarlock {
namespace {

size_t entry_at(const std::vector<std::optional<size_t>>& entries, int place) {
  const std::optional<size_t> entry = place >= 0 && place < std::ssize(entries) ? entries[place] : std::nullopt;
  if (!entry) fail("this server has no part of entry {}", place);
  return *entry;
}

}  // namespace

void OpenSnapshot::open(LaneKey reader, std::unique_ptr<Snapshot> snapshot,
                        std::vector<std::optional<size_t>> entries) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  reader_ = reader;
  snapshot_ = std::move(snapshot);
  entries_ = std::move(entries);
}

Reply OpenSnapshot::read(const wire::Request& request) {
  const std::lock_guard lock(mutex_);
  require(snapshot_ && reader_ == lane_of(request), "this trainer has no snapshot to read");
  Reply reply;
  reply.payload.append_copy(snapshot_->next(entry_at(entries_, request.read().entry())));
  return reply;
}

void OpenSnapshot::close(LaneKey reader, bool saved) {
  const std::lock_guard lock(mutex_);
  if (!snapshot_ || reader_ != reader) return;
  const std::unique_ptr<Snapshot> closing = std::move(snapshot_);
  if (saved) closing->mark_saved();
}

void OpenSnapshot::abandon(std::optional<uint64_t> incarnation) {
  const std::lock_guard lock(mutex_);
  ended_ |= !incarnation;
  if (incarnation.value_or(reader_.first) == reader_.first) snapshot_.reset();
}

bool Turn::needs(const wire::Request& change) const {
  const auto target = targets_.find(lane_of(change));
  return phase_ == Phase::kFrozen && target != targets_.end() && change.number() <= target->second;
}

void Turn::require_owner(const wire::Request& request, Phase phase) const {
  require(phase_ == phase && owner_ == lane_of(request), "it is not this trainer's turn to save or load");
}

std::optional<Reply> Turn::freeze(const wire::Request& request, const Marks& marks) {
  if (phase_ != Phase::kFree) return std::nullopt;
  phase_ = Phase::kFrozen;
  owner_ = lane_of(request);
  targets_.clear();
  Reply reply;
  for (const auto& [lane, number] : marks) {
    wire::Mark& mark = *reply.header.add_marks();
    mark.set_incarnation(lane.first);
    mark.set_lane(lane.second);
    mark.set_number(number);
  }
  return reply;
}

std::optional<Reply> Turn::cut(const wire::Request& request, const Marks& marks, const std::set<uint64_t>& gone) {
  require_owner(request, Phase::kFrozen);
  const wire::Cut& cut = request.cut();
  bool caught_up = true;
  for (const wire::Mark& mark : cut.marks()) {
    const LaneKey lane{mark.incarnation(), mark.lane()};
    targets_[lane] = mark.number();
    const auto reached = marks.find(lane);
    caught_up &= gone.contains(lane.first) || (reached != marks.end() && reached->second >= mark.number());
  }
  if (!caught_up) return std::nullopt;

  require(cut.variables_size() <= std::ssize(shard_.job().variables), "a cut names a variable twice");
  variables_.assign(cut.variables().begin(), cut.variables().end());
  entries_.clear();
  Names names;
  std::vector<StateEntry> parts;
  for (const int number : variables_) {
    const JobVariable& variable = shard_.variable(number);
    const bool takes_part = cut.load() ? variable.layout.is_on(server_) : variable.layout.is_read_from(server_);
    entries_.push_back(takes_part ? std::optional(names.size()) : std::nullopt);
    if (!takes_part) continue;
    names.push_back(variable.name);
    parts.push_back({variable.name, variable.layout.part_on(server_, variable.meta)});
  }
  Reply reply;
  if (cut.load()) {
    restore_ = shard_.restore(parts);
    phase_ = Phase::kLoading;
    return reply;
  }
  require(cut.snapshot_kind() >= 0 && cut.snapshot_kind() <= static_cast<int>(SnapshotKind::kWeights),
          "there is no such kind of snapshot");
  std::unique_ptr<Snapshot> snapshot = shard_.snapshot(names, static_cast<SnapshotKind>(cut.snapshot_kind()));
  for (const std::optional<size_t>& entry : entries_) {
    reply.header.add_row_counts(entry ? snapshot->entries()[*entry].row_count : 0);
  }
  snapshot_.open(owner_, std::move(snapshot), entries_);
  phase_ = Phase::kReading;
  return reply;
}

void Turn::write(const Request& request) {
  require_owner(request.header, Phase::kLoading);
  const wire::Piece& piece = request.header.write();
  const size_t entry = entry_at(entries_, piece.entry());
  const JobVariable& variable = shard_.variable(variables_[piece.entry()]);
  std::vector<std::byte> bytes;
  BytesReader(request.payload).read(bytes, static_cast<int64_t>(request.payload.size()));
  if (variable.hash_table) {
    restore_->apply_block(entry, bytes);
    return shard_.require_fits();
  }
  const size_t size = variable.layout.bytes_on(server_);
  require(piece.offset() <= size && bytes.size() <= size - piece.offset(), "a write goes past the end of {}",
          variable.name);
  restore_->write(entry, piece.offset(), bytes);
}

Turn::Outcome Turn::release(const wire::Request& request) {
  return phase_ != Phase::kFree && owner_ == lane_of(request) ? end(request.release()) : Outcome::kNothing;
}

void Turn::forget(uint64_t incarnation) {
  if (phase_ != Phase::kFree && owner_.first == incarnation) end({});
}

Turn::Outcome Turn::end(const wire::Release& release) {
  const Phase phase = std::exchange(phase_, Phase::kFree);
  snapshot_.close(owner_, release.complete());
  if (phase != Phase::kLoading)
    return phase == Phase::kReading && release.complete() ? Outcome::kSaved : Outcome::kNothing;
  const std::unique_ptr<Restore> restore = std::move(restore_);
  if (!release.complete() || release.digests_size() != std::ssize(variables_)) {
    shard_.count_failed_load(variables_);
    return Outcome::kNothing;
  }
  restore->finish();
  std::map<int, uint64_t> digests;
  for (int i = 0; i < release.digests_size(); ++i) digests[variables_[i]] = release.digests(i);
  return shard_.count_load(digests) ? Outcome::kLoaded : Outcome::kNothing;
}

}  // namespace oarlock
