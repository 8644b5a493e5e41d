// One step over several replicas of a plan: what Fluid's ParallelExecutor does. Gradients are averaged on the host.
#include "framework/denormals.h"
#include "framework/runner_state.h"

namespace oarlock {
namespace {

// Leaves the mean in the first. The mean of sparse rows is all of them, scaled. Integers are counts, and are only
// summed.
template <class T>
void average(std::span<Variable* const> gradients, Variable& spare) {
  const auto replicas = static_cast<T>(gradients.size());
  Variable& first = *gradients.front();
  if (first.kind() == VarKind::kRows) {
    int64_t count = 0;
    for (const Variable* each : gradients) count += std::ssize(each->ids());
    spare.reset_rows(first.meta(), count);
    int64_t* ids = spare.mutable_ids().data();
    T* values = spare.tensor().mutable_data<T>();
    for (const Variable* each : gradients) {
      ids = std::ranges::copy(each->ids(), ids).out;
      values = std::copy_n(each->tensor().data<T>(), each->tensor().count(), values);
    }
    std::swap(first, spare);
    gradients = gradients.first(1);
  }
  T* sum = first.tensor().mutable_data<T>();
  for (const Variable* each : gradients.subspan(1)) {
    require(each->meta().shape == first.meta().shape, "replicas have the gradients {} and {}", first.meta(),
            each->meta());
    const T* part = each->tensor().data<T>();
    for (int64_t i = 0; i < first.tensor().count(); ++i) sum[i] += part[i];
  }
  for (int64_t i = 0; std::is_floating_point_v<T> && i < first.tensor().count(); ++i) sum[i] /= replicas;
}

}  // namespace

void run_data_parallel(std::span<Runner> replicas) {
  require(!replicas.empty(), "a step needs at least one replica");
  const FlushDenormals flush;
  Runner::State& leader = *replicas.front().state_;
  const std::deque<Plan::Step>& steps = leader.plan().steps;
  for (Runner& replica : replicas) {
    replica.state_->leader = &leader;
    replica.state_->begin();
  }
  std::vector<Variable*> gradients(replicas.size());
  Variable spare;
  for (size_t first = 0, last = 0; first < steps.size(); first = last) {
    while (last < steps.size() && steps[last].joint == steps[first].joint) ++last;
    if (!steps[first].joint) {
      run_tasks(static_cast<int>(replicas.size()), std::ssize(replicas), [&](int64_t replica) {
        for (size_t i = first; i < last; ++i) replicas[replica].state_->run_step(i);
      });
      for (const Runner& replica : replicas) replica.finish();
      continue;
    }
    for (size_t i = first; i < last; ++i) {
      for (const size_t cell : steps[i].averaged) {
        for (size_t r = 0; r < replicas.size(); ++r) gradients[r] = &replicas[r].state_->variable(cell);
        const DType dtype = leader.variable(cell).meta().dtype;
        (dtype == DType::kFloat32   ? average<float>
         : dtype == DType::kFloat64 ? average<double>
                                    : average<int64_t>)(gradients, spare);
      }
      leader.run_step(i);
    }
  }
  leader.settle();
  leader.end();
}

}  // namespace oarlock
