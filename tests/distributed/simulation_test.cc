// Seeded runs of whole jobs under network faults. OARLOCK_TEST_SEEDS sets how many.
#include <gmock/gmock.h>

#include <numeric>

#include "distributed/message.h"
#include "tests/distributed/simulated_cluster.h"

namespace oarlock::simulation {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr double kFaultRate = 0.15;
constexpr std::array kSteps = {9, 6, 0};  // Of each trainer.

uint64_t seeds() { return static_cast<uint64_t>(environment_number("OARLOCK_TEST_SEEDS", 200, 1, 1e9)); }

// Saves every third step. Each of the first `crashes` lives ends when a random trainer dies at a random step, and the
// next begins from the last save, on another number of servers.
State train_in_lockstep(const Model& model, uint64_t seed, double fault_rate, int crashes) {
  State saved;
  int saved_step = 0;
  for (int life = 0; saved_step < kSteps[0]; ++life) {
    const Random random = Random{seed}.fork(life);
    Cluster cluster(model, Mode::kSync, 1 + static_cast<int>(random.bits(0) % 3), 3, random.key, fault_rate);
    const int first = saved_step;
    const int stopped = cluster.run([&](Trainer& trainer) {
      const int rank = trainer.client.rank();
      if (rank == 0 && first > 0) trainer.begin_load(saved)->finish();
      trainer.client.all_gather("restored", "");
      for (int step = first; step < kSteps[0]; ++step) {
        if (life < crashes && static_cast<int>(random.bits(1) % 27) == 3 * step + rank) return;
        if (step < kSteps[rank]) trainer.step(step, step % 3 != 2 && random.bits(2 + 3 * step + rank) % 2 == 0);
        if (step % 3 != 2) continue;
        trainer.client.all_gather("save", "");
        if (rank != 0) continue;
        saved = trainer.save();
        saved_step = step + 1;
      }
      trainer.client.finish();
    });
    if (life >= crashes) {
      EXPECT_EQ(stopped, 0);
      if (stopped != 0) break;
    }
  }
  return saved;
}

// What the counting model holds once each trainer has taken this many steps.
State counted(const std::vector<int>& steps) {
  std::vector<float> table(2 * Model::kRows);
  for (int rank = 0; rank < std::ssize(steps); ++rank) {
    for (int step = 0; step < steps[rank]; ++step) {
      for (const int64_t id : Model::batch(rank, step)) table[2 * id] = --table[2 * id + 1];
    }
  }
  const std::vector<float> weight(size_t{32} * 256, -static_cast<float>(std::reduce(steps.begin(), steps.end())));
  return {{{"table", table}, {"weight", weight}}};
}

std::vector<int> steps_at(const Positions& positions, int trainers) {
  std::vector<int> steps(trainers);
  for (const auto& [rank, threads] : positions) steps[rank] = std::stoi(threads.at(0));
  return steps;
}

TEST(Simulation, SyncEndsWithTheBitsOfAnUnbrokenRun) {
  const Model model(false);
  const State unbroken = train_in_lockstep(model, 0, 0, 0);
  ASSERT_THAT(unbroken.values.at("weight_moment"), Each(testing::Gt(0)));
  ASSERT_THAT(unbroken.values.at("hashed"), testing::AllOf(testing::Contains(0), testing::Contains(testing::Ne(0))));
  for (uint64_t seed = 0; seed < seeds(); ++seed) {
    ASSERT_TRUE(train_in_lockstep(model, seed, kFaultRate, 2) == unbroken) << "seed " << seed;
  }
}

TEST(Simulation, AsyncAppliesEachGradientOnceAndEveryCutIsConsistent) {
  const Model model(true);
  int64_t faults = 0;
  for (uint64_t seed = 0; seed < seeds() && !HasFailure(); ++seed) {
    Cluster cluster(model, Mode::kAsync, 1 + static_cast<int>(seed % 3), 3, seed, kFaultRate,
                    {.max_staleness = static_cast<int64_t>(seed % 4)});
    const int stopped = cluster.run([&](Trainer& trainer) {
      const int rank = trainer.client.rank();
      for (int step = 0; step < kSteps[rank]; ++step)
        trainer.step(step, step + 1 < kSteps[rank] && (seed + step) % 3 != 0);
      for (int save = 0; save < 2 * rank; ++save) {
        const State cut = trainer.save();
        EXPECT_TRUE(cut == counted(steps_at(trainer.client.cut_positions(), 3))) << "seed " << seed;
      }
      trainer.client.all_gather("trained", "");
      EXPECT_TRUE(trainer.save() == counted({kSteps.begin(), kSteps.end()})) << "seed " << seed;
      trainer.client.finish();
    });
    EXPECT_EQ(stopped, 0) << "seed " << seed;
    for (const auto& server : cluster.servers) server->run();
    faults += cluster.networks.front().faults();
  }
  EXPECT_GT(faults, 0);
}

// Trains from where the servers say, or else from `first`, until it is killed in the step `last` with its push on the
// way to the servers whose bits are set in `unreached`.
void live_once(Cluster& cluster, int rank, int attempt, int first, int last, uint64_t unreached) {
  struct Killed {};
  std::atomic<bool> dying = false;
  ClientOptions options = cluster.options_of(rank, attempt);
  options.dialer = [&, dial = options.dialer](int server) -> std::unique_ptr<Connection> {
    return (unreached >> server) % 2 == 0 ? dial(server) : std::make_unique<DoomedLine>(dial(server), dying);
  };
  options.interrupt = [&] {
    if (dying) throw Killed{};
  };
  Trainer trainer(std::move(options), cluster.model, cluster.mode);
  if (attempt == 0) trainer.client.all_gather("restored", "");
  try {
    for (int step = std::max(first, steps_at(trainer.client.positions(), 3)[rank]); step < kSteps[rank]; ++step) {
      dying = step >= last;
      trainer.step(step, step + 1 < kSteps[rank] && step % 3 != 0);
      if (dying) return;
    }
    trainer.client.finish();
  } catch (const Killed&) {
  }
}

TEST(Simulation, AsyncAppliesEachGradientOnceAcrossARestartAndReplacedTrainers) {
  const Model model(true);
  for (uint64_t seed = 0; seed < seeds() && !HasFailure(); ++seed) {
    const Random random{seed};
    State saved;
    std::vector<int> saved_steps;
    Cluster crashing(model, Mode::kAsync, 1 + static_cast<int>(random.bits(0) % 3), 3, seed, kFaultRate);
    crashing.run([&](Trainer& trainer) {
      const int rank = trainer.client.rank();
      for (int step = 0; step < kSteps[rank] / 2; ++step) trainer.step(step);
      if (rank != 2) return trainer.client.finish();
      saved = trainer.save();
      saved_steps = steps_at(trainer.client.cut_positions(), 3);
    });

    Cluster cluster(model, Mode::kAsync, 2 + static_cast<int>(random.bits(1) % 2), 3, ~seed, kFaultRate,
                    {.replace_trainers = true});
    const auto train = [&](int rank) {
      for (int attempt = 0; attempt < 3; ++attempt) {
        const uint64_t bits = random.fork(rank).bits(attempt);
        // The lives that are cut short end before the last step, so that none of them can finish.
        const int last = attempt < 2 ? saved_steps[rank] + static_cast<int>(bits % (attempt + 1)) : kSteps[rank];
        live_once(cluster, rank, attempt, saved_steps[rank], last, bits >> 8);
      }
    };
    auto first = std::async(std::launch::async, train, 0);
    auto second = std::async(std::launch::async, train, 1);
    const auto loader = cluster.join(2);
    loader->begin_load(saved)->finish();
    loader->client.all_gather("restored", "");
    first.get();
    second.get();
    EXPECT_TRUE(loader->save() == counted({kSteps.begin(), kSteps.end()})) << "seed " << seed;
  }
}

TEST(Simulation, GeoLosesNoChange) {
  const Model model(true);
  State expected = counted({10, 10});
  for (auto& [name, values] : expected.values) std::ranges::for_each(values, [](float& value) { value /= 2; });
  for (uint64_t seed = 0; seed < seeds() / 4 && !HasFailure(); ++seed) {
    Cluster cluster(model, Mode::kGeo, 1 + static_cast<int>(seed % 3), 2, seed, kFaultRate);
    const int stopped = cluster.run([&](Trainer& trainer) {
      for (int step = 0; step < 10; ++step) trainer.step(step, step < 9 && seed % 2 == 0);
      trainer.client.all_gather("trained", "");
      EXPECT_TRUE(trainer.save() == expected) << "seed " << seed;
      trainer.client.finish();
    });
    EXPECT_EQ(stopped, 0) << "seed " << seed;
  }
}

TEST(Simulation, ACutHasAllOfAnAssignmentOrNone) {
  const Model model(false);
  std::vector<int64_t> ids(Model::kRows);
  std::iota(ids.begin(), ids.end(), 0);
  for (uint64_t seed = 0; seed < seeds() / 4 && !HasFailure(); ++seed) {
    Cluster cluster(model, Mode::kAsync, 3, 2, seed, kFaultRate);
    const int stopped = cluster.run([&](Trainer& trainer) {
      for (int round = 1; round <= 5; ++round) {
        if (trainer.client.rank() == 0) {
          trainer.client.hash_table("hashed").assign(ids,
                                                     std::vector(2 * ids.size(), static_cast<float>(round)).data());
        } else {
          const std::vector<float> rows = trainer.save().values.at("hashed");
          EXPECT_THAT(rows, Each(rows.front())) << "seed " << seed;
        }
      }
      trainer.client.finish();
    });
    EXPECT_EQ(stopped, 0) << "seed " << seed;
  }
}

TEST(Cluster, AReplacementCarriesOnFromTheLastAppliedPush) {
  const Model model(true);
  Cluster cluster(model, Mode::kAsync, 2, 2, 0, 0, {.replace_trainers = true});
  const auto other = cluster.join(0);
  const auto lost = cluster.join(1);
  EXPECT_FALSE(lost->client.rejoined());
  for (int step = 0; step < 3; ++step) lost->step(step);
  const auto unfinished_save = lost->client.holder().snapshot({"table"}, SnapshotKind::kWhole);

  const auto replacement = cluster.join(1, 1);
  EXPECT_TRUE(replacement->client.rejoined());
  EXPECT_THAT([&] { lost->step(3); }, ThrowsMessage<PeerError>(HasSubstr("replaced")));
  for (int step = steps_at(replacement->client.positions(), 2)[1]; step < 5; ++step) replacement->step(step);
  other->step(0);
  EXPECT_TRUE(other->save() == counted({1, 5}));
}

TEST(Cluster, AReplacementNeedsAHigherAttempt) {
  const Model model(true);
  Cluster cluster(model, Mode::kAsync, 1, 1, 0, 0, {.replace_trainers = true});
  cluster.join(0, 2);
  EXPECT_THAT([&] { cluster.join(0, 2); }, ThrowsMessage<PeerError>(HasSubstr("OARLOCK_ATTEMPT above 2")));
  EXPECT_TRUE(cluster.join(0, 3)->client.rejoined());
}

// The payload of one step of the counting model, with no rows.
void push_by_hand(Client& client) {
  std::deque<Variable> values(client.job().pushed.size());
  std::vector<Variable*> pointers;
  for (const PushedValue& pushed : client.job().pushed) {
    Variable& value = *pointers.emplace_back(&values[pointers.size()]);
    pushed.meta.kind == VarKind::kRows ? value.reset_rows(pushed.meta, 0) : value.dense().reset(pushed.meta);
    std::fill_n(value.tensor().mutable_data<float>(), value.tensor().count(), 1);
  }
  client.push(0, pointers);
}

// Holds up the server's work in its answer to trainer 0's pull, and says when trainer 1's push is in the queue behind.
struct Stall : Service {
  explicit Stall(std::shared_ptr<Service> inner) : server(std::move(inner)) {}
  void handle(const Bytes& request, Respond respond) noexcept override {
    wire::Request header;
    decode(request, header);
    const bool stalls = header.trainer() == 0 && header.has_pull();
    server->handle(request, [this, stalls, respond = std::move(respond)](const Bytes& reply) {
      if (stalls) {
        stalled.set_value();
        resume.get_future().wait();
      }
      respond(reply);
    });
    if (header.has_push()) queued.set_value();
  }
  std::shared_ptr<Service> server;
  std::promise<void> stalled, resume, queued;
};

TEST(Cluster, APushThatIsStillQueuedWhenItsTrainerIsReplacedCountsOnce) {
  const Model model(true);
  Cluster cluster(model, Mode::kAsync, 1, 2, 0, 0, {.replace_trainers = true});
  const auto stall = std::make_shared<Stall>(cluster.servers[0]);
  const Dialer dial = [&](int) { return connect_directly(stall); };
  Trainer other({0, 2, {"stalled"}, dial}, model, Mode::kAsync);
  Trainer lost({1, 2, {"stalled"}, dial}, model, Mode::kAsync);
  const auto push_first_batch = [](Client& client) {
    client.set_position(0, "1");
    push_by_hand(client);
  };
  lost.client.pull(0, {}, true);
  auto pull = std::async(std::launch::async, [&] { other.client.pull(0, {}, false); });
  stall->stalled.get_future().wait();
  auto push = std::async(std::launch::async, [&] { push_first_batch(lost.client); });
  stall->queued.get_future().wait();
  auto joining = std::async(std::launch::async, [&] { return cluster.join(1, 1); });
  EXPECT_THROW(push.get(), PeerError);
  stall->resume.set_value();

  const auto replacement = joining.get();
  replacement->client.pull(0, {}, true);
  push_first_batch(replacement->client);
  EXPECT_THAT(replacement->save().values.at("weight"), Each(-1));
}

// Lets an edit arrive only between a freeze and its cut.
struct LateEdit : Service {
  explicit LateEdit(std::shared_ptr<Service> inner) : server(std::move(inner)) {}
  void handle(const Bytes& request, Respond respond) noexcept override {
    wire::Request header;
    decode(request, header);
    if (header.has_edit()) {
      sent.set_value();
      frozen.get_future().wait();
    }
    if (header.has_cut()) queued.get_future().wait();
    server->handle(request, std::move(respond));
    if (header.has_freeze()) frozen.set_value();
    if (header.has_edit()) queued.set_value();
  }
  std::shared_ptr<Service> server;
  std::promise<void> sent, frozen, queued;
};

TEST(Cluster, ACutTakesInAnEditThatAlreadyWaitsForIt) {
  const Model model(false);
  Cluster cluster(model, Mode::kAsync, 2, 1);
  const auto late = std::make_shared<LateEdit>(cluster.servers[1]);
  const Dialer dial = [&](int server) {
    return server == 0 ? connect_directly(cluster.servers[0]) : connect_directly(late);
  };
  Trainer trainer({0, 1, {"prompt", "late"}, dial, {.wait_timeout = Seconds(60)}}, model, Mode::kAsync);
  std::vector<int64_t> ids(Model::kRows);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<float> rows(2 * ids.size(), 1);
  auto edit = std::async(std::launch::async, [&] { trainer.client.hash_table("hashed").assign(ids, rows.data()); });
  late->sent.get_future().wait();
  EXPECT_THAT(trainer.save().values.at("hashed"), Each(1));
  edit.get();
}

TEST(Cluster, GradientsFromBeforeALoadAreDroppedUnlessItRepeatsTheLast) {
  const Model model(true);
  Cluster cluster(model, Mode::kAsync, 3, 2);
  const auto loader = cluster.join(0);
  const auto stepper = cluster.join(1);
  const State loaded = counted({4});
  stepper->client.pull(0, {}, true);
  loader->begin_load(loaded)->finish();
  push_by_hand(stepper->client);
  EXPECT_TRUE(loader->save() == loaded);

  stepper->client.pull(0, {}, true);
  loader->begin_load(loaded)->finish();
  push_by_hand(stepper->client);
  EXPECT_THAT(loader->save().values.at("weight"), Each(-5));
}

TEST(Cluster, AfterALoadThatFailedServersRefuseUntilTheyAreLoadedAgain) {
  const Model model(true);
  Cluster cluster(model, Mode::kSync, 2, 1);
  const auto trainer = cluster.join(0);
  trainer->begin_load(counted({4}));
  EXPECT_THROW(trainer->step(0), PeerError);
  EXPECT_THROW(trainer->save(), PeerError);
  trainer->begin_load(counted({4}))->finish();
  trainer->step(4);
  EXPECT_TRUE(trainer->save() == counted({5}));
}

TEST(Cluster, OthersWaitForAStepThatHasFallenTooFarBehind) {
  const Model model(true);
  Cluster cluster(model, Mode::kAsync, 2, 2, 0, 0, {.max_staleness = 3});
  const auto slow = cluster.join(0);
  const auto fast = cluster.join(1);
  slow->client.pull(0, {}, true);
  for (int step = 0; step < 3; ++step) fast->step(step);
  auto fourth = std::async(std::launch::async, [&] { fast->step(3); });
  EXPECT_EQ(fourth.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  EXPECT_THAT(slow->save().values.at("weight"), Each(-3));
  push_by_hand(slow->client);
  fourth.get();
  EXPECT_THAT(slow->save().values.at("weight"), Each(-5));
}

// Keeps what a trainer sends, for a test to damage.
class Recorder : public Service {
 public:
  explicit Recorder(std::shared_ptr<Service> server) : server_(std::move(server)) {}
  void handle(const Bytes& request, Respond respond) noexcept override {
    Request decoded;
    decoded.payload = decode(request, decoded.header);
    if (decoded.header.has_pull() || decoded.header.has_push()) steps.push_back(decoded);
    server_->handle(request, std::move(respond));
  }
  std::vector<Request> steps;

 private:
  std::shared_ptr<Service> server_;
};

TEST(Cluster, AHeldPushTravelsWithTheNextPull) {
  const Model model(true);
  Cluster cluster(model, Mode::kSync, 1, 1);
  const auto recorder = std::make_shared<Recorder>(cluster.servers[0]);
  Trainer trainer({0, 1, {"recorded"}, [&](int) { return connect_directly(recorder); }}, model, Mode::kSync);
  for (int step = 0; step < 10; ++step) trainer.step(step, step < 9);
  EXPECT_EQ(recorder->steps.size(), 11U);
  EXPECT_TRUE(trainer.save() == counted({10}));
}

TEST(Cluster, MalformedMessagesAreRefusedAndChangeNothing) {
  const Model model(true);
  Cluster cluster(model, Mode::kAsync, 1, 1);
  const auto recorder = std::make_shared<Recorder>(cluster.servers[0]);
  Trainer trainer({0, 1, {"recorded"}, [&](int) { return connect_directly(recorder); }}, model, Mode::kAsync);
  trainer.step(0);
  ASSERT_EQ(recorder->steps.size(), 2U);

  const auto expect_refusal = [&](const Bytes& message) {
    wire::Reply reply;
    cluster.servers[0]->handle(message, [&](const Bytes& bytes) { decode(bytes, reply); });
    EXPECT_NE(reply.error(), "");
  };
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Bytes noise;
    auto* bytes = noise.allocate<uint8_t>(seed % 60);
    for (uint64_t i = 0; i < seed % 60; ++i) bytes[i] = i > 0 && i < 4 ? 0 : Random{seed}.bits(i) % (i == 0 ? 60 : 256);
    expect_refusal(noise);
  }
  int64_t sequence = 0;
  const auto expect_refused = [&](Request request, const std::function<void(Request&)>& damage) {
    request.header.set_lane(9);
    request.header.set_sequence(++sequence);
    damage(request);
    expect_refusal(encode(request.header, request.payload));
  };
  const auto point_outside = [](Request& request) {
    BytesReader reader(request.payload);
    reader.skip(sizeof(int64_t));
    Bytes payload;
    *payload.allocate<int64_t>(1) = Model::kRows;
    payload.append(reader.rest());
    request.payload = payload;
  };
  for (const Request& good : recorder->steps) {
    expect_refused(good, point_outside);
    expect_refused(good, [](Request& request) { request.payload = {}; });
    expect_refused(good, [](Request& request) { request.header.set_trainer(7); });
    expect_refused(good, [](Request& request) { request.header.set_lane(1 << 30); });
    expect_refused(good, [](Request& request) { request.header.clear_body(); });
    expect_refused(good, [](Request& request) { request.header.mutable_write(); });
    expect_refused(good, [](Request& request) { request.header.mutable_read(); });
    expect_refused(good, [](Request& request) { request.header.mutable_cut(); });
    expect_refused(good, [](Request& request) { request.header.mutable_query(); });
    expect_refused(good, [](Request& request) { request.header.mutable_edit()->set_table(-1); });
  }
  for (const int64_t count : {int64_t{-1}, int64_t{1} << 60}) {
    expect_refused(recorder->steps[0], [&](Request& request) { request.header.mutable_pull()->set_counts(0, count); });
    expect_refused(recorder->steps[1],
                   [&](Request& request) { request.header.mutable_push()->set_row_counts(0, count); });
    expect_refused(recorder->steps[1], [&](Request& request) { request.header.mutable_push()->set_next_bytes(count); });
  }
  expect_refused(recorder->steps[0], [](Request& request) { request.header.mutable_pull()->set_tables(0, 99); });
  expect_refused(recorder->steps[1], [](Request& request) { request.header.mutable_push()->clear_distinct(); });
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
    Request push = recorder->steps[1];
    push.header.set_lane(9);
    push.header.set_sequence(++sequence);
    Bytes payload;
    std::byte* bytes = payload.allocate(push.payload.size());
    BytesReader(push.payload).read(bytes, push.payload.size());
    std::memcpy(bytes + payload.size() - sizeof(bad), &bad, sizeof(bad));
    wire::Reply reply;
    cluster.servers[0]->handle(encode(push.header, payload), [&](const Bytes& answer) { decode(answer, reply); });
    EXPECT_THAT(reply.error(), HasSubstr("trainer 0 sent NaN or infinity in weight@GRAD"));
  }
  trainer.step(1);
  EXPECT_TRUE(trainer.save() == counted({2}));
}

}  // namespace
}  // namespace oarlock::simulation
