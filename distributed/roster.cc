#include "distributed/roster.h"

#include "distributed/log.h"

namespace oarlock {

// Holds the lock, and once it has let go runs what was left for later.
class Roster::Locked {
 public:
  explicit Locked(Roster& roster) : roster_(roster), lock_(roster.mutex_) {}
  ~Locked() {
    const auto later = std::exchange(roster_.later_, {});
    lock_.unlock();
    for (const auto& action : later) action();
  }

 private:
  Roster& roster_;
  std::unique_lock<std::mutex> lock_;
};

Roster::Roster(const ServerOptions& options, std::function<void(std::optional<uint64_t>)> on_gone)
    : options_(options), on_gone_(std::move(on_gone)) {
  require(options.trainers > 0 && options.trainers <= kMostPeers, "a job has 1 to {} trainers, not {}", kMostPeers,
          options.trainers);
  members_.resize(static_cast<size_t>(options.trainers));
}

Roster::Member& Roster::member(const wire::Request& request) {
  const int trainer = request.trainer();
  const bool known = trainer >= 0 && trainer < options_.trainers && members_[trainer].state != Member::State::kAbsent &&
                     members_[trainer].incarnation == request.incarnation();
  if (known) members_[trainer].told = !failure_.empty();
  require(failure_.empty(), "{}", failure_);
  require(!retired_.contains(request.incarnation()), "this trainer {} was given up for lost, or replaced", trainer);
  require(known, "it does not know this trainer {}: the server has been restarted, and has lost its part of the model",
          trainer);
  members_[trainer].silence.reset();
  return members_[trainer];
}

void Roster::welcome(const wire::Request& request) {
  const wire::Hello& hello = request.hello();
  const int trainer = request.trainer();
  require(failure_.empty(), "{}", failure_);
  require(hello.protocol() == kProtocolVersion, "it speaks protocol {}, and the trainer {}; use one version of Oarlock",
          kProtocolVersion, hello.protocol());
  require(hello.job() == options_.settings.job_id, "it belongs to another job: OARLOCK_JOB_ID differs");
  require(hello.trainers() == options_.trainers && trainer >= 0 && trainer < options_.trainers,
          "its job has {} trainers, so there is no trainer {} of {}", options_.trainers, trainer, hello.trainers());
  require(hello.server() >= 0 && hello.server() < hello.servers() && hello.servers() <= kMostPeers &&
              options_.index.value_or(hello.server()) == hello.server() &&
              options_.servers.value_or(hello.servers()) == hello.servers(),
          "it is not server {} of {}; every process needs the same list of servers, in the same order", hello.server(),
          hello.servers());
  Member& joining = members_[trainer];
  if (retired_.contains(request.incarnation())) return;
  if (joining.state != Member::State::kAbsent && joining.incarnation == request.incarnation()) return;
  require(joining.state != Member::State::kFinished, "trainer {} has already finished", trainer);
  if (joining.state == Member::State::kPresent) {
    require(replacing_ && hello.attempt() > joining.arrival.attempt, "another process is trainer {} already", trainer);
    lose(trainer, fmt::format("trainer {} was restarted", trainer));
  }
  // Attempts put the data positions of a rank in order.
  require(!joining.arrival.replaces || hello.attempt() > joining.arrival.attempt,
          "a replacement for trainer {} needs an OARLOCK_ATTEMPT above {}", trainer, joining.arrival.attempt);
  options_.index = hello.server();
  options_.servers = hello.servers();
  joining.state = Member::State::kPresent;
  joining.incarnation = request.incarnation();
  joining.arrival.attempt = hello.attempt();
}

Reply Roster::greet(const wire::Request& request) {
  const Locked lock(*this);
  try {
    if (request.has_hello()) welcome(request);
    Member& sender = member(request);
    if (sender.state == Member::State::kPresent && (request.has_abort() || request.has_leave())) {
      sender.told = true;
      if (request.has_abort()) fail_locked(request.abort());
      if (request.has_leave())
        lose(request.trainer(), fmt::format("trainer {} {}", request.trainer(), request.leave()));
    }
  } catch (const Error& error) {
    return refusal(error.what(), true);
  }
  Reply reply;
  reply.header.set_text(awaited());
  return reply;
}

bool Roster::admit(const wire::Request& request, Respond respond) {
  const Locked lock(*this);
  Lane* lane = nullptr;
  try {
    Member& sender = member(request);
    require(request.lane() >= 0 && request.lane() < kMostLanes && request.sequence() > 0, "a request is malformed");
    lane = &sender.lanes[request.lane()];
    require(sender.state == Member::State::kPresent || request.sequence() <= lane->sequence, "trainer {} has finished",
            request.trainer());
  } catch (const Error& error) {
    refuse(std::move(respond), request.sequence(), error.what(), true);
    return false;
  }
  if (request.sequence() < lane->sequence) {
    refuse(std::move(respond), 0, "the request came too late", false);
    return false;
  }
  const bool is_new = request.sequence() > lane->sequence;
  if (!is_new && !lane->respond) {
    later_.emplace_back([respond = std::move(respond), reply = lane->reply] { respond(reply); });
    return false;
  }
  if (lane->respond) refuse(std::move(lane->respond), 0, "the request was sent again", false);
  *lane = {request.sequence(), std::move(respond), {}};
  return is_new;
}

void Roster::answer(const wire::Request& request, Reply reply) {
  reply.header.set_sequence(request.sequence());
  check_size(reply.header, reply.payload);
  Bytes bytes = encode(reply.header, reply.payload);
  const Locked lock(*this);
  Member& sender = members_[request.trainer()];
  const auto found = sender.lanes.find(request.lane());
  if (sender.incarnation != request.incarnation() || found == sender.lanes.end()) return;
  Lane& lane = found->second;
  if (lane.sequence != request.sequence() || !lane.respond) return;
  lane.reply = bytes;
  later_.emplace_back([respond = std::exchange(lane.respond, {}), bytes = std::move(bytes)] { respond(bytes); });
}

void Roster::finish(const wire::Request& request) {
  answer(request, {});
  const Locked lock(*this);
  Member& sender = members_[request.trainer()];
  if (sender.incarnation != request.incarnation() || sender.state != Member::State::kPresent) return;
  sender.state = Member::State::kFinished;
  refuse_all(sender, fmt::format("trainer {} has finished", request.trainer()));
  later_.emplace_back([this, incarnation = sender.incarnation] { on_gone_(incarnation); });
}

void Roster::refuse(Respond respond, int64_t sequence, const std::string& reason, bool fatal) {
  Reply reply = refusal(reason, fatal);
  reply.header.set_sequence(sequence);
  later_.emplace_back([respond = std::move(respond), bytes = encode(reply.header, {})] { respond(bytes); });
}

void Roster::refuse_all(Member& member, const std::string& reason) {
  for (auto& [number, lane] : member.lanes) {
    if (!lane.respond) continue;
    member.told = true;
    refuse(std::exchange(lane.respond, {}), lane.sequence, reason, true);
  }
}

void Roster::lose(int trainer, const std::string& reason) {
  Member& lost = members_[trainer];
  refuse_all(lost, reason);
  retired_[lost.incarnation] = lost.arrival;
  later_.emplace_back([this, incarnation = lost.incarnation] { on_gone_(incarnation); });
  const int attempt = lost.arrival.attempt;
  lost = {.arrival = {.attempt = attempt, .replaces = true}};
  if (!replacing_) return fail_locked(reason);
  // The launcher reads this line, and kills a trainer that is only frozen.
  log_line(fmt::format("{}; the job goes on, and waits for a replacement of attempt {}", reason, attempt));
}

void Roster::fail_locked(const std::string& reason) {
  if (!failure_.empty()) return;
  failure_ = reason.empty() ? "the job was aborted" : reason;
  for (Member& member : members_) refuse_all(member, failure_);
  later_.emplace_back([this] { on_gone_(std::nullopt); });
}

void Roster::fail(const std::string& reason) {
  const Locked lock(*this);
  fail_locked(reason);
}

void Roster::watch() {
  const Locked lock(*this);
  const ClusterSettings& settings = options_.settings;
  for (int trainer = 0; trainer < options_.trainers && failure_.empty(); ++trainer) {
    Member& member = members_[trainer];
    const Seconds silent = member.silence.measure(settings.heartbeat_period());
    if (member.state == Member::State::kPresent && silent > settings.silence_limit()) {
      lose(trainer,
           fmt::format("trainer {} is dead or frozen: it has been silent for {:.0f} s", trainer, silent.count()));
    } else if (member.state == Member::State::kAbsent && silent > settings.start_timeout) {
      fail_locked(fmt::format("trainer {} did not come within {:g} s (OARLOCK_START_TIMEOUT)", trainer,
                              settings.start_timeout.count()));
    }
  }
}

void Roster::allow_replacements() {
  const Locked lock(*this);
  replacing_ = true;
}

std::string Roster::awaited() const {
  std::string names;
  for (int trainer = 0; trainer < options_.trainers; ++trainer) {
    const Member& member = members_[trainer];
    const bool waits = std::ranges::any_of(member.lanes, [](const auto& lane) { return bool(lane.second.respond); });
    if (member.state == Member::State::kFinished || waits) continue;
    if (names.size() > 200) return names + " and others";
    names += fmt::format("{}trainer {}", names.empty() ? "" : ", ", trainer);
  }
  return names;
}

Roster::View Roster::view() const {
  const std::lock_guard lock(mutex_);
  View view{options_.index.value_or(0), options_.servers.value_or(0), 0, 0, failure_, true};
  for (const Member& member : members_) {
    view.present += member.state == Member::State::kPresent ? 1 : 0;
    view.finished += member.state == Member::State::kFinished ? 1 : 0;
    view.all_told &= member.state != Member::State::kPresent || member.told;
  }
  return view;
}

Roster::Arrival Roster::arrival(const wire::Request& request) const {
  const std::lock_guard lock(mutex_);
  const auto retired = retired_.find(request.incarnation());
  return retired != retired_.end() ? retired->second : members_[request.trainer()].arrival;
}

}  // namespace oarlock
