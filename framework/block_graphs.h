// The blocks of a program while it is compiled: one Graph for each block that runs, over one set of variables.
#pragma once

#include "framework/blocks.h"
#include "framework/graph.h"

namespace oarlock {

// Here no two variables have one name, and the block of a recurrent op has ops that take its inputs apart, carry its
// states and put its outputs together.
class BlockGraphs {
 public:
  explicit BlockGraphs(const Program& program);
  BlockGraphs(const BlockGraphs&) = delete;
  BlockGraphs& operator=(const BlockGraphs&) = delete;

  std::map<int, Graph> graphs;  // By block.

  Graph& main() { return graphs.at(0); }
  Graph& body(const OpDesc& op) { return graphs.at(sub_block(op)); }
  // The block whose variables a block op makes anew in each round. A gradient op shares those of its forward op.
  int scope_of(const OpDesc& op) const;
  // Undeclared names, which passes make, never leave their block.
  bool is_local(int scope, const std::string& name) const;

  // Drops the ops that neither `fetches`, a persistable nor a side effect needs, and has each block op list exactly
  // what is left of its block's outer variables.
  void prune(const Names& fetches);
  // Keeps passes from removing `seen`, and the variables that more than one block uses.
  void keep_shared(const Names& seen);

 private:
  using NameSet = std::set<std::string>;

  void declare(const Program& program);
  std::string unique_name(const Program& program, int block, const std::string& name) const;
  void add_graph(const Program& program, int block);
  void open_recurrence(const Program& program, int outer, const OpDesc& op);
  bool is_needed(const OpDesc& op, const NameSet& needed);
  bool mark(const OpDesc& op, NameSet& needed, std::set<const OpDesc*>& live);
  void sweep(OpDesc& op, const std::set<const OpDesc*>& live);

  Block declared_;
  std::vector<int> parents_;
  std::map<std::string, int> homes_;  // The block of each variable; 0 for persistables.
  std::map<std::pair<int, std::string>, std::string> renamed_;
};

}  // namespace oarlock
