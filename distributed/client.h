// A trainer's side of a job.
#pragma once

#include <map>

#include "distributed/client_options.h"
#include "distributed/job.h"
#include "framework/scope.h"
#include "framework/state.h"
#include "framework/table_client.h"

namespace oarlock {

class RemoteTable;

// What the last applied push of each thread carried: by rank, then by replica.
using Positions = std::map<int, std::map<int, std::string>>;

// Begins to join the job when it is made. Thread-safe, except that `start` and `finish` must be called between steps.
class Client : public TableClient {
 public:
  explicit Client(ClientOptions options);
  ~Client() override;

  // Waits for the servers. Every other call does so too.
  void join();
  // Defines the job, or checks that it is the one defined, and fills the scope with what the trainer reads whole. The
  // scope must outlive the training. In geo mode, changes are traded every `geo_steps` steps.
  // Returns the manifest of the save that the servers started from; empty if they did not.
  std::string start(const Program& main, const Program& startup, Mode mode, int64_t geo_steps, Scope& scope);
  const Job& job() const;
  // True if this process took the place of a lost trainer in a running job.
  bool rejoined() const;
  // Counts this trainer's collective calls, loads and edits of hash tables: what it cannot repeat without the others.
  int64_t joint_calls() const;

  int rank() const override;
  int trainers() const override;
  bool in_lockstep() const override;
  void pull(int replica, std::span<const Lookup> lookups, bool training) override;
  void push(int replica, std::span<Variable* const> values) override;
  void hold_pushes(int replica, bool hold) override;
  void set_position(int replica, std::string position) override;
  void end_pass() override;
  Gathered all_gather(const std::string& tag, const std::string& value) override;
  Gathered all_to_all(const std::string& tag, const std::vector<std::string>& value_for_each) override;

  // What the servers hold. Its snapshots and restores must not outlive the client.
  StateHolder& holder();
  RemoteTable hash_table(const std::string& name);
  Positions positions();
  Positions cut_positions() const;  // As of this client's latest snapshot.
  // Says how many passes this trainer has ended. While another is still in an earlier one, returns a count of updates.
  std::optional<int64_t> report_passes(int64_t ended);

  // Sends what geo mode has kept back, and brings the scope's copies up to date.
  void catch_up();
  // Tells the servers that this trainer is done. It does not touch the scope, and does nothing the second time.
  void finish();
  // Tells them that it has failed: `reason` follows its name, as in "exited with status 1".
  void leave(const std::string& reason);
  bool is_forked() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace oarlock
