// Which ops keep the samples of a batch apart.
#pragma once

#include <functional>

#include "framework/program.h"

namespace oarlock::serving {

enum class SampleRule {
  kMixes,           // Or is not known not to.
  kKeepsRows,       // Row i of its outputs depends only on row i of the inputs that vary, or on that row's sequence.
  kPoolsSequences,  // Row i of its outputs depends only on sequence i.
};

// `varies` tells the variables that have a row for each sample from those that are the same for every request.
SampleRule sample_rule(const Block& block, const OpDesc& op, const std::function<bool(const std::string&)>& varies);

}  // namespace oarlock::serving
