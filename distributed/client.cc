#include "distributed/client.h"

#include "distributed/gradients.h"
#include "distributed/lane.h"
#include "distributed/mirrors.h"
#include "distributed/partition.h"
#include "distributed/remote_state.h"
#include "distributed/remote_table.h"
#include "distributed/routes.h"

namespace oarlock {
namespace {

// A script's signal handler runs inside a wait. If it then called for this again, a plain mutex would hang.
class StepMutex {
 public:
  void lock() {
    require(owner_ != std::this_thread::get_id(),
            "a signal handler cannot use the cluster while a step waits for it; set a flag there, and act on it after "
            "the step");
    mutex_.lock();
    owner_ = std::this_thread::get_id();
  }
  bool try_lock() { return owner_ != std::this_thread::get_id() && mutex_.try_lock(); }
  void unlock() {
    owner_ = std::thread::id();
    mutex_.unlock();
  }

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
};

// A lane that one thread at a time steps on.
struct StepLane {
  explicit StepLane(Session& session) : lane(session) {}

  StepMutex mutex;
  Lane lane;
};

struct Replica : StepLane {
  Replica(Session& session, int own_number) : StepLane(session), number(own_number) {}

  const int number;
  int64_t generation = 0;  // Of its last pull.
  // A data-parallel replica other than the first pulls but never pushes, so nobody must wait for it.
  bool pushed_last_step = false;
  std::string position;
  bool holds_pushes = false;
  // A step that has ended, and of which the servers have not heard: a request for each, or none in geo mode.
  std::optional<std::vector<Request>> unsent;
};

// A trainer that died may have reached only some servers with its last push. The earlier position has it done again.
Positions earliest_positions(const std::vector<Reply>& replies) {
  std::map<std::pair<int, int>, std::vector<const wire::Position*>> by_thread;
  for (const Reply& reply : replies) {
    for (const wire::Position& position : reply.header.positions()) {
      by_thread[{position.trainer(), position.replica()}].push_back(&position);
    }
  }
  Positions positions;
  for (const auto& [thread, known] : by_thread) {
    if (known.size() < replies.size()) continue;
    const auto age = [](const wire::Position* position) { return std::pair(position->attempt(), position->number()); };
    positions[thread.first][thread.second] = std::ranges::min(known, {}, age)->value();
  }
  return positions;
}

}  // namespace

class Client::State : public StateHolder {
 public:
  explicit State(ClientOptions options) : session(std::move(options)), pool_(session), together_(session) {}

  Session session;
  bool rejoined = false;

  const Job& job() const {
    require(job_ != nullptr, "this trainer has not started: run the startup program first");
    return *job_;
  }

  std::string start(const Program& main, const Program& startup, Mode mode, int64_t geo_steps, Scope& scope) {
    require(geo_steps > 0, "geo mode needs at least one step between exchanges, not {}", geo_steps);
    auto job = std::make_unique<Job>(partition(main, startup, mode, session.servers()));
    Request request;
    wire::Start& start = *request.header.mutable_start();
    start.set_digest(job->digest());
    if (session.options().rank == 0) {
      start.set_mode(static_cast<int>(mode));
      start.set_main_program(serialize(main));
      start.set_startup_program(serialize(startup));
      start.set_seed(scope.progress().seed);
      start.set_max_staleness(session.options().settings.max_staleness);
    }
    request.header.mutable_mirrored();
    session.join();
    const std::vector<Reply> replies = pool_.borrow()->broadcast(request);
    const std::string& origin = replies.front().header.text();
    for (size_t server = 1; server < replies.size(); ++server) {
      require(replies[server].header.text() == origin,
              "servers 0 and {} did not start from the same save: give every server the same folder to load, and do "
              "not save into it while they start",
              server);
    }
    if (!job_) job_ = std::move(job);
    mirrors_ = std::make_unique<Mirrors>(*job_, session.options().trainers, scope);
    geo_steps_ = geo_steps;
    rejoined = replies.front().header.rejoined();
    receive_mirrors(replies);
    return origin;
  }

