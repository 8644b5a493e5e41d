// Reverse-mode differentiation of a block.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "framework/program.h"

namespace oarlock {

// Appends the ops that give the gradient of the sum of `target` for each of `sources`. Nothing flows through a variable
// that is marked stop_gradient or is in `stopped`. Returns (source, gradient) for each source that a gradient reaches.
std::vector<std::pair<std::string, std::string>> append_backward(Block& block, const std::string& target,
                                                                 const Names& sources,
                                                                 const std::set<std::string>& stopped);

}  // namespace oarlock
