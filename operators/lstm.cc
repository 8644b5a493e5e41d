// Long short-term memory. An input row holds the candidate's part, then those of the input, forget and output gates.
// Bias has the same four parts, and with peepholes three more: the weights by which those gates see the cell.
#include "operators/gradient_rules.h"
#include "operators/recurrence.h"

namespace oarlock {
namespace {

constexpr int64_t kCandidate = 0;
constexpr int64_t kInput = 1;
constexpr int64_t kForget = 2;
constexpr int64_t kOutput = 3;

template <class T>
struct Unit {
  int64_t width;
  const T* bias;
  bool peepholes;
  GateFunction gate;
  GateFunction cell;
  GateFunction candidate;
  T cell_clip;  // 0 for none.

  HOST_DEVICE T peephole(int64_t part, int64_t j) const { return bias[(3 + part) * width + j]; }
};

// The state is the cell's output, or that times a matrix, activated and clipped.
template <class T>
struct Projection {
  const T* weight;  // Null for none.
  GateFunction activation;
  T clip;
};

template <class T>
HOST_DEVICE T clipped(T value, T limit) {
  return limit == 0 ? value : value > limit ? limit : value < -limit ? -limit : value;
}

template <class T>
HOST_DEVICE bool at_limit(T value, T limit) {
  return limit != 0 && (value >= limit || value <= -limit);
}

// The rows of one step. V is const T where they are only read.
template <class V>
struct Step {
  int64_t rows;
  const V* cell_before;
  V* cell;
  V* squashed;  // The cell, activated.
  V* gates;     // The four parts one after the other, each of all rows, so that activations run over whole arrays.
};

// `sums` holds the state times the weight. `gates` holds the rows of the input at first.
template <class Device, class T>
void advance(Device& device, const Unit<T>& unit, const Step<T>& step, T* sums, T* output) {
  const int64_t n = unit.width;
  const int64_t size = step.rows * n;
  T* gates = step.gates;
  device.map_2d(step.rows, 4 * n,
                [=] HOST_DEVICE(int64_t i, int64_t j) { sums[i * 4 * n + j] += gates[i * 4 * n + j] + unit.bias[j]; });
  for (int64_t part = 0; part < 4; ++part) {
    const bool peeps = unit.peepholes && (part == kInput || part == kForget);
    device.map_2d(step.rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const T sum = sums[(4 * i + part) * n + j];
      gates[part * size + i * n + j] = peeps ? sum + unit.peephole(part, j) * step.cell_before[i * n + j] : sum;
    });
  }
  unit.candidate.apply(device, gates, gates, size);
  unit.gate.apply(device, gates + kInput * size, gates + kInput * size, 2 * size);
  device.map(size, [=] HOST_DEVICE(int64_t i) {
    const T kept = gates[kForget * size + i] * step.cell_before[i];
    step.cell[i] = clipped(gates[kInput * size + i] * gates[kCandidate * size + i] + kept, unit.cell_clip);
  });
  T* outlet = gates + kOutput * size;
  if (unit.peepholes) {
    device.map_2d(step.rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      outlet[i * n + j] += unit.peephole(kOutput, j) * step.cell[i * n + j];
    });
  }
  unit.gate.apply(device, outlet, outlet, size);
  unit.cell.apply(device, step.squashed, step.cell, size);
  device.map(size, [=] HOST_DEVICE(int64_t i) { output[i] = outlet[i] * step.squashed[i]; });
}

