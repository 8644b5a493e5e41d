// One pass over a dataset, handed out in batches to any number of threads.
#pragma once

#include "io/scan.h"

namespace oarlock::data {

// Use one again and again: it then allocates nothing.
struct Batch {
  struct Keys {
    uint64_t file;  // 0 in a shuffled pass.
    uint64_t first;
    uint64_t last;
  };

  std::vector<Record> records;
  std::vector<Keys> keys;                            // What is done once this batch is.
  std::vector<std::shared_ptr<const Block>> blocks;  // Keep the records alive.
  double share = 0;                                  // Roughly, its part of the pass.

  void clear();
};

// Its methods are thread-safe.
class Pass {
 public:
  enum class Next { kBatch, kNotYet, kEnd };

  virtual ~Pass() = default;

  // Only the last batch is smaller than `size`. It waits no more than a moment, so that the caller can look up.
  virtual Next next(size_t size, Batch& batch) = 0;
  // Gives up reading, and ends any threads and commands.
  virtual void stop() {}
  virtual BadLines bad_lines() const { return {}; }

  // The batch has been trained on. Batches may finish in any order.
  void finish(const Batch& batch);
  // What is finished, together with `also` if that is given.
  Position position(const Batch* also = nullptr) const;
  double fraction() const;

 protected:
  // The samples that `start` has as done are left out.
  Pass(Position start, const Order& order);
  const DoneIndex& done_before() const { return done_before_; }
  void count_share(double share);

 private:
  const Position start_;
  const DoneIndex done_before_;
  const Order order_;
  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, Ranges> finished_;  // By Batch::Keys::file.
  double fraction_ = 0;
};

// Reads the files as it goes, in bounded memory. Only `pass`, `trainer`, `trainers` and `done` of `start` are used.
std::unique_ptr<Pass> stream_pass(Input input, Position start = {});

// Records the names and sizes of the input's files in a position.
Position with_files(Position position, const Input& input);

}  // namespace oarlock::data
