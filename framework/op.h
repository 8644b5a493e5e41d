// How an op is written. One struct holds its schema, shape rule, gradient rule and kernel:
//
//   struct Scale {
//     static constexpr auto schema = "scale(X: T, scale: float = 1) -> Out";
//     static Meta infer(const Meta& x) { return x; }
//     static void grad(Gradient& g) { g.set("X", g.op("scale", {g.of("Out")}, {{"scale", g.attribute("scale")}})); }
//     template <class Device, class T>
//     static void run(Device& device, In<T> x, float scale, Out<T> out) {
//       device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = scale * x[i]; });
//     }
//   };
//   OARLOCK_REGISTER_OP(Scale, float, double);
//
// `infer` and `run` take the schema's entries by position, and may leave out any at the end. See schema.h for its
// grammar.
//
//   entry              infer                     run
//   input              const Meta&               In<T> (dense only), or const Variable& (any kind)
//   optional input     const Meta* (may be null) In<T> (false if absent), or const Variable*
//   list of inputs     MetaList                  InList<T>, or VariableList
//   attribute          bool, int64_t, float, double, DType, or a const reference to std::string, Ints, Floats or Names
//   output             (returned)                Out<T>, or Variable&
//   list of outputs    (returned)                OutList<T>, or VariableList
//   in-place output    (not returned)            Update<T>, or Variable&
//
// `run` may also take a Context& anywhere. `infer` returns a Meta, an array of them, or nothing; with a list of
// outputs it takes Results& anywhere, and appends to it. It runs when the graph is built, with unknown sizes, and
// before every call of the kernel, which may trust it. The executor sizes the outputs, except sparse rows, resources
// and those left with an unknown size: the kernel takes these as Variable&. An output never shares memory with an
// input unless the schema says so.
//
// T is the type of the first input declared T, or else of the first output. `grad` is optional, and so are
// `static constexpr OpTraits traits` and `static void fuse(Graph&)` (see graph.h).
//
// A GPU's back end compiles the same file again, with OARLOCK_GPU defined, and takes only the kernels of the ops that
// are not marked `host`. docs/gpu.md has the rules that they keep.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "framework/cpu.h"
#include "framework/gradient.h"
#include "framework/kernel_arguments.h"
#include "framework/op_registry.h"
#ifdef OARLOCK_GPU
#include "framework/gpu/gpu.h"
#endif

namespace oarlock {
namespace op_detail {

template <class A>
inline constexpr bool kTakesEntry = !std::is_same_v<A, Context&> && !std::is_same_v<A, Cpu&> &&
                                    !std::is_same_v<A, Gpu&> && !std::is_same_v<A, Results&>;

// For each parameter, the schema entry that it takes.
template <class... As>
constexpr std::array<size_t, sizeof...(As) + 1> entry_positions() {
  std::array<size_t, sizeof...(As) + 1> positions{};
  size_t parameter = 0;
  ((positions[parameter + 1] = positions[parameter] + (kTakesEntry<As> ? 1 : 0), ++parameter), ...);
  return positions;
}

template <class A>
A read(const Call& call, size_t position) {
  using Plain = std::remove_cvref_t<A>;
  if constexpr (std::is_same_v<A, Context&>)
    return *call.context;
  else if constexpr (std::is_same_v<A, Cpu&>)
    return *call.cpu;
  else if constexpr (std::is_same_v<A, Gpu&>)
    return *call.gpu;
  else if constexpr (std::is_same_v<A, Results&>)
    return *call.results;
  else {
    const Argument& argument = call.arguments[position];
    if constexpr (std::is_same_v<Plain, Meta>)
      return *argument.metas[0];
    else if constexpr (std::is_same_v<Plain, const Meta*>)
      return argument.metas.empty() ? nullptr : argument.metas[0];
    else if constexpr (std::is_same_v<Plain, Variable>)
      return *argument.variables[0];
    else if constexpr (std::is_same_v<Plain, const Variable*>)
      return argument.variables.empty() ? nullptr : argument.variables[0];
    else if constexpr (std::is_same_v<Plain, float>)
      return static_cast<float>(std::get<double>(*argument.attribute));
    else if constexpr (std::is_same_v<Plain, DType>)
      return dtype_from_code(std::get<int64_t>(*argument.attribute));
    else if constexpr (std::is_constructible_v<Plain, const Argument&>)
      return Plain(argument);
    else
      return std::get<Plain>(*argument.attribute);
  }
}

template <class R, class... As>
R invoke(R (*function)(As...), [[maybe_unused]] const Call& call) {
  [[maybe_unused]] static constexpr auto kPositions = entry_positions<As...>();
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return function(read<As>(call, kPositions[kIndex])...);
  }
  (std::index_sequence_for<As...>());
}

template <class Op>
void infer(const Call& call, std::vector<Meta>& outputs) {
  using Result = decltype(invoke(&Op::infer, call));
  if constexpr (std::is_void_v<Result>)
    invoke(&Op::infer, Call{call.arguments, call.cpu, call.context, &outputs});
  else if constexpr (std::is_same_v<Result, Meta>)
    outputs.push_back(invoke(&Op::infer, call));
  else {
    for (Meta& meta : invoke(&Op::infer, call)) outputs.push_back(std::move(meta));
  }
}

template <class Op, class Device, class T>
void run(const Call& call) {
  invoke(&Op::template run<Device, T>, call);
}

template <class Op>
constexpr OpTraits traits_of() {
  if constexpr (requires { Op::traits; })
    return Op::traits;
  else
    return {};
}

template <class Op, class... Ts>
bool register_op() {
  OpDefinition definition;
  definition.schema = parse_schema(Op::schema);
  definition.traits = traits_of<Op>();
#ifdef OARLOCK_GPU
  if constexpr (!traits_of<Op>().host) definition.kernels = {{dtype_of<Ts>(), &run<Op, Gpu, Ts>}...};
#else
  definition.infer = &infer<Op>;
  if constexpr (requires { &Op::grad; }) definition.grad = &Op::grad;
  if constexpr (requires { &Op::fuse; }) definition.fuse = &Op::fuse;
  if constexpr (requires { Op::layer; }) definition.layer = Op::layer;
  definition.kernels = {{dtype_of<Ts>(), &run<Op, Cpu, Ts>}...};
#endif
  add_op(std::move(definition));
  return true;
}

}  // namespace op_detail
}  // namespace oarlock

#define OARLOCK_JOIN_EXPANDED(a, b) a##b
#define OARLOCK_JOIN(a, b) OARLOCK_JOIN_EXPANDED(a, b)
// Takes the op's struct, then the types that T may be.
#define OARLOCK_REGISTER_OP(...) \
  [[maybe_unused]] const bool OARLOCK_JOIN(kRegistered, __COUNTER__) = ::oarlock::op_detail::register_op<__VA_ARGS__>()
