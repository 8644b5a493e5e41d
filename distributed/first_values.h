// Gives a server's parts of a job's variables their first values, the same on any number of servers.
#pragma once

#include <functional>

#include "distributed/job.h"
#include "distributed/memory_limit.h"
#include "framework/scope.h"

namespace oarlock {

// Each part is what running the startup program in this scope would have given. A large variable with an ordinary
// initializer is never made whole.
void make_first_values(const Job& job, int server, const Program& startup, const MemoryLimit& limit, Scope& scope);

// Overwrites them from a saved folder, or from the newest whole checkpoint of a root. `on_growth` is called after each
// block of a hash table, and may throw. Returns the save's manifest, which lists no files if it has none.
std::string load_first_values(const Job& job, int server, const std::string& folder, Scope& scope,
                              const std::function<void()>& on_growth);

// Throws if that load would find nothing, so that a server can say so before any trainer comes.
void check_loadable(const std::string& folder);

}  // namespace oarlock
