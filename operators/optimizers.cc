// Optimizers that treat each element alone, so they may run on any slice of a parameter.
#include <cmath>

#include "operators/update.h"

namespace oarlock {
namespace {

struct Sgd {
  static constexpr auto schema = "sgd(Param: T, Grad: T, LearningRate: T) -> ParamOut=Param";
  static constexpr OpTraits traits{.rowwise = true};
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& rate) {
    require_like_parameter(parameter, {&gradient});
    require_scalars({&rate});
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, In<T> rate,
                  Update<T> parameter) {
    const AtRate rule(Given<T>{rate}, [] HOST_DEVICE(T lr, T g, T & p) { p -= lr * g; });
    merge_and_update<T, OtherRows::kRest>(device, context, gradient, rule, parameter);
  }
};
OARLOCK_REGISTER_OP(Sgd, float, double);

struct OneAccumulator {
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& rate, const Meta& accumulator) {
    require_like_parameter(parameter, {&gradient, &accumulator});
    require_scalars({&rate});
  }
};

struct TwoAccumulators {
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& rate, const Meta& one, const Meta& two) {
    require_like_parameter(parameter, {&gradient, &one, &two});
    require_scalars({&rate});
  }
};

struct Momentum : OneAccumulator {
  static constexpr auto schema =
      "momentum(Param: T, Grad: T, LearningRate: T, Velocity: T, mu: float, use_nesterov: bool = false) -> "
      "ParamOut=Param, VelocityOut=Velocity";
  static constexpr OpTraits traits{.rowwise = true};
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, In<T> rate, Updated, float mu,
                  bool nesterov, Update<T> parameter, Update<T> velocity) {
    const AtRate rule(Given<T>{rate}, [=] HOST_DEVICE(T lr, T g, T & p, T & v) {
      v = mu * v + g;
      p -= lr * (nesterov ? g + mu * v : v);
    });
    merge_and_update<T, OtherRows::kFade>(device, context, gradient, rule, parameter, velocity);
  }
};
OARLOCK_REGISTER_OP(Momentum, float, double);

struct Adagrad : OneAccumulator {
  static constexpr auto schema =
      "adagrad(Param: T, Grad: T, LearningRate: T, Moment: T, epsilon: float = 1e-6) -> ParamOut=Param, "
      "MomentOut=Moment";
  static constexpr OpTraits traits{.rowwise = true};
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, In<T> rate, Updated,
                  float epsilon, Update<T> parameter, Update<T> moment) {
    const AtRate rule(Given<T>{rate}, [=] HOST_DEVICE(T lr, T g, T & p, T & m) {
      m += g * g;
      p -= lr * g / (std::sqrt(m) + epsilon);
    });
    merge_and_update<T, OtherRows::kRest>(device, context, gradient, rule, parameter, moment);
  }
};
OARLOCK_REGISTER_OP(Adagrad, float, double);

struct DecayedAdagrad : OneAccumulator {
  static constexpr auto schema =
      "decayed_adagrad(Param: T, Grad: T, LearningRate: T, Moment: T, decay: float = 0.95, epsilon: float = 1e-6) -> "
      "ParamOut=Param, MomentOut=Moment";
  static constexpr OpTraits traits{.rowwise = true};
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, In<T> rate, Updated, float decay,
                  float epsilon, Update<T> parameter, Update<T> moment) {
    const AtRate rule(Given<T>{rate}, [=] HOST_DEVICE(T lr, T g, T & p, T & m) {
      m = decay * m + (1 - decay) * g * g;
      p -= lr * g / (std::sqrt(m) + epsilon);
    });
    merge_and_update<T, OtherRows::kFade>(device, context, gradient, rule, parameter, moment);
  }
};
OARLOCK_REGISTER_OP(DecayedAdagrad, float, double);

