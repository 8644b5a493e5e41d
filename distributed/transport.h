// The seam between trainers and servers: gRPC between processes, direct calls within one. A transport may break, repeat
// or delay; the layers above it retry and discard.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "distributed/bytes.h"

namespace oarlock {

inline constexpr size_t kMostMessageBytes = size_t{1} << 30;

// The connection is of no more use, and a new one may do better.
class Disconnected : public PeerError {
 public:
  using PeerError::PeerError;
};

// For one thread at a time, and one request at a time.
class Connection {
 public:
  virtual ~Connection() = default;
  // Neither waits nor fails: `receive` reports what went wrong.
  virtual void send(const Bytes& request) = 0;
  // Nothing if no reply came in time. Throws Disconnected, or PeerError if the server will not talk to this caller.
  virtual std::optional<Bytes> receive(std::chrono::milliseconds patience) = 0;
};

using Dialer = std::function<std::unique_ptr<Connection>(int server)>;
using Respond = std::function<void(const Bytes& reply)>;

class Service {
 public:
  virtual ~Service() = default;
  // Called from many threads. `respond` is called once, now or later, from any thread.
  virtual void handle(const Bytes& request, Respond respond) noexcept = 0;
};

// The sender's thread does the server's work.
std::unique_ptr<Connection> connect_directly(std::shared_ptr<Service> service);

}  // namespace oarlock
