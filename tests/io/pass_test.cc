#include "io/pass.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <barrier>
#include <numeric>
#include <random>

#include "framework/table_client.h"
#include "io/batch_writer.h"
#include "io/memory_data.h"

namespace oarlock::data {
namespace {

using Numbers = std::vector<int64_t>;

class TextStream : public ByteStream {
 public:
  explicit TextStream(std::string text) : text_(std::move(text)) {}

  size_t read(std::span<char> buffer) override {
    const size_t size = text_.copy(buffer.data(), buffer.size(), taken_);
    taken_ += size;
    return size;
  }

 private:
  std::string text_;
  size_t taken_ = 0;
};

// Each file has `count` samples, which go on counting from those of the file before. A second slot holds padding.
Input counting_input(const std::vector<int>& files, int count, int padding = 0) {
  Input input{.layout = {{"number", false, 1}, {"padding", false, 0}}, .threads = 2};
  std::string tail = " " + std::to_string(padding);
  for (int i = 0; i < padding; ++i) tail += " 0";
  for (const int file : files) {
    std::string text;
    for (int i = 0; i < count; ++i) text += "1 " + std::to_string(file * count + i) + tail + "\n";
    input.sources.push_back(
        {.name = std::to_string(file), .open = [text] { return std::make_unique<TextStream>(text); }});
  }
  return input;
}

std::unique_ptr<MemoryData> load(Input input) {
  auto data = std::make_unique<MemoryData>(std::move(input));
  while (!data->wait()) {
  }
  return data;
}

bool take(Pass& pass, Batch& batch) {
  auto next = Pass::Next::kNotYet;
  while (next == Pass::Next::kNotYet) next = pass.next(7, batch);
  return next == Pass::Next::kBatch;
}

void collect(const Batch& batch, Numbers& numbers) {
  for (const Record record : batch.records) numbers.push_back(record[1]);
}

void drain(Pass& pass, Numbers& numbers) {
  for (Batch batch; take(pass, batch);) collect(batch, numbers);
}

void join(Position& all, const Position& part) {
  for (const auto& [mark, keys] : Position::from_json(part.to_json()).done) all.done[mark].add(keys);
}

bool counts_up_to(Numbers numbers, size_t end) {
  Numbers expected(end);
  std::iota(expected.begin(), expected.end(), 0);
  std::sort(numbers.begin(), numbers.end());
  return numbers == expected;
}

TEST(Ranges, AgreesWithASetOfFlags) {
  std::mt19937 random(1);
  for (const uint64_t base : {uint64_t{0}, UINT64_MAX - 39}) {
    Ranges ranges;
    std::string flags(40, '-');
    for (int turn = 0; turn < 40; ++turn) {
      const size_t first = random() % 40;
      const size_t last = std::min<size_t>(39, first + random() % 3);
      ranges.add(base + first, base + last);
      flags.replace(first, last - first + 1, last - first + 1, 'x');
      for (size_t a = 0; a < 40; ++a) {
        for (size_t b = a; b < 40; ++b) ASSERT_EQ(ranges.contains(base + a, base + b), flags.find('-', a) > b);
      }
    }
  }
}

// As in async mode: the servers hold each thread's last applied position, while each has another batch under way.
TEST(Pass, ThePositionsOfAllThreadsAddUpToWhatWasApplied) {
  const Input input = counting_input({0, 1, 2}, 100);
  const std::unique_ptr<MemoryData> memory = load(input);
  for (int seed = 0; seed < 30; ++seed) {
    const auto start = [&](const Position& position) {
      return seed % 3 == 0 ? stream_pass(input, position) : memory->start_pass(position, seed % 3 == 1, seed);
    };
    std::mt19937 random(seed);
    const std::unique_ptr<Pass> pass = start({});
    std::vector<Batch> batches(4);
    std::vector<Position> sent(4);
    std::vector<Position> applied(4);
    Numbers numbers;
    for (int turn = 0; turn < seed * 2; ++turn) {
      const size_t thread = random() % 4;
      collect(batches[thread], numbers);
      if (!batches[thread].records.empty()) applied[thread] = sent[thread];
      pass->finish(batches[thread]);
      if (take(*pass, batches[thread])) sent[thread] = pass->position(&batches[thread]);
    }
    Position all;
    for (const Position& position : applied) join(all, position);
    drain(*start(all), numbers);
    EXPECT_TRUE(counts_up_to(numbers, 300)) << "seed " << seed;
  }
}

struct Mailroom {
  explicit Mailroom(int trainers) : barrier(trainers), outboxes(trainers) {}
  std::barrier<> barrier;
  std::vector<std::vector<std::string>> outboxes;
};

struct MailroomClient : TableClient {
  MailroomClient(Mailroom& room, int number) : room(room), number(number) {}
  int rank() const override { return number; }
  int trainers() const override { return static_cast<int>(room.outboxes.size()); }
  bool in_lockstep() const override { return true; }
  void pull(int, std::span<const Lookup>, bool) override {}
  void push(int, std::span<Variable* const>) override {}
  void hold_pushes(int, bool) override {}
  void set_position(int, std::string) override {}
  void end_pass() override {}
  Gathered all_gather(const std::string&, const std::string&) override { return {}; }
  Gathered all_to_all(const std::string&, const std::vector<std::string>& values) override {
    room.outboxes[number] = values;
    room.barrier.arrive_and_wait();
    Gathered inbox;
    for (const auto& outbox : room.outboxes) inbox.emplace_back(outbox[number]);
    room.barrier.arrive_and_wait();
    ++rounds;
    return inbox;
  }

