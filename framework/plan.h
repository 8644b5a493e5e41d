// A compiled program. Only the executor's own files include this.
#pragma once

#include <deque>
#include <mutex>

#include "framework/blocks.h"
#include "framework/non_finite.h"
#include "framework/op_registry.h"

namespace oarlock {

struct Plan {
  // Where a variable lives. Temporaries whose lives do not overlap share one.
  struct Cell {
    std::string scope_name;  // Empty for a temporary.
    // The step writes it before reading it. Its size may differ between replicas, so all but the first keep their own.
    bool overwritten = false;
    bool inherited = false;  // Only a loop or branch does, which may not run. So their own start as the scope's.
  };

  struct Body;

  struct Step {
    OpDesc op;
    const OpDefinition* definition = nullptr;
    std::vector<std::vector<size_t>> cells;  // For each entry of the schema.
    // (from, to): a result that has an input's name is computed aside, and copied afterwards.
    std::vector<std::pair<size_t, size_t>> copies;
    mutable std::mutex turn;  // Taken if the op is exclusive.
    // Emptied before the op runs, since it only adds to them: each becomes an array like this, or has no value.
    std::vector<std::pair<size_t, Meta>> cleared;
    std::vector<std::pair<size_t, std::string>> inspected;  // The outputs that `check` covers.
    std::unique_ptr<Body> body;                             // Of a block op, which has no `cells`.

    bool joint = false;            // Of data-parallel replicas, only the first runs it,
    std::vector<size_t> averaged;  // after these gradients have been averaged over all.
  };

  // The steps of a sub-block. They use the same cells as all others.
  struct Body {
    BlockOp::Kind kind;
    bool scalar_condition = true;  // Otherwise a conditional block runs unless one of `control` is empty.
    std::vector<size_t> control;
    std::deque<Step> steps;
    // If a gradient op will want it, each round adds an item to this array,
    std::optional<size_t> rounds;
    std::vector<size_t> saved;  // which holds these cells of the block. Nothing else lives in them.
  };

  struct Feed {
    VarDesc declared;
    size_t cell = 0;
  };

  struct Fetch {
    std::string name;
    size_t cell = 0;
    bool joint = false;
  };

  std::vector<Cell> cells;
  std::deque<Step> steps;
  std::vector<Feed> feeds;
  std::vector<Fetch> fetches;
  Names unfed;  // Neither fed, computed nor persistable: the scope is their last chance.
  NonFiniteCheck check;
  bool trains = false;
  bool draws = false;
};

}  // namespace oarlock
