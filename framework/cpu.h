// The device seam: the few primitives that kernels are written over, here for the CPU. gpu/gpu.h has the same
// methods. How work is cut follows from sizes alone, so results never depend on the number of threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>

#include "framework/host_device.h"
#include "framework/thread_pool.h"
#include "framework/variable.h"

namespace oarlock {

// Functions that a compiler does not vectorise by itself.
enum class Function { kExp, kLog, kTanh, kSigmoid };

// A row-major operand. `rows` and `columns` are those of the matrix as stored.
template <class T>
struct Matrix {
  const T* data;
  int64_t rows;
  int64_t columns;
  bool transposed = false;
};

class Cpu {
 public:
  // For the few kernels that cut their work differently for a GPU's many slow threads.
  static constexpr bool kIsGpu = false;

  explicit Cpu(int threads = 1) : threads_(threads) {}

  // body(i) for each i, in any order. `cost` is roughly how many elements one call touches.
  template <class Body>
  void map(int64_t count, const Body& body, int64_t cost = 1) {
    split(count, cost, [&body](int64_t first, int64_t last) {
      const Body local = body;  // Tells the compiler that no store changes the captures.
      for (int64_t i = first; i < last; ++i) local(i);
    });
  }

  // body(i, j) for each row and column, in any order.
  template <class Body>
  void map_2d(int64_t rows, int64_t columns, const Body& body) {
    split(rows, columns, [&body, columns](int64_t first, int64_t last) {
      const Body local = body;
      const int64_t width = columns;
      for (int64_t i = first; i < last; ++i) {
        for (int64_t j = 0; j < width; ++j) local(i, j);
      }
    });
  }

  // out[i] = fold of term(i, j) over j below `extent`.
  template <class T, class Term, class Combine>
  void reduce(T* out, int64_t count, int64_t extent, T identity, const Term& term, const Combine& combine) {
    map(
        count,
        [=](int64_t i) {
          T total = identity;
          // Two levels keep the rounding error of a long float sum small.
          for (int64_t first = 0; first < extent; first += kFoldLength) {
            T part = identity;
            for (int64_t j = first; j < std::min(extent, first + kFoldLength); ++j) part = combine(part, term(i, j));
            total = combine(total, part);
          }
          out[i] = total;
        },
        extent);
  }

  // out[i] = sum of term(i, j) over j. Fast when j walks through memory.
  template <class T, class Term>
  void sum_rows(T* out, int64_t count, int64_t extent, const Term& term) {
    reduce(out, count, extent, T{0}, term, [](T a, T b) { return a + b; });
  }

  // out[k * columns + j] = sum of term(k, i, j) over i below `rows`. Fast when j walks through memory.
  template <class T, class Term>
  void sum_columns(T* out, int64_t batches, int64_t rows, int64_t columns, const Term& term) {
    map(
        batches,
        [=](int64_t k) {
          T* sums = out + k * columns;
          std::fill_n(sums, columns, T{0});
          for (int64_t i = 0; i < rows; ++i) {
            for (int64_t j = 0; j < columns; ++j) sums[j] += term(k, i, j);
          }
        },
        rows * columns);
  }

  template <class T>
  void fill(T* out, int64_t count, T value) {
    map(count, [=](int64_t i) { out[i] = value; });
  }

  template <class T>
  void copy(T* out, const T* in, int64_t count) {
    if (count > 0 && out != in) std::memcpy(out, in, static_cast<size_t>(count) * sizeof(T));
  }

  // out[i] = function(in[i]), for float and double. The two may be the same array.
  template <class T>
  void apply(Function function, T* out, const T* in, int64_t count);

  // out = alpha * a * b + beta * out, for float and double. With beta 0, `out` is not read. An operand's zeros may be
  // skipped, even where they would meet an infinity.
  template <class T>
  void matmul(T* out, const Matrix<T>& a, const Matrix<T>& b, T alpha = 1, T beta = 0);

