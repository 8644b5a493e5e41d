// The state that a scope holds.
#pragma once

#include "framework/scope.h"
#include "framework/state.h"

namespace oarlock {

// Take a snapshot between steps. Taking it copies nothing: until it is read or dropped, updates set aside the bytes
// that they overwrite, and wait for the reader once that memory is at its cap. So the reader must need no lock that a
// waiting update holds, and must not itself update what it has yet to read. Several snapshots may be open at once, and
// they may outlive this object and the scope.
class ScopeState : public StateHolder {
 public:
  // A restore fills the scope's own hash table, which keeps its rules.
  enum class Tables {
    kReplaceable,  // If there is none, or it cannot take the stored rows, one is made as it was stored.
    kFixed,        // For a server, whose table knows its part. Even a restore that fails leaves it there, empty.
  };

  explicit ScopeState(Scope& scope, Tables tables = Tables::kReplaceable) : scope_(scope), tables_(tables) {}

  bool holds(const std::string& name) const override;
  std::unique_ptr<Snapshot> snapshot(const Names& names, SnapshotKind kind) override;
  std::unique_ptr<Restore> restore(const std::vector<StateEntry>& entries) override;

 private:
  Scope& scope_;
  Tables tables_;
};

}  // namespace oarlock
