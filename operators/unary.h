// Functions of one element. Each gives its value, and the gradient at its input from that at its output.
#pragma once

#include <cmath>

#include "framework/op.h"
#include "operators/shape_rules.h"

namespace oarlock {

// An op's attributes as values of its element type. nvcc lets no lambda capture a pack.
template <class Self, class T, class Indices>
struct WithParameters;
template <class Self, class T, size_t... kIndex>
struct WithParameters<Self, T, std::index_sequence<kIndex...>> {
  T values[sizeof...(kIndex) + 1];
  HOST_DEVICE T of(T x) const { return Self::of(x, values[kIndex]...); }
  HOST_DEVICE T back(T value, T grad) const { return Self::back(value, grad, values[kIndex]...); }
};

// `Self::of` gives the value, unless the device has it as `Self::kFunction`. Parameters are the op's attributes.
template <class Self, class... Parameters>
struct Unary {
  static constexpr auto layer = "(x, ..., name)";
  static constexpr OpTraits traits{.rowwise = true};
  static Meta infer(const Meta& x) { return x; }
  template <class Device, class T>
  static void run(Device& device, In<T> x, Parameters... parameters, Out<T> out) {
    if constexpr (requires { Self::kFunction; }) {
      device.apply(Self::kFunction, out.data(), x.data(), x.size());
    } else {
      const WithParameters<Self, T, std::index_sequence_for<Parameters...>> function{{static_cast<T>(parameters)...}};
      device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = function.of(x[i]); });
    }
  }
};

// `Self::back` gives the gradient, from the slot `Self::kNeeds` of the forward op.
template <class Self, class... Parameters>
struct Smooth : Unary<Self, Parameters...> {
  static void grad(Gradient& g) {
    const std::string_view signature = Self::backward;
    const std::string type(signature.substr(0, signature.find('(')));
    g.set("X", g.op(type, {g.value(Self::kNeeds), g.of("Out")}, sizeof...(Parameters) ? g.attributes() : Attributes{}));
  }

  struct Backward {
    static constexpr auto schema = Self::backward;
    static Meta infer(const Meta& value, const Meta& grad) {
      require_gradient(grad, value.shape);
      return value;
    }
    template <class Device, class T>
    static void run(Device& device, In<T> value, In<T> grad, Parameters... parameters, Out<T> out) {
      const WithParameters<Self, T, std::index_sequence_for<Parameters...>> function{{static_cast<T>(parameters)...}};
      device.map(out.size(), [=] HOST_DEVICE(int64_t i) { out[i] = function.back(value[i], grad[i]); });
    }
  };
};

#define OARLOCK_REGISTER_SMOOTH(Op)       \
  OARLOCK_REGISTER_OP(Op, float, double); \
  OARLOCK_REGISTER_OP(Op::Backward, float, double)

// Nothing flows through a function that is flat almost everywhere.
template <class Self>
struct Stepped : Unary<Self> {
  static void grad(Gradient& g) { g.set("X", g.op("fill_zeros_like", {g.of("Out")})); }
};

}  // namespace oarlock
