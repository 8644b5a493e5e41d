// Optimizers that scale a step by the norm of the whole parameter, so they cannot run on a slice of it.
#include <cmath>

#include "operators/update.h"

namespace oarlock {
namespace {

template <class Device, class T, class Element>
void sum_of_squares(Device& device, T* out, int64_t count, const Element& element) {
  device.sum_rows(out, 1, count, [=] HOST_DEVICE(int64_t, int64_t j) {
    const T value = element(j);
    return value * value;
  });
}

struct Lars {
  static constexpr auto schema =
      "lars_momentum(Param: T, Grad: T, LearningRate: T, Velocity: T, mu: float, lars_coeff: float = 0.001, "
      "lars_weight_decay: float = 0.0005) -> ParamOut=Param, VelocityOut=Velocity";
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& rate, const Meta& velocity) {
    require_like_parameter(parameter, {&gradient, &velocity});
    require_scalars({&rate});
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> before, const Variable& arriving, In<T> rate, Updated,
                  float mu, float trust, float decay, Update<T> parameter, Update<T> velocity) {
    const Variable& gradient = merged<T>(device, context.scratch[0], arriving);
    const In<T> values(gradient.tensor());
    T* squares = workspace<T>(context.scratch[2], 2);
    sum_of_squares(device, squares, before.size(), [=] HOST_DEVICE(int64_t i) { return before[i]; });
    sum_of_squares(device, squares + 1, values.size(), [=] HOST_DEVICE(int64_t i) { return values[i]; });
    const auto local_rate = [=] HOST_DEVICE {
      const T size = std::sqrt(squares[0]);
      const T slope = std::sqrt(squares[1]);
      return size > 0 && slope > 0 ? rate[0] * trust * size / (slope + decay * size) : rate[0];
    };
    const AtRate rule(local_rate, [=] HOST_DEVICE(T lr, T g, T & p, T & v) {
      v = mu * v + lr * (g + decay * p);
      p -= v;
    });
    update<T, OtherRows::kSeeZero>(device, context.scratch[1], gradient, rule, parameter, velocity);
  }
};
OARLOCK_REGISTER_OP(Lars, float, double);

// Fluid's Lamb has no bias correction. It lists the powers of beta all the same.
struct Lamb {
  static constexpr auto schema =
      "lamb(Param: T, Grad: T, LearningRate: T, Moment1: T, Moment2: T, Beta1Pow: T, Beta2Pow: T, "
      "weight_decay: float = 0.01, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-6) -> "
      "ParamOut=Param, Moment1Out=Moment1, Moment2Out=Moment2";
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& rate, const Meta& mean,
                    const Meta& square) {
    require_like_parameter(parameter, {&gradient, &mean, &square});
    require_scalars({&rate});
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated shaped, const Variable& gradient, In<T> rate, Updated,
                  Updated, const Variable& /*power1*/, const Variable& /*power2*/, float decay, float beta1,
                  float beta2, float epsilon, Update<T> parameter, Update<T> mean, Update<T> square) {
    const Plainly moments{[=] HOST_DEVICE(T g, T & m, T & v) {
      m = beta1 * m + (1 - beta1) * g;
      v = beta2 * v + (1 - beta2) * g * g;
    }};
    merge_and_update<T, OtherRows::kSeeZero>(device, context, gradient, moments, mean, square);

    const int64_t count = shaped.meta().count();
    T* p = parameter.all();
    const T* m = mean.all();
    const T* v = square.all();
    const auto direction = [=] HOST_DEVICE(int64_t i) { return m[i] / (std::sqrt(v[i]) + epsilon) + decay * p[i]; };
    T* sums = workspace<T>(context.scratch[2], 2);
    sum_of_squares(device, sums, count, [=] HOST_DEVICE(int64_t i) { return p[i]; });
    sum_of_squares(device, sums + 1, count, direction);
    device.map(1, [=] HOST_DEVICE(int64_t) {
      sums[0] = rate[0] * (sums[0] > 0 && sums[1] > 0 ? std::sqrt(sums[0]) / std::sqrt(sums[1]) : 1);
    });
    device.map(count, [=] HOST_DEVICE(int64_t i) { p[i] -= sums[0] * direction(i); });
  }
};
OARLOCK_REGISTER_OP(Lamb, float, double);

}  // namespace
}  // namespace oarlock
