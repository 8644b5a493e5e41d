// What cuBLAS, CUB and cuDNN compute, in plain loops, and what they demand of their arguments.
#include <algorithm>
#include <numeric>

#include "tests/stand_in/stream.h"

namespace oarlock::stand_in {
namespace {

template <class T>
void gemm(const Gemm& p) {
  const auto* a = static_cast<const T*>(p.a);
  const auto* b = static_cast<const T*>(p.b);
  for (int64_t j = 0; j < p.n; ++j) {
    for (int64_t i = 0; i < p.m; ++i) {
      T sum = 0;
      for (int64_t l = 0; l < p.k; ++l) {
        sum += a[p.transpose_a ? l + i * p.lda : i + l * p.lda] * b[p.transpose_b ? j + l * p.ldb : l + j * p.ldb];
      }
      T& out = static_cast<T*>(p.c)[i + j * p.ldc];
      out = static_cast<T>(p.alpha) * sum + (p.beta == 0 ? 0 : static_cast<T>(p.beta) * out);
    }
  }
}

// Calls visit(input, filter, output) with the places of the three factors of each term.
template <class Visit>
void for_each_term(const Convolution& s, const Visit& visit) {
  const int64_t channels = s.channels / s.groups;
  for (int64_t out = 0; out < s.batch * s.filters * s.output_pixels(); ++out) {
    const int64_t pixel = out % s.output_pixels();
    const int64_t filter = out / s.output_pixels() % s.filters;
    const int64_t first_plane =
        out / s.output_pixels() / s.filters * s.channels + filter / (s.filters / s.groups) * channels;
    for (int64_t tap = 0; tap < s.taps(); ++tap) {
      const int64_t y = s.rows.at(pixel / s.columns.output, tap / s.columns.taps);
      const int64_t x = s.columns.at(pixel % s.columns.output, tap % s.columns.taps);
      for (int64_t channel = 0; channel < channels && s.rows.contains(y) && s.columns.contains(x); ++channel) {
        visit((first_plane + channel) * s.input_pixels() + y * s.columns.input + x,
              (filter * channels + channel) * s.taps() + tap, out);
      }
    }
  }
}

template <class T>
void convolution(ConvolutionPass pass, const Convolution& shape, int64_t count, void* result, const void* first,
                 const void* second) {
  const auto* a = static_cast<const T*>(first);
  const auto* b = static_cast<const T*>(second);
  std::vector<double> sums(count);
  for_each_term(shape, [&](int64_t input, int64_t filter, int64_t output) {
    if (pass == ConvolutionPass::kForward) sums[output] += a[input] * b[filter];
    if (pass == ConvolutionPass::kBackwardInput) sums[input] += a[output] * b[filter];
    if (pass == ConvolutionPass::kBackwardFilter) sums[filter] += a[output] * b[input];
  });
  std::ranges::copy(sums, static_cast<T*>(result));
}

bool has_cudnn_size(const Slide& s) {
  const int64_t room = s.input + 2 * s.padding - (s.taps - 1) * s.dilation - 1;
  return s.input > 0 && s.padding >= 0 && room >= 0 && s.output == 1 + room / s.stride;
}

}  // namespace

void StandInStream::multiply(const Gemm& product) {
  const ProductBatch& batch = product.batch;
  require(batch.count == 1 || (batch.count > 1 && batch.out_step >= product.n * product.ldc),
          "the stand-in found products whose results overlap");
  const auto size = static_cast<int64_t>(size_of(product.dtype));
  const auto require_matrix = [=, this](const void* data, int64_t rows, int64_t columns, int64_t leading,
                                        bool transposed) {
    if (transposed) std::swap(rows, columns);
    require(rows > 0 && columns > 0 && leading >= rows, "the stand-in found a bad size or leading dimension");
    require_live(data, ((columns - 1) * leading + rows) * size);
  };
  for (int64_t i = 0; i < batch.count; ++i) {
    Gemm p = product;
    p.a = static_cast<const std::byte*>(p.a) + i * batch.a_step * size;
    p.b = static_cast<const std::byte*>(p.b) + i * batch.b_step * size;
    p.c = static_cast<std::byte*>(p.c) + i * batch.out_step * size;
    queue_.emplace_back([=] {
      require_matrix(p.a, p.m, p.k, p.lda, p.transpose_a);
      require_matrix(p.b, p.k, p.n, p.ldb, p.transpose_b);
      require_matrix(p.c, p.m, p.n, p.ldc, false);
      p.dtype == DType::kFloat32 ? gemm<float>(p) : gemm<double>(p);
    });
  }
}

void StandInStream::sort(uint64_t* sorted_keys, int32_t* sorted_values, const uint64_t* keys, const int32_t* values,
                         int32_t count, int bits) {
  require(count > 0 && bits > 0 && bits <= 64, "the stand-in found a sort of {} keys by {} bits", count, bits);
  queue_.emplace_back([=, this] {
    for (const uint64_t* array : {keys, const_cast<const uint64_t*>(sorted_keys)})
      require_live(array, count * sizeof(*keys));
    for (const int32_t* array : {values, const_cast<const int32_t*>(sorted_values)})
      require_live(array, count * sizeof(*values));
    std::vector<int32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [=](int32_t i) { return keys[i] << (64 - bits); });
    for (int32_t i = 0; i < count; ++i) {
      sorted_keys[i] = keys[order[i]];
      sorted_values[i] = values[order[i]];
    }
  });
}

void StandInStream::sum_before(int64_t* sums, const int64_t* terms, int32_t count) {
  require(count > 0, "the stand-in found a prefix sum of {} terms", count);
  queue_.emplace_back([=, this] {
    require_live(sums, count * sizeof(*sums));
    require_live(terms, count * sizeof(*terms));
    std::exclusive_scan(terms, terms + count, sums, int64_t{0});
  });
}

void StandInStream::convolve(ConvolutionPass pass, const Convolution& shape, DType dtype, void* result,
                             const void* first, const void* second) {
  const auto addresses =
      reinterpret_cast<uintptr_t>(result) | reinterpret_cast<uintptr_t>(first) | reinterpret_cast<uintptr_t>(second);
  require(addresses % 16 == 0 && shape.batch > 0 && has_cudnn_size(shape.rows) && has_cudnn_size(shape.columns),
          "the stand-in found a convolution that cuDNN would refuse");
  queue_.emplace_back([=, this] {
    const std::array<int64_t, 3> counts = operand_counts(pass, shape);
    require_live(result, counts[0] * size_of(dtype));
    require_live(first, counts[1] * size_of(dtype));
    require_live(second, counts[2] * size_of(dtype));
    (dtype == DType::kFloat32 ? convolution<float> : convolution<double>)(pass, shape, counts[0], result, first,
                                                                          second);
  });
}

}  // namespace oarlock::stand_in
