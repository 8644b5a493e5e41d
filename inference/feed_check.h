// Holds a caller's inputs against a model's.
#pragma once

#include "inference/value.h"

namespace oarlock::inference {

// Puts the values in the order of the ports. Values without names are taken to be in it. Throws BadInput if one is
// missing, unknown or given twice.
std::vector<Value> in_order(std::span<const Port> ports, std::vector<Value> values);

// Gives a flat array the shape of the port. Throws BadInput unless there is exactly one way.
void unflatten(const Port& port, Tensor& tensor);

// Throws BadInput, with the name, what came and what is expected, unless the value has the port's type, rank, sizes,
// sequence offsets and range of ids. A flat array is reshaped if the port leaves one way to do it.
Tensor checked_feed(const Port& port, Value value);

}  // namespace oarlock::inference
