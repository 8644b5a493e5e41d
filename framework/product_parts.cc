#include "framework/product_parts.h"

namespace oarlock::product {
namespace {

void transpose_eight(float* to, int64_t to_stride, const float* from, int64_t from_stride) {
  Eight a[8];
  Eight b[8];
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    const Eight one = load(from + i * from_stride);
    const Eight two = load(from + (i + 1) * from_stride);
    a[i] = __builtin_shufflevector(one, two, 0, 8, 1, 9, 4, 12, 5, 13);
    a[i + 1] = __builtin_shufflevector(one, two, 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const int first = i / 2 * 4 + i % 2;
    b[2 * i] = __builtin_shufflevector(a[first], a[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    b[2 * i + 1] = __builtin_shufflevector(a[first], a[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const Eight low = __builtin_shufflevector(b[i], b[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    const Eight high = __builtin_shufflevector(b[i], b[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    std::memcpy(to + i * to_stride, &low, sizeof(low));
    std::memcpy(to + (i + 4) * to_stride, &high, sizeof(high));
  }
}

}  // namespace

void copy_block(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                bool transpose) {
  if (!transpose) {
    constexpr int64_t kAhead = 8;  // The processor does not foresee short rows that lie far apart.
    for (int64_t i = 0; i < rows; ++i) {
      if (i + kAhead < rows) Cpu::prefetch(from + (i + kAhead) * from_stride, columns * int64_t{sizeof(float)});
      Cpu::copy_row(to + i * to_stride, from + i * from_stride, columns);
    }
    return;
  }
  for (int64_t i = 0; i + 8 <= rows; i += 8) {
    for (int64_t j = 0; j + 8 <= columns; j += 8) {
      transpose_eight(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride);
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < rows / 8 * 8 ? columns / 8 * 8 : 0; j < columns; ++j) {
      to[j * to_stride + i] = from[i * from_stride + j];
    }
  }
}

}  // namespace oarlock::product
