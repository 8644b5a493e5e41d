// A table's lookups run unchanged, but on the few rows that were pulled for the batch, with ids renumbered to match.
// Those rows are a small table with a size, also when they come from a hash table.
#include "distributed/trainer_program.h"

#include "framework/shape_inference.h"

namespace oarlock {
namespace {

constexpr int64_t kNoPadding = -1;

bool is_on_hash_table(const OpDesc& op) { return op.type.starts_with("lookup_hash_table"); }

bool is_lookup(const OpDesc& op) {
  return op.type == "lookup_table" || op.type == "lookup_table_v2" || op.type == "lookup_hash_table";
}

bool is_lookup_or_its_gradient(const OpDesc& op) {
  return is_lookup(op) || op.type == "lookup_table_grad" || op.type == "lookup_table_v2_grad" ||
         op.type == "lookup_hash_table_grad";
}

const std::string& only(const Names& names) {
  require(names.size() == 1, "a lookup needs one table and one input");
  return names.front();
}

bool is_set(const OpDesc& op, std::string_view flag) {
  const bool* value = op.find<bool>(flag);
  return value != nullptr && *value;
}

std::optional<int64_t> padding_of(const OpDesc& lookup) {
  if (is_on_hash_table(lookup)) {
    const Ints* padding = lookup.find<Ints>("padding");
    return padding != nullptr && !padding->empty() ? std::optional(padding->front()) : std::nullopt;
  }
  const int64_t* padding = lookup.find<int64_t>("padding_idx");
  return padding != nullptr && *padding != kNoPadding ? std::optional(*padding) : std::nullopt;
}

bool contains(const Names& names, const std::string& name) { return std::ranges::find(names, name) != names.end(); }

// The ops that must run before the ids of these tables are known.
std::vector<bool> ops_before_ids(const Block& block, const NameSet& tables) {
  NameSet ids;
  std::vector<bool> writes_ids(block.ops.size());
  for (size_t i = block.ops.size(); i-- > 0;) {
    const OpDesc& op = *block.ops[i];
    writes_ids[i] = any_in(ids, op.output_names());
    if (is_lookup(op) && tables.contains(only(op.input("W")))) ids.insert(only(op.input("Ids")));
  }
  return with_predecessors(block, std::move(writes_ids));
}

// Each backward pass gives a parameter's gradient another name.
NameSet gradients_of(const Block& block, const std::string& parameter) {
  NameSet gradients{gradient_name(parameter)};
  for (const auto& op : block.ops) {
    const Names* pairs = (op->role() & role::kBackward) != 0 ? op->find<Names>("op_role_var") : nullptr;
    for (size_t i = 0; pairs != nullptr && i + 1 < pairs->size(); i += 2) {
      if ((*pairs)[i] == parameter) gradients.insert((*pairs)[i + 1]);
    }
  }
  return gradients;
}

class Rewriter {
 public:
  Rewriter(const Job& job, Block& block) : job_(job), block_(block) {}

  void add_pull(bool training) {
    NameSet tables;
    for (const JobVariable& variable : job_.variables) {
      if (variable.is_pulled() && block_.find_var(variable.name)) tables.insert(variable.name);
    }
    const std::vector<bool> early = ops_before_ids(block_, tables);
    std::vector<std::shared_ptr<OpDesc>> ops;
    std::vector<std::shared_ptr<OpDesc>> later;
    for (size_t i = 0; i < early.size(); ++i) {
      OpDesc& op = *block_.ops[i];
      for (const std::string& name : op.input_names()) {
        require(!tables.contains(name) || (is_lookup_or_its_gradient(op) && !early[i]),
                "the table {} is on the servers, so the op {} cannot use it as this program does", name, op.type);
      }
      if (is_lookup_or_its_gradient(op) && tables.contains(only(op.input("W")))) redirect(op);
      (early[i] ? ops : later).push_back(block_.ops[i]);
    }
    pull_.attributes = {{"tables", table_numbers_}, {"ids_table", ids_table_}, {"pads", pads_},
                        {"paddings", paddings_},    {"widths", widths_},       {"dtypes", dtypes_},
                        {"testing", testing_},      {"training", training}};
    infer_op(block_, pull_);
    ops.push_back(std::make_shared<OpDesc>(pull_));
    ops.insert(ops.end(), later.begin(), later.end());
    block_.ops = std::move(ops);
    for (const std::string& table : tables) {
      for (const std::string& gradient : gradients_of(block_, table)) restore_ids(table, gradient);
    }
  }

  void add_push() {
    OpDesc push{.type = "push", .attributes = {{"op_role", role::kOptimize | role::kRpc}}};
    Names& values = push.inputs["X"];
    if (job_.mode != Mode::kGeo) {
      for (const PushedValue& value : job_.pushed) values.push_back(value.name);
    }
    infer_op(block_, push);
    block_.append(std::move(push));
  }

 private:
  static std::string pulled_rows(const std::string& table) { return table + "@PULLED"; }
  static std::string pulled_ids(const std::string& table) { return table + "@PULLED_IDS"; }

