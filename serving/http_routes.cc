#include "serving/http_routes.h"

#include <charconv>

#include "serving/json_output.h"

namespace oarlock::serving {
namespace {

constexpr std::string_view kLive = "/v2/health/live";
constexpr std::string_view kReady = "/v2/health/ready";

bool strip(std::string_view& path, std::string_view prefix) {
  if (!path.starts_with(prefix)) return false;
  path.remove_prefix(prefix.size());
  return true;
}

std::string_view take_segment(std::string_view& path) {
  const std::string_view segment = path.substr(0, path.find('/'));
  path.remove_prefix(segment.size());
  return segment;
}

void require_method(const HttpRequest& request, std::string_view method) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return;
  throw Refusal(Status::kWrongMethod, fmt::format("{} takes {}", quoted_name(request.path), method));
}

HttpAnswer page(const HttpRequest& request, std::string json) {
  require_method(request, "GET");
  return {Status::kOk, {std::move(json)}};
}

HttpAnswer readiness(const ModelService& service, const HttpRequest& request) {
  const bool ready = service.is_ready();
  HttpAnswer answer = page(request, fmt::format(R"({{"name":{},"ready":{}}})", json_string(service.name()), ready));
  if (request.path == kReady) answer.body.bytes = fmt::format(R"({{"ready":{}}})", ready);
  if (!ready) answer.status = Status::kUnavailable;
  return answer;
}

size_t json_size_of(const HttpRequest& request) {
  if (request.json_size.empty()) return request.body.size();
  size_t size = 0;
  const char* end = request.json_size.data() + request.json_size.size();
  const auto [stop, error] = std::from_chars(request.json_size.data(), end, size);
  if (stop == end && error == std::errc() && size <= request.body.size()) return size;
  fail<BadInput>("{} is {}, but the body has {} bytes", kJsonSizeHeader, quoted_name(request.json_size),
                 request.body.size());
}

HttpAnswer predict(ModelService& service, const HttpRequest& request, const std::shared_ptr<const Version>& version,
                   bool paddle) {
  require_method(request, "POST");
  const Clock::time_point start = Clock::now();
  HttpAnswer answer;
  if (paddle) {
    answer.body.bytes = paddle_prediction(service, version, request.body);
  } else {
    const size_t size = json_size_of(request);
    answer.body = open_inference(service, version, request.body.substr(0, size), request.body.substr(size));
    if (answer.body.json_size) answer.content_type = "application/octet-stream";
  }
  service.report_success("http", start);
  return answer;
}

HttpAnswer route(ModelService& service, const HttpRequest& request) {
  std::string_view path = request.path;
  if (path == kLive) return page(request, R"({"live":true})");
  if (path == kReady) return readiness(service, request);
  if (path == "/v2" || path == "/v2/") return page(request, server_metadata());
  if (path == "/metrics") {
    require_method(request, "GET");
    return {Status::kOk, {service.metrics().text()}, "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (strip(path, "/v2/models/")) {
    const std::string_view name = take_segment(path);
    const auto version = service.find(name, strip(path, "/versions/") ? take_segment(path) : "");
    if (path.empty() || path == "/") return page(request, model_metadata(service.name(), *version));
    if (path == "/ready") return readiness(service, request);
    if (path == "/infer") return predict(service, request, version, false);
  } else if (strip(path, "/")) {
    const std::string_view name = take_segment(path);
    if (path == "/prediction") return predict(service, request, service.find(name, ""), true);
  }
  throw Refusal(Status::kNotFound,
                fmt::format("there is no route {0}; predictions are at /v2/models/{1}/infer and /{1}/prediction",
                            quoted_name(request.path), service.name()));
}

}  // namespace

bool needs_credentials(std::string_view path) { return path != kLive && path != kReady; }

HttpAnswer answer_http(ModelService& service, const HttpRequest& request) {
  try {
    return route(service, request);
  } catch (const std::exception&) {
    return refuse_http(service, std::current_exception());
  }
}

HttpAnswer refuse_http(ModelService& service, const std::exception_ptr& error) {
  const Refusal refusal = service.report_failure("http", error);
  return {refusal.status(), {fmt::format(R"({{"error":{}}})", json_string(refusal.what()))}};
}

}  // namespace oarlock::serving
