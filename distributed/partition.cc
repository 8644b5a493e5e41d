#include "distributed/partition.h"

#include "distributed/geo.h"
#include "distributed/placement.h"
#include "distributed/trainer_program.h"
#include "framework/blocks.h"
#include "framework/op_registry.h"

namespace oarlock {
namespace {

// Who reads and writes what.
struct Usage {
  NameSet trainer_reads;
  NameSet trainer_writes;
  NameSet update_reads;
  NameSet update_writes;
  NameSet gradients;
  NameSet initialized;
};

Usage find_usage(const Block& main, const Block& update, const Block& startup, Mode mode) {
  Usage usage;
  for (const auto& op : main.ops) {
    const Names inputs = op->input_names();
    if (mode == Mode::kGeo || runs_on_trainer(*op)) insert(usage.trainer_reads, inputs);
    if (mode != Mode::kGeo && is_update(*op)) continue;
    insert(usage.trainer_writes, op->output_names());
    if ((op->role() & role::kBackward) != 0 || any_in(usage.gradients, inputs)) {
      insert(usage.gradients, op->output_names());
    }
  }
  for (const auto& op : update.ops) {
    insert(usage.update_reads, op->input_names());
    insert(usage.update_writes, op->output_names());
  }
  for (const auto& op : startup.ops) insert(usage.initialized, op->output_names());
  return usage;
}

Block update_of(const Block& main) {
  Block update;
  for (const auto& op : main.ops) {
    if (!is_update(*op)) continue;
    require(as_block_op(*op) == nullptr,
            "servers cannot run the op {} as part of an update or a learning-rate schedule; build it outside the "
            "optimizer, so that trainers run it",
            op->type);
    update.append(*op);
    for (const Names& names : {op->input_names(), op->output_names()}) {
      for (const std::string& name : names) update.declare(name) = main.var(name);
    }
  }
  return update;
}

// No trainer may hold a hash table, or one that is looked up with is_distributed.
void check_remote_tables(const Block& main, Mode mode) {
  NameSet remote;
  for (const auto& var : main.vars()) {
    if (var->meta.kind == VarKind::kResource) remote.insert(var->name);
  }
  for (const auto& op : main.ops) {
    const bool* distributed = op->find<bool>("is_distributed");
    if (distributed != nullptr && *distributed) insert(remote, op->input("W"));
  }
  const NameSet pulled = tables_pulled_by_id(main);
  for (const std::string& name : remote) {
    const bool is_hashed = main.var(name).meta.kind == VarKind::kResource;
    const std::string table = (is_hashed ? "the hash table " : "the distributed table ") + name;
    require(mode != Mode::kGeo,
            "in geo mode each trainer holds the whole model, so it cannot have {}; use async mode, or an embedding "
            "with a size and without is_distributed",
            table);
    require(pulled.contains(name),
            "{} stays on the servers, and its rows are fetched before a step; so it can only be looked up, and by ids "
            "that depend on no parameter",
            table);
  }
}

void list_variables(Job& job, const Block& main, const Block& startup, const Usage& usage) {
  const NameSet tables = tables_pulled_by_id(main);
  for (const auto& var : main.vars()) {
    const std::string& name = var->name;
    if (!var->persistable || (var->meta.kind != VarKind::kTensor && var->meta.kind != VarKind::kResource)) continue;
    const bool updated = usage.update_writes.contains(name);
    if (!usage.initialized.contains(name)) {
      require(!updated, "the startup program gives {} no first value, so the servers cannot make it", name);
      continue;
    }
    JobVariable variable{.name = name, .meta = var->meta.without_lod()};
    const bool written = usage.trainer_writes.contains(name);
    if (updated) {
      require(!written || job.mode == Mode::kGeo,
              "{} is changed both by the optimizer, which runs on the servers, and by an op that runs on trainers",
              name);
      variable.mirror = usage.trainer_reads.contains(name) ? Mirror::kAfterUpdate : Mirror::kNever;
    } else {
      // Scripts set single numbers, such as a learning rate, in their own scope.
      variable.mirror = written || var->meta.count() == 1 ? Mirror::kAtStart : Mirror::kAfterLoad;
    }
    variable.is_table = tables.contains(name) && variable.is_held();
    if (variable.is_table && job.mode != Mode::kGeo) variable.mirror = Mirror::kNever;
    if (var->meta.kind == VarKind::kResource) {
      variable.hash_table = find_hash_table(startup, name, 0);
      if (!variable.hash_table || variable.hash_table->meta().shape != var->meta.shape) {
        fail("the startup program does not make {} as a hash table of {}", name, var->meta);
      }
      variable.hash_table->initializer.random = {};
    }
    job.variables.push_back(std::move(variable));
  }
}

void list_pushed(Job& job, const Usage& usage) {
  NameSet known;
  for (const auto& op : job.update.ops) {
    require(!get_op(op->type).traits.effects, "a server will not run the op {} as part of an update", op->type);
    for (const std::string& name : op->input_names()) {
      const JobVariable* variable = job.find(name);
      if ((variable != nullptr && variable->is_held()) || !known.insert(name).second) continue;
      VarDesc& var = job.update.var(name);
      const bool by_hash = var.meta.kind == VarKind::kRows && var.meta.rank() == 2 && var.meta.dim(0) == kUnknown;
      require(by_hash || var.meta.count() != kUnknown, "the optimizer needs {}, whose shape {} is not fixed", name,
              var.meta.shape);
      const bool is_gradient = job.mode == Mode::kGeo || (usage.gradients.contains(name) && !var.persistable);
      const bool is_count = by_hash && var.meta.dtype == DType::kInt64;
      require(!is_gradient || is_count || var.meta.dtype == DType::kFloat32 || var.meta.dtype == DType::kFloat64,
              "the gradient {} is {}; servers take float32 and float64", name, var.meta.dtype);
      job.pushed.push_back({.name = name, .meta = var.meta.without_lod(), .is_gradient = is_gradient});
      var.persistable = false;
    }
    insert(known, op->output_names());
  }
}

}  // namespace

Job partition(const Program& main, const Program& startup, Mode mode, int servers) {
  require(servers > 0, "a job needs at least one server");
  check_remote_tables(main.main(), mode);
  Job job{.mode = mode, .servers = servers};
  job.update = mode == Mode::kGeo ? geo_update(main.main()) : update_of(main.main());
  require(!job.update.ops.empty(), "the program has no optimizer ops to put on servers; call minimize first");
  const Usage usage = find_usage(main.main(), job.update, startup.main(), mode);
  list_variables(job, main.main(), startup.main(), usage);
  list_pushed(job, usage);
  place(job);
  return job;
}

}  // namespace oarlock
