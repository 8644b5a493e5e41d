// Where a server may listen, and whom it lets in. Parameter servers and model servers share these rules.
#pragma once

#include <string_view>

#include "distributed/settings.h"

namespace oarlock {

struct ListeningAddress {
  std::string text;  // Numeric, so that exactly what was checked is bound.
  bool is_loopback;
};

ListeningAddress resolve_listening(const std::string& endpoint);  // Throws unless it is a HOST:PORT that resolves.

inline bool may_listen(const ListeningAddress& address, const Credentials& credentials) {
  return address.is_loopback || !credentials.token.empty() || credentials.uses_tls() || credentials.allow_insecure;
}

// Takes the same time wherever the two differ.
bool is_same_secret(std::string_view given, std::string_view secret);

}  // namespace oarlock
