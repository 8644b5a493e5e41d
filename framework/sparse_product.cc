// The dense operand is cut into tiles of 64 rows that fit the first-level cache. For each row of the sparse operand, a
// word of 64 bits says which rows of the tile to add up.
#include "framework/sparse_product.h"

#include <bit>
#include <utility>

#include "framework/random.h"
#include "framework/vector_width.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace oarlock::product {
namespace {

constexpr int64_t kDepth = 64;
constexpr int64_t kMostColumns = 144;
constexpr int64_t kMostRows = 1024;

uint64_t nonzeros_in_line(const float* values, int64_t count) {
  uint64_t mask = 0;
  int64_t i = 0;
#if defined(__AVX2__)
  for (; i + 8 <= count; i += 8) {
    const __m256 differs = _mm256_cmp_ps(_mm256_loadu_ps(values + i), _mm256_setzero_ps(), _CMP_NEQ_UQ);
    mask |= static_cast<uint64_t>(_mm256_movemask_ps(differs)) << i;
  }
#endif
  for (; i < std::min(count, kDepth); ++i) mask |= static_cast<uint64_t>(values[i] != 0) << i;
  return mask;
}

// The same for each column of up to 64 stored rows.
void nonzeros_in_columns(uint64_t* masks, const float* values, int64_t rows, int64_t columns) {
  std::fill_n(masks, columns, 0);
  for (int64_t first = 0; first < rows; first += 16) {
    const int64_t last = std::min(rows, first + 16);
    int64_t j = 0;
    for (; j + 8 <= columns; j += 8) {
      EightWords bits{};
      for (int64_t i = last; i-- > first;) {
        bits = bits + bits - __builtin_convertvector(load(values + i * columns + j) != 0, EightWords);
      }
      for (int lane = 0; lane < 8; ++lane) masks[j + lane] |= uint64_t{bits[lane]} << first;
    }
    for (; j < columns; ++j) {
      for (int64_t i = first; i < last; ++i) masks[j] |= static_cast<uint64_t>(values[i * columns + j] != 0) << i;
    }
  }
}

// sums[rows, columns] += sparse[rows, 64] * tile[64, columns].
struct TileProduct {
  float* sums;
  const float* tile;
  const uint64_t* masks;
  const float* sparse;
  int64_t row_step;
  int64_t depth_step;
  int64_t rows;
  bool first;  // The sums start from zero.
};

template <int kLanes, int kVectors>
[[gnu::always_inline]] inline void multiply_tile(const TileProduct product) {
  using Vector = typename VectorOf<float, kLanes>::Type;
  constexpr int64_t kAhead = 4;
  const auto* tile = reinterpret_cast<const Vector*>(product.tile);
  auto* stored = reinterpret_cast<Vector*>(product.sums);
  for (int64_t i = 0; i < product.rows; ++i, stored += kVectors) {
    const float* row = product.sparse + i * product.row_step;
    if (product.depth_step == 1) {
#pragma GCC unroll 4
      for (int line = 0; line < 4; ++line) __builtin_prefetch(row + kAhead * product.row_step + 16 * line);
    } else {
#pragma GCC unroll 4
      for (int line = 0; line < 4; ++line) __builtin_prefetch(row + (i % 16 * 4 + line) * product.depth_step + 16);
    }
    Vector sums[kVectors];
#pragma GCC unroll 16
    for (int j = 0; j < kVectors; ++j) {
      sums[j] = product.first ? Vector{} : stored[j];
      if (j * kLanes % 16 == 0) __builtin_prefetch(stored + 2 * kVectors + j);
    }
    for (uint64_t mask = product.masks[i]; mask != 0; mask &= mask - 1) {
      const int64_t k = std::countr_zero(mask);
      const float factor = row[k * product.depth_step];
      const Vector* terms = tile + k * kVectors;
#pragma GCC unroll 16
      for (int j = 0; j < kVectors; ++j) sums[j] += factor * terms[j];
    }
#pragma GCC unroll 16
    for (int j = 0; j < kVectors; ++j) stored[j] = sums[j];
  }
}

template <int kVectors>
void narrow_tile(const TileProduct& product) {
  multiply_tile<8, kVectors>(product);
}

template <int kVectors>
OARLOCK_AVX512 void wide_tile(const TileProduct& product) {
  multiply_tile<16, kVectors>(product);
}

// The kernels for tiles of one vector, two, and so on.
struct Kernels {
  int64_t lanes;
  std::span<void (*const)(const TileProduct&)> by_width;

  static Kernels here() {
    static constexpr std::array kNarrow{narrow_tile<1>, narrow_tile<2>,  narrow_tile<3>,  narrow_tile<4>,
                                        narrow_tile<5>, narrow_tile<6>,  narrow_tile<7>,  narrow_tile<8>,
                                        narrow_tile<9>, narrow_tile<10>, narrow_tile<11>, narrow_tile<12>};
    static constexpr std::array kWide{wide_tile<1>, wide_tile<2>, wide_tile<3>, wide_tile<4>, wide_tile<5>,
                                      wide_tile<6>, wide_tile<7>, wide_tile<8>, wide_tile<9>};
    return use_avx512() ? Kernels{16, kWide} : Kernels{8, kNarrow};
  }
};

class SparseProduct {
 public:
  SparseProduct(float* out, bool out_transposed, const Matrix<float>& sparse, const Matrix<float>& dense)
      : out_(out), out_transposed_(out_transposed), sparse_(sparse), dense_(dense) {}

