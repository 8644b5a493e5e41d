// From a program to the ops that a plan runs.
#pragma once

#include "framework/block_graphs.h"

namespace oarlock {

// Lowers gradient ops, drops what is not needed, and fuses if it may.
void run_passes(BlockGraphs& blocks, const Names& feeds, const Names& fetches, bool may_fuse);

}  // namespace oarlock