  void pull(int number, std::span<const Lookup> lookups, bool training) {
    session.check();
    Replica& replica = replica_of(number);
    const std::lock_guard lock(replica.mutex);
    if (job().mode == Mode::kGeo) return flush(replica);
    const RowPull rows(job(), lookups);
    const bool will_push = training && (std::exchange(replica.pushed_last_step, false) || number == 0);
    std::unique_lock together(together_.mutex, std::defer_lock);
    if (replica.unsent && is_lockstep(job().mode)) together.lock();
    replica.generation = pull_on(together ? together_.lane : replica.lane, rows, will_push, take_push(replica));
  }

  void push(int number, std::span<Variable* const> values) {
    session.check();
    Replica& replica = replica_of(number);
    const std::lock_guard lock(replica.mutex);
    flush(replica);
    replica.unsent = job().mode == Mode::kGeo ? std::vector<Request>() : cut_push(job(), values);
    replica.pushed_last_step = true;
    if (!replica.holds_pushes) flush(replica);
  }

  void hold_pushes(int number, bool hold) {
    Replica& replica = replica_of(number);
    const std::lock_guard lock(replica.mutex);
    replica.holds_pushes = hold;
    if (!hold) flush(replica);
  }

  void set_position(int number, std::string position) {
    Replica& replica = replica_of(number);
    const std::lock_guard lock(replica.mutex);
    replica.position = std::move(position);
  }

  RemoteTable hash_table(const std::string& name) { return {job(), name, pool_}; }

  Gathered gather(const std::string& tag, std::vector<Request> requests) {
    session.join();
    const std::lock_guard lock(together_.mutex);
    trade();
    for (Request& request : requests) request.header.mutable_gather()->set_tag(tag);
    ask_for_mirrors(requests);
    std::vector<Reply> replies = together_.lane.exchange(std::move(requests));
    receive_mirrors(replies);
    Gathered gathered(static_cast<size_t>(session.options().trainers));
    for (Reply& reply : replies) {
      for (wire::Parcel& parcel : *reply.header.mutable_parcels()) {
        gathered.at(static_cast<size_t>(parcel.trainer())) = std::move(*parcel.mutable_value());
      }
    }
    return gathered;
  }

  void catch_up() {
    session.check();
    if (!job_) return;
    const std::lock_guard lock(together_.mutex);
    trade();
    pull_on(together_.lane, RowPull(job(), {}), false);
  }

  Positions positions() {
    session.join();
    Request request;
    request.header.mutable_positions();
    return earliest_positions(pool_.borrow()->broadcast(request));
  }

  std::optional<int64_t> report_passes(int64_t ended) {
    session.join();
    Request request;
    request.header.set_passes_ended(ended);
    const int64_t version = pool_.borrow()->broadcast(request).front().header.count();
    return version != 0 ? std::optional(version) : std::nullopt;
  }

  Positions cut_positions() const {
    const std::lock_guard lock(mutex_);
    return cut_positions_;
  }

  void finish() {
    if (finished_) return;
    session.join();
    const std::lock_guard lock(together_.mutex);
    together_.lane.settle();
    for (const auto& [number, replica] : replicas_) {
      // A thread that is still stepping gets an error at its next call.
      if (const std::unique_lock idle(replica->mutex, std::try_to_lock); idle) {
        replica->lane.settle();
        replica->lane.hang_up();
      }
    }
    Request request;
    request.header.mutable_finish();
    session.expect_ending();
    together_.lane.broadcast(request);
    finished_ = true;
    session.leave();
    // A server that is done waits a moment for open connections.
    together_.lane.hang_up();
    pool_.hang_up();
  }

  bool holds(const std::string& name) const override {
    const JobVariable* variable = job().find(name);
    return variable != nullptr && variable->is_held();
  }

  std::unique_ptr<Snapshot> snapshot(const Names& names, SnapshotKind kind) override {
    if (job().mode == Mode::kGeo) catch_up();
    std::vector<Reply> replies;
    std::unique_ptr<Snapshot> snapshot = snapshot_servers(job(), pool_.borrow(), names, kind, replies);
    const std::lock_guard lock(mutex_);
    cut_positions_ = earliest_positions(replies);
    return snapshot;
  }

