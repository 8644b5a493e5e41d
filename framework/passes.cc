#include "framework/passes.h"

#include <algorithm>

#include "framework/gradient.h"
#include "framework/op_call.h"

namespace oarlock {
namespace {

void lower_and_conform(Graph& graph) {
  std::list<OpDesc> lowered;
  for (OpDesc& op : graph.ops) {
    try {
      for (OpDesc& part : is_gradient_op(op) ? lower_gradient_op(op) : std::vector{op}) {
        conform(part, get_op(part.type).schema);
        lowered.push_back(std::move(part));
      }
    } catch (Error& error) {
      add_op_context(error, op, [&](const std::string& name) {
        const VarDesc* var = graph.declared(name);
        return var != nullptr ? &var->meta : nullptr;
      });
      throw;
    }
  }
  graph.ops = std::move(lowered);
}

// A gradient that passes through an op unchanged is lowered to a copy, which its readers can do without.
void forward_copies(Graph& graph) {
  graph.index();
  for (OpDesc& op : graph.ops) {
    if (op.type != "assign" || op.output("Out").empty()) continue;
    const std::string& from = op.input("X").front();
    const std::string to = op.output("Out").front();
    if (graph.producer(from) == nullptr || graph.producer(to) == nullptr) continue;
    for (OpDesc* reader : graph.readers(to)) {
      for (auto& [slot, names] : reader->inputs) std::ranges::replace(names, to, from);
    }
  }
}

void fuse(Graph& graph) {
  graph.index();
  for (const std::string& type : op_types()) {
    if (const auto rule = get_op(type).fuse) rule(graph);
  }
}

}  // namespace

void run_passes(BlockGraphs& blocks, const Names& feeds, const Names& fetches, bool may_fuse) {
  Names seen = feeds;
  seen.insert(seen.end(), fetches.begin(), fetches.end());
  const auto apply = [&](const auto& pass) {
    blocks.keep_shared(seen);
    for (auto& [block, graph] : blocks.graphs) pass(graph);
    blocks.prune(fetches);
  };
  blocks.prune(fetches);
  apply(lower_and_conform);
  apply(forward_copies);
  if (!may_fuse) return;
  apply(fuse);
  apply(forward_copies);
}

}  // namespace oarlock
