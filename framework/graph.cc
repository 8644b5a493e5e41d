#include "framework/graph.h"

#include <algorithm>

#include "framework/op_registry.h"

namespace oarlock {
namespace {

std::string of_part(std::string_view attribute, size_t part) { return fmt::format("{}.{}", attribute, part); }

std::string origin_type(const OpDesc& op) {
  const auto* earlier = op.find<std::string>("op_origin");
  return earlier != nullptr ? *earlier : op.type;
}

}  // namespace

OpDesc PartError::blamed(OpDesc fused) const {
  for (const char* attribute : {"op_origin", "op_callstack"}) {
    const auto found = fused.attributes.find(of_part(attribute, part_));
    if (found != fused.attributes.end()) fused.attributes[attribute] = found->second;
  }
  return fused;
}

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

std::vector<OpDesc*> Graph::all(std::string_view type) {
  std::vector<OpDesc*> found;
  for (OpDesc& op : ops) {
    if (op.type == type) found.push_back(&op);
  }
  return found;
}

OpDesc Graph::stand_in(const OpDesc& origin, OpDesc op) {
  op.attributes["op_role"] = origin.role();
  op.attributes["op_origin"] = origin_type(origin);
  if (const auto* frames = origin.find<Names>("op_callstack")) op.attributes["op_callstack"] = *frames;
  conform(op, get_op(op.type).schema);
  return op;
}

bool Graph::can_join(const std::vector<OpDesc*>& parts) const {
  const std::set<const OpDesc*> wanted(parts.begin(), parts.end());
  std::set<std::string> read;
  std::set<std::string> written;
  const auto touches = [](const Names& names, const std::set<std::string>& set) {
    return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
  };
  auto at = ops.begin();
  for (size_t seen = 0; seen < wanted.size(); ++at) {
    if (wanted.contains(&*at)) {
      ++seen;
      for (const std::string& name : at->input_names()) read.insert(name);
      for (const std::string& name : at->output_names()) written.insert(name);
    } else if (seen > 0 && (touches(at->output_names(), read) || touches(at->output_names(), written) ||
                            touches(at->input_names(), written))) {
      return false;
    }
  }
  return true;
}

bool Graph::replace(const std::vector<OpDesc*>& parts, OpDesc fused) {
  if (!can_join(parts)) return false;
  const auto is_part = [&](const OpDesc& op) { return std::ranges::find(parts, &op) != parts.end(); };
  fused = stand_in(*parts.front(), std::move(fused));
  for (size_t i = 0; i < parts.size(); ++i) {
    fused.attributes[of_part("op_origin", i)] = origin_type(*parts[i]);
    if (const auto* frames = parts[i]->find<Names>("op_callstack")) {
      fused.attributes[of_part("op_callstack", i)] = *frames;
    }
  }
  ops.insert(std::find_if(ops.rbegin(), ops.rend(), is_part).base(), std::move(fused));
  ops.remove_if(is_part);
  index();
  return true;
}

}  // namespace oarlock
