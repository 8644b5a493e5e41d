// The device seam for a GPU: the primitives of cpu.h, which says what they mean, written once over a Stream. They queue
// their work and return. None uses atomics, and how sums are cut follows from sizes alone, so results repeat.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "framework/cpu.h"
#include "framework/gpu/bodies.h"
#include "framework/gpu/stream.h"
#include "framework/program.h"

namespace oarlock {

// A failed check of an earlier op. It names that op already.
class LateError : public Error {
 public:
  explicit LateError(const Error& cause) : Error(cause) {}
};

// One runner's use of a stream. Hold the stream's turn, and set its guard, around calls of the primitives.
class Gpu {
 public:
  static constexpr bool kIsGpu = true;

  explicit Gpu(Stream& stream);
  Stream& stream() const { return stream_; }
  const Failure* guard() const { return failure_.data(); }

  template <class Body>
  void map(int64_t count, const Body& body, int64_t /*cost*/ = 1) {
    if (count > 0) launch(stream_, count, body);
  }

  template <class Body>
  void map_2d(int64_t rows, int64_t columns, const Body& body) {
    if (rows > 0) map(rows * columns, gpu_detail::ByRows<Body>{body, columns});
  }

  // The terms are not combined from left to right, so `combine` must not care about the order of its operands.
  template <class T, class Term, class Combine>
  void reduce(T* out, int64_t count, int64_t extent, T identity, const Term& term, const Combine& combine) {
    fold(out, count, extent, 1, identity, gpu_detail::RowTerm<Term>{term}, combine);
  }

  template <class T, class Term>
  void sum_rows(T* out, int64_t count, int64_t extent, const Term& term) {
    reduce(out, count, extent, T{0}, term, gpu_detail::Plus<T>());
  }

  template <class T, class Term>
  void sum_columns(T* out, int64_t batches, int64_t rows, int64_t columns, const Term& term) {
    fold(out, batches, rows, columns, T{0}, term, gpu_detail::Plus<T>());
  }

  template <class T>
  void fill(T* out, int64_t count, T value) {
    map(count, gpu_detail::Fill<T>{out, value});
  }

  template <class T>
  void copy(T* out, const T* in, int64_t count) {
    if (count > 0 && out != in) stream_.copy(out, in, static_cast<size_t>(count) * sizeof(T));
  }

  template <class T>
  void apply(Function function, T* out, const T* in, int64_t count);

  template <class T>
  void matmul(T* out, const Matrix<T>& a, const Matrix<T>& b, T alpha = 1, T beta = 0, const ProductBatch& batch = {});

  template <class T>
  void gather_rows(T* out, int64_t out_stride, const T* table, int64_t height, int64_t width,
                   std::span<const int64_t> ids, const int64_t* padding = nullptr);

  template <class T>
  void scatter_add_rows(T* table, int64_t height, int64_t width, std::span<const int64_t> ids, const T* rows);

  // These two wait, since the host must learn how many ids differ.
  using Groups = Cpu::Groups;
  Groups group(std::span<const int64_t> ids, int64_t bound = kUnknown);
  template <class T>
  void merge_rows(Variable& merged, const Variable& rows);

  // Brings equal ids together without waiting. They must lie below `bound`, if that is given. The result is valid until
  // the next call of this or of the three above.
  SortedIds sort(std::span<const int64_t> ids, int64_t bound = kUnknown);

  template <class Body>
  HOST_DEVICE static void for_each_piece(int64_t width, const Body& body) {
    for (int64_t j = 0; j < width; ++j) body(j, std::integral_constant<int, 1>());
  }
  template <class T>
  HOST_DEVICE static void copy_row(T* to, const T* from, int64_t width) {
    for (int64_t j = 0; j < width; ++j) to[j] = from[j];
  }
  template <class T>
  HOST_DEVICE static void add_row(T* sum, const T* row, int64_t width) {
    for (int64_t j = 0; j < width; ++j) sum[j] += row[j];
  }
  HOST_DEVICE static void prefetch(const void* /*address*/, int64_t /*size*/) {}

