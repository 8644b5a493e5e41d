// Tensors to and from NumPy arrays. Both directions copy.
#pragma once

#include "framework/tensor.h"
#include "python/bindings/module.h"

namespace oarlock::python {

// Takes anything that NumPy can make an array of. uint64 becomes int64, bit for bit, and a scalar gets the shape [1].
// The tensor keeps no offsets.
void copy_from_array(Tensor& tensor, nb::handle array);
nb::object to_array(const Tensor& tensor);

// Lets a save in the background set the old bytes aside. That may wait for its thread, which needs the interpreter.
void prepare_overwrite(Tensor& tensor);

}  // namespace oarlock::python
