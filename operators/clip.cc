// Limits on values and norms. Sparse rows are merged first, so they give what the dense tensor would.
#include <cmath>

#include "operators/host_access.h"
#include "operators/shape_rules.h"
#include "operators/sparse.h"

namespace oarlock {
namespace {

struct Clip {
  static constexpr auto schema = "clip(X: T, min: float, max: float) -> Out";
  static constexpr OpTraits traits{.rowwise = true};
  static Meta infer(const Meta& x, float low, float high) {
    require(low <= high, "min {} exceeds max {}", low, high);
    return x;
  }
  static void grad(Gradient& g) { g.set("X", g.op("clip_backward", {g.value("X"), g.of("Out")}, g.attributes())); }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& input, float low, float high, Variable& output) {
    const Variable& whole = merged<T>(device, context.scratch[0], input);
    const In<T> x(whole.tensor());
    const Out<T> out = values_like<T>(device, whole, output);
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = x[i] < low ? low : x[i] > high ? high : x[i]; });
  }
};
OARLOCK_REGISTER_OP(Clip, float, double);

struct ClipBackward {
  static constexpr auto schema = "clip_backward(X: T, Grad: T, min: float, max: float) -> Out";
  static Meta infer(const Meta& x, const Meta& grad) {
    require_gradient(grad, x.shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> grad, float low, float high, Out<T> out) {
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = x[i] > low && x[i] < high ? grad[i] : 0; });
  }
};
OARLOCK_REGISTER_OP(ClipBackward, float, double);

struct ClipByNorm {
  static constexpr auto schema = "clip_by_norm(X: T, max_norm: float) -> Out";
  static Meta infer(const Meta& x, float limit) {
    require(limit > 0, "max_norm must be positive, but is {}", limit);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& input, float limit, Variable& output) {
    const Variable& whole = merged<T>(device, context.scratch[0], input);
    const In<T> x(whole.tensor());
    const Out<T> out = values_like<T>(device, whole, output);
    T* factor = workspace<T>(context.scratch[1], 1);
    device.sum_rows(factor, 1, x.size(), [=] HOST_DEVICE(int64_t, int64_t j) { return x[j] * x[j]; });
    device.map(1, [=] HOST_DEVICE(int64_t) { *factor = limit / std::max<T>(std::sqrt(*factor), limit); });
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = x[i] * *factor; });
  }
};
OARLOCK_REGISTER_OP(ClipByNorm, float, double);

}  // namespace
}  // namespace oarlock
