// A compiled program. Only the executor's own files include this.
#pragma once

#include <deque>
#include <mutex>

#include "framework/op_registry.h"

namespace oarlock {

struct Plan {
  // Where a variable lives. Temporaries whose lives do not overlap share one.
  struct Cell {
    std::string scope_name;  // Empty for a temporary.
    // The step writes it before reading it. Its size may differ between replicas, so all but the first keep their own.
    bool overwritten = false;
  };

  struct Step {
    OpDesc op;
    const OpDefinition* definition = nullptr;
    std::vector<std::vector<size_t>> cells;  // For each entry of the schema.
    // (from, to): a result that has an input's name is computed aside, and copied afterwards.
    std::vector<std::pair<size_t, size_t>> copies;
    mutable std::mutex turn;  // Taken if the op is exclusive.

    bool joint = false;            // Of data-parallel replicas, only the first runs it,
    std::vector<size_t> averaged;  // after these gradients have been averaged over all.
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
  bool trains = false;
  bool draws = false;
};

}  // namespace oarlock