struct Adam {
  static constexpr auto schema =
      "adam(Param: T, Grad: T, LearningRate: T, Moment1: T, Moment2: T, Beta1Pow: T, Beta2Pow: T, beta1: float = 0.9, "
      "beta2: float = 0.999, epsilon: float = 1e-8, lazy_mode: bool = false) -> ParamOut=Param, Moment1Out=Moment1, "
      "Moment2Out=Moment2, Beta1PowOut=Beta1Pow, Beta2PowOut=Beta2Pow";
  static constexpr OpTraits traits{.rowwise = true};
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& rate, const Meta& mean, const Meta& square,
                    const Meta& power1, const Meta& power2) {
    require_like_parameter(parameter, {&gradient, &mean, &square});
    require_scalars({&rate, &power1, &power2});
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, In<T> rate, Updated, Updated,
                  Updated, Updated, float beta1, float beta2, float epsilon, bool lazy, Update<T> parameter,
                  Update<T> mean, Update<T> square, Update<T> beta1_power, Update<T> beta2_power) {
    T* power1 = beta1_power.all();
    T* power2 = beta2_power.all();
    const auto corrected = [=] HOST_DEVICE { return rate[0] * std::sqrt(1 - *power2) / (1 - *power1); };
    const AtRate rule(corrected, [=] HOST_DEVICE(T lr, T g, T & p, T & m, T & v) {
      m = beta1 * m + (1 - beta1) * g;
      v = beta2 * v + (1 - beta2) * g * g;
      p -= lr * (m / (std::sqrt(v) + epsilon));
    });
    if (lazy)
      merge_and_update<T, OtherRows::kRest>(device, context, gradient, rule, parameter, mean, square);
    else
      merge_and_update<T, OtherRows::kFade>(device, context, gradient, rule, parameter, mean, square);
    device.map(1, [=] HOST_DEVICE(int64_t) {
      *power1 *= beta1;
      *power2 *= beta2;
    });
  }
};
OARLOCK_REGISTER_OP(Adam, float, double);

// A `scale` op after this one advances the power of beta1.
struct Adamax {
  static constexpr auto schema =
      "adamax(Param: T, Grad: T, LearningRate: T, Moment: T, InfNorm: T, Beta1Pow: T, beta1: float = 0.9, "
      "beta2: float = 0.999, epsilon: float = 1e-8) -> ParamOut=Param, MomentOut=Moment, InfNormOut=InfNorm";
  static constexpr OpTraits traits{.rowwise = true};
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& rate, const Meta& mean, const Meta& peak,
                    const Meta& power) {
    require_like_parameter(parameter, {&gradient, &mean, &peak});
    require_scalars({&rate, &power});
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, In<T> rate, Updated, Updated,
                  In<T> power, float beta1, float beta2, float epsilon, Update<T> parameter, Update<T> mean,
                  Update<T> peak) {
    const auto corrected = [=] HOST_DEVICE { return rate[0] / (1 - power[0]); };
    const AtRate rule(corrected, [=] HOST_DEVICE(T lr, T g, T & p, T & m, T & u) {
      m = beta1 * m + (1 - beta1) * g;
      const T faded = beta2 * u + epsilon;
      u = std::abs(g) > faded ? std::abs(g) : faded;
      p -= lr * (m / u);
    });
    merge_and_update<T, OtherRows::kSeeZero>(device, context, gradient, rule, parameter, mean, peak);
  }
};
OARLOCK_REGISTER_OP(Adamax, float, double);

