// How a GPU's kernel gets at a variable. The kernel is written for variables whose elements it can point to, so it is
// lent a twin that shares the variable's copy on the GPU. Hold the GPU's turn from `lend` to `end`.
#pragma once

#include "framework/gpu_memory.h"
#include "framework/variable.h"

namespace oarlock {

class GpuLoan {
 public:
  // From now on the variable's memory comes from `gpu`, or with null from the host. It is for kernels alone.
  static void place(Variable& variable, GpuMemory* gpu);

  // Whether `gpu` has the variable's value, and that is a dense tensor like `meta`.
  static bool has_current(const GpuMemory& gpu, const Variable& variable, const Meta& meta);
  // Downloads what only another GPU than `gpu` has. It must come before `lend`, and before the turn is taken.
  static void leave_others(const Variable& variable, const GpuMemory& gpu);
  // Gives `twin` the owner's value, which is uploaded unless the GPU has it already.
  static void lend(Variable& owner, Variable& twin, GpuMemory& gpu);
  // Gives it only the owner's memory, for a new value.
  static void lend_memory(Variable& owner, Variable& twin, GpuMemory& gpu);
  // Gives the owner the twin's value. The host's copy is then out of date.
  static void take_back(Variable& owner, const Variable& twin);
  static void end(Variable& twin);

 private:
  static bool is_current(const Tensor& tensor, const GpuMemory& gpu);
  static void lend_memory(Tensor& owner, Tensor& twin, GpuMemory& gpu);
  static void lend(Tensor& owner, Tensor& twin, GpuMemory& gpu);
  static void take_back(Tensor& owner, const Tensor& twin);
};

}  // namespace oarlock
