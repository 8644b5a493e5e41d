// The ops that exist, by type. It is filled before main, and only read afterwards.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "framework/schema.h"

namespace oarlock {

class Gradient;
class Graph;
struct Call;

struct OpTraits {
  bool host = false;       // It runs on the CPU even in a GPU's plan, so its kernel may touch elements directly.
  bool effects = false;    // It acts beyond its outputs, so a plan never drops it.
  bool exclusive = false;  // Hogwild threads and replicas take turns at it.
  bool random = false;     // It calls Context::random.
  // Row i of its outputs depends only on row i of its inputs and on one-element inputs, so each server may run it on
  // its own slice.
  bool rowwise = false;
  bool remote = false;         // It talks to servers.
  bool amends = false;         // Its outputs keep whatever it does not write, so it depends on what they held.
  bool takes_nothing = false;  // An input may have no value.
};

struct OpDefinition {
  using Kernel = void (*)(const Call&);

  Schema schema;
  OpTraits traits;
  std::string_view layer;  // The Python layer that is generated for it, if any. See fluid/layers/_plain.py.
  void (*infer)(const Call&, std::vector<Meta>& outputs) = nullptr;
  void (*grad)(Gradient&) = nullptr;
  void (*fuse)(Graph&) = nullptr;  // Puts this op in place of the groups of ops that it is faster than.
  std::vector<std::pair<DType, Kernel>> kernels;
};

void add_op(OpDefinition definition);
const OpDefinition* find_op(std::string_view type);
const OpDefinition& get_op(std::string_view type);  // Throws if there is none.
Names op_types();

}  // namespace oarlock
