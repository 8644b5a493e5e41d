#include "distributed/access.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <vector>

#include "framework/error.h"

namespace oarlock {

ListeningAddress resolve_listening(const std::string& endpoint) {
  const size_t colon = endpoint.rfind(':');
  require(colon != std::string::npos && colon > 0, "the endpoint '{}' is not HOST:PORT", endpoint);
  uint16_t port = 0;
  const char* last = endpoint.data() + endpoint.size();
  require(std::from_chars(endpoint.data() + colon + 1, last, port).ptr == last && port != 0,
          "the endpoint '{}' has no port from 1 to 65535", endpoint);
  std::string host = endpoint.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int problem = getaddrinfo(host.c_str(), nullptr, &hints, &found);
  require<IoError>(problem == 0, "cannot listen on {}: {}", endpoint, gai_strerror(problem));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<ListeningAddress> addresses;
  for (; found != nullptr; found = found->ai_next) {
    std::array<char, NI_MAXHOST> digits{};
    getnameinfo(found->ai_addr, found->ai_addrlen, digits.data(), digits.size(), nullptr, 0, NI_NUMERICHOST);
    const std::string number = digits.data();
    addresses.push_back({fmt::format("{}:{}", found->ai_family == AF_INET6 ? "[" + number + "]" : number, port),
                         number.starts_with("127.") || number == "::1"});
  }
  // Of a name with both kinds of address, IPv4 is the kind that every peer can reach.
  std::stable_partition(addresses.begin(), addresses.end(),
                        [](const ListeningAddress& address) { return !address.text.starts_with('['); });
  return addresses.front();
}

bool is_same_secret(std::string_view given, std::string_view secret) {
  if (given.size() != secret.size()) return false;
  volatile char difference = 0;
  for (size_t i = 0; i < secret.size(); ++i) difference = static_cast<char>(difference | (given[i] ^ secret[i]));
  return difference == 0;
}

}  // namespace oarlock
