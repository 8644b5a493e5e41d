// A model under its name: what every protocol's handler calls.
#pragma once

#include "serving/batcher.h"

namespace oarlock::serving {

// What the metadata routes say.
inline constexpr auto kServerName = "oarlock";
inline constexpr auto kPlatform = "paddle_fluid";
inline constexpr auto kExtension = "binary_tensor_data";
const char* server_version();

// Thread-safe.
class ModelService {
 public:
  ModelService(std::string name, std::shared_ptr<const Version> first, const BatcherOptions& options);

  const std::string& name() const { return name_; }
  ServingMetrics& metrics() { return metrics_; }

  // The version that answers now. Throws Refusal if the client asks for another model or version; it need name none.
  std::shared_ptr<const Version> find(std::string_view name, std::string_view version) const;
  Answer infer(const std::shared_ptr<const Version>& version, Request request);

  // Each prediction, and each request of any kind that fails, is reported once. A failure is also logged.
  void report_success(std::string_view protocol, Clock::time_point start);
  Refusal report_failure(std::string_view protocol, const std::exception_ptr& error);

  bool is_ready() const { return !draining_ && !current()->damaged; }
  bool serves(std::string_view name, std::string_view version) const;  // And is ready.
  bool is_draining() const { return draining_; }
  void begin_draining() { draining_ = true; }

  void publish(std::shared_ptr<const Version> next);
  void pause(const std::function<void()>& change) { batcher_.pause(change); }

 private:
  std::shared_ptr<const Version> current() const;
  int64_t count_log_line();

  std::string name_;
  ServingMetrics metrics_;
  Batcher batcher_;
  std::atomic<bool> draining_ = false;
  mutable std::mutex mutex_;
  std::shared_ptr<const Version> current_;
  Clock::time_point log_period_start_;
  int64_t lines_in_period_ = 0;
};

}  // namespace oarlock::serving
