#include "framework/blocks.h"

#include <algorithm>

#include "framework/op_registry.h"

namespace oarlock {
namespace {

using Kind = BlockOp::Kind;

constexpr std::array<BlockOp, 4> kBlockOps = {{
    {"while", Kind::kWhile, "Condition", "X", "Out", "StepScopes"},
    {"conditional_block", Kind::kConditional, "Cond", "Input", "Out", "Scope"},
    {"recurrent", Kind::kRecurrent, "inputs", "parameters", "outputs", "step_scopes"},
    {"block_grad", Kind::kGradient, "StepScopes", "X", "Out", ""},
}};

void require_depth(int depth) { require(depth <= kMostNesting, "blocks may be nested at most {} deep", kMostNesting); }

}  // namespace

const BlockOp* as_block_op(const OpDesc& op) {
  const auto* found = std::ranges::find(kBlockOps, op.type, &BlockOp::type);
  return found == kBlockOps.end() ? nullptr : found;
}

int sub_block(const OpDesc& op) {
  const auto* block = op.find<BlockIndex>("sub_block");
  require(block != nullptr, "the op {} needs a block as its attribute 'sub_block'", op.type);
  return block->index;
}

void check_nesting(const Program& program) {
  const auto count = static_cast<int>(program.blocks.size());
  std::vector<int> depths(count);
  for (int outer = 0; outer < count; ++outer) {
    for (const auto& op : program.blocks[outer].ops) {
      const BlockOp* runs = as_block_op(*op);
      if (runs == nullptr) continue;
      const int inner = sub_block(*op);
      require(inner > outer && inner < count && depths[inner] == 0,
              "the program is damaged: the op {} of block {} cannot run block {}", op->type, outer, inner);
      const int parent = program.blocks[inner].parent;
      require(runs->kind == Kind::kGradient ? parent > 0 : parent == outer,
              "the program is damaged: the op {} of block {} runs a child of block {}", op->type, outer, parent);
      require_depth(depths[inner] = depths[outer] + 1);
    }
  }
}

int add_block(Program& program, int parent) {
  require(parent >= 0 && parent < std::ssize(program.blocks), "the program has no block {}", parent);
  int depth = 0;
  for (int outer = parent; outer >= 0; outer = program.blocks[outer].parent) ++depth;
  require_depth(depth);
  program.blocks.emplace_back().parent = parent;
  return static_cast<int>(program.blocks.size()) - 1;
}

int declaring_block(const Program& program, int block, std::string_view name) {
  while (block >= 0 && !program.blocks[block].find_var(name)) block = program.blocks[block].parent;
  return block;
}

VarDesc* find_visible(const Program& program, int block, std::string_view name) {
  block = declaring_block(program, block, name);
  return block < 0 ? nullptr : &program.blocks[block].var(name);
}

bool is_local(const Program& program, int block, std::string_view name) {
  const std::shared_ptr<VarDesc> var = program.blocks[block].find_var(name);
  return var && !var->persistable;
}

Names names_read(const OpDesc& op) {
  Names names = op.input_names();
  const OpDefinition* definition = find_op(op.type);
  if (definition != nullptr && definition->traits.amends) {
    std::ranges::copy(op.output_names(), std::back_inserter(names));
  }
  return names;
}

OuterUses outer_uses(const Program& program, int block) {
  OuterUses uses;
  for (const auto& inner : program.blocks.at(block).ops) {
    if (const BlockOp* runs = as_block_op(*inner); runs != nullptr && runs->kind != Kind::kGradient) {
      OuterUses deeper = outer_uses(program, sub_block(*inner));
      uses.reads.merge(deeper.reads);
      uses.writes.merge(deeper.writes);
    }
    for (std::string& name : inner->input_names()) uses.reads.insert(std::move(name));
    for (std::string& name : inner->output_names()) uses.writes.insert(std::move(name));
  }
  const auto is_inside = [&](const std::string& name) { return is_local(program, block, name); };
  std::erase_if(uses.reads, is_inside);
  std::erase_if(uses.writes, is_inside);
  return uses;
}

Recurrence::Recurrence(const OpDesc& op) : inputs(op.input("inputs")), outputs(op.output("outputs")) {
  Attributes attributes = op.attributes;
  conform_attributes(attributes, get_op(op.type).schema);
  reverse = std::get<bool>(attributes.at("reverse"));
  const Names& first = op.input("initial_states");
  const auto& before = std::get<Names>(attributes.at("ex_states"));
  const auto& after = std::get<Names>(attributes.at("states"));
  require(first.size() == before.size() && first.size() == after.size(),
          "a recurrent op has {} initial states, {} states before a step and {} after it", first.size(), before.size(),
          after.size());
  for (size_t i = 0; i < first.size(); ++i) states.push_back({first[i], before[i], after[i]});
}

}  // namespace oarlock
