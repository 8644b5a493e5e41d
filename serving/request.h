// A request and its answer, whatever protocol carries them.
#pragma once

#include "inference/value.h"

namespace oarlock::serving {

using inference::BadInput;
using inference::Port;
using inference::quoted_name;
using inference::Value;

// Both throw BadInput: for too many inputs, or outputs, and for a tensor's parameter that would change what the request
// means.
void require_few_tensors(size_t count);
void require_supported(std::string_view parameter);

struct Request {
  std::string id;
  std::vector<Value> inputs;
  Names outputs;  // None for all.
};

struct Answer {
  int64_t version = 0;
  std::vector<Value> outputs;
};

}  // namespace oarlock::serving
