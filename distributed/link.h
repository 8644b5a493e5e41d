// A trainer's line to one server. It sends a request again, on a new connection, until the reply comes.
#pragma once

#include "distributed/message.h"
#include "distributed/settings.h"
#include "distributed/transport.h"

namespace oarlock {

// For one thread at a time, and one request at a time.
class Link {
 public:
  // Each request is sent as from `sender`.
  Link(Dialer dialer, int server, wire::Request sender);

  bool is_waiting() const { return request_.has_value(); }
  // Gives up any request that is under way.
  void send(Request request);
  // Nothing if the reply did not come in time. A server that will not talk to this trainer gives a fatal error.
  std::optional<Reply> poll(std::chrono::milliseconds patience);

  // Closes the connection until the next request.
  void hang_up() { connection_.reset(); }

  // Why the last connection broke, and how long this request has paused between connections.
  const std::string& trouble() const { return trouble_; }
  Seconds paused() const { return paused_; }

 private:
  void transmit();

  Dialer dialer_;
  int server_;
  wire::Request sender_;
  int64_t sequence_ = 0;
  std::optional<Bytes> request_;
  std::unique_ptr<Connection> connection_;
  Clock::time_point redial_at_;
  int breaks_ = 0;
  Seconds paused_{0};
  std::string trouble_;
};

}  // namespace oarlock
