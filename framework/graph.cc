#include "framework/graph.h"

#include <algorithm>

#include "framework/op_registry.h"

namespace oarlock {

bool Graph::is_persistable(const std::string& name) const {
  const VarDesc* var = declared(name);
  return var != nullptr && var->persistable;
}

void Graph::index() {
  writers_.clear();
  readers_.clear();
  for (OpDesc& op : ops) {
    for (const std::string& name : op.input_names()) readers_[name].push_back(&op);
    for (const std::string& name : op.output_names()) writers_[name].push_back(&op);
  }
}

OpDesc* Graph::producer(const std::string& name) const {
  const auto found = writers_.find(name);
  if (found == writers_.end() || found->second.size() != 1 || kept_.contains(name) || is_persistable(name))
    return nullptr;
  return found->second.front();
}

const std::vector<OpDesc*>& Graph::readers(const std::string& name) const {
  const auto found = readers_.find(name);
  return found == readers_.end() ? none_ : found->second;
}

OpDesc* Graph::only_reader(const std::string& name, std::string_view type) const {
  const std::vector<OpDesc*>& all = readers(name);
  return producer(name) != nullptr && all.size() == 1 && all.front()->type == type ? all.front() : nullptr;
}

bool Graph::replace(const std::vector<OpDesc*>& parts, OpDesc fused) {
  const std::set<const OpDesc*> wanted(parts.begin(), parts.end());
  std::set<std::string> read;
  std::set<std::string> written;
  const auto touches = [](const Names& names, const std::set<std::string>& set) {
    return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
  };
  auto at = ops.begin();
  const OpDesc* last = nullptr;
  for (size_t seen = 0; seen < wanted.size(); ++at) {
    if (wanted.contains(&*at)) {
      ++seen;
      last = &*at;
      for (const std::string& name : at->input_names()) read.insert(name);
      for (const std::string& name : at->output_names()) written.insert(name);
    } else if (seen > 0 && (touches(at->output_names(), read) || touches(at->output_names(), written) ||
                            touches(at->input_names(), written))) {
      return false;
    }
  }
  fused.attributes["op_role"] = last->role();
  fused.attributes["op_origin"] = parts.front()->type;
  if (const auto* frames = parts.front()->find<Names>("op_callstack")) fused.attributes["op_callstack"] = *frames;
  conform(fused, get_op(fused.type).schema);
  ops.insert(at, std::move(fused));
  ops.remove_if([&](const OpDesc& op) { return wanted.contains(&op); });
  index();
  return true;
}

}  // namespace oarlock
