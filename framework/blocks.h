// Sub-blocks: the ops that run them, and which variable a name stands for inside one.
#pragma once

#include <set>

#include "framework/program.h"

namespace oarlock {

inline constexpr int kMostNesting = 32;  // Blocks inside blocks.

// An op that runs the block in its attribute `sub_block`. Each run is a round. The executor does this itself, so these
// ops have schemas, but no kernels.
struct BlockOp {
  enum class Kind {
    kWhile,        // As long as the control variable holds.
    kConditional,  // Once, if it holds.
    kRecurrent,    // Once for each place on the first axis of the control variables.
    // Once for each round of another op, last to first. Its block is a child of that op's block, and sees the variables
    // of that block as each round left them.
    kGradient,
  };

  std::string_view type;
  Kind kind;
  // Slots. The op lists the variables from outside that the block reads and writes.
  std::string_view control;
  std::string_view reads;
  std::string_view writes;
  std::string_view rounds;  // What a gradient op takes as its control variable.
};

const BlockOp* as_block_op(const OpDesc& op);  // Null for any other op.
int sub_block(const OpDesc& op);               // Throws if it names none.

// Throws unless each block is run by at most one op, of an earlier block, and the nesting is within the limit.
void check_nesting(const Program& program);
int add_block(Program& program, int parent);

// The block that declares the name, looking outwards from `block`, or -1.
int declaring_block(const Program& program, int block, std::string_view name);
VarDesc* find_visible(const Program& program, int block, std::string_view name);  // Null if there is none.
// Whether each round of the block has a variable of its own under this name.
bool is_local(const Program& program, int block, std::string_view name);

// The op's inputs, and those outputs that it only amends.
Names names_read(const OpDesc& op);

// The variables from outside that a block uses, at any depth.
struct OuterUses {
  std::set<std::string> reads;
  std::set<std::string> writes;
};
OuterUses outer_uses(const Program& program, int block);

// What ties the block of a recurrent op to the outside. Inside, one time step of an input or output has the name of the
// whole.
struct Recurrence {
  explicit Recurrence(const OpDesc& op);

  struct State {
    std::string first;   // Outside.
    std::string before;  // Inside.
    std::string after;
  };
  Names inputs;
  Names outputs;
  std::vector<State> states;
  bool reverse = false;
};

}  // namespace oarlock
