// A block of the right operand is packed into narrow panels that stay in the second-level cache. A few rows of the left
// operand stay in the first, and pass over the panels with their sums in registers.
#include "framework/dense_product.h"

#include <cmath>

#include "framework/vector_width.h"

namespace oarlock::product {
namespace {

constexpr int64_t kMostDepth = 256;
constexpr int64_t kBlockFloats = 64 << 10;
constexpr int64_t kMostRows = 8;
constexpr int64_t kFewRows = 4;
constexpr int64_t kMostPanelColumns = 48;

// out[rows, columns] (+)= left[rows, depth] * panels[depth, columns], for as many rows as a kernel takes at once.
struct Strip {
  float* out;
  int64_t out_stride;
  const float* left;
  int64_t row_step;
  int64_t depth_step;
  const float* panels;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool first;  // The sums start from zero.
};

template <int kLanes, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_tile(const Strip& strip, const float* panel, float* out, int64_t stride) {
  using Vector = typename VectorOf<float, kLanes>::Type;
  Vector sums[kRows][kVectors];
  const float* rows[kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    rows[i] = strip.left + std::min<int64_t>(i, strip.rows - 1) * strip.row_step;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      Vector start{};
      if (!strip.first) std::memcpy(&start, out + i * stride + j * kLanes, sizeof(start));
      sums[i][j] = start;
    }
    __builtin_prefetch(out + i * stride + 2 * kVectors * kLanes - 1);
  }
  const auto* terms = reinterpret_cast<const Vector*>(panel);
  const Vector* end = terms + strip.depth * kVectors;
  const int64_t step = strip.depth_step;
#pragma GCC unroll 2
  for (int64_t at = 0; terms != end; at += step, terms += kVectors) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] += rows[i][at] * terms[j];
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const Vector sum = sums[i][j];
      std::memcpy(out + i * stride + j * kLanes, &sum, sizeof(sum));
    }
  }
}

// Panels of `kVectors` vectors from `column` on. The last may be narrower.
template <int kLanes, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_strip(const Strip strip, int64_t column) {
  constexpr int64_t kColumns = int64_t{kLanes} * kVectors;
  for (; strip.columns - column > kColumns - kLanes; column += kColumns) {
    const int64_t columns = std::min(kColumns, strip.columns - column);
    const bool whole = columns == kColumns && strip.rows == kRows;
    float* out = strip.out + column;
    float edge[kRows * kColumns];
    if (!whole && !strip.first) {
      std::ranges::fill(edge, 0);
      copy_block(edge, kColumns, out, strip.out_stride, strip.rows, columns, false);
    }
    multiply_tile<kLanes, kRows, kVectors>(strip, strip.panels + column * strip.depth, whole ? out : edge,
                                           whole ? strip.out_stride : kColumns);
    if (!whole) copy_block(out, strip.out_stride, edge, kColumns, strip.rows, columns, false);
  }
  if constexpr (kVectors > 1) multiply_strip<kLanes, kRows, kVectors - 1>(strip, column);
}

void narrow_strip(const Strip& strip) { multiply_strip<8, 6, 2>(strip, 0); }
OARLOCK_AVX512 void wide_strip(const Strip& strip) { multiply_strip<16, 8, 3>(strip, 0); }

// A row of the right operand, with the left operand's factor for it.
struct Term {
  const float* row;
  float factor;
};
constexpr int kTermsAtOnce = 4;

// Adds terms[0, kTerms) to at least eight sums, and prefetches the rows of as many terms after those.
template <int kTerms>
[[gnu::always_inline]] inline void add_terms(float* sums, int64_t columns, const Term* given) {
  std::array<Term, 2 * kTerms> terms;
  std::copy_n(given, terms.size(), terms.begin());
  const auto total = [&](int64_t column) {
    Eight sum = load(sums + column);
#pragma GCC unroll 4
    for (int i = 0; i < kTerms; ++i) sum += terms[i].factor * load(terms[i].row + column);
    return sum;
  };
  const auto store = [=](int64_t column, Eight sum) { std::memcpy(sums + column, &sum, sizeof(sum)); };
  const Eight last = total(columns - 8);  // It may overlap the others.
  int64_t column = 0;
  for (; column + 16 <= columns; column += 16) {
#pragma GCC unroll 4
    for (int i = 0; i < kTerms; ++i) __builtin_prefetch(terms[kTerms + i].row + column);
    store(column, total(column));
    store(column + 8, total(column + 8));
  }
  if (column + 8 < columns) store(column, total(column));
  store(columns - 8, last);
}

