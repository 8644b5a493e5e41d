// What the servers hold and run, and what travels in a step.
#pragma once

#include <string>
#include <vector>

#include "distributed/layout.h"
#include "framework/program.h"

namespace oarlock {

enum class Mode : int {
  kSync,       // One update a step, with the mean of the trainers' gradients.
  kHalfAsync,  // Trainers step together, and each one's gradients make an update, in order of rank.
  kAsync,      // Each push makes an update as it comes.
  kGeo,        // Trainers train copies of their own, and now and then add their changes to the servers'.
};

Mode mode_from_name(std::string_view name);
inline bool is_lockstep(Mode mode) { return mode == Mode::kSync || mode == Mode::kHalfAsync; }

// When a trainer's scope takes a variable from the servers. Each occasion includes those before it.
enum class Mirror : int {
  kNever,
  kAfterUpdate,
  kAfterLoad,
  kAtStart,  // From then on it is the trainer's own, like AUC counts.
};

struct JobVariable {
  std::string name;
  Meta meta;
  Layout layout;
  Mirror mirror = Mirror::kNever;
  bool is_table = false;                // It is only ever looked up by id.
  std::optional<TableSpec> hash_table;  // Without its seed, which is trainer 0's to give.

  // Trainers hold none of it, and pull the rows of each batch.
  bool is_pulled() const { return is_table && mirror == Mirror::kNever; }
  bool is_held() const { return mirror != Mirror::kAtStart; }
  bool travels(Mirror occasion) const { return mirror != Mirror::kNever && mirror <= occasion; }
};

// Something that trainers compute and an update needs.
struct PushedValue {
  std::string name;
  Meta meta;
  Layout layout;
  // A step takes the mean of gradients, or the sum if they are integers: a hash table's counts. Of anything else, such
  // as a learning rate, it takes the lowest rank's.
  bool is_gradient = false;
};

struct Job {
  Mode mode = Mode::kSync;
  int servers = 1;
  std::vector<JobVariable> variables;
  std::vector<PushedValue> pushed;
  Block update;                    // Its variables are declared whole.
  std::vector<int> update_server;  // For each of its ops: the one server that runs it, or kEveryServer.

  static constexpr int kEveryServer = -1;
  const JobVariable* find(std::string_view name) const;
  // Equal for trainers that agree on all of the above.
  uint64_t digest() const;
};

// The hash table that the startup program makes under this name, if it makes one.
std::optional<TableSpec> find_hash_table(const Block& startup, const std::string& name, uint64_t fallback_seed);

// The update as one server runs it, on its parts.
Program server_program(const Job& job, int server);

inline bool is_update(const OpDesc& op) { return (op.role() & (role::kOptimize | role::kSchedule)) != 0; }
// Trainers run schedules too, so that a script can fetch the learning rate.
inline bool runs_on_trainer(const OpDesc& op) { return (op.role() & role::kOptimize) == 0; }
// The ops that `wanted` picks, and all that must run before them.
std::vector<bool> with_predecessors(const Block& block, std::vector<bool> wanted);

}  // namespace oarlock
