// How several requests become one run of a model, and its results theirs again. That is right only if no sample's
// result depends on its neighbours, which is proved from the ops. A model with an op that is not known to be safe is
// never batched.
#pragma once

#include <optional>

#include "inference/model_program.h"

namespace oarlock::serving {

using Tensors = std::vector<Tensor>;

// What a variable has one row for: each row of an input, or each of its sequences.
struct RowsOf {
  size_t input = 0;
  bool sequences = false;

  auto operator<=>(const RowsOf&) const = default;  // NOLINT(modernize-use-nullptr)
};

class BatchLayout {
 public:
  explicit BatchLayout(const inference::ModelProgram& model);

  // Why the model cannot be batched. Empty if it can.
  const std::string& obstacle() const { return obstacle_; }
  // The samples of a request. 0 if it must run alone, as it must if its inputs disagree in a way that a batch could
  // hide.
  int64_t samples(const Tensors& feeds) const;
  static bool can_join(const Tensors& first, const Tensors& other);

  static Tensors join(std::span<const Tensors* const> requests);
  // Nothing if the results lack the rows that the inputs promise.
  std::optional<std::vector<Tensors>> split(const Tensors& results, std::span<const Tensors* const> requests) const;

 private:
  std::string obstacle_;
  std::vector<Shape> declared_;
  std::vector<std::pair<RowsOf, RowsOf>> agreeing_;  // They meet in an op.
  std::vector<RowsOf> outputs_;
};

}  // namespace oarlock::serving
