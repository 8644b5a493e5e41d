// Sorting and prefix sums, by CUB.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "framework/cuda/stream.h"

namespace oarlock::cuda {
namespace {

// Given no workspace, CUB only says how much it needs.
template <class Algorithm>
void run_with_workspace(Stream& stream, const char* doing, const Algorithm& algorithm) {
  size_t size = 0;
  check(algorithm(nullptr, size), doing);
  const Temporary<std::byte> workspace(stream, static_cast<int64_t>(size));
  check(algorithm(workspace.data(), size), doing);
}

}  // namespace

void CudaStream::sort(uint64_t* sorted_keys, int32_t* sorted_values, const uint64_t* keys, const int32_t* values,
                      int32_t count, int bits) {
  run_with_workspace(*this, "sort", [&](void* workspace, size_t& size) {
    return cub::DeviceRadixSort::SortPairs(workspace, size, keys, sorted_keys, values, sorted_values, count, 0, bits,
                                           activate());
  });
}

void CudaStream::sum_before(int64_t* sums, const int64_t* terms, int32_t count) {
  run_with_workspace(*this, "compute prefix sums", [&](void* workspace, size_t& size) {
    return cub::DeviceScan::ExclusiveSum(workspace, size, terms, sums, count, activate());
  });
}

}  // namespace oarlock::cuda
