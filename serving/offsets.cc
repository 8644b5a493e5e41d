#include "serving/offsets.h"

#include <algorithm>

namespace oarlock::serving {
namespace {

std::string offsets_name(const std::string& name, int level) {
  return level == 0 ? name + ".lod" : fmt::format("{}.lod{}", name, level);
}

Ints offsets_of(const Value& value) {
  const Tensor& tensor = value.tensor;
  if (value.strings || tensor.dtype() != DType::kInt64 || tensor.shape().rank() != 1) {
    fail<BadInput>("the input '{}' is {}, but sequence offsets are int64[-1]", value.name,
                   value.strings ? "strings" : to_string(tensor.meta()));
  }
  return {tensor.data<int64_t>(), tensor.data<int64_t>() + tensor.count()};
}

Value offsets_value(const std::string& name, const Lod& lod, int level) {
  Value value{offsets_name(name, level)};
  require<BadInput>(lod && level < std::ssize(*lod), "the model gave no offsets '{}'", value.name);
  const Ints& offsets = (*lod)[level];
  value.tensor.reset(DType::kInt64, {std::ssize(offsets)});
  std::ranges::copy(offsets, value.tensor.mutable_data<int64_t>());
  return value;
}

}  // namespace

std::vector<Port> with_offsets(std::span<const Port> ports) {
  std::vector<Port> all;
  for (const Port& port : ports) {
    all.push_back(port);
    for (int level = 0; level < port.meta.lod_level; ++level) {
      all.push_back({offsets_name(port.name, level), {DType::kInt64, {kUnknown}}});
    }
  }
  return all;
}

void attach_offsets(std::span<const Port> ports, std::vector<Value>& inputs) {
  if (std::ranges::equal(inputs, ports, {}, &Value::name, &Port::name)) return;
  for (const Port& port : ports) {
    LodLevels levels;
    while (levels.size() <= Shape::kMaxRank) {
      const std::string name = offsets_name(port.name, static_cast<int>(levels.size()));
      const auto found = std::ranges::find(inputs, name, &Value::name);
      if (found == inputs.end() || std::ranges::find(ports, name, &Port::name) != ports.end()) break;
      levels.push_back(offsets_of(*found));
      inputs.erase(found);
    }
    const auto owner = std::ranges::find(inputs, port.name, &Value::name);
    if (levels.empty() || owner == inputs.end()) continue;
    require<BadInput>(!owner->strings, "the input '{}' holds strings, which take no offsets", port.name);
    owner->tensor.set_lod(std::make_shared<const LodLevels>(std::move(levels)));
  }
}

WantedOutputs::WantedOutputs(std::span<const Port> ports, const Names& names) : ports_(ports), names_(names) {
  for (const std::string& name : names) {
    wanted_.push_back(find(name));
    require<BadInput>(std::ranges::count(names, name) == 1, "the output '{}' is asked for twice", name);
  }
  for (size_t i = 0; names.empty() && i < ports.size(); ++i) wanted_.push_back({i});
}

WantedOutputs::Wanted WantedOutputs::find(const std::string& name) const {
  const auto port = std::ranges::find(ports_, name, &Port::name);
  if (port != ports_.end()) return {static_cast<size_t>(port - ports_.begin())};
  for (size_t i = 0; i < ports_.size(); ++i) {
    for (int level = 0; name.starts_with(ports_[i].name) && level < Shape::kMaxRank; ++level) {
      if (name == offsets_name(ports_[i].name, level)) return {i, level};
    }
  }
  fail<BadInput>("the model has no output {}; it gives {}", quoted_name(name), inference::listed_names(ports_));
}

std::vector<Value> WantedOutputs::pick(std::vector<Tensor> tensors) const {
  std::vector<Lod> lods;
  for (const Tensor& tensor : tensors) lods.push_back(tensor.lod());
  std::vector<Value> values;
  for (const auto& [output, level] : wanted_) {
    const std::string& name = ports_[output].name;
    const Lod& lod = lods[output];
    values.push_back(level < 0 ? Value{name, std::move(tensors[output])} : offsets_value(name, lod, level));
    for (int each = 0; level < 0 && lod && each < std::ssize(*lod); ++each) {
      if (std::ranges::find(names_, offsets_name(name, each)) == names_.end())
        values.push_back(offsets_value(name, lod, each));
    }
  }
  return values;
}

}  // namespace oarlock::serving
