// What one thread of a GPU does in the primitives of gpu.h.
#pragma once

#include <cstdint>

#include "framework/gpu/stream.h"
#include "framework/host_device.h"

namespace oarlock {

// Ids in runs of equal ones. Within a run they keep their order.
struct SortedIds {
  const int64_t* ids = nullptr;
  const int32_t* positions = nullptr;  // Where each came from.
  int64_t count = 0;

  HOST_DEVICE bool begins_run(int64_t i) const { return i == 0 || ids[i] != ids[i - 1]; }
  HOST_DEVICE int64_t end_of_run(int64_t first) const {
    int64_t inside = first;
    int64_t step = 1;
    for (; inside + step < count && ids[inside + step] == ids[first]; step *= 2) inside += step;
    for (step /= 2; step > 0; step /= 2) {
      if (inside + step < count && ids[inside + step] == ids[first]) inside += step;
    }
    return inside + 1;
  }
  // Adds column j of the run's rows to `sum`, in the order in which the CPU does.
  template <class T>
  HOST_DEVICE T add_run(T sum, int64_t first, const T* rows, int64_t width, int64_t j) const {
    const int64_t end = end_of_run(first);
    for (int64_t i = first; i < end; ++i) sum += rows[positions[i] * width + j];
    return sum;
  }
};

namespace gpu_detail {

// A GPU divides 64 bits many times slower than 32.
HOST_DEVICE inline int64_t divide(int64_t a, int64_t b) {
  return ((a | b) >> 32) == 0 ? static_cast<uint32_t>(a) / static_cast<uint32_t>(b) : a / b;
}

template <class Body>
struct ByRows {
  Body body;
  int64_t columns;
  HOST_DEVICE void operator()(int64_t at) const {
    const int64_t i = divide(at, columns);
    body(i, at - i * columns);
  }
};

template <class T>
struct Fill {
  T* out;
  T value;
  HOST_DEVICE void operator()(int64_t i) const { out[i] = value; }
};

template <class T>
struct Plus {
  HOST_DEVICE T operator()(T a, T b) const { return a + b; }
};

struct Least {
  HOST_DEVICE int64_t operator()(int64_t a, int64_t b) const { return b < a ? b : a; }
};

// Folds [outer, extent, inner] into [outer, lanes, inner]: a lane takes every `lanes`th term.
template <class T, class Term, class Combine>
struct FoldPass {
  T* out;
  int64_t extent;
  int64_t lanes;
  int64_t inner;
  T identity;
  Term term;
  Combine combine;
  HOST_DEVICE void operator()(int64_t at) const {
    const int64_t line = divide(at, inner);
    const int64_t k = divide(line, lanes);
    T total = identity;
    for (int64_t i = line - k * lanes; i < extent; i += lanes) total = combine(total, term(k, i, at - line * inner));
    out[at] = total;
  }
};

template <class Term>
struct RowTerm {
  Term term;
  HOST_DEVICE auto operator()(int64_t k, int64_t i, int64_t /*j*/) const { return term(k, i); }
};

template <class T>
struct StoredTerm {
  const T* terms;
  int64_t extent;
  int64_t inner;
  HOST_DEVICE T operator()(int64_t k, int64_t i, int64_t j) const { return terms[(k * extent + i) * inner + j]; }
};

template <class Test>
struct PlaceIf {
  Test test;
  int64_t otherwise;
  HOST_DEVICE int64_t operator()(int64_t /*line*/, int64_t i) const { return test(i) ? i : otherwise; }
};

template <class T, class Test>
struct ElementProbe {
  const T* values;
  Test test;
  HOST_DEVICE bool is_bad(int64_t i) const { return test(values[i]); }
  HOST_DEVICE T value(int64_t i) const { return values[i]; }
};

template <class T, class Probe>
struct Check {
  Probe probe;
  Failure* failure;
  int64_t number;
  HOST_DEVICE void operator()(int64_t i) const {
    if (!probe.is_bad(i)) return;
    // It leaves one writer. All threads together look at each element once.
    for (int64_t earlier = i - 1; earlier >= 0; --earlier) {
      if (probe.is_bad(earlier)) return;
    }
    failure->position = i;
    *reinterpret_cast<T*>(failure->value) = probe.value(i);
    failure->check = number;
  }
};

}  // namespace gpu_detail
}  // namespace oarlock