  Mailroom& room;
  int number;
  int rounds = 0;
};

TEST(MemoryData, AGlobalShuffleTakesRoundsAndResumesOnMoreTrainers) {
  constexpr int kCount = 1500;
  Position done;
  Numbers numbers;
  for (const int trainers : {2, 3}) {
    Mailroom room(trainers);
    std::vector<std::unique_ptr<MemoryData>> shares(trainers);
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < trainers; ++rank) {
      threads.emplace_back([&, rank] {
        MailroomClient client(room, rank);
        shares[rank] = load(counting_input(rank == 1 ? std::vector{0, 1} : std::vector<int>{}, kCount, 1000));
        shares[rank]->exchange(client, 5);
        EXPECT_GT(client.rounds, 1);
      });
    }
    threads.clear();
    const Position start = done;
    for (const auto& share : shares) {
      EXPECT_NEAR(share->size(), 2.0 * kCount / trainers, 150);
      const std::unique_ptr<Pass> pass = share->start_pass(start, true, 5);
      Batch batch;
      for (int step = 0; (trainers == 3 || step < 100) && take(*pass, batch); ++step) {
        collect(batch, numbers);
        pass->finish(batch);
      }
      join(done, pass->position());
    }
  }
  EXPECT_TRUE(counts_up_to(numbers, 2 * kCount));
}

TEST(BatchWriter, SteadyBatchesUseTheSameMemory) {
  const std::vector<VarDesc> variables = {{"one", {DType::kInt64, {-1, 1}, 1}}, {"many", {DType::kInt64, {-1, 1}, 1}}};
  const std::unique_ptr<Pass> pass = stream_pass(counting_input({0}, 70, 3));
  BatchWriter writer(variables);
  Tensor one;
  Tensor many;
  std::vector<std::vector<const void*>> addresses;
  for (Batch batch; take(*pass, batch);) {
    writer.write(batch.records, std::vector{&one, &many});
    EXPECT_EQ(many.lod()->front(), (Numbers{0, 3, 6, 9, 12, 15, 18, 21}));
    addresses.push_back({one.bytes().data(), one.lod().get(), many.bytes().data(), many.lod()->front().data()});
  }
  ASSERT_EQ(addresses.size(), 10);
  for (size_t i = 2; i < addresses.size(); ++i) EXPECT_EQ(addresses[i], addresses[i - 2]);
}

TEST(Position, MalformedTextIsRefused) {
  const std::string head = R"({"version": 1, "pass": 0, "trainer": 0, "trainers": 1, "files": {}, "done": )";
  EXPECT_EQ(Position::from_json(head + R"([{"file": "a", "keys": [[1, 2]]}]})").done.size(), 1);
  for (const char* done : {"[", "[3]}", R"([{"file": "a", "keys": [[2, 1]]}]})",
                           R"([{"file": "", "share": [0, 0], "keys": [[1, 2]]}]})"}) {
    EXPECT_THROW(Position::from_json(head + done), Error) << done;
  }
}

}  // namespace
}  // namespace oarlock::data
