// A loaded model: one copy of the weights and one plan, which any number of threads may run at once.
#pragma once

#include <mutex>

#include "framework/allowance.h"
#include "framework/executor.h"
#include "inference/model_files.h"

namespace oarlock::inference {

struct ModelOptions {
  int threads = 1;           // For the work inside one prediction.
  bool optimize = true;      // Runs the passes that rewrite weights.
  size_t working_bytes = 0;  // Bounds the temporaries of one prediction. 0 for half of the machine's memory.
  Names input_names;         // For callers to use in place of the variables' names.
};

class Model {
 public:
  // Throws Error if the program cannot be compiled.
  Model(std::shared_ptr<const ModelProgram> program, std::unique_ptr<Scope> weights, const ModelOptions& options);
  static std::shared_ptr<Model> load(FileSystem& fs, const ModelFiles& files, const ModelOptions& options);

  const std::shared_ptr<const ModelProgram>& program() const { return program_; }
  const Scope& weights() const { return *weights_; }

  // What callers give. `feeds_from` is the only step from that to what the program is fed.
  std::span<const Port> inputs() const { return program_->columns ? program_->columns->inputs() : feeds_; }
  std::span<const Port> outputs() const { return program_->outputs; }
  std::vector<Tensor> feeds_from(std::vector<Value> values) const;  // Throws BadInput.

  // Gives a tensor for each output, and leaves the feeds to the caller. Throws BadInput if an op refuses them.
  std::vector<Tensor> run(std::span<Tensor> feeds) const;

 private:
  struct Worker {
    Runner runner;
    Allowance memory;
  };

  std::unique_ptr<Worker> take_worker() const;
  [[noreturn]] void blame(std::span<const Tensor> feeds, const Error& error) const;

  std::shared_ptr<const ModelProgram> program_;
  std::unique_ptr<Scope> weights_;
  ModelOptions options_;
  std::vector<Port> feeds_;  // The program's inputs, under the callers' names.
  std::shared_ptr<const Plan> plan_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Worker>> idle_;  // As many as have ever run at once.
};

}  // namespace oarlock::inference
