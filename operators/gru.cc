// Gated recurrent units. An input row holds the update gate's part, the reset gate's and the candidate's.
//
// Weight is declared [width, 3 x width], but its memory holds a [width, 2 x width] matrix for the gates, and then a
// [width, width] one for the candidate.
#include "operators/gradient_rules.h"
#include "operators/recurrence.h"

namespace oarlock {
namespace {

template <class T>
struct Unit {
  int64_t width;
  const T* weight;
  GateFunction gate;
  GateFunction candidate;
  bool origin_mode;  // The update gate keeps the old state, rather than letting in the new one.

  Matrix<T> gate_weight(bool transposed) const { return {weight, width, 2 * width, transposed}; }
  Matrix<T> candidate_weight(bool transposed) const { return {weight + 2 * width * width, width, width, transposed}; }
};

// The rows of one step. V is const T where they are only read.
template <class V>
struct Step {
  int64_t rows;
  const V* before;  // The state.
  V* gates;         // The input, which becomes the two gates and the candidate.
  V* reset;         // The reset gate times the state.
};

// `sums` has room for 2 x width numbers a row.
template <class Device, class T>
void advance(Device& device, const Unit<T>& unit, const T* bias, const Step<T>& step, T* after, T* sums) {
  const int64_t n = unit.width;
  device.matmul(sums, Matrix<T>{step.before, step.rows, n}, unit.gate_weight(false));
  device.map_2d(step.rows, 2 * n, [=] HOST_DEVICE(int64_t i, int64_t j) {
    sums[i * 2 * n + j] += step.gates[i * 3 * n + j] + (bias != nullptr ? bias[j] : 0);
  });
  unit.gate.apply(device, sums, sums, step.rows * 2 * n);
  device.map_2d(step.rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
    const T reset = sums[(2 * i + 1) * n + j];
    step.gates[3 * i * n + j] = sums[2 * i * n + j];
    step.gates[(3 * i + 1) * n + j] = reset;
    step.reset[i * n + j] = reset * step.before[i * n + j];
  });

  device.matmul(sums, Matrix<T>{step.reset, step.rows, n}, unit.candidate_weight(false));
  device.map_2d(step.rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
    sums[i * n + j] += step.gates[(3 * i + 2) * n + j] + (bias != nullptr ? bias[2 * n + j] : 0);
  });
  unit.candidate.apply(device, sums, sums, step.rows * n);
  device.map_2d(step.rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
    const T update = step.gates[3 * i * n + j];
    const T taken = unit.origin_mode ? 1 - update : update;
    step.gates[(3 * i + 2) * n + j] = sums[i * n + j];
    after[i * n + j] = taken * sums[i * n + j] + (1 - taken) * step.before[i * n + j];
  });
}

template <class T>
struct StepGradients {
  const T* after;
  const T* gates;  // These two arrive only from gru_unit's other outputs, and may be null.
  const T* reset;
  T* before;     // Is added to.
  T* gate_sums;  // Of what the activations were given.
  T* candidate_sums;
};

// `product` has room for `width` numbers a row.
template <class Device, class T>
void retreat(Device& device, const Unit<T>& unit, const Step<const T>& step, const StepGradients<T>& d, T* product) {
  const int64_t n = unit.width;
  device.map_2d(step.rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
    const int64_t at = i * n + j;
    const T update = step.gates[3 * i * n + j];
    const T candidate = step.gates[(3 * i + 2) * n + j];
    const T taken = unit.origin_mode ? 1 - update : update;
    const T of_taken = d.after[at] * (candidate - step.before[at]);
    const T of_update = (unit.origin_mode ? -of_taken : of_taken) + (d.gates != nullptr ? d.gates[3 * i * n + j] : 0);
    const T of_candidate = d.after[at] * taken + (d.gates != nullptr ? d.gates[(3 * i + 2) * n + j] : 0);
    d.gate_sums[2 * i * n + j] = of_update * unit.gate.slope(update);
    d.candidate_sums[at] = of_candidate * unit.candidate.slope(candidate);
    d.before[at] += d.after[at] * (1 - taken);
  });
  device.matmul(product, Matrix<T>{d.candidate_sums, step.rows, n}, unit.candidate_weight(true));
  device.map_2d(step.rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
    const int64_t at = i * n + j;
    const T reset = step.gates[(3 * i + 1) * n + j];
    const T of_product = product[at] + (d.reset != nullptr ? d.reset[at] : 0);
    const T of_reset = of_product * step.before[at] + (d.gates != nullptr ? d.gates[(3 * i + 1) * n + j] : 0);
    d.gate_sums[(2 * i + 1) * n + j] = of_reset * unit.gate.slope(reset);
    d.before[at] += of_product * reset;
  });
  device.matmul(product, Matrix<T>{d.gate_sums, step.rows, 2 * n}, unit.gate_weight(true));
  device.map(step.rows * n, [=] HOST_DEVICE(int64_t i) { d.before[i] += product[i]; });
}

