// A whole job in one process, over a network that loses, repeats and delays messages.
#pragma once

#include <future>
#include <mutex>

#include "distributed/client.h"
#include "distributed/message.h"
#include "distributed/remote_table.h"
#include "distributed/server.h"
#include "distributed/trainer_program.h"
#include "framework/backward.h"
#include "framework/executor.h"
#include "framework/random.h"
#include "framework/shape_inference.h"

namespace oarlock::simulation {

class Network {
 public:
  Network(std::shared_ptr<Service> server, uint64_t seed, double fault_rate)
      : server_(std::move(server)), random_{seed}, fault_rate_(fault_rate) {}

  std::unique_ptr<Connection> connect() { return std::make_unique<Line>(*this); }
  int64_t faults() const { return faults_; }

 private:
  enum class Fault { kLoseRequest, kLoseReply, kRepeat, kDelay, kReplayReply, kNone };

  class Line : public Connection {
   public:
    explicit Line(Network& network) : network_(network), inner_(connect_directly(network.server_)) {}

    void send(const Bytes& request) override {
      fault_ = network_.draw(request);
      if (fault_ == Fault::kRepeat) network_.deliver(request);
      if (fault_ != Fault::kLoseRequest && fault_ != Fault::kDelay) inner_->send(request);
    }

    std::optional<Bytes> receive(std::chrono::milliseconds patience) override {
      if (fault_ == Fault::kReplayReply && last_reply_) return last_reply_;
      if (fault_ == Fault::kLoseRequest || fault_ == Fault::kLoseReply || fault_ == Fault::kDelay) {
        throw Disconnected("the simulation broke the connection");
      }
      return last_reply_ = inner_->receive(patience);
    }

   private:
    Network& network_;
    std::unique_ptr<Connection> inner_;
    Fault fault_ = Fault::kNone;
    std::optional<Bytes> last_reply_;
  };

  void deliver(const Bytes& request) {
    server_->handle(request, [](const Bytes&) {});
  }

  // Also lets a delayed request arrive, now and then.
  Fault draw(const Bytes& request) {
    std::unique_lock lock(mutex_);
    const Fault fault =
        random_.uniform(draws_++) < fault_rate_ ? static_cast<Fault>(random_.bits(draws_++) % 5) : Fault::kNone;
    faults_ += fault != Fault::kNone ? 1 : 0;
    if (fault == Fault::kDelay) {
      delayed_.push_back(request);
    } else if (!delayed_.empty() && random_.uniform(draws_++) < 0.3) {
      std::swap(delayed_[random_.bits(draws_++) % delayed_.size()], delayed_.back());
      const Bytes late = std::move(delayed_.back());
      delayed_.pop_back();
      lock.unlock();
      deliver(late);
    }
    return fault;
  }

  std::shared_ptr<Service> server_;
  std::mutex mutex_;
  Random random_;
  double fault_rate_;
  uint64_t draws_ = 0;
  std::atomic<int64_t> faults_ = 0;
  std::vector<Bytes> delayed_;
};

// Once `dying` is set, pushes no longer get through, as when a trainer is killed while it sends them.
class DoomedLine : public Connection {
 public:
  DoomedLine(std::unique_ptr<Connection> inner, const std::atomic<bool>& dying)
      : inner_(std::move(inner)), dying_(dying) {}

  void send(const Bytes& request) override {
    wire::Request header;
    decode(request, header);
    swallowed_ = dying_ && header.has_push();
    if (!swallowed_) inner_->send(request);
  }
  std::optional<Bytes> receive(std::chrono::milliseconds patience) override {
    return swallowed_ ? std::nullopt : inner_->receive(patience);
  }

 private:
  std::unique_ptr<Connection> inner_;
  const std::atomic<bool>& dying_;
  bool swallowed_ = false;
};

// A table and a weight, both cut over the servers. With `counting`, they start at 0, and each step takes exactly 1 from
// every element of the weight and from the row of each of its ids. Otherwise Adagrad works on a curved loss, and
// there is also a hash table that evicts.
struct Model {
  static constexpr int64_t kRows = 23;
  static constexpr int64_t kIds = 5;
  Program main;
  Program startup;

