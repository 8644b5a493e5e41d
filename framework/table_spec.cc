#include "framework/table_spec.h"

#include <algorithm>
#include <bit>

#include "framework/op_registry.h"

namespace oarlock {
namespace {

constexpr int64_t kMostWidth = 1 << 16;
// With this many rows a shard, the fullest reaches its quota only a few percent before the others.
constexpr int64_t kLeastQuota = 4096;

template <class T>
const T& attribute(const OpDesc& op, std::string_view name) {
  const T* value = op.find<T>(name);
  require(value != nullptr, "the description of a hash table lacks '{}'", name);
  return *value;
}

TableSpec read_attributes(const OpDesc& op) {
  const int64_t kind = attribute<int64_t>(op, "initializer");
  require(kind >= 0 && kind <= static_cast<int>(Initializer::Kind::kTruncatedNormal), "{} is no initializer", kind);
  TableSpec spec{
      .width = attribute<int64_t>(op, "width"),
      .initializer = {static_cast<Initializer::Kind>(kind),
                      attribute<double>(op, "first"),
                      attribute<double>(op, "second"),
                      {}},
      .state = attribute<Names>(op, "state"),
      .state_values = attribute<Floats>(op, "state_values"),
      .scored = attribute<bool>(op, "scored"),
      .min_count = attribute<int64_t>(op, "min_count"),
      .max_candidates = attribute<int64_t>(op, "max_candidates"),
      .probability = attribute<double>(op, "probability"),
      .max_rows = attribute<int64_t>(op, "max_rows"),
      .ttl_steps = attribute<int64_t>(op, "ttl_steps"),
  };
  require(spec.width > 0 && spec.width <= kMostWidth, "a hash table's width must be from 1 to {}, not {}", kMostWidth,
          spec.width);
  require(spec.state.size() == spec.state_values.size() && spec.state.size() <= TableSpec::kMostState,
          "a hash table takes up to {} accumulators, each with a first value", TableSpec::kMostState);
  require(spec.min_count >= 0 && spec.min_count <= 1 << 24, "a count filter must be from 0 to 2^24, not {}",
          spec.min_count);
  require(spec.probability >= 0 && spec.probability <= 1, "{} is not a probability", spec.probability);
  require(spec.max_rows >= 0 && spec.max_candidates >= 0, "a limit on rows cannot be negative");
  require(spec.ttl_steps >= 0 && spec.ttl_steps <= int64_t{1} << 31, "ttl_steps must be at most 2^31, not {}",
          spec.ttl_steps);
  return spec;
}

}  // namespace

std::optional<TableSpec> TableSpec::of(const OpDesc& op, uint64_t fallback_seed) {
  if (op.type != "hash_table") return std::nullopt;
  OpDesc whole = op;
  conform(whole, get_op(op.type).schema);
  require(whole.output("Out").size() == 1, "a hash_table op needs one output");
  TableSpec spec = read_attributes(whole);
  const auto seed = static_cast<uint64_t>(attribute<int64_t>(whole, "seed"));
  spec.initializer.random = Initializer::stream(seed != 0 ? seed : fallback_seed, whole.output("Out").front());
  return spec;
}

// The bytes are a program of one op, so they need no format of their own.
std::string TableSpec::to_bytes() const {
  Program program;
  program.main().append({"hash_table",
                         {},
                         {},
                         {
                             {"width", width},
                             {"initializer", int64_t{static_cast<int>(initializer.kind)}},
                             {"first", initializer.first},
                             {"second", initializer.second},
                             {"key", static_cast<int64_t>(initializer.random.key)},
                             {"state", state},
                             {"state_values", state_values},
                             {"scored", scored},
                             {"min_count", min_count},
                             {"max_candidates", max_candidates},
                             {"probability", probability},
                             {"max_rows", max_rows},
                             {"ttl_steps", ttl_steps},
                         }});
  return serialize(program);
}

TableSpec TableSpec::from_bytes(std::string_view bytes) {
  const Program program = parse_program(bytes);
  require(program.main().ops.size() == 1, "the description of a hash table is damaged");
  const OpDesc& op = *program.main().ops.front();
  TableSpec spec = read_attributes(op);
  spec.initializer.random.key = static_cast<uint64_t>(attribute<int64_t>(op, "key"));
  return spec;
}

int TableSpec::shards() const {
  if (max_rows == 0) return kMostShards;
  return static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(max_rows / kLeastQuota, 1, kMostShards))));
}

}  // namespace oarlock
