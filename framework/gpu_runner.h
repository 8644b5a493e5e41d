// A runner's use of a GPU. Only the executor's own files include this.
#pragma once

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "framework/gpu/gpu.h"
#include "framework/kernel_arguments.h"
#include "framework/op_registry.h"

namespace oarlock {

class GpuRunner {
 public:
  explicit GpuRunner(int index);
  // Says that a variable outlives the step, so an op that a failed check skips must leave its value alone.
  void protect(const Variable& variable) { protected_.insert(&variable); }

  // While it lives, what is queued on the GPU is this runner's.
  class Turn {
   public:
    explicit Turn(GpuRunner& runner);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    Stream& stream_;
    std::lock_guard<GpuTurn> lock_;
  };

  // False for a host op, and for any op that meets an array or a table.
  static bool takes(const OpDefinition& definition, const Call& call, const Results& results);
  // Brings home the inputs that another GPU has written. No thread may hold two GPUs' turns, so call it before the
  // Turn.
  void prepare(const OpDefinition& definition, const Call& call);
  // Queues the GPU's version of `kernel`, after uploading the inputs that the GPU lacks. It needs a Turn.
  void run(const OpDefinition& definition, OpDefinition::Kernel kernel, const Call& call, const Results& results);
  // Makes sure that a host op will not act on what a failed step left behind.
  void prepare_host_op(const OpDefinition& definition, const Call& call);
  // Throws LateError if a check has failed. It waits only if some are pending.
  void settle() { gpu_.settle(); }
  void forget_failure();

 private:
  struct Loan {
    Variable* owner;
    bool written;
  };

  OpDefinition::Kernel twin_of(const OpDefinition& definition, OpDefinition::Kernel kernel);
  bool endangers(const OpDefinition& definition, const Call& call, const Results& results) const;
  void lend(const OpDefinition& definition, const Call& call, const Results& results);
  Variable& lend(Variable& owner, bool with_value, bool written);
  void end_loans(bool succeeded);

  Gpu gpu_;
  std::unordered_map<const OpDefinition*, const OpDefinition*> definitions_;
  std::unordered_set<const Variable*> protected_;
  std::vector<Loan> loans_;
  std::deque<Variable> twins_;  // One for each loan, and spare ones.
  std::vector<Variable*> variables_;
  std::vector<Argument> arguments_;
};

}  // namespace oarlock
