// How CUDA runs a body. The back end's build includes this before every source.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "framework/gpu/stream.h"

namespace oarlock {
namespace cuda {

void check(cudaError_t status, const char* doing);
// Makes the stream's GPU this thread's current one.
cudaStream_t activate(Stream& stream);

template <class Body>
__global__ void map_kernel(const Failure* guard, int64_t count, const Body body) {
  if (guard != nullptr && guard->check != 0) return;
  const int64_t threads = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += threads) body(i);
}

}  // namespace cuda

template <class Body>
void launch(Stream& stream, int64_t count, const Body& body) {
  constexpr int64_t kThreads = 128;
  constexpr int64_t kMostBlocks = 1 << 16;
  const auto blocks = static_cast<unsigned>(std::min((count + kThreads - 1) / kThreads, kMostBlocks));
  cuda::map_kernel<<<blocks, kThreads, 0, cuda::activate(stream)>>>(stream.guard, count, body);
  cuda::check(cudaGetLastError(), "start a kernel");
}

}  // namespace oarlock