// Gives `of_sums`, laid out like the input, and adds to `of_cell_before`.
template <class Device, class T>
void retreat(Device& device, const Unit<T>& unit, const Step<const T>& step, const T* of_output, const T* of_cell,
             T* of_cell_before, T* of_sums) {
  const int64_t n = unit.width;
  const int64_t size = step.rows * n;
  device.map_2d(step.rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
    const int64_t at = i * n + j;
    const T candidate = step.gates[kCandidate * size + at];
    const T inlet = step.gates[kInput * size + at];
    const T keep = step.gates[kForget * size + at];
    const T outlet = step.gates[kOutput * size + at];
    const T of_outlet = of_output[at] * step.squashed[at] * unit.gate.slope(outlet);
    T total = of_cell[at] + of_output[at] * outlet * unit.cell.slope(step.squashed[at]);
    if (unit.peepholes) total += of_outlet * unit.peephole(kOutput, j);
    if (at_limit(step.cell[at], unit.cell_clip)) total = 0;
    const T of_inlet = total * candidate * unit.gate.slope(inlet);
    const T of_keep = total * step.cell_before[at] * unit.gate.slope(keep);
    of_sums[(4 * i + kCandidate) * n + j] = total * inlet * unit.candidate.slope(candidate);
    of_sums[(4 * i + kInput) * n + j] = of_inlet;
    of_sums[(4 * i + kForget) * n + j] = of_keep;
    of_sums[(4 * i + kOutput) * n + j] = of_outlet;
    const T peeped = unit.peepholes ? of_inlet * unit.peephole(kInput, j) + of_keep * unit.peephole(kForget, j) : 0;
    of_cell_before[at] += total * keep + peeped;
  });
}

template <class T>
struct Sequences {
  In<T> input;
  In<T> first_state;
  In<T> first_cell;
  In<T> weight;
  bool reversed;
  Out<T> states;
  Out<T> cells;
  Out<T> gates;
  Out<T> squashed;
};

template <class Device, class T>
void run_sequences(Device& device, Context& context, const Unit<T>& unit, const Projection<T>& projection,
                   const Sequences<T>& all) {
  const int64_t n = unit.width;
  const int64_t p = all.weight.rows();
  const Steps steps(device, context.scratch[0], all.input.meta(), all.reversed);
  const auto [states, cells, sums, outputs] =
      workspaces<T>(context.scratch[1],
                    {steps.state_rows() * p, steps.state_rows() * n, steps.sequences() * 4 * n, steps.sequences() * n});
  steps.sort_sequences(device, states, all.first_state.data(), p);
  steps.sort_sequences(device, cells, all.first_cell.data(), n);
  steps.to_step_order(device, all.gates.data(), all.input.data(), 4 * n);
  for (int64_t t = 0; t < steps.count(); ++t) {
    const Step<T> step{steps.height(t), cells + steps.state_before(t) * n, cells + steps.state_after(t) * n,
                       all.squashed.data() + steps.start(t) * n, all.gates.data() + steps.start(t) * 4 * n};
    T* state = states + steps.state_after(t) * p;
    device.matmul(sums, Matrix<T>{states + steps.state_before(t) * p, step.rows, p}, {all.weight.data(), p, 4 * n});
    advance(device, unit, step, sums, projection.weight != nullptr ? outputs : state);
    if (projection.weight == nullptr) continue;
    device.matmul(state, Matrix<T>{outputs, step.rows, n}, {projection.weight, n, p});
    projection.activation.apply(device, state, state, step.rows * p);
    device.map(step.rows * p, [=] HOST_DEVICE(int64_t i) { state[i] = clipped(state[i], projection.clip); });
  }
  steps.from_step_order(device, all.states.data(), states + steps.sequences() * p, p);
  steps.from_step_order(device, all.cells.data(), cells + steps.sequences() * n, n);
}

// Checks the parameters. Returns the states and the cells, and in step order the gates and the activated cells.
std::array<Meta, 4> results_of(const Meta& input, const Meta* first_state, const Meta* first_cell, const Meta& weight,
                               const Meta* projection, const Meta& bias, bool peepholes) {
  require_sequences(input, "Input");
  require(weight.rank() == 2 && weight.dim(0) != 0 && weight.dim(1) > 0 && weight.dim(1) % 4 == 0,
          "Weight must be [state width, 4 x cell width]");
  const int64_t n = weight.dim(1) / 4;
  const int64_t p = projection != nullptr ? weight.dim(0) : n;
  require_matrix(&weight, p, 4 * n, "Weight");
  require_matrix(&input, kUnknown, 4 * n, "Input");
  require_matrix(projection, n, p, "ProjWeight");
  require_matrix(&bias, 1, (peepholes ? 7 : 4) * n, "Bias");
  require_matrix(first_state, input.sequences(), p, "H0");
  require_matrix(first_cell, input.sequences(), n, "C0");
  const Meta cells = input.with_shape({input.dim(0), n});
  return {input.with_shape({input.dim(0), p}), cells, input.without_lod(), cells.without_lod()};
}

