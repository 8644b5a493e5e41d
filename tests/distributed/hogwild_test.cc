// Several threads in one training loop, alone and on servers. `scripts/test races` runs these under ThreadSanitizer.
#include <gmock/gmock.h>

#include "distributed/training_loop.h"
#include "io/batch_writer.h"
#include "tests/distributed/simulated_cluster.h"

namespace oarlock::simulation {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::Ge;
using ::testing::Lt;

constexpr int kThreads = 3;
constexpr int kSteps = 46;  // Of a trainer, which so meets every id ten times.
constexpr float kVisits = float{kSteps * Model::kIds} / Model::kRows;

class EveryIdInTurn : public data::ByteStream {
 public:
  size_t read(std::span<char> buffer) override {
    if (samples_ == kSteps * Model::kIds) return 0;
    return fmt::format("1 {}\n", samples_++ % Model::kRows).copy(buffer.data(), buffer.size());
  }

 private:
  int64_t samples_ = 0;
};

void train_one_pass(const Program& program, Scope& scope, Client* client) {
  const std::vector<VarDesc> feeds = {program.main().var("ids")};
  data::Input input{.layout = data::layout_of(feeds)};
  input.sources.push_back({.name = "ids", .open = [] { return std::make_unique<EveryIdInTurn>(); }});
  const std::unique_ptr<data::Pass> pass = data::stream_pass(std::move(input));
  TrainingLoop loop(program, scope, *pass,
                    {.feeds = feeds,
                     .batch_size = Model::kIds,
                     .threads = kThreads,
                     .client = client,
                     .send_positions = client != nullptr && !client->in_lockstep()});
  EXPECT_EQ(loop.run(), kSteps);
}

// Trainer 0 only saves, again and again, while two others train. Returns its last save.
State train_on_servers(const Model& model, Mode mode) {
  Cluster cluster(model, mode, 2, 3, 1, 0.05);
  const auto train = [&](int rank) {
    Scope scope;
    Client client({rank, 3, Names(2, "simulated"), [&](int server) { return cluster.networks[server].connect(); }});
    client.start(model.main, model.startup, mode, 3, scope);
    train_one_pass(trainer_program(client.job(), model.main), scope, &client);
    client.end_pass();
    client.finish();
  };
  auto first = std::async(std::launch::async, train, 1);
  auto second = std::async(std::launch::async, train, 2);
  const auto saver = cluster.join(0);
  for (int save = 0; save < 10; ++save) saver->save();
  saver->client.all_gather("trained", "");
  first.get();
  second.get();
  return saver->save();
}

TEST(Hogwild, ServersApplyEveryThreadsGradientOnce) {
  const Model model(true);
  for (const Mode mode : {Mode::kAsync, Mode::kHalfAsync}) {
    const State state = train_on_servers(model, mode);
    EXPECT_THAT(state.values.at("table"), Each(-2 * kVisits));
    EXPECT_THAT(state.values.at("weight"), Each(-2 * kSteps));
  }
}

TEST(Hogwild, SyncServersApplyTheMeanOfEachRound) {
  const Model model(true);
  EXPECT_THAT(train_on_servers(model, Mode::kSync).values.at("weight"), Each(-kSteps));
}

// Threads that update their own parameters may overwrite each other's updates, so there are only bounds.
TEST(Hogwild, GeoThreadsShareTheTrainersParameters) {
  const Model model(true);
  EXPECT_THAT(train_on_servers(model, Mode::kGeo).values.at("table"), Each(Lt(0)));
}

TEST(Hogwild, LocalThreadsShareTheScopesParameters) {
  const Model model(true);
  Scope scope;
  Runner(compile(model.startup, {}, {}), scope).run();
  train_one_pass(model.main, scope, nullptr);
  const Tensor& weight = scope.var("weight").tensor();
  EXPECT_THAT(std::vector(weight.data<float>(), weight.data<float>() + weight.count()),
              Each(AllOf(Ge(-kSteps), Lt(0))));
}

}  // namespace
}  // namespace oarlock::simulation
