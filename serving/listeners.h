// Puts a model service on ports. A listener serves from its making, on threads of its own.
#pragma once

#include <utility>

#include "serving/model_service.h"

namespace oarlock::serving {

// Of all connections on a port, and so of the requests that are under way there.
inline constexpr int kMostConnections = 1000;

struct ListenerOptions {
  std::string address;  // Numeric HOST:PORT, as `resolve_listening` gives it.
  Credentials credentials;
  size_t most_request_bytes = 0;

  // All requests that a port holds at one time.
  size_t most_bytes_held() const { return 8 * most_request_bytes; }
};

class Listener {
 public:
  virtual ~Listener() = default;
  // Takes no more connections, and returns once the requests that have begun are answered. The caller keeps the time.
  virtual void drain() = 0;
};

// Both throw IoError if they cannot listen.
std::unique_ptr<Listener> listen_http(ModelService& service, const ListenerOptions& options);
std::unique_ptr<Listener> listen_grpc(ModelService& service, const ListenerOptions& options);

// Throws Refusal unless the value of an Authorization header shows the token, or there is no token.
void require_token(const Credentials& credentials, std::string_view authorization);

// One request's share of `most_bytes_held`.
class HeldBytes {
 public:
  HeldBytes(std::atomic<size_t>& total, const ListenerOptions& options) : total_(total), options_(options) {}
  ~HeldBytes() { release(); }
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;

  void require_room(size_t size) const;  // Throws Refusal if the request would be too large with this much more.
  void add(size_t size);                 // That too, and if the port holds too much.
  void release() { total_ -= std::exchange(own_, 0); }

 private:
  std::atomic<size_t>& total_;
  const ListenerOptions& options_;
  size_t own_ = 0;
};

}  // namespace oarlock::serving