void differentiate(Gradient& g, std::string_view states) {
  refuse_gradients(g, {"BatchGate", "BatchCellPreAct", "BatchHidden"});
  const std::vector<Gradient::Operand> inputs = {
      g.value(states),   values_if_any(g, "H0"),         values_if_any(g, "C0"),
      g.value("Weight"), values_if_any(g, "ProjWeight"), g.value("Bias"),
      g.value("Cell"),   g.value("BatchGate"),           g.value("BatchCellPreAct"),
      g.of(states),      if_reached(g, "Cell")};
  set_each(g, {"Input", "H0", "C0", "Weight", "ProjWeight", "Bias"},
           g.op_outputs("lstm_backward", inputs, g.attributes()));
}

#define OARLOCK_LSTM_ATTRIBUTES                                                                            \
  R"(use_peepholes: bool = true, gate_activation: string = "sigmoid", cell_activation: string = "tanh", )" \
  R"(candidate_activation: string = "tanh", is_reverse: bool = false)"
#define OARLOCK_PROJECTION_ATTRIBUTES R"(proj_activation: string = "tanh", cell_clip: float = 0, proj_clip: float = 0)"

template <class T>
Unit<T> unit_of(In<T> weight, In<T> bias, bool peepholes, const std::string& gate, const std::string& cell,
                const std::string& candidate, float cell_clip) {
  return {weight.columns() / 4,           bias.data(), peepholes, GateFunction::named(gate), GateFunction::named(cell),
          GateFunction::named(candidate), cell_clip};
}

struct Lstm {
  static constexpr auto schema = "lstm(Input: T, H0: T?, C0: T?, Weight: T, Bias: T, " OARLOCK_LSTM_ATTRIBUTES
                                 ") -> Hidden, Cell, BatchGate, BatchCellPreAct";
  static std::array<Meta, 4> infer(const Meta& input, const Meta* first_state, const Meta* first_cell,
                                   const Meta& weight, const Meta& bias, bool peepholes, const std::string& gate,
                                   const std::string& cell, const std::string& candidate) {
    for (const std::string* name : {&gate, &cell, &candidate}) GateFunction::named(*name);
    return results_of(input, first_state, first_cell, weight, nullptr, bias, peepholes);
  }
  static void grad(Gradient& g) { differentiate(g, "Hidden"); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> input, In<T> first_state, In<T> first_cell, In<T> weight,
                  In<T> bias, bool peepholes, const std::string& gate, const std::string& cell,
                  const std::string& candidate, bool reversed, Out<T> states, Out<T> cells, Out<T> gates,
                  Out<T> squashed) {
    run_sequences(device, context, unit_of(weight, bias, peepholes, gate, cell, candidate, 0),
                  {nullptr, GateFunction::named("identity"), 0},
                  {input, first_state, first_cell, weight, reversed, states, cells, gates, squashed});
  }
};
OARLOCK_REGISTER_OP(Lstm, float, double);

