#include "distributed/session.h"

#include <unistd.h>

#include <random>

namespace oarlock {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollTime = 50ms;  // How soon a wait notices a failure or an interrupt.
constexpr auto kFarewellTime = 2s;

uint64_t random_incarnation() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

bool is_joint_call(const wire::Request& request) {
  return request.has_edit() || request.cut().load() || !request.gather().tag().empty();
}

}  // namespace

Session::Session(ClientOptions options)
    : options_(std::move(options)), process_(getpid()), incarnation_(random_incarnation()) {
  require(servers() > 0 && servers() <= kMostPeers, "a job has 1 to {} servers, not {}", kMostPeers, servers());
  require(options_.rank >= 0 && options_.rank < options_.trainers, "there is no trainer {} of {}", options_.rank,
          options_.trainers);
  thread_ = std::thread([this] { beat(); });
}

Session::~Session() { leave("went away without finishing"); }

std::string Session::name_of(int server) const {
  return fmt::format("server {} ({})", server, options_.endpoints[server]);
}

std::vector<Link> Session::make_links() {
  wire::Request sender;
  sender.set_trainer(options_.rank);
  sender.set_incarnation(incarnation_);
  sender.set_lane(lanes_++);
  require(sender.lane() < kMostLanes, "a trainer can have at most {} threads at work with the servers", kMostLanes);
  std::vector<Link> links;
  links.reserve(options_.endpoints.size());
  for (int server = 0; server < servers(); ++server) links.emplace_back(options_.dialer, server, sender);
  return links;
}

void Session::join() {
  while (true) {
    check();
    {
      std::unique_lock lock(mutex_);
      if (changed_.wait_for(lock, kPollTime, [&] { return joined_ == servers(); })) return;
    }
    if (options_.interrupt) options_.interrupt();
  }
}

bool Session::is_forked() const { return getpid() != process_; }

void Session::check() const {
  require(!is_forked(), "a process that was forked from a trainer cannot use the cluster");
  if (!ended_) return;
  const std::lock_guard lock(mutex_);
  throw PeerError(ending_);
}

void Session::end(const std::string& reason, wire::Request farewell) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  ending_ = reason;
  farewell_ = std::move(farewell);
  ended_ = true;
  changed_.notify_all();
}

void Session::abort(const std::string& reason) {
  wire::Request farewell;
  farewell.set_abort(reason);
  end(reason, std::move(farewell));
  const std::lock_guard lock(mutex_);
  throw PeerError(ending_);
}

void Session::leave(const std::string& reason) {
  wire::Request farewell;
  if (!reason.empty()) farewell.set_leave(reason);
  end("this trainer has left the job", std::move(farewell));
  const std::lock_guard lock(thread_mutex_);
  if (thread_.joinable()) thread_.join();
}

std::string Session::awaited() const {
  const std::lock_guard lock(mutex_);
  return awaited_;
}

Request Session::greeting(int server, bool joined) const {
  Request request;
  if (joined) {
    request.header.mutable_heartbeat();
    return request;
  }
  wire::Hello& hello = *request.header.mutable_hello();
  hello.set_protocol(kProtocolVersion);
  hello.set_job(options_.settings.job_id);
  hello.set_trainers(options_.trainers);
  hello.set_servers(servers());
  hello.set_server(server);
  hello.set_attempt(options_.settings.attempt);
  return request;
}

void Session::beat() {
  std::vector<Link> links;
  std::vector<Peer> peers(options_.endpoints.size());
  try {
    links = make_links();
    while (!ended_) beat_once(links, peers);
  } catch (const std::exception& error) {
    wire::Request farewell;
    // One that never got in may be a stray, whose troubles are not the job's.
    if (std::ranges::all_of(peers, &Peer::joined)) {
      farewell.set_abort(error.what());
    } else {
      farewell.set_leave(fmt::format("could not join: {}", error.what()));
    }
    end(error.what(), std::move(farewell));
  }
  if (farewell_.body_case() != wire::Request::BODY_NOT_SET) send_farewell(links, peers);
}

void Session::beat_once(std::vector<Link>& links, std::vector<Peer>& peers) {
  const ClusterSettings& settings = options_.settings;
  const Seconds period = settings.heartbeat_period();
  for (int server = 0; server < servers(); ++server) {
    if (links[server].is_waiting() || Clock::now() < peers[server].due) continue;
    links[server].send(greeting(server, peers[server].joined));
  }
  const auto next = Clock::now() + std::chrono::duration_cast<Clock::duration>(period);
  std::chrono::milliseconds patience = 10ms;
  for (int server = 0; server < servers(); ++server) {
    Peer& peer = peers[server];
    Link& link = links[server];
    if (const auto reply = link.is_waiting() ? link.poll(std::exchange(patience, 0ms)) : std::nullopt) {
      require<PeerError>(reply->header.error().empty() || finishing_, "{} says: {}", name_of(server),
                         reply->header.error());
      const std::lock_guard lock(mutex_);
      joined_ += peer.joined ? 0 : 1;
      peer = {.joined = true, .due = next};
      if (!reply->header.text().empty()) awaited_ = reply->header.text();
      changed_.notify_all();
    }
    const Seconds silent = peer.silence.measure(period);
    peer.dead = silent > (peer.joined ? settings.silence_limit() : settings.start_timeout);
    if (!peer.dead) continue;
    const std::string why = link.trouble().empty() ? "" : fmt::format(" ({})", link.trouble());
    require<PeerError>(peer.joined, "{} could not be reached in {:g} s (OARLOCK_START_TIMEOUT){}", name_of(server),
                       settings.start_timeout.count(), why);
    fail<PeerError>("{} is dead or frozen: it has been silent for {:.0f} s{}", name_of(server), silent.count(), why);
  }
  if (std::ranges::any_of(links, &Link::is_waiting)) return;
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, std::ranges::min(peers, {}, &Peer::due).due, [&] { return ended_.load(); });
}

void Session::send_farewell(std::vector<Link>& links, const std::vector<Peer>& peers) {
  std::vector<Link*> waiting;
  for (size_t server = 0; server < links.size(); ++server) {
    if (!peers[server].joined || peers[server].dead) continue;
    links[server].send({farewell_, {}});
    waiting.push_back(&links[server]);
  }
  for (const auto deadline = Clock::now() + kFarewellTime; !waiting.empty() && Clock::now() < deadline;) {
    // A server that keeps refusing connections has already gone.
    std::erase_if(waiting, [](Link* link) { return link->poll(10ms) || link->paused() > kPollTime; });
  }
}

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
