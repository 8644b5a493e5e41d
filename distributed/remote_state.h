// The servers' state as one snapshot or one restore, streamed through a trainer in bounded pieces.
#pragma once

#include "distributed/job.h"
#include "distributed/lane.h"
#include "framework/state.h"

namespace oarlock {

// `replies` gets each server's answer to the cut.
std::unique_ptr<Snapshot> snapshot_servers(const Job& job, std::shared_ptr<Lane> lane, const Names& names,
                                           SnapshotKind kind, std::vector<Reply>& replies);

// `on_finish` is called once the servers have everything.
std::unique_ptr<Restore> restore_servers(const Job& job, std::shared_ptr<Lane> lane,
                                         const std::vector<StateEntry>& entries, std::function<void()> on_finish);

}  // namespace oarlock
