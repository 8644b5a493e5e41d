// Loops and branches, and the ops that move values into and out of their blocks. See framework/blocks.h.
#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// The executor runs these itself.
struct RunsBlock {
  static constexpr OpTraits traits{.host = true, .amends = true, .takes_nothing = true};
  static void infer() {}
};

struct While : RunsBlock {
  static constexpr auto schema = "while(X: any[]?, Condition: bool, is_test: bool = false) -> Out[], StepScopes";
};
OARLOCK_REGISTER_OP(While);

struct Conditional : RunsBlock {
  static constexpr auto schema =
      "conditional_block(Cond: any[], Input: any[]?, is_scalar_condition: bool = false) -> Out[], Scope";
};
OARLOCK_REGISTER_OP(Conditional);

struct Recurrent : RunsBlock {
  static constexpr auto schema =
      "recurrent(inputs: any[], initial_states: any[]?, parameters: any[]?, ex_states: strings = [], "
      "states: strings = [], reverse: bool = false) -> outputs[], step_scopes";
};
OARLOCK_REGISTER_OP(Recurrent);

struct BlockGradient : RunsBlock {
  static constexpr auto schema = "block_grad(X: any[]?, StepScopes: any) -> Out[]";
};
OARLOCK_REGISTER_OP(BlockGradient);

// Marks a state or an output of a recurrent op's block.
struct MemoryHelper {
  static constexpr auto schema = "rnn_memory_helper(X: T, dtype: int = 5) -> Out";
  static Meta infer(const Meta& x) { return x; }
  static void grad(Gradient& g) { g.set("X", g.of("Out")); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t /*dtype*/, Out<T> out) {
    device.copy(out.data(), x.data(), x.size());
  }
};
OARLOCK_REGISTER_OP(MemoryHelper, float, double, int32_t, int64_t, bool);

int64_t time_of(const Context& context, bool reverse) {
  require(context.rounds > 0, "the op belongs in the block of a recurrent op");
  return reverse ? context.rounds - 1 - context.round : context.round;
}

struct TimeStep {
  static constexpr auto schema = "time_step(X: T, reverse: bool) -> Out";
  static Meta infer(const Meta& x) {
    require(x.rank() > 0, "X must have an axis of time");
    return {x.dtype, at_least_one_axis(x.shape.slice(1, x.rank()))};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, bool reverse, Out<T> out) {
    require(x.rows() == context.rounds, "X has {} time steps, but the first input has {}", x.rows(), context.rounds);
    device.copy(out.data(), x.data() + time_of(context, reverse) * out.size(), out.size());
  }
};
OARLOCK_REGISTER_OP(TimeStep, float, double, int32_t, int64_t, bool);

struct PutTimeStep {
  static constexpr auto schema = "put_time_step(Steps: any, X: T, reverse: bool) -> StepsOut=Steps";
  static constexpr OpTraits traits{.takes_nothing = true};
  static void infer() {}
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& /*before*/, In<T> x, bool reverse,
                  Variable& steps) {
    const int64_t time = time_of(context, reverse);
    require(&x.meta() != &steps.meta(), "X must not be Steps itself");
    const Shape shape = joined({context.rounds}, x.shape());
    if (steps.kind() != VarKind::kTensor || context.round == 0) steps.dense().reset(dtype_of<T>(), shape);
    require(steps.meta().shape == shape, "this time step gives {}, which does not fit the others, {}", x.meta(),
            steps.meta());
    device.copy(steps.tensor().mutable_data<T>() + time * x.size(), x.data(), x.size());
  }
};
OARLOCK_REGISTER_OP(PutTimeStep, float, double, int32_t, int64_t, bool);

size_t chosen(In<int32_t> mask, size_t count) {
  require(mask.size() == 1 && mask[0] >= 0 && static_cast<size_t>(mask[0]) < count,
          "Mask must be one number from 0 to {}", count - 1);
  return mask[0];
}

// The others may have no value.
struct SelectInput {
  static constexpr auto schema = "select_input(X: any[], Mask: int32) -> Out";
  static constexpr OpTraits traits{.host = true, .takes_nothing = true};
  static Meta infer(MetaList choices) {
    const auto found = std::ranges::find_if(choices, [](const Meta* each) { return each->kind != VarKind::kNothing; });
    require(found != choices.end(), "none of the inputs has a value");
    Meta out = **found;
    for (const Meta* each : choices) {
      if (each->kind == VarKind::kNothing) continue;
      require(each->dtype == out.dtype && each->kind == out.kind, "one branch gives {}, and another {}", out, *each);
      for (int axis = 0; axis < out.rank(); ++axis) {
        if (each->rank() == out.rank() && each->shape[axis] != out.shape[axis]) out.shape[axis] = kUnknown;
      }
    }
    return out;
  }
  static void grad(Gradient& g) {
    const size_t count = g.count("X");
    const Attributes attributes = {{"count", static_cast<int64_t>(count)}};
    g.set_all("X", g.op_outputs("select_output", {g.of("Out"), g.value("Mask")}, attributes, count));
  }
  template <class Device, class T>
  static void run(VariableList choices, In<int32_t> mask, Variable& out) {
    const Variable& choice = *choices[chosen(mask, choices.size())];
    require(choice.initialized(), "the input that Mask chooses has no value");
    out.copy_from(choice);
  }
};
OARLOCK_REGISTER_OP(SelectInput, float, double, int32_t, int64_t, uint8_t, bool);

struct SelectOutput {
  static constexpr auto schema = "select_output(X: any, Mask: int32, count: int = 2) -> Out[]";
  static constexpr OpTraits traits{.host = true, .takes_nothing = true};
  static void infer(const Meta& x, const Meta& /*mask*/, int64_t count, Results& results) {
    require(count > 0 && count <= 1024, "there must be 1 to 1024 outputs");
    results.assign(count, x);
  }
  template <class Device, class T>
  static void run(const Variable& x, In<int32_t> mask, int64_t /*count*/, VariableList outputs) {
    for (Variable* output : outputs) output->clear();
    outputs[chosen(mask, outputs.size())]->copy_from(x);
  }
};
OARLOCK_REGISTER_OP(SelectOutput, float, double, int32_t, int64_t, uint8_t, bool);

}  // namespace
}  // namespace oarlock
