// The state of a trainer, which is partly on its servers.
#pragma once

#include "framework/state.h"

namespace oarlock {

// What `first` holds is there, and all else is in `rest`.
class JoinedState : public StateHolder {
 public:
  JoinedState(StateHolder& first, StateHolder& rest) : first_(first), rest_(rest) {}

  bool holds(const std::string& name) const override { return first_.holds(name) || rest_.holds(name); }
  std::unique_ptr<Snapshot> snapshot(const Names& names, SnapshotKind kind) override;
  std::unique_ptr<Restore> restore(const std::vector<StateEntry>& entries) override;

 private:
  StateHolder& first_;
  StateHolder& rest_;
};

}  // namespace oarlock
