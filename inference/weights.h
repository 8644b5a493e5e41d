// A model's weights, from an export or a checkpoint.
#pragma once

#include "framework/scope.h"
#include "inference/model_program.h"
#include "io/saved_state.h"

namespace oarlock::inference {

// Where each of the program's weights is stored, in their order. `combined` names the file that holds all tensors, or
// is empty. Throws IoError if a weight is missing or is not as the program declares it.
std::vector<Transfer> find_weights(const ModelProgram& program, SavedState& saved, const std::string& combined);

// About how much memory they take once they are loaded.
size_t bytes_needed(std::span<const Transfer> weights);

// Hash tables come without optimizer state.
std::unique_ptr<Scope> load_weights(SavedState& saved, const std::vector<Transfer>& weights);

}  // namespace oarlock::inference
