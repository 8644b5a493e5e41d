// The ops of a plan while passes rewrite them. Nothing done here reaches the program, or a saved file.
#pragma once

#include <list>
#include <set>

#include "framework/program.h"

namespace oarlock {

// Thrown by a fused kernel to blame one of the `parts` that Graph::replace was given.
class PartError : public Error {
 public:
  PartError(const Error& cause, size_t part) : Error(cause), part_(part) {}
  // `fused`, with the type and the Python frames of that part as its origin.
  OpDesc blamed(OpDesc fused) const;

 private:
  size_t part_;
};

class Graph {
 public:
  explicit Graph(const Block& declarations) : block_(declarations) {}
  // Names the variables that are seen from outside: feeds, fetches, and those that other blocks use.
  void keep(std::set<std::string> kept) { kept_ = std::move(kept); }

  std::list<OpDesc> ops;  // In the order in which they run, each conformed to its schema.

  const VarDesc* declared(const std::string& name) const { return block_.find_var(name).get(); }
  bool is_persistable(const std::string& name) const;

  // These look at the ops as they were at the last call of `index`, which a pass calls again after a change.
  void index();
  // The op that writes a temporary which nothing else writes and nobody outside the plan sees; else null.
  OpDesc* producer(const std::string& name) const;
  // The ops that read a variable, once for each use.
  const std::vector<OpDesc*>& readers(const std::string& name) const;
  // The one op that reads such a temporary, if it has the given type; else null.
  OpDesc* only_reader(const std::string& name, std::string_view type) const;

  // The ops of a type, in order.
  std::vector<OpDesc*> all(std::string_view type);
  // An op that is to do the work of `origin`, and that errors are to blame on it.
  static OpDesc stand_in(const OpDesc& origin, OpDesc op);

  // Whether all of `parts` may run where the last of them stands: no op in between depends on their order.
  bool can_join(const std::vector<OpDesc*>& parts) const;
  // Puts `fused` where the last of `parts` stands, and removes them. Does nothing, and returns false, unless they
  // can be joined.
  bool replace(const std::vector<OpDesc*>& parts, OpDesc fused);

 private:
  const Block& block_;
  std::set<std::string> kept_;
  std::map<std::string, std::vector<OpDesc*>> writers_;
  std::map<std::string, std::vector<OpDesc*>> readers_;
  std::vector<OpDesc*> none_;
};

}  // namespace oarlock
