// What building a graph and running it have in common when they call an op.
#pragma once

#include <functional>

#include "framework/kernel_arguments.h"
#include "framework/op_registry.h"

namespace oarlock {

// The variables behind one slot of a conformed op. An output that the op leaves out is one kEmptyName.
Names entry_names(const OpDesc& op, const SchemaEntry& entry);

// Whether the shape rule describes the entry's variables: it is an output, and not one in place.
inline bool is_result(const SchemaEntry& entry) {
  return entry.role == SchemaEntry::Role::kOutput && entry.updates.empty();
}

// Checks the inputs' element types, puts the shape rule's `expected` results in `results`, and picks the kernel.
OpDefinition::Kernel prepare_call(const OpDefinition& definition, const Call& call, size_t expected,
                                  std::vector<Meta>& results);

// Adds the op, its inputs and the user's line to an error. `meta_of` gives null for a variable without a value.
void add_op_context(Error& error, const OpDesc& op, const std::function<const Meta*(const std::string&)>& meta_of);
// Adds the loop or branch that an error arose in.
void add_block_context(Error& error, const OpDesc& op);

}  // namespace oarlock