  explicit Model(bool counting) {
    main.main().declare("ids").meta = {DType::kInt64, {kUnknown, 1}};
    add_persistable("rate", {1}, counting ? 1 : 0.1);
    add_persistable("table", {kRows, 2}, counting ? std::optional(0.0) : std::nullopt);
    add_persistable("weight", {32, 256}, counting ? std::optional(0.0) : std::nullopt);
    add(main, {"lookup_table", {{"W", {"table"}}, {"Ids", {"ids"}}}, {{"Out", {"rows"}}}, {{"is_sparse", true}}});
    if (!counting) add_hash_table();
    add(main, {"reduce_sum", {{"X", {counting ? "rows" : "product"}}}, {{"Out", {"a"}}}, {{"reduce_all", true}}});
    add(main, {"reduce_sum", {{"X", {"weight"}}}, {{"Out", {"b"}}}, {{"reduce_all", true}}});
    add(main, {counting ? "elementwise_add" : "elementwise_mul", {{"X", {"a"}}, {"Y", {"b"}}}, {{"Out", {"loss"}}}});
    const Names trained = counting ? Names{"table", "weight"} : Names{"table", "weight", "hashed"};
    const Gradients gradients = append_backward(main, "loss", trained, {});
    for (const auto& [name, gradient] : gradients.found) {
      if (name == "hashed") {
        add_hash_table_update(gradient);
        continue;
      }
      OpDesc op{"sgd",
                {{"Param", {name}}, {"Grad", {gradient}}, {"LearningRate", {"rate"}}},
                {{"ParamOut", {name}}},
                {{"op_role", role::kOptimize}}};
      if (!counting) {
        add_persistable(name + "_moment", main.main().var(name).meta.shape, 0);
        op.type = "adagrad";
        op.inputs["Moment"] = op.outputs["MomentOut"] = {name + "_moment"};
      }
      add(main, std::move(op));
    }
  }

  static std::vector<int64_t> batch(int rank, int step) {
    std::vector<int64_t> ids(kIds);
    for (int64_t i = 0; i < kIds; ++i) ids[i] = static_cast<int64_t>(Random{1}.fork(rank).fork(step).bits(i) % kRows);
    return ids;
  }

 private:
  static void add(Program& program, OpDesc op) {
    infer_op(program.main(), op);
    program.main().append(std::move(op));
  }

  void add_hash_table() {
    add(startup, {"hash_table",
                  {},
                  {{"Out", {"hashed"}}},
                  {{"width", int64_t{2}},
                   {"initializer", int64_t{1}},
                   {"second", 1.0},
                   {"seed", int64_t{5}},
                   {"ttl_steps", int64_t{3}}}});
    startup.main().var("hashed").persistable = true;
    main.main().declare("hashed") = startup.main().var("hashed");
    add(main, {"lookup_hash_table", {{"W", {"hashed"}}, {"Ids", {"ids"}}}, {{"Out", {"found"}}}});
    add(main, {"elementwise_mul", {{"X", {"rows"}}, {"Y", {"found"}}}, {{"Out", {"product"}}}});
  }

  void add_hash_table_update(const std::string& gradient) {
    const Attributes optimizes = {{"op_role", role::kOptimize}};
    const Slots parts = {{"Merged", {"merged"}}, {"Before", {"before"}}, {"Rows", {"read"}}};
    OpDesc read{"hash_table_read", {{"W", {"hashed"}}, {"Grad", {gradient}}}, parts, optimizes};
    read.outputs["Gradient"] = {"summed"};
    add(main, std::move(read));
    add(main, {"sgd",
               {{"Param", {"read"}}, {"Grad", {"summed"}}, {"LearningRate", {"rate"}}},
               {{"ParamOut", {"read"}}},
               optimizes});
    OpDesc write{"hash_table_write", parts, {}, optimizes};
    write.inputs["W"] = {"hashed"};
    add(main, std::move(write));
  }

  void add_persistable(const std::string& name, Shape shape, std::optional<double> value) {
    OpDesc op{value ? "fill_constant" : "uniform_random",
              {},
              {{"Out", {name}}},
              {{"shape", Ints(shape.begin(), shape.end())}}};
    if (value) op.attributes["value"] = *value;
    if (!value) op.attributes["seed"] = int64_t{5};
    add(startup, std::move(op));
    startup.main().var(name).persistable = true;
    main.main().declare(name) = startup.main().var(name);
  }
};

// Of a hash table, `values` has the row of each of the model's ids, with zeros for an absent one.
struct State {
  std::map<std::string, std::vector<float>> values;
  std::vector<std::vector<std::byte>> blocks;  // Of the hash table. They depend on the number of servers.

