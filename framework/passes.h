// From a program to the ops that a plan runs.
#pragma once

#include "framework/graph.h"

namespace oarlock {

// Lowers gradient ops, drops what is not needed, and fuses.
Graph run_passes(const Block& block, const Names& feeds, const Names& fetches);

}  // namespace oarlock
