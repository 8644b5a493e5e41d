// Zeroing elements at random while training.
#include "framework/op.h"
#include "operators/scalar_math.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// What kept elements are multiplied by, so that training and inference agree on average.
float gain(float probability, bool test, const std::string& implementation) {
  if (implementation == "upscale_in_train") return test || probability == 1 ? 1 : 1 / (1 - probability);
  require(implementation == "downgrade_in_infer",
          "dropout_implementation must be 'downgrade_in_infer' or 'upscale_in_train', not '{}'", implementation);
  return test ? 1 - probability : 1;
}

struct Dropout {
  static constexpr auto schema =
      "dropout(X: T, dropout_prob: float = 0.5, is_test: bool = false, "
      R"(dropout_implementation: string = "downgrade_in_infer", fix_seed: bool = false, seed: int = 0) -> Out, Mask)";
  static constexpr OpTraits traits{.random = true};
  static std::array<Meta, 2> infer(const Meta& x, float probability, bool test, const std::string& implementation) {
    require(probability >= 0 && probability <= 1, "dropout_prob must be from 0 to 1, but is {}", probability);
    gain(probability, test, implementation);
    return {x, x.with_dtype(DType::kUInt8)};
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("dropout_backward", {g.of("Out"), g.value("Mask")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, float probability, bool test,
                  const std::string& implementation, bool fixed, int64_t seed, Out<T> out, Out<uint8_t> mask) {
    const T factor = gain(probability, test, implementation);
    // A fixed seed of 0 is a seed like any other, while `random` would take it for the scope's.
    const Random random = context.random(fixed ? wrapping_sum(seed, seed) + 1 : 0).fork(context.replica);
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { mask[i] = test || random.uniform(i) >= probability; });
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = factor * x[i] * static_cast<T>(mask[i]); });
  }
};
OARLOCK_REGISTER_OP(Dropout, float, double);

struct DropoutBackward {
  static constexpr auto schema =
      "dropout_backward(Grad: T, Mask: uint8, dropout_prob: float, is_test: bool, dropout_implementation: string) -> "
      "Out";
  static Meta infer(const Meta& grad, const Meta& mask) {
    require_gradient(grad, mask.shape);
    return grad;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, In<uint8_t> mask, float probability, bool test,
                  const std::string& implementation, Out<T> out) {
    const T factor = gain(probability, test, implementation);
    device.map(grad.size(), [=] HOST_DEVICE(int64_t i) { out[i] = factor * grad[i] * static_cast<T>(mask[i]); });
  }
};
OARLOCK_REGISTER_OP(DropoutBackward, float, double);

}  // namespace
}  // namespace oarlock