// Only Paddle's gradient op reads BatchHidden, so it is left empty.
struct ProjectedLstm {
  static constexpr auto schema =
      "lstmp(Input: T, H0: T?, C0: T?, Weight: T, ProjWeight: T, Bias: T, " OARLOCK_LSTM_ATTRIBUTES
      ", " OARLOCK_PROJECTION_ATTRIBUTES ") -> Projection, Cell, BatchGate, BatchCellPreAct, BatchHidden";
  static std::array<Meta, 5> infer(const Meta& input, const Meta* first_state, const Meta* first_cell,
                                   const Meta& weight, const Meta& projection, const Meta& bias, bool peepholes,
                                   const std::string& gate, const std::string& cell, const std::string& candidate,
                                   bool /*reversed*/, const std::string& activation, float cell_clip, float clip) {
    for (const std::string* name : {&gate, &cell, &candidate, &activation}) GateFunction::named(*name);
    require(cell_clip >= 0 && clip >= 0, "cell_clip and proj_clip must not be negative");
    const auto results = results_of(input, first_state, first_cell, weight, &projection, bias, peepholes);
    return {results[0], results[1], results[2], results[3], Meta{input.dtype, {0}}};
  }
  static void grad(Gradient& g) { differentiate(g, "Projection"); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> input, In<T> first_state, In<T> first_cell, In<T> weight,
                  In<T> projection, In<T> bias, bool peepholes, const std::string& gate, const std::string& cell,
                  const std::string& candidate, bool reversed, const std::string& activation, float cell_clip,
                  float clip, Out<T> states, Out<T> cells, Out<T> gates, Out<T> squashed) {
    run_sequences(device, context, unit_of(weight, bias, peepholes, gate, cell, candidate, cell_clip),
                  {projection.data(), GateFunction::named(activation), clip},
                  {input, first_state, first_cell, weight, reversed, states, cells, gates, squashed});
  }
};
OARLOCK_REGISTER_OP(ProjectedLstm, float, double);

// Turns the gradient of a step's states into that of their sums, and gives the cells' outputs and their gradient.
template <class Device, class T>
void unproject(Device& device, const Projection<T>& projection, const Step<const T>& step, int64_t n, int64_t p,
               const T* state, T* of_state, T* output, T* of_output) {
  const T* outlet = step.gates + kOutput * step.rows * n;
  device.map(step.rows * n, [=] HOST_DEVICE(int64_t i) { output[i] = outlet[i] * step.squashed[i]; });
  device.map(step.rows * p, [=] HOST_DEVICE(int64_t i) {
    of_state[i] = at_limit(state[i], projection.clip) ? 0 : of_state[i] * projection.activation.slope(state[i]);
  });
  device.matmul(of_output, Matrix<T>{of_state, step.rows, p}, {projection.weight, n, p, true});
}

template <class Device, class T>
void sum_bias_gradient(Device& device, const Unit<T>& unit, int64_t rows, const T* of_sums, const T* cells_before,
                       const T* cells, T* out) {
  const int64_t n = unit.width;
  device.sum_columns(out, 1, rows, 4 * n,
                     [=] HOST_DEVICE(int64_t /*batch*/, int64_t i, int64_t j) { return of_sums[i * 4 * n + j]; });
  if (!unit.peepholes) return;
  device.sum_columns(out + 4 * n, 3, rows, n, [=] HOST_DEVICE(int64_t k, int64_t i, int64_t j) {
    return of_sums[(4 * i + kInput + k) * n + j] * (kInput + k == kOutput ? cells : cells_before)[i * n + j];
  });
}

template <class Device, class T>
void add_to(Device& device, T* sum, const T* term, int64_t count) {
  device.map(count, [=] HOST_DEVICE(int64_t i) { sum[i] += term[i]; });
}

