// Reverse-mode differentiation of a program.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "framework/program.h"

namespace oarlock {

struct Gradients {
  std::vector<std::pair<std::string, std::string>> found;    // A source, and its gradient.
  std::vector<std::pair<std::string, std::string>> missing;  // A source, and why it has none.
};

// Appends the ops that give the gradient of the sum of `target` for each of `sources`, all of the main block. Nothing
// flows through a variable that is marked stop_gradient or is in `stopped`.
//
// A value that a gradient needs, and that the program overwrites, is copied in time by an `assign` with the backward
// role. Each loop or branch gets a `block_grad` op. Since only a run shows how often that adds to a variable's
// gradient, it does so in a variable of its own, by `accumulate_gradient`, from which `take_gradient` moves the total.
Gradients append_backward(Program& program, const std::string& target, const Names& sources,
                          const std::set<std::string>& stopped);

}  // namespace oarlock
