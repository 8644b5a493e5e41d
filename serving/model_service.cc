#include "serving/model_service.h"

#include <algorithm>

#include "distributed/log.h"
#include "serving/offsets.h"

namespace oarlock::serving {
namespace {

// A client that is wrong all the time must not fill the disk.
constexpr int64_t kMostLinesPerSecond = 100;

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
  const WantedOutputs wanted(version->outputs, request.outputs);
  require<BadInput>(std::ranges::none_of(request.inputs, &std::string::empty, &Value::name), "an input has no name");
  attach_offsets(version->model->inputs(), request.inputs);
  Results results = batcher_.run(version, version->model->feeds_from(std::move(request.inputs)));
  return {results.version, wanted.pick(std::move(results.tensors))};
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
