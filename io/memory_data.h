// The samples of an InMemoryDataset.
#pragma once

#include "io/pass.h"

namespace oarlock {
class TableClient;
}

namespace oarlock::data {

// Not thread-safe, but the passes that it starts are, and they last whatever happens to it.
class MemoryData {
 public:
  // Starts loading in the background.
  explicit MemoryData(Input input);
  ~MemoryData();

  // Waits a moment. True once all is loaded, which the methods below need. Throws if reading fails.
  bool wait();
  // Gives up loading.
  void stop();

  size_t size() const;
  const BadLines& bad_lines() const { return bad_lines_; }

  // Sends each sample to the trainer that the seed picks for it. All trainers call it, with the same seed. If it
  // throws, samples are lost: load again.
  void exchange(TableClient& client, uint64_t seed);
  // A shuffled pass has an order of its own, which follows from the seed and the number of the pass. After an exchange,
  // every pass is shuffled, by the seed of the exchange.
  std::unique_ptr<Pass> start_pass(Position start, bool shuffled, uint64_t seed) const;

 private:
  struct Chunk {
    Samples samples;
    std::vector<Origin> origins;
  };
  using Chunks = std::vector<std::shared_ptr<const Chunk>>;
  class MemoryPass;

  void receive(std::string_view message, int sender, uint64_t seed, Chunks& chunks, bool& more) const;

  Layout layout_;
  Position files_;
  std::unique_ptr<Scan> scan_;
  std::vector<std::shared_ptr<Block>> arrived_;
  BadLines bad_lines_;
  Chunks chunks_;
  Order share_;
};

}  // namespace oarlock::data