  // Looks for the least i below `count` at which `probe.is_bad(i)` holds. If there is one, no later kernel runs, and
  // `settle` calls refuse(i, probe.value(i)), which throws.
  template <class T, class Probe, class Refuse>
  void check(int64_t count, const Probe& probe, const Refuse& refuse) {
    static_assert(sizeof(T) <= sizeof(Failure::value));
    if (count <= 0) return;
    const int64_t number = add_check([refuse](const Failure& failure) {
      T value;
      std::memcpy(&value, failure.value, sizeof(T));
      refuse(failure.position, value);
    });
    map(count, gpu_detail::Check<T, Probe>{probe, failure_.data(), number});
  }
  // If there are checks whose outcome the host has not seen, waits for them. Throws LateError.
  void settle();
  // The op that checks belong to from now on. It must live until they are settled.
  void blame(const OpDesc* op) { op_ = op; }

 private:
  struct PendingCheck {
    const OpDesc* op;
    std::function<void(const Failure&)> refuse;
  };

  int64_t add_check(std::function<void(const Failure&)> refuse);
  Groups group_sorted(const SortedIds& sorted);

  // Each pass shortens the lines some 32 times. Neighbouring threads read neighbouring terms.
  template <class T, class Term, class Combine>
  void fold(T* out, int64_t outer, int64_t extent, int64_t inner, T identity, const Term& term,
            const Combine& combine) {
    constexpr int64_t kWarp = 32;
    int64_t lanes = extent <= kWarp ? 1 : (extent + kWarp - 1) / kWarp;
    if (lanes > 1 && inner == 1) lanes = (lanes + kWarp - 1) / kWarp * kWarp;
    using Pass = gpu_detail::FoldPass<T, Term, Combine>;
    if (lanes == 1) return map(outer * inner, Pass{out, extent, 1, inner, identity, term, combine});
    const Temporary<T> parts(stream_, outer * lanes * inner);
    map(outer * lanes * inner, Pass{parts.data(), extent, lanes, inner, identity, term, combine});
    fold(out, outer, lanes, inner, identity, gpu_detail::StoredTerm<T>{parts.data(), lanes, inner}, combine);
  }

  Stream& stream_;
  Temporary<Failure> failure_;
  std::vector<PendingCheck> checks_;
  const OpDesc* op_ = nullptr;
  std::unique_ptr<Temporary<int64_t>> sorted_;  // What `sort` and `group` return.
  std::unique_ptr<Temporary<int64_t>> groups_;
};

// The overloads of convolution.h.
template <class T>
void convolve(Gpu& gpu, const Convolution& shape, T* output, const T* input, const T* filter);
template <class T>
void convolve_backward_input(Gpu& gpu, const Convolution& shape, T* input_grad, const T* output_grad, const T* filter);
template <class T>
void convolve_backward_filter(Gpu& gpu, const Convolution& shape, T* filter_grad, const T* output_grad, const T* input);

// The overloads of operators/host_access.h.
template <class T>
void to_host(Gpu& gpu, T* to, const T* from, int64_t count) {
  gpu.settle();
  gpu.stream().download(to, from, static_cast<size_t>(count) * sizeof(T));
}

template <class T>
T to_host(Gpu& gpu, const T* element) {
  T value;
  to_host(gpu, &value, element, 1);
  return value;
}

const int64_t* to_device(Gpu& gpu, Variable& spare, std::span<const int64_t> values);

template <class Test>
int64_t find_first(Gpu& gpu, int64_t count, const Test& test) {
  const Temporary<int64_t> first(gpu.stream(), 1);
  gpu.reduce(first.data(), 1, count, count, gpu_detail::PlaceIf<Test>{test, count}, gpu_detail::Least());
  return to_host(gpu, first.data());
}

template <class T, class Test, class Refuse>
void require_none(Gpu& gpu, std::span<const T> values, const Test& is_bad, const Refuse& refuse) {
  gpu.check<T>(std::ssize(values), gpu_detail::ElementProbe<T, Test>{values.data(), is_bad}, refuse);
}

}  // namespace oarlock
