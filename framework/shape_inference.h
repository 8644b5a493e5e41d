// Shape rules, applied while a graph is built.
#pragma once

#include "framework/program.h"

namespace oarlock {

// Checks an op against its schema, fills in its defaults, and gives its outputs in `block` their types and shapes,
// declaring those that are new. An error names the op, its inputs and the user's line, and changes nothing.
void infer_op(Block& block, OpDesc& op);
// The same for an op that also sees the variables of the blocks around its own.
void infer_op(Program& program, int block, OpDesc& op);

}  // namespace oarlock