struct LstmBackward {
  static constexpr auto schema =
      "lstm_backward(States: T, H0: T?, C0: T?, Weight: T, ProjWeight: T?, Bias: T, Cells: T, Gates: T, Squashed: T, "
      "Grad: T, CellGrad: T?, " OARLOCK_LSTM_ATTRIBUTES ", " OARLOCK_PROJECTION_ATTRIBUTES
      ") -> InputGrad, H0Grad, C0Grad, WeightGrad, ProjWeightGrad, BiasGrad";
  static std::array<Meta, 6> infer(const Meta& states, const Meta* first_state, const Meta* first_cell,
                                   const Meta& weight, const Meta* projection, const Meta& bias, const Meta& cells,
                                   const Meta& gates, const Meta& squashed, const Meta& grad, const Meta* cell_grad,
                                   bool peepholes) {
    const Meta input = states.with_shape({states.dim(0), weight.dim(-1)});
    const auto results = results_of(input, first_state, first_cell, weight, projection, bias, peepholes);
    for (const Meta* each : {&states, &grad}) require_gradient(*each, results[0].shape);
    for (const Meta* each : {&cells, &squashed, cell_grad})
      require_matrix(each, input.dim(0), results[1].dim(1), "each cell");
    require_gradient(gates, input.shape);
    const auto or_empty = [&](const Meta* meta) { return meta != nullptr ? *meta : Meta{states.dtype, {0}}; };
    return {input, or_empty(first_state), or_empty(first_cell), weight, or_empty(projection), bias};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> given_states, In<T> first_state, In<T> first_cell,
                  In<T> weight, In<T> projection_weight, In<T> bias, In<T> given_cells, In<T> gates, In<T> squashed,
                  In<T> grad, In<T> cell_grad, bool peepholes, const std::string& gate, const std::string& cell,
                  const std::string& candidate, bool reversed, const std::string& activation, float cell_clip,
                  float clip, Out<T> input_grad, Out<T> first_state_grad, Out<T> first_cell_grad, Out<T> weight_grad,
                  Out<T> projection_grad, Out<T> bias_grad) {
    const Unit<T> unit = unit_of(weight, bias, peepholes, gate, cell, candidate, cell_clip);
    const Projection<T> projection{projection_weight.data(), GateFunction::named(activation), clip};
    const Steps steps(device, context.scratch[0], given_states.meta(), reversed);
    const int64_t n = unit.width;
    const int64_t p = weight.rows();
    const int64_t rows = steps.rows();
    const int64_t kept = steps.state_rows();
    const auto [states, of_states, cells, of_cells] =
        workspaces<T>(context.scratch[1], {kept * p, kept * p, kept * n, kept * n});
    const auto [of_sums, spare, product] =
        workspaces<T>(context.scratch[2], {rows * 4 * n, rows * std::max(n, p), steps.sequences() * std::max(n, p)});
    const T* zeros = nullptr;
    steps.arrange_states(device, states, first_state.data(), given_states.data(), p);
    steps.arrange_states(device, cells, first_cell.data(), given_cells.data(), n);
    steps.arrange_states(device, of_states, zeros, grad.data(), p);
    steps.arrange_states(device, of_cells, zeros, cell_grad.data(), n);

    for (int64_t t = steps.count() - 1; t >= 0; --t) {
      const int64_t before = steps.state_before(t);
      const int64_t after = steps.state_after(t);
      const int64_t at = steps.start(t) * n;
      const Step<const T> step{steps.height(t), cells + before * n, cells + after * n, squashed.data() + at,
                               gates.data() + 4 * at};
      if (projection_weight)
        unproject(device, projection, step, n, p, states + after * p, of_states + after * p, spare + at, product);
      retreat(device, unit, step, projection_weight ? product : of_states + after * p, of_cells + after * n,
              of_cells + before * n, of_sums + 4 * at);
      device.matmul(product, Matrix<T>{of_sums + 4 * at, step.rows, 4 * n}, {weight.data(), p, 4 * n, true});
      add_to(device, of_states + before * p, product, step.rows * p);
    }

    if (projection_weight) {
      device.matmul(projection_grad.data(), Matrix<T>{spare, rows, n, true},
                    {of_states + steps.sequences() * p, rows, p});
    }
    steps.states_before(device, spare, states, p);
    device.matmul(weight_grad.data(), Matrix<T>{spare, rows, p, true}, {of_sums, rows, 4 * n});
    if (peepholes) steps.states_before(device, spare, cells, n);
    sum_bias_gradient(device, unit, rows, of_sums, spare, cells + steps.sequences() * n, bias_grad.data());
    steps.from_step_order(device, input_grad.data(), of_sums, 4 * n);
    if (first_state) steps.unsort_sequences(device, first_state_grad.data(), of_states, p);
    if (first_cell) steps.unsort_sequences(device, first_cell_grad.data(), of_cells, n);
  }
};
OARLOCK_REGISTER_OP(LstmBackward, float, double);