  bool operator==(const State& other) const { return values == other.values; }
};

inline std::vector<float> rows_in(const std::vector<std::vector<std::byte>>& blocks) {
  const auto table = std::make_shared<HashTable>(TableSpec{.width = 2});
  for (const std::vector<std::byte>& block : blocks) table->apply(TableBlock(block));
  std::vector<float> rows(2 * Model::kRows);
  for (int64_t id = 0; id < Model::kRows; ++id) table->lookup({&id, 1}, &rows[2 * id], false);
  return rows;
}

class Trainer {
 public:
  Trainer(ClientOptions options, const Model& model, Mode mode) : client(std::move(options)) {
    client.start(model.main, model.startup, mode, 3, scope_);
    runner_.emplace(compile(trainer_program(client.job(), model.main), {"ids"}, {}), scope_,
                    RunnerOptions{.client = &client});
  }

  // With `more`, the push waits to travel with the next step's pull.
  void step(int number, bool more = false) {
    Tensor& ids = runner_->feed(0).dense();
    ids.reset(DType::kInt64, {Model::kIds, 1});
    std::ranges::copy(Model::batch(client.rank(), number), ids.mutable_data<int64_t>());
    client.hold_pushes(0, true);
    runner_->run();
    client.set_position(0, std::to_string(number + 1));
    client.hold_pushes(0, more);
  }

  State save() {
    Names names;
    for (const JobVariable& variable : client.job().variables) {
      if (variable.is_held()) names.push_back(variable.name);
    }
    State state;
    const std::unique_ptr<Snapshot> snapshot = client.holder().snapshot(names, SnapshotKind::kWhole);
    for (size_t i = 0; i < names.size(); ++i) {
      for (auto piece = snapshot->next(i); !piece.empty(); piece = snapshot->next(i)) {
        if (names[i] == "hashed") {
          state.blocks.emplace_back(piece.begin(), piece.end());
          continue;
        }
        const auto* values = reinterpret_cast<const float*>(piece.data());
        state.values[names[i]].insert(state.values[names[i]].end(), values, values + piece.size() / sizeof(float));
      }
    }
    if (!state.blocks.empty()) state.values["hashed"] = rows_in(state.blocks);
    return state;
  }

  std::unique_ptr<Restore> begin_load(const State& state) {
    std::vector<StateEntry> entries;
    for (const auto& [name, values] : state.values) entries.push_back({name, client.job().find(name)->meta});
    std::unique_ptr<Restore> restore = client.holder().restore(entries);
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].name == "hashed") {
        for (const std::vector<std::byte>& block : state.blocks) restore->apply_block(i, block);
      } else {
        restore->write(i, 0, std::as_bytes(std::span(state.values.at(entries[i].name))));
      }
    }
    return restore;
  }

  Client client;

 private:
  Scope scope_;
  std::optional<Runner> runner_;
};

struct Cluster {
  const Model& model;
  Mode mode;
  int trainers;
  ClusterSettings settings;
  std::vector<std::shared_ptr<Server>> servers;
  std::deque<Network> networks;

  Cluster(const Model& of, Mode in, int server_count, int trainer_count, uint64_t seed = 0, double fault_rate = 0,
          const ClusterSettings& with = {})
      : model(of), mode(in), trainers(trainer_count), settings(with) {
    for (int i = 0; i < server_count; ++i) {
      servers.push_back(std::make_shared<Server>(ServerOptions{.trainers = trainers, .settings = settings}));
      networks.emplace_back(servers.back(), mix(seed) + i, fault_rate);
    }
  }

  ClientOptions options_of(int rank, int attempt) {
    ClientOptions options{rank, trainers, Names(servers.size(), "simulated"),
                          [this](int server) { return networks[server].connect(); }, settings};
    options.settings.attempt = attempt;
    return options;
  }

  std::unique_ptr<Trainer> join(int rank, int attempt = 0) {
    return std::make_unique<Trainer>(options_of(rank, attempt), model, mode);
  }

  // Runs each trainer on a thread, and returns how many of them the job's failure stopped.
  int run(const std::function<void(Trainer&)>& script) {
    std::vector<std::future<void>> threads;
    threads.reserve(trainers);
    for (int rank = 0; rank < trainers; ++rank) {
      threads.push_back(std::async(std::launch::async, [&, rank] { script(*join(rank)); }));
    }
    int stopped = 0;
    for (std::future<void>& thread : threads) {
      try {
        thread.get();
      } catch (const PeerError&) {
        ++stopped;
      }
    }
    return stopped;
  }
};

}  // namespace oarlock::simulation
