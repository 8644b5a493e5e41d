// Runs the blocks of loops, branches and their gradients. See BlockOp in blocks.h.
#include <algorithm>

#include "framework/runner_state.h"

namespace oarlock {
namespace {

constexpr int64_t kMostRounds = 10'000'000;  // Of a while loop: more are taken for a condition that never changes.
constexpr std::chrono::milliseconds kPollPeriod{100};

const Tensor& control_tensor(const Variable& variable) {
  require(variable.initialized() && variable.kind() == VarKind::kTensor, "a block cannot be controlled by {}",
          variable.meta());
  return variable.tensor();
}

}  // namespace

bool Runner::State::holds(const Variable& condition) const {
  settle();
  const Tensor& tensor = control_tensor(condition);
  require(tensor.dtype() == DType::kBool && tensor.count() == 1, "a condition must be one bool, but this is {}",
          tensor.meta());
  return *tensor.data<bool>();
}

void Runner::State::run_block(const Plan::Step& step, BoundStep& bound) {
  const Plan::Body& body = *step.body;
  Variable& control = variable(body.control.front());
  if (body.rounds) variable(*body.rounds).reset_array({});
  switch (body.kind) {
    case BlockOp::Kind::kWhile:
      for (int64_t round = 0; holds(control); ++round) {
        require(round < kMostRounds, "the loop has not ended after {} rounds", kMostRounds);
        if (const auto now = std::chrono::steady_clock::now(); poll_ && now >= next_poll_) {
          next_poll_ = now + kPollPeriod;
          poll_();
        }
        run_round(step, bound, round, kUnknown);
      }
      break;
    case BlockOp::Kind::kConditional: {
      const auto has_elements = [&](size_t cell) { return control_tensor(variable(cell)).count() > 0; };
      if (body.scalar_condition ? holds(control) : std::ranges::all_of(body.control, has_elements)) {
        run_round(step, bound, 0, 1);
      }
      break;
    }
    case BlockOp::Kind::kRecurrent: {
      const int64_t rounds = control_tensor(control).meta().dim(0);
      require(rounds > 0, "a recurrent op needs at least one time step, but its input is {}", control.meta());
      for (int64_t round = 0; round < rounds; ++round) run_round(step, bound, round, rounds);
      break;
    }
    case BlockOp::Kind::kGradient:
      for (int64_t rounds = std::ssize(control.items()), round = rounds; round-- > 0;) {
        exchange_saved(body, control, round);
        run_round(step, bound, round, rounds);
        exchange_saved(body, control, round);  // Another gradient op may want them too.
      }
      break;
  }
}

void Runner::State::run_round(const Plan::Step& step, BoundStep& bound, int64_t round, int64_t rounds) {
  const Plan::Body& body = *step.body;
  // Each round draws other random numbers.
  const Position outer = position_;
  position_ = {static_cast<int64_t>(Random{static_cast<uint64_t>(outer.draw)}.bits(round)), round, rounds};
  try {
    for (size_t i = 0; i < bound.body.size(); ++i) run(body.steps[i], bound.body[i]);
  } catch (const LateError&) {
    throw;
  } catch (Error& error) {
    if (rounds != 1) error.add_context(fmt::format("in round {} of a loop, counting from 0", round));
    throw;
  }
  position_ = outer;
  if (!body.rounds) return;
  Variable& record = variable(*body.rounds);
  record.reach_item(round).reset_array({});
  if (!body.saved.empty()) record.items()[round].reach_item(body.saved.size() - 1);
  exchange_saved(body, record, round);
}

// Swaps, so that nothing is copied, and the memory of one step's rounds serves the next step.
void Runner::State::exchange_saved(const Plan::Body& body, Variable& record, int64_t round) {
  require(round < std::ssize(record.items()), "the record of a block's rounds has been overwritten");
  const std::span<Variable> kept = record.items()[round].items();
  require(kept.size() == body.saved.size(), "a gradient op was given the rounds of another block");
  for (size_t i = 0; i < kept.size(); ++i) std::swap(kept[i], variable(body.saved[i]));
}

}  // namespace oarlock
