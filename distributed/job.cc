#include "distributed/job.h"

#include "distributed/name_set.h"
#include "framework/random.h"

namespace oarlock {

Mode mode_from_name(std::string_view name) {
  if (name == "sync") return Mode::kSync;
  if (name == "half_async") return Mode::kHalfAsync;
  if (name == "async") return Mode::kAsync;
  if (name == "geo") return Mode::kGeo;
  fail("there is no mode '{}'; there are sync, half_async, async and geo", name);
}

const JobVariable* Job::find(std::string_view name) const {
  const auto found = std::ranges::find(variables, name, &JobVariable::name);
  return found == variables.end() ? nullptr : &*found;
}

uint64_t Job::digest() const {
  std::string text = fmt::format("{} {}", static_cast<int>(mode), servers);
  for (const JobVariable& variable : variables) {
    text +=
        fmt::format(" {} {} {} {}", variable.name, variable.meta, static_cast<int>(variable.mirror), variable.is_table);
    if (variable.hash_table) text += variable.hash_table->to_bytes();
  }
  for (const PushedValue& value : pushed) {
    text += fmt::format(" {} {} {}", value.name, value.meta, static_cast<int>(value.meta.kind));
  }
  Program ops;
  for (const auto& op : update.ops) ops.main().append(*op).attributes.erase("op_callstack");
  return hash_name(text + serialize(ops));
}

std::optional<TableSpec> find_hash_table(const Block& startup, const std::string& name, uint64_t fallback_seed) {
  for (const auto& op : startup.ops) {
    if (op->output_names() == Names{name}) return TableSpec::of(*op, fallback_seed);
  }
  return std::nullopt;
}

Program server_program(const Job& job, int server) {
  Program program;
  Block& block = program.main();
  for (const auto& var : job.update.vars()) {
    VarDesc& part = block.declare(var->name) = *var;
    part.need_check_feed = false;
    if (part.meta.rank() > 0 && part.meta.count() != 1) part.meta.shape[0] = kUnknown;
  }
  for (size_t i = 0; i < job.update.ops.size(); ++i) {
    if (job.update_server[i] == server || job.update_server[i] == Job::kEveryServer) block.append(*job.update.ops[i]);
  }
  return program;
}

std::vector<bool> with_predecessors(const Block& block, std::vector<bool> wanted) {
  NameSet read;
  NameSet written;
  for (size_t i = block.ops.size(); i-- > 0;) {
    const Names inputs = block.ops[i]->input_names();
    const Names outputs = block.ops[i]->output_names();
    wanted[i] = wanted[i] || any_in(read, outputs) || any_in(written, outputs) || any_in(written, inputs);
    if (!wanted[i]) continue;
    insert(read, inputs);
    insert(written, outputs);
  }
  return wanted;
}

}  // namespace oarlock
