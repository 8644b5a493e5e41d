// The float product that layers run on. Unlike oneDNN's, it allocates nothing in a steady step.
#pragma once

#include "framework/product_parts.h"

namespace oarlock::product {

// out = a * b, where no size is 0. `memory` is for its own use.
void multiply_dense(float* out, const Matrix<float>& a, const Matrix<float>& b, int threads, Tensor& memory);

}  // namespace oarlock::product
