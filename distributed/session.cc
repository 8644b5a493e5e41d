#include "distributed/session.h"

#include <unistd.h>

#include <random>

namespace oarlock {
namespace {

using namespace std::chrono_literals;

constexpr auto kFarewellTime = 2s;

uint64_t random_incarnation() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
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

}  // namespace oarlock
