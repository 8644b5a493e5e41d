#include "framework/passes.h"

#include <algorithm>

#include "framework/gradient.h"
#include "framework/op_call.h"

namespace oarlock {
namespace {

void prune(Graph& graph, const Names& fetches) {
  std::set<std::string> needed(fetches.begin(), fetches.end());
  for (auto op = graph.ops.end(); op != graph.ops.begin();) {
    --op;
    const Names outputs = op->output_names();
    const OpDefinition* definition = find_op(op->type);
    // An op that we lack and that has no output must be there for its effects.
    const bool effects = definition != nullptr ? definition->traits.effects : outputs.empty() && !is_gradient_op(*op);
    const auto is_needed = [&](const std::string& name) { return needed.contains(name) || graph.is_persistable(name); };
    if (!effects && std::ranges::none_of(outputs, is_needed)) {
      op = graph.ops.erase(op);
      continue;
    }
    for (const std::string& name : outputs) needed.erase(name);
    for (const std::string& name : op->input_names()) needed.insert(name);
  }
}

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

}  // namespace

Graph run_passes(const Block& block, const Names& feeds, const Names& fetches) {
  std::set<std::string> kept(feeds.begin(), feeds.end());
  kept.insert(fetches.begin(), fetches.end());
  Graph graph(block, std::move(kept));
  for (const auto& op : block.ops) {
    if (op->type != "feed" && op->type != "fetch") graph.ops.push_back(*op);
  }
  prune(graph, fetches);
  lower_and_conform(graph);
  forward_copies(graph);
  prune(graph, fetches);
  graph.index();
  for (const std::string& type : op_types()) {
    if (const auto fuse = get_op(type).fuse) fuse(graph);
  }
  forward_copies(graph);
  prune(graph, fetches);
  return graph;
}

}  // namespace oarlock