  std::unique_ptr<Restore> restore(const std::vector<StateEntry>& entries) override {
    if (job().mode == Mode::kGeo) catch_up();
    return restore_servers(job(), pool_.borrow(), entries,
                           [this] { pull_on(*pool_.borrow(), RowPull(job(), {}), false); });
  }

 private:
  Replica& replica_of(int number) {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Replica>& replica = replicas_[number];
    if (!replica) replica = std::make_unique<Replica>(session, number);
    return *replica;
  }

  void ask_for_mirrors(std::vector<Request>& requests) {
    for (int server = 0; mirrors_ && server < session.servers(); ++server) mirrors_->ask(server, requests[server]);
  }

  void receive_mirrors(const std::vector<Reply>& replies) {
    for (int server = 0; mirrors_ && server < session.servers(); ++server) {
      BytesReader reader(replies[server].payload);
      mirrors_->receive(server, replies[server], reader);
    }
  }

  static std::vector<Request> stamped(std::vector<Request> requests, int64_t generation, int replica,
                                      const std::string& position) {
    for (Request& request : requests) {
      wire::Push& push = *request.header.mutable_push();
      push.set_generation(generation);
      push.set_replica(replica);
      push.set_position(position);
    }
    return requests;
  }

  // These two need the replica's lock. The push is empty if it has none to send.
  static std::vector<Request> take_push(Replica& replica) {
    std::optional<std::vector<Request>> requests = std::exchange(replica.unsent, std::nullopt);
    if (!requests) return {};
    return stamped(std::move(*requests), replica.generation, replica.number, std::exchange(replica.position, {}));
  }

  void flush(Replica& replica) {
    if (!replica.unsent) return;
    if (job().mode == Mode::kAsync) return push_on(replica.lane, take_push(replica));
    const std::lock_guard lock(together_.mutex);
    if (job().mode != Mode::kGeo) return push_on(together_.lane, take_push(replica));
    replica.unsent.reset();
    geo_position_ = {replica.number, std::exchange(replica.position, {})};
    if (++untraded_steps_ >= geo_steps_) trade();
  }

  // The pull travels with `requests`, if they are a push. Returns the generation of the oldest thing that it got.
  int64_t pull_on(Lane& lane, const RowPull& rows, bool will_push, std::vector<Request> requests = {}) {
    const bool pushes = !requests.empty();
    requests.resize(static_cast<size_t>(session.servers()));
    for (int server = 0; server < session.servers(); ++server) {
      auto& [header, payload] = requests[server];
      wire::Pull& pull = pushes ? *header.mutable_push()->mutable_next() : *header.mutable_pull();
      pull.set_training(will_push);
      const size_t pushed_bytes = payload.size();
      rows.ask(server, pull, payload);
      if (pushes) header.mutable_push()->set_next_bytes(payload.size() - pushed_bytes);
    }
    ask_for_mirrors(requests);
    const std::vector<Reply> replies = pushes ? lane.change(std::move(requests)) : lane.exchange(std::move(requests));
    int64_t generation = std::numeric_limits<int64_t>::max();
    for (int server = 0; server < session.servers(); ++server) {
      BytesReader reader(replies[server].payload);
      rows.receive(server, reader);
      mirrors_->receive(server, replies[server], reader);
      generation = std::min(generation, replies[server].header.stamp().generation());
    }
    return generation;
  }

  void push_on(Lane& lane, std::vector<Request> requests) {
    // An async step takes fresher ones with its next pull.
    if (job().mode != Mode::kAsync) ask_for_mirrors(requests);
    receive_mirrors(lane.change(std::move(requests)));
  }

  // Needs the lock of `together_`.
  void trade() {
    if (untraded_steps_ == 0) return;
    untraded_steps_ = 0;
    const int64_t generation = mirrors_->generation();
    push_on(together_.lane, stamped(cut_push(job(), mirrors_->take_differences()), generation, geo_position_.first,
                                    geo_position_.second));
  }

