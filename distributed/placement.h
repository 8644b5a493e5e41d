// Chooses the servers for each variable and each op of an update.
#pragma once

#include "distributed/job.h"

namespace oarlock {

// A gradient, its parameter and whatever else its update touches stay together. They are cut by rows if every op
// treats each row by itself. Otherwise they stay whole on one server, so that a norm is summed in the same order on any
// number of servers. What no gradient reaches, such as a schedule, runs on every server.
void place(Job& job);

}  // namespace oarlock
