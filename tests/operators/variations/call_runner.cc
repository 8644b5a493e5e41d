// Runs the calls that sweep.py encodes, with no Python in the process, so that a sanitizer needs only the framework and
// the ops. Usage: call_runner CALLS VERDICTS FIRST. Each file has a line for each call; a crash cuts the second short.
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "framework/allowance.h"
#include "framework/backward.h"
#include "framework/executor.h"
#include "framework/hash_table.h"
#include "framework/op_registry.h"
#include "framework/shape_inference.h"

namespace oarlock {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMostBytes = int64_t{32} << 20;  // Beyond it a call gets an error, as it would on a full machine.
constexpr unsigned kMostSeconds = 60;

void fill_tensor(Tensor& tensor, const Json& value) {
  const auto digits = value["bytes"].get<std::string>();
  const std::span<std::byte> bytes = tensor.mutable_bytes();
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<std::byte>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
  LodLevels levels;
  for (const Json& lengths : value["lod"]) {
    Ints& offsets = levels.emplace_back(1, 0);
    for (const Json& length : lengths) offsets.push_back(offsets.back() + length.get<int64_t>());
  }
  if (!levels.empty()) tensor.set_lod(std::make_shared<const LodLevels>(std::move(levels)));
}

void fill_variable(Variable& variable, const Json& value) {
  const auto sizes = value["shape"].get<Ints>();
  if (value.contains("table")) {
    require(!sizes.empty() && sizes.back() > 0, "a table needs a width");
    const TableSpec spec{.width = sizes.back()};
    return variable.set_resource(std::make_shared<HashTable>(spec), spec.meta());
  }
  Meta meta{dtype_from_name(value["dtype"].get<std::string>()), Shape(sizes)};
  if (value.contains("ids")) {
    meta.shape[0] = value["height"];
    variable.reset_rows(meta.with_kind(VarKind::kRows), sizes[0]);
    std::ranges::copy(value["ids"].get<Ints>(), variable.mutable_ids().begin());
  } else {
    variable.dense().reset(meta);
  }
  fill_tensor(variable.tensor(), value);
  if (!value.contains("items")) return;
  Variable item;
  item.copy_from(variable);
  variable.reset_array(item.meta());
  for (size_t i = 0; i < value["items"]; ++i) variable.reach_item(i).copy_from(item);
}

// JSON has no NaN or infinity, so a real number comes as text.
Attribute attribute_of(const Json& value, AttributeType type) {
  const auto real = [](const Json& text) { return std::stod(text.get<std::string>()); };
  if (type == AttributeType::kFloat) return real(value);
  if (type == AttributeType::kFloats) {
    Floats reals;
    for (const Json& each : value) reals.push_back(real(each));
    return reals;
  }
  if (type == AttributeType::kStrings) return value.get<Names>();
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>();
  return value.is_array() ? Attribute(value.get<Ints>()) : Attribute(value.get<int64_t>());
}

class Trial {
 public:
  explicit Trial(const Json& call) : call_(call) {
    OpDesc op{call["type"]};
    const Schema& schema = get_op(op.type).schema;
    for (const auto& [slot, values] : call["inputs"].items()) {
      for (const Json& value : values) op.inputs[slot].push_back(declare(value));
    }
    for (const auto& [name, value] : call["attrs"].items()) {
      if (const SchemaEntry* entry = schema.find(SchemaEntry::Role::kAttribute, name)) {
        op.attributes[name] = attribute_of(value, entry->attribute_type);
      }
    }
    for (const auto& [slot, count] : call["outputs"].items()) {
      for (int i = 0; count.is_number() && i < count; ++i) {
        op.outputs[slot].push_back(outputs_.emplace_back(fmt::format("output{}", outputs_.size())));
      }
    }
    infer_op(program_.main(), op);
    program_.main().append(std::move(op));
  }

  void run_forward() { run(program_, outputs_); }

  // The gradient that arrives may have a wrong shape, as in a damaged program.
  // Returns whether any input got a gradient.
  bool run_backward(const std::string& output) {
    Program program = program_;
    const size_t seed = program.main().ops.size();
    Names gradients;
    for (const auto& [source, gradient] : append_backward(program, output, inputs_, {}).found)
      gradients.push_back(gradient);
    if (call_.contains("gradient_shape")) {
      OpDesc& op = *program.main().ops.at(seed);
      op.type = "fill_constant";
      op.inputs.clear();
      op.attributes["shape"] = call_["gradient_shape"].get<Ints>();
      op.attributes["dtype"] = static_cast<int64_t>(program.main().var(output).meta.dtype);
    }
    run(program, gradients);
    return !gradients.empty();
  }

  const Names& outputs() const { return outputs_; }

 private:
  // A script may leave sizes open, so that the shape rule first sees the real ones when the op runs.
  std::string declare(const Json& value) {
    const std::string name = inputs_.emplace_back(fmt::format("input{}", inputs_.size()));
    fill_variable(scope_.var(name), value);
    VarDesc& declared = program_.main().declare(name);
    declared.persistable = true;
    declared.meta = scope_.var(name).meta();
    declared.meta.lod = nullptr;
    for (int axis = 0; axis < std::min(declared.meta.rank(), call_["open_axes"].get<int>()); ++axis)
      declared.meta.shape[axis] = kUnknown;
    return name;
  }

  void run(const Program& program, const Names& fetches) { Runner(compile(program, {}, fetches), scope_).run(); }

  const Json& call_;
  Program program_;
  Scope scope_;
  Names inputs_;
  Names outputs_;
};

// "error", "result", "gradient" if a result gave one too, or what is wrong.
std::string verdict_on(const Json& call) {
  Allowance allowance{kMostBytes};
  const ChargeBuffersTo charging(&allowance);
  std::string verdict = "error";
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      if (*error.what() == '\0' || *error.what() == '\n') verdict = "an error without a message";
    } catch (const std::exception& error) {
      verdict = fmt::format("an unexplained exception: {}", error.what());
    }
  };
  attempt([&] {
    Trial trial(call);
    trial.run_forward();
    verdict = "result";
    for (const std::string& output : trial.outputs()) {
      attempt([&] {
        if (trial.run_backward(output) && verdict == "result") verdict = "gradient";
      });
    }
  });
  return verdict;
}

}  // namespace
}  // namespace oarlock

int main(int count, char** arguments) try {
  oarlock::require(count == 4, "usage: call_runner CALLS VERDICTS FIRST");
  std::ifstream calls(arguments[1]);
  std::ofstream verdicts(arguments[2], std::ios::app);
  int64_t skipped = std::stoll(arguments[3]);
  for (std::string line; std::getline(calls, line);) {
    if (skipped-- > 0) continue;
    alarm(oarlock::kMostSeconds);
    verdicts << oarlock::verdict_on(nlohmann::json::parse(line)) << std::endl;
  }
  return calls.eof() && verdicts ? 0 : 2;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
