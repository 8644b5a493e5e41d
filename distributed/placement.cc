#include "distributed/placement.h"

#include <map>
#include <set>

#include "framework/op_registry.h"

namespace oarlock {
namespace {

constexpr int64_t kLeastToSlice = 8192;  // Elements.

struct Group {
  std::set<std::string> members;
  bool rowwise = true;
  bool has_table = false;
  std::vector<const TableSpec*> hash_tables;
  int server = Job::kEveryServer;
};

class Placer {
 public:
  explicit Placer(Job& job) : job_(job), load_(job.servers) {}

  void run() {
    for (const PushedValue& value : job_.pushed) {
      if (value.is_gradient) join(groups_.size(), value.name);
    }
    while (spread()) {
    }
    for (const JobVariable& variable : job_.variables) {
      if (!job_.update.find_var(variable.name) && variable.is_held()) join(groups_.size(), variable.name);
      Group* group = group_of(variable.name);
      if (group == nullptr) continue;
      group->has_table |= variable.is_table;
      if (variable.hash_table) group->hash_tables.push_back(&*variable.hash_table);
    }
    for (const auto& op : job_.update.ops) {
      Group* group = group_of(*op);
      if (group != nullptr && !get_op(op->type).traits.rowwise && !is_on_scalars(*op)) group->rowwise = false;
    }
    for (Group& group : groups_) choose_server(group);

    for (const auto& op : job_.update.ops) {
      const Group* group = group_of(*op);
      job_.update_server.push_back(group != nullptr ? group->server : Job::kEveryServer);
    }
    for (PushedValue& value : job_.pushed) value.layout = layout_of(value.name);
    for (JobVariable& variable : job_.variables) {
      variable.layout = variable.is_held() ? layout_of(variable.name) : Layout::whole(variable.meta, job_.servers, 0);
    }
  }

 private:
  const Meta& meta_of(const std::string& name) const {
    const JobVariable* variable = job_.find(name);
    return variable != nullptr ? variable->meta : job_.update.var(name).meta;
  }

  bool is_scalar(const std::string& name) const {
    return meta_of(name).kind == VarKind::kTensor && meta_of(name).count() == 1;
  }

  static Names operands(const OpDesc& op) {
    Names names = op.input_names();
    for (std::string& name : op.output_names()) names.push_back(std::move(name));
    return names;
  }

  bool is_on_scalars(const OpDesc& op) const {
    return std::ranges::all_of(operands(op), [&](const std::string& name) { return is_scalar(name); });
  }

  Group* group_of(const std::string& name) {
    const auto found = group_index_.find(name);
    return found == group_index_.end() ? nullptr : &groups_[found->second];
  }

  Group* group_of(const OpDesc& op) {
    for (const std::string& name : operands(op)) {
      if (Group* group = group_of(name)) return group;
    }
    return nullptr;
  }

  // Moves a variable, and any group that it is in, to a group that may be new. False if it was there already.
  bool join(size_t index, const std::string& name) {
    if (index == groups_.size()) groups_.emplace_back();
    Group* old = group_of(name);
    if (old == &groups_[index]) return false;
    const std::set<std::string> moved = old != nullptr ? std::exchange(old->members, {}) : std::set{name};
    for (const std::string& member : moved) group_index_[member] = index;
    groups_[index].members.insert(moved.begin(), moved.end());
    return true;
  }

  // An op that touches a group brings in all that it writes and reads, except shared numbers such as a learning rate.
  bool spread() {
    bool changed = false;
    for (const auto& op : job_.update.ops) {
      const Group* group = group_of(*op);
      if (group == nullptr) continue;
      const auto index = static_cast<size_t>(group - groups_.data());
      for (const std::string& name : op->output_names()) changed |= join(index, name);
      for (const std::string& name : op->input_names()) {
        if (!is_scalar(name) || group_of(name) != nullptr) changed |= join(index, name);
      }
    }
    return changed;
  }

  // The most elements of a member. Of a hash table, only a limit on rows says anything.
  int64_t elements_of(const Group& group) const {
    int64_t elements = 0;
    for (const std::string& name : group.members) elements = std::max(elements, meta_of(name).count());
    for (const TableSpec* table : group.hash_tables) {
      elements = std::max(elements, table->width * std::clamp(table->max_rows, kLeastToSlice, kLeastToSlice << 10));
    }
    return elements;
  }

  bool is_worth_cutting(const Group& group) const {
    std::vector<Shape> shapes;
    for (const std::string& name : group.members) {
      if (!is_scalar(name)) shapes.push_back(meta_of(name).shape);
    }
    if (!group.rowwise || shapes.empty() || shapes.front().rank() == 0) return false;
    if (!group.hash_tables.empty()) {
      return group.hash_tables.size() == 1 && group.hash_tables.front()->shards() > 1 &&
             std::ranges::all_of(shapes, [](const Shape& shape) { return shape.count() == kUnknown; });
    }
    return std::ranges::count(shapes, shapes.front()) == std::ssize(shapes) && shapes.front()[0] >= job_.servers &&
           (group.has_table || elements_of(group) >= kLeastToSlice);
  }

  void choose_server(Group& group) {
    if (is_worth_cutting(group)) return;
    const auto lightest = std::ranges::min_element(load_);
    *lightest += elements_of(group);
    group.server = static_cast<int>(lightest - load_.begin());
  }

  Layout layout_of(const std::string& name) {
    const Meta& meta = meta_of(name);
    const Group* group = group_of(name);
    if (group == nullptr) return Layout::copies(meta, job_.servers);
    const bool is_cut = group->server == Job::kEveryServer;
    if (!group->hash_tables.empty() && meta.count() == kUnknown) {
      // Several tables share a group only on one server, where shards decide nothing.
      return Layout::hashed(meta, job_.servers, group->hash_tables.front()->shards(),
                            is_cut ? std::nullopt : std::optional(group->server));
    }
    if (!is_cut) return Layout::whole(meta, job_.servers, group->server);
    if (is_scalar(name)) return Layout::copies(meta, job_.servers);
    return group->has_table ? Layout::interleaved(meta, job_.servers) : Layout::slices(meta, job_.servers);
  }

  Job& job_;
  std::vector<Group> groups_;
  std::map<std::string, size_t> group_index_;
  std::vector<int64_t> load_;  // Elements that each server holds whole.
};

}  // namespace

void place(Job& job) { Placer(job).run(); }

}  // namespace oarlock
