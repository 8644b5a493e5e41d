// The product of float matrices of which one is largely zeros, as a ReLU layer's output and its gradient are.
#pragma once

#include "framework/product_parts.h"

namespace oarlock::product {

// Sets `out` to a * b, unless a dense product would be faster: then it returns false. `memory` is for its own use.
bool multiply_if_sparse(float* out, const Matrix<float>& a, const Matrix<float>& b, int threads, Tensor& memory);

}  // namespace oarlock::product