  // Row i of `out`, whose rows are `out_stride` apart, becomes row ids[i] of `table`, or zeros if that is `padding`.
  // Any other id outside [0, height) is an error that names it.
  template <class T>
  void gather_rows(T* out, int64_t out_stride, const T* table, int64_t height, int64_t width,
                   std::span<const int64_t> ids, const int64_t* padding = nullptr);

  // Adds row i of `rows` to row ids[i] of `table`, in order. An id outside [0, height) is an error.
  template <class T>
  void scatter_add_rows(T* table, int64_t height, int64_t width, std::span<const int64_t> ids, const T* rows);

  // Lists the distinct ids in order of first appearance, and for each of `ids` its place among them. Any 64 bits are an
  // id. The results are valid until the next call of this or merge_rows. Knowing that the ids lie below a small `bound`
  // makes it faster.
  struct Groups {
    std::span<const int64_t> distinct;
    std::span<const int32_t> place;
  };
  Groups group(std::span<const int64_t> ids, int64_t bound = kUnknown);

  // Sums the sparse rows that share an id, in order. The result has the order of `group`.
  template <class T>
  void merge_rows(Variable& merged, const Variable& rows);

  // Lists in rising order the rows in which one of the equally shaped `tables` may hold anything but zeros, without
  // those in `except`. It reads no table that has only been written by rows since the last call. The result lies in
  // `spare`.
  static std::span<const int64_t> nonzero_rows(Tensor& spare, std::initializer_list<const Tensor*> tables,
                                               std::span<const int64_t> except);

  // Calls body(j, count) on pieces of a short row. Each count is a constant, so a loop over it is one instruction.
  template <class Body>
  [[gnu::always_inline]] static void for_each_piece(int64_t width, const Body& body) {
    int64_t j = 0;
    for (; j + 8 <= width; j += 8) body(j, std::integral_constant<int, 8>());
    if ((width & 7) == 0) return;
    if ((width & 4) != 0) body(j, std::integral_constant<int, 4>());
    if ((width & 2) != 0) body(j + (width & 4), std::integral_constant<int, 2>());
    if ((width & 1) != 0) body(width - 1, std::integral_constant<int, 1>());
  }
  template <class T>
  [[gnu::always_inline]] static void copy_row(T* to, const T* from, int64_t width) {
    for_each_piece(width, [=](int64_t j, auto count) { std::memcpy(to + j, from + j, count * sizeof(T)); });
  }
  template <class T>
  [[gnu::always_inline]] static void add_row(T* sum, const T* row, int64_t width) {
    for_each_piece(width, [=](int64_t j, auto count) {
      T piece[count];
      for (int k = 0; k < count; ++k) piece[k] = sum[j + k] + row[j + k];
      std::memcpy(sum + j, piece, sizeof(piece));
    });
  }

  // A hint that the bytes are about to be used. They go to the second-level cache, which awaits more misses at once.
  static void prefetch(const void* address, int64_t size) {
    const auto* bytes = static_cast<const char*>(address);
    for (int64_t at = 0; at < size; at += kCacheLine) __builtin_prefetch(bytes + at, 0, 2);
    __builtin_prefetch(bytes + size - 1, 0, 2);
  }

 private:
  static constexpr int64_t kCacheLine = 64;
  static constexpr int64_t kFoldLength = 256;
  static constexpr int64_t kTaskCost = int64_t{1} << 16;  // Less than this does not pay for waking a thread.

  template <class Range>
  void split(int64_t count, int64_t cost, const Range& range) {
    const int64_t length = std::max<int64_t>(1, kTaskCost / std::max<int64_t>(1, cost));
    run_tasks(threads_, (count + length - 1) / length,
              [&](int64_t task) { range(task * length, std::min(count, (task + 1) * length)); });
  }

  int threads_;
  Tensor buckets_;  // These three are the working memory of `group`.
  Tensor distinct_;
  Tensor places_;
  Tensor product_memory_;
};

}  // namespace oarlock