// With so few rows on the left, packing would cost more than the product. The right operand is read where it lies, and
// its rows that meet a zero are not read at all.
void multiply_few_rows(float* out, const Matrix<float>& left, const Matrix<float>& right) {
  const int64_t columns = right.columns;
  const int64_t piece = std::clamp<int64_t>(kBlockFloats / columns, kTermsAtOnce, kMostDepth);
  std::fill_n(out, left.rows * columns, 0.0F);
  Term terms[kMostDepth + kTermsAtOnce];
  for (int64_t first = 0; first < right.rows; first += piece) {
    const int64_t end = std::min(right.rows, first + piece);
    for (int64_t row = 0; row < left.rows; ++row) {
      int64_t count = 0;
      for (int64_t k = first; k < end; ++k) {
        terms[count] = {right.data + k * columns, left.data[row * left.columns + k]};
        count += terms[count].factor != 0 ? 1 : 0;
      }
      for (int64_t i = 0; i < kTermsAtOnce; ++i)
        terms[count + i] = {right.data + std::min(end + i, right.rows) * columns, 0};
      float* sums = out + row * columns;
      int64_t i = 0;
      for (; columns >= 8 && i + kTermsAtOnce <= count; i += kTermsAtOnce)
        add_terms<kTermsAtOnce>(sums, columns, terms + i);
      for (; columns >= 8 && i < count; ++i) add_terms<1>(sums, columns, terms + i);
      for (; i < count; ++i) {
        for (int64_t j = 0; j < columns; ++j) sums[j] = std::fma(terms[i].factor, terms[i].row[j], sums[j]);
      }
    }
  }
}

struct Kernel {
  void (*run)(const Strip&);
  int64_t lanes;
  int64_t rows;
  int64_t columns;

  static Kernel here() { return use_avx512() ? Kernel{wide_strip, 16, 8, 48} : Kernel{narrow_strip, 8, 6, 16}; }
};

// The size of the pieces, a multiple of `unit`, when `count` is cut evenly into as few as `most` allows.
int64_t even_piece(int64_t count, int64_t most, int64_t unit) {
  return blocks(blocks(count, blocks(count, most / unit * unit)), unit) * unit;
}

class DenseProduct {
 public:
  DenseProduct(float* out, const Matrix<float>& left, const Matrix<float>& right)
      : out_(out), left_(left), right_(right) {}

  void run(int threads, Tensor& memory) const {
    constexpr double kLeastWork = 1 << 22;  // Less does not pay for waking a thread.
    constexpr int64_t kFloats = kBlockFloats + kMostDepth * kMostRows;
    const double work = static_cast<double>(m_) * static_cast<double>(k_) * static_cast<double>(n_);
    const auto tasks = static_cast<int>(std::clamp<double>(work / kLeastWork, 1, threads));
    const int64_t rows = blocks(blocks(m_, tasks), kernel_.rows) * kernel_.rows;
    memory.reset(DType::kFloat32, {tasks * kFloats});
    auto* spare = memory.mutable_data<float>();
    run_tasks(tasks, blocks(m_, rows), [&](int64_t task) {
      multiply_band(task * rows, std::min(m_, (task + 1) * rows), spare + task * kFloats);
    });
  }

