#include "serving/listeners.h"

#include <strings.h>

#include "distributed/access.h"

namespace oarlock::serving {

void require_token(const Credentials& credentials, std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (credentials.token.empty()) return;
  if (authorization.size() > kScheme.size() && strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) == 0 &&
      is_same_secret(authorization.substr(kScheme.size()), credentials.token)) {
    return;
  }
  throw Refusal(Status::kUnauthorized, "the token is missing or wrong: send the header 'Authorization: Bearer TOKEN'");
}

void HeldBytes::require_room(size_t size) const {
  if (size <= options_.most_request_bytes - own_) return;
  throw Refusal(Status::kTooLarge,
                fmt::format("the request is larger than {} MiB (--max-request-mb)", options_.most_request_bytes >> 20));
}

void HeldBytes::add(size_t size) {
  require_room(size);
  own_ += size;
  if ((total_ += size) <= options_.most_bytes_held()) return;
  throw Refusal(Status::kBusy,
                fmt::format("the server is busy: it holds {} MiB of requests", options_.most_bytes_held() >> 20));
}

}  // namespace oarlock::serving
