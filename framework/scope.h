// The variables that outlive a step, by name.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "framework/variable.h"

namespace oarlock {

// What a checkpoint must hold, beside the variables, for training to carry on exactly.
struct Progress {
  int64_t steps = 0;  // Runs of programs that update parameters.
  int64_t draws = 0;  // Runs of programs that draw random numbers.
  uint64_t seed = 0;  // Used by ops whose own seed is 0. A new scope takes it from the system.
};

// Its methods are thread-safe. A variable is never removed or moved, so pointers to it last as long as the scope.
class Scope {
 public:
  Scope();

  Variable& var(const std::string& name);  // Made, empty, if it is new.
  Variable* find(const std::string& name) const;
  std::vector<std::string> names() const;

  Progress progress() const { return {steps_, draws_, seed_}; }
  void set_progress(const Progress& progress);
  void count_step() { ++steps_; }
  int64_t next_draw() { return draws_++; }

  // While the reason is not empty, programs refuse to run here and give it. A load that fails halfway sets it.
  void set_damaged(std::string reason);
  void require_whole() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Variable>> variables_;
  std::string damage_;
  std::atomic<int64_t> steps_ = 0;
  std::atomic<int64_t> draws_ = 0;
  std::atomic<uint64_t> seed_;
};

}  // namespace oarlock
