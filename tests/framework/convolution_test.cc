// Every way of convolving on the CPU against the definition, on random shapes. Values are small whole numbers, so
// that sums are exact in any order.
#include <gtest/gtest.h>

#include <random>

#include "framework/cpu.h"
#include "framework/fused_convolution.h"

namespace oarlock {
namespace {

using Values = std::vector<float>;

class RandomConvolutions : public testing::Test {
 protected:
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random_); }

  Values values(int64_t count) {
    Values drawn(count);
    for (float& each : drawn) each = static_cast<float>(between(-2, 2));
    return drawn;
  }

  // The last window may end before the image does, or lie wholly outside it.
  Slide slide(int64_t most_side, int64_t taps, int64_t stride, int64_t dilation) {
    const int64_t input = between(1, most_side);
    return {input, std::max<int64_t>(1, input / stride + between(-3, 3)), taps, stride, dilation, between(0, 7)};
  }

  // Calls term(place in the output, in the input, in the filter) for each product of the definition.
  template <class Term>
  static void for_each_term(const Convolution& s, const Term& term) {
    const int64_t channels = s.channels / s.groups;
    for (int64_t out = 0; out < s.batch * s.filters * s.output_pixels(); ++out) {
      const int64_t plane = out / s.output_pixels();
      const int64_t first_channel =
          plane / s.filters * s.channels + plane % s.filters / (s.filters / s.groups) * channels;
      for (int64_t tap = 0; tap < s.taps(); ++tap) {
        const int64_t row = s.rows.at(out % s.output_pixels() / s.columns.output, tap / s.columns.taps);
        const int64_t column = s.columns.at(out % s.columns.output, tap % s.columns.taps);
        for (int64_t c = 0; c < channels && s.rows.contains(row) && s.columns.contains(column); ++c) {
          term(out, (first_channel + c) * s.input_pixels() + row * s.columns.input + column,
               plane % s.filters * s.depth() + c * s.taps() + tap);
        }
      }
    }
  }

  Cpu cpu_{3};

 private:
  std::mt19937 random_{5};
};

TEST_F(RandomConvolutions, ResultsAndGradientsFollowTheDefinition) {
  for (int round = 0; round < 400; ++round) {
    const bool depthwise = round % 3 == 0;
    const int64_t groups = between(1, depthwise ? 18 : 3);
    const auto any_slide = [&] {
      return slide(round % 10 == 0 ? 110 : 12, between(1, 5), between(1, 4), between(1, 5));
    };
    const Convolution s{between(0, 3),
                        groups * (depthwise ? 1 : between(1, 3)),
                        groups * (depthwise ? 1 : between(1, 9)),
                        groups,
                        any_slide(),
                        any_slide()};
    const Values input = values(s.batch * s.channels * s.input_pixels());
    const Values filter = values(s.filters * s.depth());
    const Values grad = values(s.batch * s.filters * s.output_pixels());
    std::array expected{Values(grad.size()), Values(input.size()), Values(filter.size())};
    for_each_term(s, [&](int64_t out, int64_t in, int64_t weight) {
      expected[0][out] += input[in] * filter[weight];
      expected[1][in] += grad[out] * filter[weight];
      expected[2][weight] += grad[out] * input[in];
    });
    std::array actual{Values(grad.size(), NAN), Values(input.size(), NAN), Values(filter.size(), NAN)};
    convolve(cpu_, s, actual[0].data(), input.data(), filter.data());
    convolve_backward_input(cpu_, s, actual[1].data(), grad.data(), filter.data());
    convolve_backward_filter(cpu_, s, actual[2].data(), grad.data(), input.data());
    for (size_t i = 0; i < 3; ++i) ASSERT_TRUE(actual[i] == expected[i]) << "result " << i << " of round " << round;
  }
}

TEST_F(RandomConvolutions, WinogradIsCloseToTheDefinition) {
  for (int round = 0; round < 40; ++round) {
    const Convolution s{between(0, 3),      8 * between(2, 3),
                        8 * between(2, 3),  1,
                        slide(14, 3, 1, 1), slide(round % 4 == 0 ? 200 : 14, 3, 1, 1)};
    ASSERT_TRUE(winograd::suits(s));
    const Values input = values(s.batch * s.channels * s.input_pixels());
    const Values filter = values(s.filters * s.depth());
    const Values addend = values(s.batch * s.filters * s.output_pixels());
    Values expected = addend;
    for_each_term(s, [&](int64_t out, int64_t in, int64_t weight) { expected[out] += input[in] * filter[weight]; });
    Values transformed(winograd::kPoints * s.channels * s.filters);
    winograd::transform_filter(transformed.data(), filter.data(), s.filters, s.channels);
    Values actual(expected.size(), NAN);
    winograd::convolve_and_finish(cpu_, s, actual.data(), input.data(), transformed.data(), {.addend = addend.data()});
    for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 2e-3) << "round " << round;
  }
}

}  // namespace
}  // namespace oarlock
