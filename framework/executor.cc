#include "framework/executor.h"

#include <algorithm>

#include "framework/denormals.h"
#include "framework/graph.h"
#include "framework/op_call.h"
#include "framework/profiler.h"
#include "framework/runner_state.h"

namespace oarlock {
namespace {

void check_feed(const VarDesc& declared, const Variable& fed) {
  const Meta& meta = fed.meta();
  require(fed.initialized(), "the feed '{}' has no value", declared.name);
  require(
      meta.dtype == declared.meta.dtype && (!declared.need_check_feed || compatible(meta.shape, declared.meta.shape)),
      "the feed '{}' is {}, but was declared {}", declared.name, meta, declared.meta);
  if (!meta.lod) return;
  try {
    check_lod(*meta.lod, meta.rank() > 0 ? meta.shape[0] : 0);
  } catch (Error& error) {
    error.add_context(fmt::format("in the feed '{}'", declared.name));
    throw;
  }
}

void require_value(const Variable& variable, const std::string& name) {
  require(variable.initialized(), "the variable '{}' has no value: run the startup program, or load it, in this scope",
          name);
}

}  // namespace

Runner::State::State(std::shared_ptr<const Plan> plan, Scope& scope, const RunnerOptions& options)
    : plan_(std::move(plan)),
      scope_(scope),
      cpu_(options.threads),
      gpu_(options.gpu ? std::make_unique<GpuRunner>(*options.gpu) : nullptr),
      run_ahead_(options.run_ahead),
      steps_(plan_->steps.size()),
      poll_(options.poll) {
  for (const std::string& name : plan_->unfed) {
    const Variable* found = scope.find(name);
    if (found != nullptr && found->initialized()) continue;
    std::string fed;
    for (const Plan::Feed& feed : plan_->feeds) fed += (fed.empty() ? "" : ", ") + feed.declared.name;
    fail("the program needs '{}', which is not fed (the feeds are: {})", name, fed.empty() ? "none" : fed);
  }
  for (const Plan::Cell& cell : plan_->cells) {
    const bool own = cell.scope_name.empty() || (cell.overwritten && options.replica > 0);
    variables_.push_back(own ? &own_.emplace_back() : &scope.var(cell.scope_name));
    if (gpu_ && !own) gpu_->protect(*variables_.back());
    if (own && cell.inherited && scope.var(cell.scope_name).initialized())
      own_.back().copy_from(scope.var(cell.scope_name));
  }
  for (size_t i = 0; i < steps_.size(); ++i) bind(plan_->steps[i], steps_[i], options);
}

void Runner::State::bind(const Plan::Step& step, BoundStep& bound, const RunnerOptions& options) {
  if (step.body) {
    bound.body = std::vector<BoundStep>(step.body->steps.size());
    for (size_t i = 0; i < bound.body.size(); ++i) bind(step.body->steps[i], bound.body[i], options);
    return;
  }
  const std::vector<SchemaEntry>& entries = step.definition->schema.entries;
  for (size_t i = 0; i < entries.size(); ++i) {
    for (const size_t cell : step.cells[i]) {
      if (is_result(entries[i])) {
        bound.results.push_back(variables_[cell]);
      } else {
        bound.inputs.push_back(bound.variables.size());
      }
      bound.variables.push_back(variables_[cell]);
    }
  }
  bound.metas.resize(bound.variables.size());
  for (size_t i = 0, first = 0; i < entries.size(); first += step.cells[i++].size()) {
    const bool is_attribute = entries[i].role == SchemaEntry::Role::kAttribute;
    bound.arguments.push_back({&entries[i].name, std::span(bound.metas).subspan(first, step.cells[i].size()),
                               std::span(bound.variables).subspan(first, step.cells[i].size()),
                               is_attribute ? &step.op.attributes.at(entries[i].name) : nullptr});
  }
  bound.context.op = &step.op;
  bound.context.client = options.client;
  bound.context.replica = options.replica;
  const auto output = std::ranges::find(entries, SchemaEntry::Role::kOutput, &SchemaEntry::role);
  if (output != entries.end() && !step.op.output(output->name).empty()) {
    bound.context.op_key = hash_name(step.op.output(output->name).front());
  }
}

void Runner::State::begin() {
  if (gpu_ && !run_ahead_) gpu_->forget_failure();  // That of a step which ended in another error.
  scope_.require_whole();
  for (const Plan::Feed& feed : plan_->feeds) check_feed(feed.declared, variable(feed.cell));
  // Before any op runs, so that a missing accumulator cannot leave half of the parameters updated.
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Plan::Cell& cell = plan_->cells[i];
    if (!cell.scope_name.empty() && !cell.overwritten) require_value(variable(i), cell.scope_name);
  }
  seed_ = scope_.progress().seed;
  position_ = {.draw = plan_->draws ? scope_.next_draw() : 0};
}