  void redirect(OpDesc& op) {
    const std::string table = only(op.input("W"));
    const JobVariable& variable = *job_.find(table);
    require(block_.var(table).meta.shape == variable.meta.shape,
            "the program declares {} as {}, but the servers hold {}", table, block_.var(table).meta, variable.meta);
    // An id that a hash table lacks gives other values in a test than in training, so the two are pulled apart.
    const bool testing = is_on_hash_table(op) && is_set(op, "is_test");
    const std::string source = testing ? table + "@TEST" : table;
    if (!contains(sources_, source)) {
      sources_.push_back(source);
      table_numbers_.push_back(&variable - job_.variables.data());
      widths_.push_back(variable.meta.dim(1));
      dtypes_.push_back(static_cast<int64_t>(variable.meta.dtype));
      testing_.push_back(testing ? 1 : 0);
      pull_.outputs["Rows"].push_back(pulled_rows(source));
      pull_.outputs["Distinct"].push_back(pulled_ids(source));
    }
    const std::optional<int64_t> padding = padding_of(op);
    const std::string ids = only(op.input("Ids"));
    const std::string places = fmt::format("{}@IN@{}@{}", ids, source, padding ? std::to_string(*padding) : "");
    if (!contains(pull_.outputs["Places"], places)) {
      pull_.inputs["Ids"].push_back(ids);
      pull_.outputs["Places"].push_back(places);
      ids_table_.push_back(std::ranges::find(sources_, source) - sources_.begin());
      pads_.push_back(padding ? 1 : 0);
      paddings_.push_back(padding.value_or(0));
    }
    if (is_on_hash_table(op)) {
      op.type = fmt::format("lookup_table{}{}", is_set(op, "keep_axis") ? "_v2" : "", is_lookup(op) ? "" : "_grad");
      op.attributes["is_sparse"] = true;
    }
    op.inputs["W"] = {pulled_rows(source)};
    op.inputs["Ids"] = {places};
    op.attributes["padding_idx"] = padding ? int64_t{0} : kNoPadding;
  }

  // Gives the table's gradient its own ids again, as soon as it is complete.
  void restore_ids(const std::string& table, const std::string& gradient) {
    const std::string by_place = pulled_rows(gradient);
    const auto last = std::find_if(block_.ops.rbegin(), block_.ops.rend(), [&](const std::shared_ptr<OpDesc>& op) {
      return (op->role() & role::kBackward) != 0 && contains(op->output_names(), gradient);
    });
    if (last == block_.ops.rend()) return;
    for (auto& [slot, names] : (*last)->outputs) std::ranges::replace(names, gradient, by_place);
    block_.declare(by_place).meta = block_.var(pulled_rows(table)).meta.with_kind(VarKind::kRows);
    OpDesc op{"rows_by_id",
              {{"X", {by_place}}, {"Distinct", {pulled_ids(table)}}},
              {{"Out", {gradient}}},
              {{"height", job_.find(table)->meta.dim(0)}, {"op_role", role::kBackward}}};
    infer_op(block_, op);
    block_.ops.insert(last.base(), std::make_shared<OpDesc>(std::move(op)));
  }

  const Job& job_;
  Block& block_;
  OpDesc pull_{.type = "pull"};
  Names sources_;
  Ints table_numbers_;
  Ints widths_;
  Ints dtypes_;
  Ints testing_;
  Ints ids_table_;
  Ints pads_;
  Ints paddings_;
};

bool same_ops(const OpDesc& a, const OpDesc& b) {
  return a.type == b.type && a.input_names() == b.input_names() && a.output_names() == b.output_names();
}

}  // namespace

NameSet tables_pulled_by_id(const Block& block) {
  NameSet tables;
  NameSet others;
  std::multimap<std::string, std::string> tables_by_ids;
  for (const auto& op : block.ops) {
    if (!runs_on_trainer(*op)) continue;
    const bool sparse = is_lookup_or_its_gradient(*op) && (is_set(*op, "is_sparse") || is_on_hash_table(*op));
    for (const auto& [slot, names] : op->inputs)
      (sparse && slot == "W" ? tables : others).insert(names.begin(), names.end());
    if (is_lookup(*op)) tables_by_ids.emplace(only(op->input("Ids")), only(op->input("W")));
    for (const std::string& name : op->output_names()) {
      others.insert(name);
      // One pull cannot serve ids that change after a lookup.
      for (auto [each, last] = tables_by_ids.equal_range(name); each != last; ++each) others.insert(each->second);
    }
  }
  std::erase_if(tables, [&](const std::string& name) { return others.contains(name) || !block.var(name).persistable; });
  // The ops before the pull would see parameters from an earlier step, so a table whose ids need any travels whole.
  std::erase_if(tables, [&](const std::string& table) {
    const std::vector<bool> early = ops_before_ids(block, {table});
    for (size_t i = 0; i < early.size(); ++i) {
      const auto is_state = [&](const std::string& name) { return block.var(name).persistable; };
      if (early[i] && std::ranges::any_of(block.ops[i]->input_names(), is_state)) return true;
    }
    return false;
  });
  return tables;
}

Program trainer_program(const Job& job, const Program& program) {
  Program result = program;
  Block& block = result.main();
  const bool training = !std::ranges::all_of(block.ops, [](const auto& op) { return runs_on_trainer(*op); });
  if (training && job.mode != Mode::kGeo) {
    std::vector<std::shared_ptr<OpDesc>> updates = block.ops;
    std::erase_if(updates, [](const auto& op) { return !is_update(*op); });
    require(std::ranges::equal(updates, job.update.ops, [](const auto& a, const auto& b) { return same_ops(*a, *b); }),
            "this program's optimizer ops are not those that the servers were started with");
    std::erase_if(block.ops, [](const auto& op) { return !runs_on_trainer(*op); });
  }
  Rewriter rewriter(job, block);
  rewriter.add_pull(training);
  if (training) rewriter.add_push();
  return result;
}

Program trainer_startup_program(const Job& job, const Program& startup) {
  Program result = startup;
  std::erase_if(result.main().ops, [&](const std::shared_ptr<OpDesc>& op) {
    return std::ranges::any_of(op->output_names(), [&](const std::string& name) { return job.find(name) != nullptr; });
  });
  return result;
}

}  // namespace oarlock