  void run(int threads, Tensor& memory) {
    const int64_t vectors = blocks(n_, kernels_.lanes);
    const int64_t panels = blocks(vectors, std::ssize(kernels_.by_width));
    const int64_t bands = blocks(blocks(m_, kMostRows), threads) * threads;
    const int64_t band_rows = blocks(blocks(m_, bands), 16) * 16;
    const int64_t floats = (kDepth + band_rows) * kMostColumns;
    memory.reset(DType::kFloat32, {threads * floats + 2 * blocks(k_, kDepth) * m_});
    float* spare = memory.mutable_data<float>();
    masks_ = reinterpret_cast<uint64_t*>(spare + threads * floats);
    find_nonzeros();
    run_tasks(threads, threads, [&](int64_t thread) {
      for (int64_t row = thread * band_rows; row < m_; row += threads * band_rows) {
        for (int64_t panel = 0; panel < panels; ++panel) {
          const int64_t first = panel * vectors / panels;
          multiply_panel(row, std::min(band_rows, m_ - row), first, (panel + 1) * vectors / panels - first,
                         spare + thread * floats);
        }
      }
    });
  }

 private:
  void find_nonzeros() {
    if (sparse_.transposed) {
      for (int64_t k = 0; k < k_; k += kDepth) {
        nonzeros_in_columns(masks_ + k / kDepth * m_, sparse_.data + k * m_, std::min(kDepth, k_ - k), m_);
      }
      return;
    }
    for (int64_t i = 0; i < m_; ++i) {
      for (int64_t k = 0; k < k_; k += kDepth) {
        masks_[k / kDepth * m_ + i] = nonzeros_in_line(sparse_.data + i * k_ + k, std::min(kDepth, k_ - k));
      }
    }
  }

  void multiply_panel(int64_t row, int64_t rows, int64_t first_vector, int64_t vectors, float* spare) const {
    const int64_t column = first_vector * kernels_.lanes;
    const int64_t stride = vectors * kernels_.lanes;
    const int64_t columns = std::min(stride, n_ - column);
    const int64_t row_step = sparse_.transposed ? 1 : k_;
    const int64_t depth_step = sparse_.transposed ? m_ : 1;
    float* tile = spare;
    float* sums = spare + kDepth * kMostColumns;
    if (columns < stride) std::fill_n(tile, kDepth * stride, 0.0F);
    for (int64_t k = 0; k < k_; k += kDepth) {
      const int64_t depth = std::min(kDepth, k_ - k);
      if (dense_.transposed) {
        copy_block(tile, stride, dense_.data + column * k_ + k, k_, columns, depth, true);
      } else {
        copy_block(tile, stride, dense_.data + k * n_ + column, n_, depth, columns, false);
      }
      kernels_.by_width[vectors - 1]({sums, tile, masks_ + k / kDepth * m_ + row,
                                      sparse_.data + row * row_step + k * depth_step, row_step, depth_step, rows,
                                      k == 0});
    }
    copy_block(out_transposed_ ? out_ + column * m_ + row : out_ + row * n_ + column, out_transposed_ ? m_ : n_, sums,
               stride, rows, columns, out_transposed_);
  }

  float* out_;
  bool out_transposed_;
  Matrix<float> sparse_;
  Matrix<float> dense_;
  int64_t m_ = height(sparse_);
  int64_t k_ = width(sparse_);
  int64_t n_ = width(dense_);
  Kernels kernels_ = Kernels::here();
  uint64_t* masks_ = nullptr;  // [k / 64, m]
};

// From a few stretches of the matrix.
double share_of_nonzeros(const Matrix<float>& x) {
  constexpr int64_t kStretches = 24;
  const int64_t room = x.rows * x.columns - kDepth;
  int found = 0;
  for (int64_t i = 0; i < kStretches; ++i) {
    found += std::popcount(nonzeros_in_line(x.data + mix(i) % static_cast<uint64_t>(room), kDepth));
  }
  return found / static_cast<double>(kStretches * kDepth);
}

// The time that sparse * dense would take, as a share of a dense product's.
double relative_cost(const Matrix<float>& sparse, const Matrix<float>& dense) {
  if (height(sparse) < 64 || width(sparse) < 64 || width(dense) < 112) return 1;
  return 0.2 + 1.45 * share_of_nonzeros(sparse);
}

}  // namespace

bool multiply_if_sparse(float* out, const Matrix<float>& a, const Matrix<float>& b, int threads, Tensor& memory) {
  constexpr double kTransposing = 32;  // For each result, in multiply-adds.
  const double by_a = relative_cost(a, b);
  const double by_b = relative_cost(flipped(b), flipped(a)) + kTransposing / static_cast<double>(width(a));
  if (std::min(by_a, by_b) >= 1) return false;
  (by_a <= by_b ? SparseProduct(out, false, a, b) : SparseProduct(out, true, flipped(b), flipped(a)))
      .run(threads, memory);
  return true;
}

}  // namespace oarlock::product
