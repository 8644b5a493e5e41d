// The product of float matrices of which one is largely zeros, as a ReLU layer's output and its gradient are.
// Each result is one chain of fused multiply-adds in the order of k, so its bits depend neither on threads nor on the
// width of the processor's vectors.
#pragma once

#include "framework/cpu.h"

namespace oarlock {

// Sets `out` to a * b, unless a dense product would be faster: then it returns false. `memory` is for its own use.
bool multiply_if_sparse(float* out, const Matrix<float>& a, const Matrix<float>& b, int threads, Tensor& memory);

}  // namespace oarlock
