// What each HTTP request is answered with, apart from any socket.
#pragma once

#include "serving/http_protocols.h"

namespace oarlock::serving {

inline constexpr auto kJsonSizeHeader = "Inference-Header-Content-Length";

struct HttpRequest {
  std::string_view method;
  std::string_view path;
  std::string_view json_size;  // The value of kJsonSizeHeader, if any.
  std::string_view body;
};

struct HttpAnswer {
  Status status = Status::kOk;
  HttpBody body;
  const char* content_type = "application/json";
};

// Probes cannot be given secrets, and learn only whether the server is up.
bool needs_credentials(std::string_view path);

HttpAnswer answer_http(ModelService& service, const HttpRequest& request);
// Counts and logs the failure.
HttpAnswer refuse_http(ModelService& service, const std::exception_ptr& error);

}  // namespace oarlock::serving
