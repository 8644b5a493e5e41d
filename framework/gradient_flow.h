// Along which variables a gradient can travel from a target back to its sources, and where it cannot.
#pragma once

#include <set>

#include "framework/program.h"

namespace oarlock {

inline bool is_forward(const OpDesc& op) {
  return (op.role() & (role::kBackward | role::kOptimize | role::kSchedule)) == 0;
}

// It ignores the order of ops, as it must in a loop, so it may find a way that a variable's next value cuts off.
class GradientFlow {
 public:
  // Looks at the first `op_count` ops of the main block, and at their blocks. Throws if the way leads through the
  // gradient ops of an earlier pass.
  GradientFlow(const Program& program, size_t op_count, const std::string& target, const Names& sources,
               const std::set<std::string>& stopped);

  // Whether the variable lies on an open way from a source to the target.
  bool is_active(const VarDesc* var) const { return varied_.contains(var) && useful_.contains(var); }

  // Why a source gets no gradient, with the user's line. `reached` are the variables that did get one.
  std::string explain_stop(const VarDesc* source, const std::set<const VarDesc*>& reached) const;

 private:
  struct Edge {
    const VarDesc* from;
    const VarDesc* to;
    const OpDesc* op;
  };
  using Edges = std::multimap<const VarDesc*, Edge>;

  void add_ops(int block, size_t count);
  void link(const VarDesc* from, const VarDesc* to, const OpDesc& op);
  std::string obstacle(const VarDesc& var) const;  // Empty if there is none.
  std::set<const VarDesc*> spread(std::vector<const VarDesc*> front, bool forwards) const;
  std::vector<Edge> shortest_way(const VarDesc* source) const;

  const Program& program_;
  const std::set<std::string>& stopped_;
  const VarDesc* target_;
  Edges leaving_;
  Edges entering_;
  std::set<const VarDesc*> varied_;  // They depend on a source.
  std::set<const VarDesc*> useful_;  // The target depends on them.
};

}  // namespace oarlock