void Runner::State::run(const Plan::Step& step, BoundStep& bound) {
  for (const auto& [cell, meta] : step.cleared) {
    meta.kind == VarKind::kArray ? variable(cell).reset_array(meta) : variable(cell).clear();
  }
  if (step.body) {
    try {
      return run_block(step, bound);
    } catch (const LateError&) {
      throw;
    } catch (Error& error) {
      add_block_context(error, step.op);
      throw;
    }
  }
  const bool remote = step.definition->traits.remote;
  const profiler::Span span(step.op.type, remote ? profiler::Activity::kWaiting : profiler::Activity::kComputing);
  try {
    std::unique_lock turn(step.turn, std::defer_lock);
    if (step.definition->traits.exclusive) turn.lock();
    call(step, bound);
  } catch (const LateError&) {
    throw;
  } catch (Error& error) {
    explain(error, step);
    throw;
  }
}

void Runner::State::call(const Plan::Step& step, BoundStep& bound) {
  for (const size_t i : bound.inputs) {
    const Variable& input = *bound.variables[i];
    if (!input.initialized() || input.kind() == VarKind::kArray) {
      require(step.definition->traits.takes_nothing, "an input {}",
              input.initialized() ? "is an array" : "has no value");
    }
    bound.metas[i] = &input.meta();
  }
  bound.context.scope_seed = seed_;
  bound.context.draw = position_.draw;
  bound.context.round = position_.round;
  bound.context.rounds = position_.rounds;
  const Call call{bound.arguments, &cpu_, &bound.context};
  const OpDefinition::Kernel kernel = prepare_call(*step.definition, call, bound.results.size(), results_);
  if (gpu_ && GpuRunner::takes(*step.definition, call, results_)) {
    gpu_->prepare(*step.definition, call);
    const GpuRunner::Turn turn(*gpu_);
    gpu_->run(*step.definition, kernel, call, results_);
    return complete(step);
  }
  if (gpu_) gpu_->prepare_host_op(*step.definition, call);
  for (size_t i = 0; i < results_.size(); ++i) {
    const Meta& meta = results_[i];
    if (meta.kind != VarKind::kTensor) continue;
    Tensor& tensor = bound.results[i]->dense();
    if (meta.count() == kUnknown) continue;
    tensor.reset(meta);
    if (!step.definition->traits.amends) tensor.discard_elements();
  }
  kernel(call);
  complete(step);
}

void Runner::State::complete(const Plan::Step& step) {
  if (!step.inspected.empty()) settle();
  for (const auto& [cell, name] : step.inspected) plan_->check.inspect(step.op, name, variable(cell));
  for (const auto& [from, to] : step.copies) variable(to).copy_from(variable(from));
}

void Runner::State::end() {
  if (plan_->trains) scope_.count_step();
}

void Runner::State::explain(Error& error, const Plan::Step& step) const {
  std::map<std::string, const Meta*> metas;
  const bool non_finite = dynamic_cast<const NonFiniteError*>(&error) != nullptr;
  const std::vector<SchemaEntry>& entries = step.definition->schema.entries;
  for (size_t i = 0; i < entries.size(); ++i) {
    const Names names = entry_names(step.op, entries[i]);
    for (size_t j = 0; j < names.size() && !is_result(entries[i]); ++j) {
      const Variable& input = variable(step.cells[i][j]);
      metas[names[j]] = input.initialized() ? &input.meta() : nullptr;
      if (!non_finite || std::ranges::count(step.op.output_names(), names[j]) > 0) continue;
      if (const std::string counts = describe_non_finite(input); !counts.empty()) {
        error.add_context(fmt::format("Its input '{}' already had {}.", names[j], counts));
      }
    }
  }
  const auto* of_part = dynamic_cast<const PartError*>(&error);
  add_op_context(error, of_part != nullptr ? of_part->blamed(step.op) : step.op,
                 [&](const std::string& name) { return metas[name]; });
  for (const Plan::Feed& feed : plan_->feeds) {
    const Meta& fed = variable(feed.cell).meta();
    if (compatible(fed.shape, feed.declared.meta.shape) && fed.lod_level >= feed.declared.meta.lod_level) continue;
    error.add_context(
        fmt::format("The feed '{}' is {}, but was declared {}.", feed.declared.name, fed, feed.declared.meta));
  }
}

Runner::Runner(std::shared_ptr<const Plan> plan, Scope& scope, const RunnerOptions& options)
    : state_(std::make_unique<State>(std::move(plan), scope, options)) {}
Runner::Runner(Runner&&) noexcept = default;
Runner::~Runner() = default;

Variable& Runner::feed(size_t index) { return state_->variable(state_->plan().feeds.at(index).cell); }

void Runner::run() {
  const FlushDenormals flush;
  state_->leader = state_.get();
  state_->begin();
  for (size_t i = 0; i < state_->plan().steps.size(); ++i) state_->run_step(i);
  if (!state_->runs_ahead()) finish();
  state_->end();
}

void Runner::finish() const { state_->settle(); }

const Variable& Runner::fetch(size_t index) const {
  const Plan::Fetch& fetch = state_->plan().fetches.at(index);
  const Variable& value = (fetch.joint ? *state_->leader : *state_).variable(fetch.cell);
  require(value.initialized(), "cannot fetch '{}': no op that ran has given it a value", fetch.name);
  finish();
  value.tensor().buffer();  // Brings it to the host now, or a copy of it would be made on the GPU.
  return value;
}

}  // namespace oarlock
