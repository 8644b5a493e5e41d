// Rewrites of a loaded model that are right only while its weights stay as they are.
#pragma once

#include "framework/program.h"
#include "framework/scope.h"

namespace oarlock::inference {

// Puts one op in place of each convolution of the main block and the ops after it: batch norms, affine_channels and
// biases, which are folded into its filter and bias, then the sum with a shortcut, then an activation. 1x1
// convolutions of aligned proposals move in front of roi_align.
//
// No weight is changed in place, since several ops may share it. Those that no op reads any more are freed. An op that
// is malformed stays as it is, for `compile` to refuse.
void optimize_for_inference(Program& program, Scope& scope, const Names& feeds, const Names& fetches);

}  // namespace oarlock::inference
