#include "framework/gpu_runner.h"

#include <algorithm>

#include "framework/gpu/backend.h"
#include "framework/gpu_loan.h"
#include "framework/op_call.h"

namespace oarlock {
namespace {

bool can_lend(VarKind kind) { return kind == VarKind::kTensor || kind == VarKind::kRows || kind == VarKind::kNothing; }

template <class Test>
bool any_input(const OpDefinition& definition, const Call& call, const Test& test) {
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (!is_result(definition.schema.entries[i]) && std::ranges::any_of(call.arguments[i].variables, test)) return true;
  }
  return false;
}

}  // namespace

GpuRunner::GpuRunner(int index) : gpu_(gpu_stream(index)) {}

GpuRunner::Turn::Turn(GpuRunner& runner) : stream_(runner.gpu_.stream()), lock_(stream_.turn) {
  stream_.guard = runner.gpu_.guard();
}

GpuRunner::Turn::~Turn() { stream_.guard = nullptr; }

bool GpuRunner::takes(const OpDefinition& definition, const Call& call, const Results& results) {
  return !definition.traits.host && std::ranges::all_of(results, can_lend, &Meta::kind) &&
         !any_input(definition, call, [](const Variable* input) { return !can_lend(input->kind()); });
}

void GpuRunner::prepare(const OpDefinition& definition, const Call& call) {
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (is_result(definition.schema.entries[i]) && !definition.traits.amends) continue;
    for (const Variable* input : call.arguments[i].variables) GpuLoan::leave_others(*input, gpu_.stream());
  }
}

void GpuRunner::prepare_host_op(const OpDefinition& definition, const Call& call) {
  for (Variable& spare : call.context->scratch) GpuLoan::place(spare, nullptr);
  const auto is_on_gpu = [](const Variable* input) {
    return input->kind() == VarKind::kArray || input->tensor().is_newer_on_gpu();
  };
  if (definition.traits.effects || any_input(definition, call, is_on_gpu)) settle();
}

void GpuRunner::forget_failure() {
  try {
    settle();
  } catch (const LateError&) {  // NOLINT(bugprone-empty-catch)
  }
}

OpDefinition::Kernel GpuRunner::twin_of(const OpDefinition& definition, OpDefinition::Kernel kernel) {
  const OpDefinition*& twin = definitions_[&definition];
  if (twin == nullptr) twin = gpu_backend().find_op(definition.schema.type);
  require(twin != nullptr && twin->kernels.size() == definition.kernels.size(), "the op has no kernel for a GPU");
  size_t index = 0;
  while (definition.kernels[index].second != kernel) ++index;
  return twin->kernels[index].second;
}

void GpuRunner::run(const OpDefinition& definition, OpDefinition::Kernel kernel, const Call& call,
                    const Results& results) {
  const OpDefinition::Kernel twin = twin_of(definition, kernel);
  if (endangers(definition, call, results)) settle();
  for (Variable& spare : call.context->scratch) GpuLoan::place(spare, &gpu_.stream());
  gpu_.blame(call.context->op);
  try {
    lend(definition, call, results);
    twin(Call{arguments_, nullptr, call.context, nullptr, &gpu_});
    gpu_.stream().confirm();
  } catch (...) {
    end_loans(false);
    throw;
  }
  end_loans(true);
}

// The host takes an output back whether or not its kernel ran. That is harmless only where the GPU's copy is current.
bool GpuRunner::endangers(const OpDefinition& definition, const Call& call, const Results& results) const {
  auto result = results.begin();
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (!is_result(definition.schema.entries[i])) continue;
    for (const Variable* output : call.arguments[i].variables) {
      const Meta& meta = *result++;
      if (protected_.contains(output) && !GpuLoan::has_current(gpu_.stream(), *output, meta)) return true;
    }
  }
  return false;
}

void GpuRunner::lend(const OpDefinition& definition, const Call& call, const Results& results) {
  variables_.clear();
  auto result = results.begin();
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const SchemaEntry& entry = definition.schema.entries[i];
    for (Variable* owner : call.arguments[i].variables) {
      Variable& twin =
          lend(*owner, !is_result(entry) || definition.traits.amends, entry.role == SchemaEntry::Role::kOutput);
      variables_.push_back(&twin);
      if (!is_result(entry)) continue;
      const Meta& meta = *result++;
      if (meta.kind != VarKind::kTensor) continue;
      Tensor& tensor = twin.dense();
      if (meta.count() != kUnknown) tensor.reset(meta);
    }
  }
  arguments_.assign(call.arguments.begin(), call.arguments.end());
  size_t first = 0;
  for (Argument& argument : arguments_) {
    argument.variables = std::span(variables_).subspan(first, argument.variables.size());
    first += argument.variables.size();
  }
}

Variable& GpuRunner::lend(Variable& owner, bool with_value, bool written) {
  const auto index = static_cast<size_t>(std::ranges::find(loans_, &owner, &Loan::owner) - loans_.begin());
  if (index < loans_.size()) {
    loans_[index].written |= written;
    return twins_[index];
  }
  if (index == twins_.size()) twins_.emplace_back();
  loans_.push_back({&owner, false});
  if (with_value) {
    GpuLoan::lend(owner, twins_[index], gpu_.stream());
  } else {
    GpuLoan::lend_memory(owner, twins_[index], gpu_.stream());
  }
  loans_[index].written = written;
  return twins_[index];
}

void GpuRunner::end_loans(bool succeeded) {
  for (size_t i = 0; i < loans_.size(); ++i) {
    // An op that failed may have written part of an output.
    if (loans_[i].written && (succeeded || twins_[i].tensor().count() > 0))
      GpuLoan::take_back(*loans_[i].owner, twins_[i]);
    GpuLoan::end(twins_[i]);
  }
  loans_.clear();
}

}  // namespace oarlock
