// A saved model's program, checked, and what can be read off it without the weights.
#pragma once

#include "inference/raw_columns.h"

namespace oarlock::inference {

struct ModelProgram {
  // Throws Error unless the bytes are an inference model that threads can share: one that changes no weight and talks
  // to no server.
  ModelProgram(std::string_view bytes, const std::optional<std::string>& column_rules);

  Program program;
  std::vector<Port> inputs;  // Under the names of their variables.
  std::vector<Port> outputs;
  std::vector<VarDesc> weights;       // The persistables that it reads.
  Names combined_order;               // All that a combined file holds, in its order.
  std::optional<RawColumns> columns;  // If callers give raw values, from which the inputs are made.
};

Names names_of(std::span<const Port> ports);

}  // namespace oarlock::inference
