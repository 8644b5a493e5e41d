// What the dense and the sparse float product share. In both, each result is one chain of fused multiply-adds in the
// order of k. So its bits depend neither on threads, nor on the width of the processor's vectors, nor on which of the
// two ran, nor on the other rows of the batch.
#pragma once

#include "framework/cpu.h"

namespace oarlock::product {

template <class T, int kLanes>
struct VectorOf {
  using Type [[gnu::vector_size(kLanes * sizeof(T))]] = T;
};
using Eight = VectorOf<float, 8>::Type;
using EightWords = VectorOf<uint32_t, 8>::Type;

inline Eight load(const float* from) {
  Eight values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

inline int64_t blocks(int64_t count, int64_t size) { return (count + size - 1) / size; }
inline int64_t height(const Matrix<float>& x) { return x.transposed ? x.columns : x.rows; }
inline int64_t width(const Matrix<float>& x) { return x.transposed ? x.rows : x.columns; }
inline Matrix<float> flipped(const Matrix<float>& x) { return {x.data, x.rows, x.columns, !x.transposed}; }

// `rows` and `columns` are those of `from`.
void copy_block(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                bool transpose);

}  // namespace oarlock::product