// The gradients of the input and the parameters, from those of the sums of all steps.
template <class Device, class T>
void collect(Device& device, int64_t n, const Step<const T>& all, const T* gate_sums, const T* candidate_sums, T* input,
             T* weight, T* bias) {
  device.matmul(weight, Matrix<T>{all.before, all.rows, n, true}, {gate_sums, all.rows, 2 * n});
  device.matmul(weight + 2 * n * n, Matrix<T>{all.reset, all.rows, n, true}, {candidate_sums, all.rows, n});
  device.map_2d(all.rows, 3 * n, [=] HOST_DEVICE(int64_t i, int64_t j) {
    input[i * 3 * n + j] = j < 2 * n ? gate_sums[i * 2 * n + j] : candidate_sums[i * n + j - 2 * n];
  });
  device.sum_columns(bias, 1, all.rows, 3 * n,
                     [=] HOST_DEVICE(int64_t /*batch*/, int64_t i, int64_t j) { return input[i * 3 * n + j]; });
}

// Checks the parameters, and returns what one state for each row of the input is like.
Meta states_of(const Meta& input, const Meta& weight, const Meta* bias) {
  require(weight.rank() == 2 && weight.dim(0) != 0, "Weight must be [width, 3 x width]");
  const int64_t gates = Shape{3, weight.dim(0)}.count();
  require_matrix(&weight, weight.dim(0), gates, "Weight");
  require_matrix(&input, kUnknown, gates, "Input");
  require_matrix(bias, 1, gates, "Bias");
  return input.with_shape({input.dim(0), weight.dim(0)});
}

Meta bias_of(const Meta& weight) { return {weight.dtype, {1, weight.dim(1)}}; }

