// A saved model's program, checked, and what can be read off it without the weights.
#pragma once

#include "inference/value.h"

namespace oarlock::inference {

struct ModelProgram {
  // Throws Error unless the bytes are an inference model that threads can share: one that changes no weight and talks
  // to no server.
  explicit ModelProgram(std::string_view bytes);

  Program program;
  std::vector<Port> inputs;  // Under the names of their variables.
  std::vector<Port> outputs;
  std::vector<VarDesc> weights;  // The persistables that it reads.
  Names combined_order;          // All that a combined file holds, in its order.
};

Names names_of(std::span<const Port> ports);

}  // namespace oarlock::inference
