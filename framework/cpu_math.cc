// The CPU's vector math (Eigen) and matrix product: our own for what layers need, and oneDNN for the rest.
#include <dnnl.h>

// Without this, Eigen's tanh is not vectorised. The square root that it also makes inexact is not used here.
#undef EIGEN_FAST_MATH
#define EIGEN_FAST_MATH 1
#include <Eigen/Core>

#include "framework/cpu.h"
#include "framework/dense_product.h"
#include "framework/sparse_product.h"

// From libgomp, which Debian's oneDNN runs on. Its header belongs to one compiler.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int);

namespace oarlock {
namespace {

// Our own products are laid out for the registers of AVX2 and AVX-512.
#if defined(__AVX2__) && defined(__FMA__)
constexpr bool kHasOwnProducts = true;
#else
constexpr bool kHasOwnProducts = false;
#endif

// OpenMP hangs after fork, so oneDNN gets one thread, and our pool splits the work.
class OneOpenMpThread {
 public:
  OneOpenMpThread() : saved_(omp_get_max_threads()) { omp_set_num_threads(1); }
  ~OneOpenMpThread() { omp_set_num_threads(saved_); }

 private:
  int saved_;
};

// out[m, n] = alpha * a[m, k] * b[k, n] + beta * out, where a and b may be stored transposed.
template <class T>
struct Product {
  T* out;
  const T* a;
  const T* b;
  int64_t m, n, k;
  int64_t a_stride, b_stride;
  bool a_transposed, b_transposed;
  T alpha, beta;
};

void multiply(const Product<float>& p) {
  const OneOpenMpThread one;
  const dnnl_status_t status = dnnl_sgemm(p.a_transposed ? 'T' : 'N', p.b_transposed ? 'T' : 'N', p.m, p.n, p.k,
                                          p.alpha, p.a, p.a_stride, p.b, p.b_stride, p.beta, p.out, p.n);
  require(status == dnnl_success, "oneDNN's matrix product failed with status {}", static_cast<int>(status));
}

void multiply(const Product<double>& p) {
  using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  using Operand = Eigen::Map<const RowMajor, Eigen::Unaligned, Strides>;
  const RowMajor a = Operand(p.a, p.m, p.k, p.a_transposed ? Strides(1, p.a_stride) : Strides(p.a_stride, 1));
  const RowMajor b = Operand(p.b, p.k, p.n, p.b_transposed ? Strides(1, p.b_stride) : Strides(p.b_stride, 1));
  Eigen::Map<RowMajor> out(p.out, p.m, p.n);
  if (p.beta == 0) {
    out.setZero();
  } else {
    out *= p.beta;
  }
  out.noalias() += p.alpha * a * b;
}

// Each tile packs all of b again, so there are few, and small products are not cut at all.
int64_t tile_rows(int64_t m, int64_t n, int64_t k) {
  constexpr int64_t kLeastRows = 192;
  constexpr double kLeastWork = 1 << 22;
  const auto by_work =
      static_cast<int64_t>(static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k) / kLeastWork);
  const int64_t tiles = std::max<int64_t>(1, std::min(m / kLeastRows, by_work));
  const int64_t even_tiles = tiles > 1 ? tiles / 2 * 2 : 1;
  return (m + even_tiles - 1) / even_tiles;
}

// Whole blocks send every element through the same instructions, wherever it lies in memory.
constexpr int64_t kBlock = 32;

template <class T>
[[gnu::flatten]] void apply_to_block(Function function, T* out, const T* in) {
  using Block = Eigen::Array<T, kBlock, 1>;
  Block block = Eigen::Map<const Block>(in);
  switch (function) {
    case Function::kExp:
      block = block.exp();
      break;
    case Function::kLog:
      block = block.log();
      break;
    case Function::kTanh:
      block = block.tanh();
      break;
    case Function::kSigmoid:
      block = (1 + (-block).exp()).inverse();
      break;
  }
  Eigen::Map<Block>{out} = block;
}

}  // namespace

template <class T>
void Cpu::apply(Function function, T* out, const T* in, int64_t count) {
  split(count, 4, [=](int64_t first, int64_t last) {
    int64_t at = first;
    for (; at + kBlock <= last; at += kBlock) apply_to_block(function, out + at, in + at);
    if (at == last) return;
    std::array<T, kBlock> rest;
    rest.fill(1);
    std::copy(in + at, in + last, rest.data());
    apply_to_block(function, rest.data(), rest.data());
    std::copy_n(rest.data(), last - at, out + at);
  });
}

template <class T>
void Cpu::matmul(T* out, const Matrix<T>& a, const Matrix<T>& b, T alpha, T beta) {
  const int64_t m = a.transposed ? a.columns : a.rows;
  const int64_t k = a.transposed ? a.rows : a.columns;
  const int64_t n = b.transposed ? b.rows : b.columns;
  require(k == (b.transposed ? b.columns : b.rows), "the inner sizes of a matrix product differ");
  if (m == 0 || n == 0) return;
  if (k == 0) {
    map(m * n, [=](int64_t i) { out[i] = beta == 0 ? 0 : beta * out[i]; });
    return;
  }
  if constexpr (std::is_same_v<T, float> && kHasOwnProducts) {
    if (beta == 0) {
      if (!product::multiply_if_sparse(out, a, b, threads_, product_memory_)) {
        product::multiply_dense(out, a, b, threads_, product_memory_);
      }
      if (alpha != 1) map(m * n, [=](int64_t i) { out[i] *= alpha; });
      return;
    }
  }
  const int64_t rows = tile_rows(m, n, k);
  run_tasks(threads_, (m + rows - 1) / rows, [&](int64_t tile) {
    const int64_t first = tile * rows;
    multiply(Product<T>{out + first * n, a.data + (a.transposed ? first : first * a.columns), b.data,
                        std::min(rows, m - first), n, k, a.columns, b.columns, a.transposed, b.transposed, alpha,
                        beta});
  });
}

template void Cpu::apply(Function, float*, const float*, int64_t);
template void Cpu::apply(Function, double*, const double*, int64_t);
template void Cpu::matmul(float*, const Matrix<float>&, const Matrix<float>&, float, float);
template void Cpu::matmul(double*, const Matrix<double>&, const Matrix<double>&, double, double);

}  // namespace oarlock
