#include "framework/initializer.h"

#include "framework/op_registry.h"

namespace oarlock {

std::optional<Initializer> Initializer::of(const OpDesc& op, uint64_t fallback_seed) {
  Kind kind = Kind::kConstant;
  if (op.type == "uniform_random") {
    kind = Kind::kUniform;
  } else if (op.type == "gaussian_random") {
    kind = Kind::kNormal;
  } else if (op.type == "truncated_gaussian_random") {
    kind = Kind::kTruncatedNormal;
  } else if (op.type != "fill_constant") {
    return std::nullopt;
  }
  OpDesc whole = op;
  conform(whole, get_op(op.type).schema);
  require(whole.output("Out").size() == 1, "an initializer needs one output");
  const auto number = [&](const char* name) { return std::get<double>(whole.attributes.at(name)); };
  if (kind == Kind::kConstant) return Initializer{kind, number("value"), 0, {}};
  const auto seed = static_cast<uint64_t>(std::get<int64_t>(whole.attributes.at("seed")));
  const Random random = stream(seed != 0 ? seed : fallback_seed, whole.output("Out").front());
  if (kind == Kind::kUniform) return Initializer{kind, number("min"), number("max"), random};
  return Initializer{kind, number("mean"), number("std"), random};
}

}  // namespace oarlock
