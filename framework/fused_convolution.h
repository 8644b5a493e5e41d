// A convolution that adds its bias and applies its activation while the sums are still in the cache. Inference uses it.
#pragma once

#include "framework/convolution.h"

namespace oarlock {

enum class Activation { kNone, kRelu, kRelu6, kHardSwish };

// A NaN stays one.
template <class T>
HOST_DEVICE T activate(Activation activation, T x) {
  if (activation == Activation::kNone) return x;
  const T shifted = activation == Activation::kHardSwish ? x + 3 : x;
  const T raised = shifted < 0 ? 0 : shifted;
  if (activation == Activation::kRelu) return raised;
  const T capped = raised > 6 ? 6 : raised;
  return activation == Activation::kRelu6 ? capped : x * capped * (T{1} / 6);
}

// output = activation(sum + bias + addend).
template <class T>
struct Finish {
  const T* bias = nullptr;    // One for each filter, if any.
  const T* addend = nullptr;  // Like the output, if any.
  Activation activation = Activation::kNone;
};

template <class T>
void convolve_and_finish(Cpu& cpu, const Convolution& shape, T* output, const T* input, const T* filter,
                         const Finish<T>& finish);

// Winograd's F(4x4, 3x3) gives 16 results for 36 products in place of 144, and rounds some ten times more.
namespace winograd {

inline constexpr int64_t kPoints = 36;

// Whether the method can do this convolution, and is worth it on some images. The sizes of the images play no part.
bool suits(const Convolution& shape);

// From [filters, channels, 3, 3] to [kPoints, channels, filters].
void transform_filter(float* transformed, const float* filter, int64_t filters, int64_t channels);

void convolve_and_finish(Cpu& cpu, const Convolution& shape, float* output, const float* input,
                         const float* transformed, const Finish<float>& finish);

}  // namespace winograd
}  // namespace oarlock