// Activates the parts of lstm_unit's X: its input, forget and output gates and its candidate, one after the other.
template <class Device, class T>
const T* unit_gates(Device& device, Variable& spare, In<T> x, T forget_bias) {
  const int64_t n = x.columns() / 4;
  const int64_t size = x.rows() * n;
  T* gates = workspace<T>(spare, x.size());
  for (int64_t part = 0; part < 4; ++part) {
    const T bias = part == 1 ? forget_bias : 0;
    device.map_2d(x.rows(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      gates[part * size + i * n + j] = x(i, part * n + j) + bias;
    });
  }
  device.apply(Function::kSigmoid, gates, gates, 3 * size);
  device.apply(Function::kTanh, gates + 3 * size, gates + 3 * size, size);
  return gates;
}

// One step, after the matrix product. Its parts lie in another order than those of lstm.
struct LstmUnit {
  static constexpr auto schema = "lstm_unit(X: T, C_prev: T, forget_bias: float = 0) -> C, H";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& before) {
    require(before.rank() == 2, "C_prev must be a matrix");
    require_matrix(&x, before.dim(0), Shape{4, before.dim(1)}.count(), "X");
    return {before.without_lod(), before.without_lod()};
  }
  static void grad(Gradient& g) {
    const Names gradients = g.op_outputs(
        "lstm_unit_backward", {g.value("X"), g.value("C_prev"), g.value("C"), g.of("C"), g.of("H")}, g.attributes());
    set_each(g, {"X", "C_prev"}, gradients);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> before, float forget_bias, Out<T> cell,
                  Out<T> state) {
    const int64_t size = cell.size();
    const T* gates = unit_gates(device, context.scratch[0], x, T{forget_bias});
    device.map(size,
               [=] HOST_DEVICE(int64_t i) { cell[i] = gates[size + i] * before[i] + gates[i] * gates[3 * size + i]; });
    device.apply(Function::kTanh, state.data(), cell.data(), size);
    device.map(size, [=] HOST_DEVICE(int64_t i) { state[i] *= gates[2 * size + i]; });
  }
};
OARLOCK_REGISTER_OP(LstmUnit, float, double);

struct LstmUnitBackward {
  static constexpr auto schema =
      "lstm_unit_backward(X: T, C_prev: T, C: T, CGrad: T, HGrad: T, forget_bias: float) -> XGrad, C_prevGrad";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& before, const Meta& cell, const Meta& of_cell,
                                   const Meta& of_state) {
    LstmUnit::infer(x, before);
    for (const Meta* each : {&cell, &of_cell, &of_state}) require_gradient(*each, before.shape);
    return {x, before};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> before, In<T> cell, In<T> of_cell, In<T> of_state,
                  float forget_bias, Out<T> of_x, Out<T> of_before) {
    const int64_t n = cell.columns();
    const int64_t size = cell.size();
    const T* gates = unit_gates(device, context.scratch[0], x, T{forget_bias});
    T* squashed = workspace<T>(context.scratch[1], size);
    device.apply(Function::kTanh, squashed, cell.data(), size);
    device.map_2d(cell.rows(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const int64_t at = i * n + j;
      const T inlet = gates[at];
      const T keep = gates[size + at];
      const T outlet = gates[2 * size + at];
      const T candidate = gates[3 * size + at];
      const T total = of_cell[at] + of_state[at] * outlet * (1 - squashed[at] * squashed[at]);
      of_x(i, j) = total * candidate * inlet * (1 - inlet);
      of_x(i, n + j) = total * before[at] * keep * (1 - keep);
      of_x(i, 2 * n + j) = of_state[at] * squashed[at] * outlet * (1 - outlet);
      of_x(i, 3 * n + j) = total * inlet * (1 - candidate * candidate);
      of_before[at] = total * keep;
    });
  }
};
OARLOCK_REGISTER_OP(LstmUnitBackward, float, double);

}  // namespace
}  // namespace oarlock
