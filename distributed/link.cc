#include "distributed/link.h"

#include <thread>

namespace oarlock {

Link::Link(Dialer dialer, int server, wire::Request sender)
    : dialer_(std::move(dialer)), server_(server), sender_(std::move(sender)) {}

void Link::send(Request request) {
  request.header.MergeFrom(sender_);
  request.header.set_sequence(++sequence_);
  if (request_) connection_.reset();
  request_ = encode(request.header, request.payload);
  breaks_ = 0;
  paused_ = {};
  transmit();
}

void Link::transmit() {
  if (!connection_) connection_ = dialer_(server_);
  if (request_) connection_->send(*request_);
}

std::optional<Reply> Link::poll(std::chrono::milliseconds patience) {
  if (!connection_) {
    std::this_thread::sleep_until(std::min(redial_at_, Clock::now() + patience));
    if (Clock::now() >= redial_at_) transmit();
    return std::nullopt;
  }
  Reply reply;
  try {
    const std::optional<Bytes> bytes = connection_->receive(patience);
    if (!bytes) return std::nullopt;
    reply.payload = decode(*bytes, reply.header);
    if (reply.header.sequence() != sequence_ && !reply.header.fatal()) throw Disconnected("a stray reply came");
    trouble_.clear();
  } catch (const Disconnected& error) {
    connection_.reset();
    trouble_ = error.what();
    // No pause after the first break, then 1, 3, 7 and up to 255 ms.
    const std::chrono::milliseconds pause((1 << std::min(breaks_++, 8)) - 1);
    redial_at_ = Clock::now() + pause;
    paused_ += pause;
    return std::nullopt;
  } catch (const Error& error) {
    connection_.reset();
    reply = refusal(error.what(), true);
  }
  request_.reset();
  return reply;
}

}  // namespace oarlock