  LanePool pool_;
  StepLane together_;  // For whatever the trainers do together, so that every server sees it in one order.
  std::unique_ptr<Job> job_;
  std::unique_ptr<Mirrors> mirrors_;
  int64_t geo_steps_ = 0;
  int64_t untraded_steps_ = 0;
  std::pair<int, std::string> geo_position_;
  bool finished_ = false;
  mutable std::mutex mutex_;
  std::map<int, std::unique_ptr<Replica>> replicas_;
  Positions cut_positions_;
};

Client::Client(ClientOptions options) : state_(std::make_unique<State>(std::move(options))) {}

Client::~Client() {
  // A forked child has none of the threads, and must not touch the connections.
  if (is_forked()) std::ignore = state_.release();
}

void Client::join() { state_->session.join(); }
std::string Client::start(const Program& main, const Program& startup, Mode mode, int64_t geo_steps, Scope& scope) {
  return state_->start(main, startup, mode, geo_steps, scope);
}
const Job& Client::job() const { return state_->job(); }
bool Client::rejoined() const { return state_->rejoined; }
int64_t Client::joint_calls() const { return state_->session.joint_calls; }
int Client::rank() const { return state_->session.options().rank; }
int Client::trainers() const { return state_->session.options().trainers; }
bool Client::in_lockstep() const { return is_lockstep(job().mode); }
void Client::pull(int replica, std::span<const Lookup> lookups, bool training) {
  state_->pull(replica, lookups, training);
}
void Client::push(int replica, std::span<Variable* const> values) { state_->push(replica, values); }
void Client::hold_pushes(int replica, bool hold) { state_->hold_pushes(replica, hold); }
void Client::set_position(int replica, std::string position) { state_->set_position(replica, std::move(position)); }

void Client::end_pass() {
  if (in_lockstep()) {
    state_->gather("", std::vector<Request>(state_->session.servers()));
  } else {
    state_->catch_up();
  }
}

TableClient::Gathered Client::all_gather(const std::string& tag, const std::string& value) {
  require(!tag.empty(), "a collective call needs a tag");
  require(value.size() <= kMostGatheredBytes, "{} sends more than {} MiB", tag, kMostGatheredBytes >> 20);
  std::vector<Request> requests(state_->session.servers());
  wire::Parcel& parcel = *requests.front().header.mutable_gather()->add_parcels();
  parcel.set_trainer(-1);
  parcel.set_value(value);
  return state_->gather(tag, std::move(requests));
}

TableClient::Gathered Client::all_to_all(const std::string& tag, const std::vector<std::string>& value_for_each) {
  require(!tag.empty(), "a collective call needs a tag");
  require(std::ssize(value_for_each) == trainers(), "{} needs a value for each of {} trainers", tag, trainers());
  std::vector<Request> requests(state_->session.servers());
  size_t size = 0;
  for (int trainer = 0; trainer < trainers(); ++trainer) {
    size += value_for_each[trainer].size();
    require(size <= kMostGatheredBytes, "{} sends more than {} MiB", tag, kMostGatheredBytes >> 20);
    wire::Parcel& parcel = *requests[trainer % requests.size()].header.mutable_gather()->add_parcels();
    parcel.set_trainer(trainer);
    parcel.set_value(value_for_each[trainer]);
  }
  return state_->gather(tag, std::move(requests));
}

StateHolder& Client::holder() { return *state_; }
RemoteTable Client::hash_table(const std::string& name) { return state_->hash_table(name); }
Positions Client::positions() { return state_->positions(); }
Positions Client::cut_positions() const { return state_->cut_positions(); }
std::optional<int64_t> Client::report_passes(int64_t ended) { return state_->report_passes(ended); }
void Client::catch_up() { state_->catch_up(); }
void Client::finish() { state_->finish(); }
void Client::leave(const std::string& reason) {
  if (!is_forked()) state_->session.leave(reason);
}
bool Client::is_forked() const { return state_->session.is_forked(); }

}  // namespace oarlock
