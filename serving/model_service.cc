#include "serving/model_service.h"

#include <algorithm>

#include "distributed/log.h"

namespace oarlock::serving {
namespace {

// A client that is wrong all the time must not fill the disk.
constexpr int64_t kMostLinesPerSecond = 100;

// An output, or one level of its offsets.
struct Wanted {
  size_t output;
  int level = -1;  // -1 for the output, with those of its offsets that are not asked for by name.
};

Wanted find_output(std::span<const Port> ports, const std::string& name) {
  const auto port = std::ranges::find(ports, name, &Port::name);
  if (port != ports.end()) return {static_cast<size_t>(port - ports.begin())};
  for (size_t i = 0; i < ports.size(); ++i) {
    for (int level = 0; name.starts_with(ports[i].name) && level < Shape::kMaxRank; ++level) {
      if (name == offsets_name(ports[i].name, level)) return {i, level};
    }
  }
  fail<BadInput>("the model has no output {}; it gives {}", quoted_name(name), inference::listed_names(ports));
}

Value offsets_value(const std::string& name, const Lod& lod, int level) {
  Value value{offsets_name(name, level)};
  require<BadInput>(lod && level < std::ssize(*lod), "the model gave no offsets '{}'", value.name);
  const Ints& offsets = (*lod)[level];
  value.tensor.reset(DType::kInt64, {std::ssize(offsets)});
  std::ranges::copy(offsets, value.tensor.mutable_data<int64_t>());
  return value;
}

std::vector<Value> pick_outputs(std::span<const Port> ports, std::span<const Wanted> wanted, const Names& names,
                                Tensors tensors) {
  std::vector<Lod> lods;
  for (const Tensor& tensor : tensors) lods.push_back(tensor.lod());
  std::vector<Value> values;
  for (const auto& [output, level] : wanted) {
    const std::string& name = ports[output].name;
    const Lod& lod = lods[output];
    values.push_back(level < 0 ? Value{name, std::move(tensors[output])} : offsets_value(name, lod, level));
    for (int each = 0; level < 0 && lod && each < std::ssize(*lod); ++each) {
      if (std::ranges::find(names, offsets_name(name, each)) == names.end())
        values.push_back(offsets_value(name, lod, each));
    }
  }
  return values;
}

}  // namespace

const char* server_version() { return OARLOCK_VERSION; }

ModelService::ModelService(std::string name, std::shared_ptr<const Version> first, const BatcherOptions& options)
    : name_(std::move(name)), batcher_(options, metrics_) {
  publish(std::move(first));
}

std::shared_ptr<const Version> ModelService::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

void ModelService::publish(std::shared_ptr<const Version> next) {
  const std::lock_guard lock(mutex_);
  metrics_.version = next->number;
  current_.swap(next);  // The old one is freed outside the lock.
}

std::shared_ptr<const Version> ModelService::find(std::string_view name, std::string_view version) const {
  if (name != name_) {
    throw Refusal(Status::kNotFound,
                  fmt::format("there is no model {}; this server has '{}'", quoted_name(name), name_));
  }
  std::shared_ptr<const Version> found = current();
  if (version.empty() || version == std::to_string(found->number)) return found;
  throw Refusal(Status::kNotFound,
                fmt::format("the version {} is not served; {} is", quoted_name(version), found->number));
}

bool ModelService::serves(std::string_view name, std::string_view version) const {
  return is_ready() && name == name_ && (version.empty() || version == std::to_string(current()->number));
}

Answer ModelService::infer(const std::shared_ptr<const Version>& version, Request request) {
  std::vector<Wanted> wanted;
  for (const std::string& name : request.outputs) {
    wanted.push_back(find_output(version->outputs, name));
    require<BadInput>(std::ranges::count(request.outputs, name) == 1, "the output '{}' is asked for twice", name);
  }
  for (size_t i = 0; request.outputs.empty() && i < version->outputs.size(); ++i) wanted.push_back({i});
  require<BadInput>(std::ranges::none_of(request.inputs, &std::string::empty, &Value::name), "an input has no name");
  attach_offsets(version->model->inputs(), request.inputs);
  Results results = batcher_.run(version, version->model->feeds_from(std::move(request.inputs)));
  return {results.version, pick_outputs(version->outputs, wanted, request.outputs, std::move(results.tensors))};
}

void ModelService::report_success(std::string_view protocol, Clock::time_point start) {
  metrics_.count(protocol, Status::kOk);
  metrics_.request_seconds.add_time_since(start);
}

Refusal ModelService::report_failure(std::string_view protocol, const std::exception_ptr& error) {
  Refusal refusal = refusal_of(error);
  metrics_.count(protocol, refusal.status());
  const int64_t line = count_log_line();
  if (line <= kMostLinesPerSecond)
    log_line(fmt::format("{} {}: {}", protocol, static_cast<int>(refusal.status()), refusal.what()));
  if (line == kMostLinesPerSecond) log_line("more refusals in this second are counted in the metrics, and not logged");
  return refusal;
}

int64_t ModelService::count_log_line() {
  const std::lock_guard lock(mutex_);
  if (const Clock::time_point now = Clock::now(); now - log_period_start_ > Seconds(1)) {
    log_period_start_ = now;
    lines_in_period_ = 0;
  }
  return ++lines_in_period_;
}

}  // namespace oarlock::serving
