// What an update must pass before it takes the place of a model that works. Each throws Error that says why not.
#pragma once

#include "inference/model.h"

namespace oarlock::serving {

void run_on_zeros(const inference::Model& model);  // On one sample.
void require_no_nan(const Program& program, const Scope& weights);

// The same clients must be able to go on: the inputs keep their names, types and ranks, and the outputs their types. If
// the old model runs on a sample of zeros, so must the new one, which also warms it up.
void require_replaces(const inference::Model& old_model, const inference::Model& new_model);

}  // namespace oarlock::serving