 private:
  void multiply_band(int64_t first_row, int64_t last_row, float* spare) const {
    const int64_t depth_piece = even_piece(k_, left_.transposed ? kMostDepth / 2 : kMostDepth, 8);
    const int64_t column_piece = even_piece(n_, kBlockFloats / depth_piece, kernel_.columns);
    for (int64_t column = 0; column < n_; column += column_piece) {
      const int64_t columns = std::min(column_piece, n_ - column);
      for (int64_t k = 0; k < k_; k += depth_piece) {
        const int64_t depth = std::min(depth_piece, k_ - k);
        pack_panels(spare, k, depth, column, columns);
        for (int64_t row = first_row; row < last_row; row += kernel_.rows) {
          Strip strip{.out = out_ + row * n_ + column,
                      .out_stride = n_,
                      .panels = spare,
                      .rows = std::min(kernel_.rows, last_row - row),
                      .depth = depth,
                      .columns = columns,
                      .first = k == 0};
          find_left(strip, row, k, spare + kBlockFloats);
          kernel_.run(strip);
        }
      }
    }
  }

  // Goes along a few rows at a time, since a large operand comes from memory, which serves long runs best.
  void pack_narrow_panels(float* to, const float* from, int64_t depth, int64_t columns) const {
    constexpr int64_t kWidth = 16;
    constexpr int64_t kRows = 4;
    for (int64_t first = 0; first < depth; first += kRows) {
      const int64_t last = std::min(depth, first + kRows);
      for (int64_t column = 0; column < columns; column += kWidth) {
        for (int64_t i = first; i < last; ++i) {
          __builtin_prefetch(from + (i + 2 * kRows) * n_ + column);
          std::memcpy(to + column * depth + i * kWidth, from + i * n_ + column, kWidth * sizeof(float));
        }
      }
    }
  }

  void pack_panels(float* to, int64_t k, int64_t depth, int64_t first_column, int64_t count) const {
    const int64_t packed = !right_.transposed && kernel_.columns == 16 ? count / 16 * 16 : 0;
    pack_narrow_panels(to, right_.data + k * n_ + first_column, depth, packed);
    to += packed * depth;
    for (int64_t column = first_column + packed; column < first_column + count; column += kernel_.columns) {
      const int64_t columns = std::min(kernel_.columns, first_column + count - column);
      const int64_t stride = blocks(columns, kernel_.lanes) * kernel_.lanes;
      if (columns < stride) std::fill_n(to, depth * stride, 0.0F);
      if (right_.transposed) {
        copy_block(to, stride, right_.data + column * k_ + k, k_, columns, depth, true);
      } else {
        copy_block(to, stride, right_.data + k * n_ + column, n_, depth, columns, false);
      }
      to += depth * stride;
    }
  }

  void find_left(Strip& strip, int64_t row, int64_t k, float* spare) const {
    strip.row_step = left_.transposed ? 1 : k_;
    strip.depth_step = left_.transposed ? m_ : 1;
    strip.left = left_.data + row * strip.row_step + k * strip.depth_step;
    if (!left_.transposed) return;
    // Stored transposed, the strip has a cache line for each k. Two strips share the work of fetching the next ones.
    for (int64_t i = row / kernel_.rows % 2; i < strip.depth; i += 2) __builtin_prefetch(strip.left + i * m_ + 32);
    // With many panels to pass, gathering it pays.
    if (strip.columns <= kMostPanelColumns || row + kMostRows > m_) return;
    for (int64_t i = 0; i < strip.depth; ++i) {
      std::memcpy(spare + i * kMostRows, strip.left + i * m_, kMostRows * sizeof(float));
    }
    strip.left = spare;
    strip.depth_step = kMostRows;
  }

  float* out_;
  Matrix<float> left_;
  Matrix<float> right_;
  int64_t m_ = height(left_);
  int64_t k_ = width(left_);
  int64_t n_ = width(right_);
  Kernel kernel_ = Kernel::here();
};

}  // namespace

void multiply_dense(float* out, const Matrix<float>& a, const Matrix<float>& b, int threads, Tensor& memory) {
  if (a.rows <= kFewRows && !a.transposed && !b.transposed) return multiply_few_rows(out, a, b);
  DenseProduct(out, a, b).run(threads, memory);
}

}  // namespace oarlock::product