struct Adadelta {
  static constexpr auto schema =
      "adadelta(Param: T, Grad: T, AvgSquaredGrad: T, AvgSquaredUpdate: T, rho: float = 0.95, "
      "epsilon: float = 1e-6) -> ParamOut=Param, AvgSquaredGradOut=AvgSquaredGrad, "
      "AvgSquaredUpdateOut=AvgSquaredUpdate";
  static constexpr OpTraits traits{.rowwise = true};
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& gradients, const Meta& steps) {
    require_like_parameter(parameter, {&gradient, &gradients, &steps});
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, Updated, Updated, float rho,
                  float epsilon, Update<T> parameter, Update<T> squared_gradients, Update<T> squared_steps) {
    const Plainly rule{[=] HOST_DEVICE(T g, T & p, T & gradients, T & steps) {
      gradients = rho * gradients + (1 - rho) * g * g;
      const T step = std::sqrt((steps + epsilon) / (gradients + epsilon)) * g;
      steps = rho * steps + (1 - rho) * step * step;
      // Unlike the paper, Fluid moves by a step that already sees the new mean.
      p -= std::sqrt((steps + epsilon) / (gradients + epsilon)) * g;
    }};
    merge_and_update<T, OtherRows::kFade>(device, context, gradient, rule, parameter, squared_gradients, squared_steps);
  }
};
OARLOCK_REGISTER_OP(Adadelta, float, double);

struct RmsProp {
  static constexpr auto schema =
      "rmsprop(Param: T, Grad: T, LearningRate: T, Moment: T, MeanSquare: T, MeanGrad: T, decay: float = 0.9, "
      "epsilon: float = 1e-10, momentum: float = 0, centered: bool = false) -> ParamOut=Param, MomentOut=Moment, "
      "MeanSquareOut=MeanSquare, MeanGradOut=MeanGrad";
  static constexpr OpTraits traits{.rowwise = true};
  static void infer(const Meta& parameter, const Meta& gradient, const Meta& rate, const Meta& velocity,
                    const Meta& square, const Meta& mean) {
    require_like_parameter(parameter, {&gradient, &velocity, &square, &mean});
    require_scalars({&rate});
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, In<T> rate, Updated, Updated,
                  Updated, float rho, float epsilon, float momentum, bool centered, Update<T> parameter,
                  Update<T> velocity, Update<T> square, Update<T> mean) {
    const AtRate rule(Given<T>{rate}, [=] HOST_DEVICE(T lr, T g, T & p, T & v, T & s, T & m) {
      s = rho * s + (1 - rho) * g * g;
      m = centered ? rho * m + (1 - rho) * g : m;
      v = momentum * v + lr * g / std::sqrt(s - (centered ? m * m : 0) + epsilon);
      p -= v;
    });
    merge_and_update<T, OtherRows::kFade>(device, context, gradient, rule, parameter, velocity, square, mean);
  }
};
OARLOCK_REGISTER_OP(RmsProp, float, double);

struct Ftrl : TwoAccumulators {
  static constexpr auto schema =
      "ftrl(Param: T, Grad: T, LearningRate: T, SquaredAccumulator: T, LinearAccumulator: T, l1: float = 0, "
      "l2: float = 0, lr_power: float = -0.5) -> ParamOut=Param, SquaredAccumOut=SquaredAccumulator, "
      "LinearAccumOut=LinearAccumulator";
  static constexpr OpTraits traits{.rowwise = true};
  template <class Device, class T>
  static void run(Device& device, Context& context, Updated, const Variable& gradient, In<T> rate, Updated, Updated,
                  float l1, float l2, float lr_power, Update<T> parameter, Update<T> squares, Update<T> linear) {
    const AtRate rule(Given<T>{rate}, [=] HOST_DEVICE(T lr, T g, T & p, T & n, T & z) {
      const auto root = [=](T sum) { return lr_power == -0.5F ? std::sqrt(sum) : std::pow(sum, T{-lr_power}); };
      const T before = root(n);
      n += g * g;
      const T after = root(n);
      z += g - (after - before) / lr * p;
      // A gradient too small to square leaves `after` at 0.
      p = std::abs(z) <= l1 || after == 0 ? 0 : ((z > 0 ? l1 : -l1) - z) / (after / lr + 2 * l2);
    });
    merge_and_update<T, OtherRows::kRest>(device, context, gradient, rule, parameter, squares, linear);
  }
};
OARLOCK_REGISTER_OP(Ftrl, float, double);

}  // namespace
}  // namespace oarlock