// The Batch outputs are in step order. Only Paddle's gradient op reads BatchHidden, so it is left empty.
struct Gru {
  static constexpr auto schema =
      R"(gru(Input: T, H0: T?, Weight: T, Bias: T?, gate_activation: string = "sigmoid", activation: string = "tanh", )"
      "origin_mode: bool = false, is_reverse: bool = false) -> Hidden, BatchGate, BatchResetHiddenPrev, BatchHidden";
  static std::array<Meta, 4> infer(const Meta& input, const Meta* initial, const Meta& weight, const Meta* bias,
                                   const std::string& gate, const std::string& candidate) {
    require_sequences(input, "Input");
    GateFunction::named(gate);
    GateFunction::named(candidate);
    const Meta states = states_of(input, weight, bias);
    require_matrix(initial, input.sequences(), weight.dim(0), "H0");
    return {states, input.without_lod(), states.without_lod(), Meta{input.dtype, {0}}};
  }
  static void grad(Gradient& g) {
    refuse_gradients(g, {"BatchGate", "BatchResetHiddenPrev", "BatchHidden"});
    const std::vector<Gradient::Operand> inputs = {
        g.value("Input"),     values_if_any(g, "H0"),          g.value("Weight"), g.value("Hidden"),
        g.value("BatchGate"), g.value("BatchResetHiddenPrev"), g.of("Hidden")};
    set_each(g, {"Input", "H0", "Weight", "Bias"}, g.op_outputs("gru_backward", inputs, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> input, In<T> initial, In<T> weight, In<T> bias,
                  const std::string& gate, const std::string& candidate, bool origin_mode, bool reversed, Out<T> hidden,
                  Out<T> gates, Out<T> reset) {
    const int64_t n = weight.rows();
    const Unit<T> unit{n, weight.data(), GateFunction::named(gate), GateFunction::named(candidate), origin_mode};
    const Steps steps(device, context.scratch[0], input.meta(), reversed);
    const auto [states, sums] = workspaces<T>(context.scratch[1], {steps.state_rows() * n, steps.sequences() * 2 * n});
    steps.sort_sequences(device, states, initial.data(), n);
    steps.to_step_order(device, gates.data(), input.data(), 3 * n);
    for (int64_t t = 0; t < steps.count(); ++t) {
      const Step<T> step{steps.height(t), states + steps.state_before(t) * n, gates.data() + steps.start(t) * 3 * n,
                         reset.data() + steps.start(t) * n};
      advance(device, unit, bias.data(), step, states + steps.state_after(t) * n, sums);
    }
    steps.from_step_order(device, hidden.data(), states + steps.sequences() * n, n);
  }
};
OARLOCK_REGISTER_OP(Gru, float, double);

struct GruBackward {
  static constexpr auto schema =
      "gru_backward(Input: T, H0: T?, Weight: T, Hidden: T, Gates: T, Reset: T, Grad: T, gate_activation: string, "
      "activation: string, origin_mode: bool, is_reverse: bool) -> InputGrad, H0Grad, WeightGrad, BiasGrad";
  static std::array<Meta, 4> infer(const Meta& input, const Meta* initial, const Meta& weight, const Meta& hidden,
                                   const Meta& gates, const Meta& reset, const Meta& grad, const std::string& gate,
                                   const std::string& candidate) {
    const Meta states = Gru::infer(input, initial, weight, nullptr, gate, candidate)[0];
    for (const Meta* each : {&hidden, &reset, &grad}) require_gradient(*each, states.shape);
    require_gradient(gates, input.shape);
    return {input, initial != nullptr ? *initial : Meta{input.dtype, {0}}, weight, bias_of(weight)};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> input, In<T> initial, In<T> weight, In<T> hidden, In<T> gates,
                  In<T> reset, In<T> grad, const std::string& gate, const std::string& candidate, bool origin_mode,
                  bool reversed, Out<T> input_grad, Out<T> initial_grad, Out<T> weight_grad, Out<T> bias_grad) {
    const int64_t n = weight.rows();
    const Unit<T> unit{n, weight.data(), GateFunction::named(gate), GateFunction::named(candidate), origin_mode};
    const Steps steps(device, context.scratch[0], input.meta(), reversed);
    const int64_t size = steps.rows() * n;
    const auto [of_states, before, gate_sums, candidate_sums, of_input, product] = workspaces<T>(
        context.scratch[1], {steps.state_rows() * n, size, 2 * size, size, 3 * size, steps.sequences() * n});
    steps.arrange_states(device, of_states, initial.data(), hidden.data(), n);
    steps.states_before(device, before, of_states, n);
    steps.arrange_states(device, of_states, static_cast<const T*>(nullptr), grad.data(), n);
    for (int64_t t = steps.count() - 1; t >= 0; --t) {
      const int64_t at = steps.start(t) * n;
      const StepGradients<T> d{.after = of_states + steps.state_after(t) * n,
                               .before = of_states + steps.state_before(t) * n,
                               .gate_sums = gate_sums + 2 * at,
                               .candidate_sums = candidate_sums + at};
      retreat(device, unit, {steps.height(t), before + at, gates.data() + 3 * at, reset.data() + at}, d, product);
    }
    collect<Device, T>(device, n, {steps.rows(), before, gates.data(), reset.data()}, gate_sums, candidate_sums,
                       of_input, weight_grad.data(), bias_grad.data());
    steps.from_step_order(device, input_grad.data(), of_input, 3 * n);
    if (initial) steps.unsort_sequences(device, initial_grad.data(), of_states, n);
  }
};
OARLOCK_REGISTER_OP(GruBackward, float, double);

struct GruUnit {
  static constexpr auto schema =
      "gru_unit(Input: T, HiddenPrev: T, Weight: T, Bias: T?, gate_activation: int = 1, activation: int = 2, "
      "origin_mode: bool = false) -> Gate, ResetHiddenPrev, Hidden";
  static std::array<Meta, 3> infer(const Meta& input, const Meta& before, const Meta& weight, const Meta* bias,
                                   int64_t gate, int64_t candidate) {
    GateFunction::numbered(gate);
    GateFunction::numbered(candidate);
    const Meta states = states_of(input, weight, bias).without_lod();
    require_matrix(&before, input.dim(0), weight.dim(0), "HiddenPrev");
    return {input.without_lod(), states, states};
  }
  static void grad(Gradient& g) {
    const std::vector<Gradient::Operand> inputs = {
        g.value("Input"),           g.value("HiddenPrev"), g.value("Weight"),     g.value("Gate"),
        g.value("ResetHiddenPrev"), g.of("Hidden"),        if_reached(g, "Gate"), if_reached(g, "ResetHiddenPrev")};
    set_each(g, {"Input", "HiddenPrev", "Weight", "Bias"}, g.op_outputs("gru_unit_backward", inputs, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> input, In<T> before, In<T> weight, In<T> bias, int64_t gate,
                  int64_t candidate, bool origin_mode, Out<T> gates, Out<T> reset, Out<T> hidden) {
    const Unit<T> unit{weight.rows(), weight.data(), GateFunction::numbered(gate), GateFunction::numbered(candidate),
                       origin_mode};
    device.copy(gates.data(), input.data(), input.size());
    advance(device, unit, bias.data(), {input.rows(), before.data(), gates.data(), reset.data()}, hidden.data(),
            workspace<T>(context.scratch[0], 2 * hidden.size()));
  }
};
OARLOCK_REGISTER_OP(GruUnit, float, double);

struct GruUnitBackward {
  static constexpr auto schema =
      "gru_unit_backward(Input: T, HiddenPrev: T, Weight: T, Gates: T, Reset: T, Grad: T, GatesGrad: T?, "
      "ResetGrad: T?, gate_activation: int, activation: int, origin_mode: bool) -> InputGrad, HiddenPrevGrad, "
      "WeightGrad, BiasGrad";
  static std::array<Meta, 4> infer(const Meta& input, const Meta& before, const Meta& weight, const Meta& gates,
                                   const Meta& reset, const Meta& grad, const Meta* of_gates, const Meta* of_reset,
                                   int64_t gate, int64_t candidate) {
    GruUnit::infer(input, before, weight, nullptr, gate, candidate);
    for (const Meta* each : {&gates, of_gates})
      require_matrix(each, input.dim(0), input.dim(1), "each value of the gates");
    for (const Meta* each : {&reset, &grad, of_reset}) require_matrix(each, before.dim(0), before.dim(1), "each state");
    return {input, before, weight, bias_of(weight)};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> input, In<T> before, In<T> weight, In<T> gates, In<T> reset,
                  In<T> grad, In<T> of_gates, In<T> of_reset, int64_t gate, int64_t candidate, bool origin_mode,
                  Out<T> input_grad, Out<T> before_grad, Out<T> weight_grad, Out<T> bias_grad) {
    const Unit<T> unit{weight.rows(), weight.data(), GateFunction::numbered(gate), GateFunction::numbered(candidate),
                       origin_mode};
    const Step<const T> step{input.rows(), before.data(), gates.data(), reset.data()};
    const auto [gate_sums, candidate_sums, product] =
        workspaces<T>(context.scratch[0], {2 * grad.size(), grad.size(), grad.size()});
    device.fill(before_grad.data(), before_grad.size(), T{0});
    retreat(device, unit, step,
            {grad.data(), of_gates.data(), of_reset.data(), before_grad.data(), gate_sums, candidate_sums}, product);
    collect<Device, T>(device, unit.width, step, gate_sums, candidate_sums, input_grad.data(), weight_grad.data(),
                       bias_grad.data());
  }
};
OARLOCK_REGISTER_OP(GruUnitBackward, float, double);

}  // namespace
}  // namespace oarlock
