// Sequence offsets travel as tensors of their own, named NAME.lod, then NAME.lod1 and so on for deeper levels.
#pragma once

#include "serving/request.h"

namespace oarlock::serving {

// The ports, each followed by those of its offsets.
std::vector<Port> with_offsets(std::span<const Port> ports);
// Moves the inputs that are offsets into the tensors that they belong to.
void attach_offsets(std::span<const Port> ports, std::vector<Value>& inputs);

// What a request asks for. The ports and the names must outlive it.
class WantedOutputs {
 public:
  // No names stand for all outputs. Throws BadInput if one is unknown or repeated.
  WantedOutputs(std::span<const Port> ports, const Names& names);
  // From a tensor for each port. An output is followed by those of its offsets that are not asked for by name.
  std::vector<Value> pick(std::vector<Tensor> tensors) const;

 private:
  struct Wanted {
    size_t output;
    int level = -1;  // Of its offsets, or -1 for the output itself.
  };
  Wanted find(const std::string& name) const;

  std::span<const Port> ports_;
  const Names& names_;
  std::vector<Wanted> wanted_;
};

}  // namespace oarlock::serving
