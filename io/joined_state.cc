#include "io/joined_state.h"

#include <array>

namespace oarlock {
namespace {

// Which of the two holders has an entry, and its place among that one's.
struct Route {
  size_t holder;
  size_t entry;
};

class JoinedSnapshot : public Snapshot {
 public:
  JoinedSnapshot(std::array<std::unique_ptr<Snapshot>, 2> parts, std::vector<Route> routes)
      : parts_(std::move(parts)), routes_(std::move(routes)) {
    for (const Route& route : routes_) entries_.push_back(parts_[route.holder]->entries()[route.entry]);
  }

  const std::vector<StateEntry>& entries() const override { return entries_; }
  std::span<const std::byte> next(size_t entry) override {
    return parts_[routes_[entry].holder]->next(routes_[entry].entry);
  }
  void mark_saved() override {
    for (const auto& part : parts_) {
      if (part) part->mark_saved();
    }
  }

 private:
  std::array<std::unique_ptr<Snapshot>, 2> parts_;
  std::vector<Route> routes_;
  std::vector<StateEntry> entries_;
};

class JoinedRestore : public Restore {
 public:
  JoinedRestore(std::array<std::unique_ptr<Restore>, 2> parts, std::vector<Route> routes)
      : parts_(std::move(parts)), routes_(std::move(routes)) {}

  void write(size_t entry, uint64_t offset, std::span<const std::byte> bytes) override {
    parts_[routes_[entry].holder]->write(routes_[entry].entry, offset, bytes);
  }
  std::span<std::byte> memory_for(size_t entry, uint64_t offset, size_t size) override {
    return parts_[routes_[entry].holder]->memory_for(routes_[entry].entry, offset, size);
  }
  void apply_block(size_t entry, std::span<const std::byte> block) override {
    parts_[routes_[entry].holder]->apply_block(routes_[entry].entry, block);
  }
  void finish() override {
    for (const auto& part : parts_) {
      if (part) part->finish();
    }
  }

 private:
  std::array<std::unique_ptr<Restore>, 2> parts_;
  std::vector<Route> routes_;
};

}  // namespace

std::unique_ptr<Snapshot> JoinedState::snapshot(const Names& names, SnapshotKind kind) {
  std::array<Names, 2> split;
  std::vector<Route> routes;
  for (const std::string& name : names) {
    const size_t holder = first_.holds(name) ? 0 : 1;
    routes.push_back({holder, split[holder].size()});
    split[holder].push_back(name);
  }
  std::array<std::unique_ptr<Snapshot>, 2> parts;
  if (!split[0].empty()) parts[0] = first_.snapshot(split[0], kind);
  parts[1] = rest_.snapshot(split[1], kind);
  return std::make_unique<JoinedSnapshot>(std::move(parts), std::move(routes));
}

std::unique_ptr<Restore> JoinedState::restore(const std::vector<StateEntry>& entries) {
  std::array<std::vector<StateEntry>, 2> split;
  std::vector<Route> routes;
  for (const StateEntry& entry : entries) {
    const size_t holder = first_.holds(entry.name) ? 0 : 1;
    routes.push_back({holder, split[holder].size()});
    split[holder].push_back(entry);
  }
  std::array<std::unique_ptr<Restore>, 2> parts;
  if (!split[0].empty()) parts[0] = first_.restore(split[0]);
  parts[1] = rest_.restore(split[1]);
  return std::make_unique<JoinedRestore>(std::move(parts), std::move(routes));
}

}  // namespace oarlock
