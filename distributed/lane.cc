#include "distributed/lane.h"

namespace oarlock {
namespace {

using namespace std::chrono_literals;

bool is_joint_call(const wire::Request& request) {
  return request.has_edit() || request.cut().load() || !request.gather().tag().empty();
}

}  // namespace

void Lane::send(int server, Request request) {
  session_.check();
  replies_[server].reset();
  links_[server].send(std::move(request));
}

Reply Lane::wait(int server) {
  const ClientOptions& options = session_.options();
  for (const Clock::time_point began = Clock::now(); !replies_[server];) {
    session_.check();
    replies_[server] = links_[server].poll(kPollTime);
    if (replies_[server]) break;
    // This server may be waiting for a trainer that waits for another, to which our request must be sent again.
    for (int other = 0; other < session_.servers(); ++other) {
      Link& link = links_[other];
      if (other != server && link.is_waiting()) replies_[other] = link.poll(0ms);
      if (link.is_waiting() && link.paused() > options.settings.peer_timeout) {
        session_.abort(fmt::format("{} cannot be reached: {}", session_.name_of(other), link.trouble()));
      }
    }
    if (Clock::now() - began > options.settings.wait_timeout) {
      const std::string awaited = session_.awaited();
      session_.abort(fmt::format("trainer {} waited {:g} s (OARLOCK_WAIT_TIMEOUT) for {}", options.rank,
                                 options.settings.wait_timeout.count(),
                                 awaited.empty() ? session_.name_of(server) : awaited));
    }
    if (options.interrupt) options.interrupt();
  }
  Reply reply = std::move(replies_[server]).value_or(Reply{});
  replies_[server].reset();
  if (reply.header.fatal()) session_.abort(fmt::format("{} says: {}", session_.name_of(server), reply.header.error()));
  return reply;
}

void Lane::accept(int server, const Reply& reply) const {
  if (!reply.header.error().empty()) fail<PeerError>("{} says: {}", session_.name_of(server), reply.header.error());
}

Reply Lane::receive(int server) {
  Reply reply = wait(server);
  accept(server, reply);
  return reply;
}

std::vector<Reply> Lane::exchange(std::vector<Request> requests) {
  settle();
  // All or none must leave, or the servers would part ways.
  for (const Request& request : requests) check_size(request.header, request.payload);
  if (is_joint_call(requests.front().header)) ++session_.joint_calls;
  for (int server = 0; server < session_.servers(); ++server) send(server, std::move(requests[server]));
  std::vector<Reply> replies;
  replies.reserve(requests.size());
  for (int server = 0; server < session_.servers(); ++server) replies.push_back(wait(server));
  for (int server = 0; server < session_.servers(); ++server) accept(server, replies[server]);
  return replies;
}

std::vector<Reply> Lane::broadcast(const Request& request) { return exchange(std::vector(links_.size(), request)); }

std::vector<Reply> Lane::change(std::vector<Request> requests) {
  ++changes_;
  for (Request& request : requests) request.header.set_number(changes_);
  return exchange(std::move(requests));
}

void Lane::settle() {
  for (int server = 0; server < session_.servers(); ++server) {
    if (is_waiting(server)) wait(server);
  }
}

void Lane::hang_up() { std::ranges::for_each(links_, &Link::hang_up); }

void LanePool::hang_up() {
  const std::lock_guard lock(mutex_);
  for (const std::unique_ptr<Lane>& lane : idle_) lane->hang_up();
}

std::shared_ptr<Lane> LanePool::borrow() {
  session_.check();
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Lane>(session_));
  Lane* lane = idle_.back().release();
  idle_.pop_back();
  return {lane, [this](Lane* returned) {
            if (session_.is_forked()) return;
            const std::lock_guard returning(mutex_);
            idle_.emplace_back(returned);
          }};
}

}  // namespace oarlock
