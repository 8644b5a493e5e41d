#include "io/pass.h"

#include <algorithm>

namespace oarlock::data {
namespace {

class StreamPass : public Pass {
 public:
  StreamPass(Input input, Position start, size_t ahead)
      : Pass(with_files(std::move(start), input), Order{}),
        scan_(std::move(input), ahead, [&](const Source& source, uint64_t first, uint64_t last) {
          return done_before().has_all(file_id(source.name), first, last);
        }) {
    count_share(scan_.skipped_share());
  }

  Next next(size_t size, Batch& batch) override {
    batch.clear();
    {
      const std::lock_guard lock(mutex_);
      if (fill(size)) {
        std::swap(batch, filling_);
        return batch.records.empty() ? Next::kEnd : Next::kBatch;
      }
    }
    scan_.wait();
    return Next::kNotYet;
  }

  void stop() override { scan_.stop(); }
  BadLines bad_lines() const override { return scan_.bad_lines(); }

 private:
  // False if more must be read first.
  bool fill(size_t size) {
    while (filling_.records.size() < size) {
      if (block_ == nullptr) {
        block_ = scan_.take();
        taken_ = 0;
        if (block_ == nullptr) return scan_.finished();
      }
      take_from_block(size);
    }
    return true;
  }

  void take_from_block(size_t size) {
    const Samples& samples = block_->samples;
    const uint64_t file = file_id(scan_.input().sources[block_->source].name);
    const size_t begin = taken_;
    const size_t records = filling_.records.size();
    for (; taken_ < samples.size() && filling_.records.size() < size; ++taken_) {
      if (done_before().empty() || !done_before().has({file, block_->first + taken_}, samples[taken_])) {
        filling_.records.push_back(samples[taken_].data());
      }
    }
    const bool used_up = taken_ == samples.size();
    filling_.keys.push_back({file, block_->first + begin, used_up ? block_->last : block_->first + taken_ - 1});
    if (used_up) filling_.share += block_->share;
    // A resumed pass goes by many blocks that are done, and must not hold them all.
    if (filling_.records.size() > records) filling_.blocks.push_back(block_);
    if (used_up) block_ = nullptr;
  }

  Scan scan_;
  std::mutex mutex_;
  Batch filling_;
  std::shared_ptr<const Block> block_;
  size_t taken_ = 0;
};

}  // namespace

void Batch::clear() {
  records.clear();
  keys.clear();
  blocks.clear();
  share = 0;
}

Pass::Pass(Position start, const Order& order) : start_(std::move(start)), done_before_(start_), order_(order) {}

void Pass::finish(const Batch& batch) {
  const std::lock_guard lock(mutex_);
  for (const Batch::Keys& keys : batch.keys) finished_[keys.file].add(keys.first, keys.last);
  fraction_ += batch.share;
}

Position Pass::position(const Batch* also) const {
  std::unique_lock lock(mutex_);
  std::unordered_map<uint64_t, Ranges> finished = finished_;
  lock.unlock();
  if (also != nullptr) {
    for (const Batch::Keys& keys : also->keys) finished[keys.file].add(keys.first, keys.last);
  }
  Position position = start_;
  const auto mark = [&](const std::string& name, uint64_t file) {
    if (const auto found = finished.find(file); found != finished.end())
      position.done[{name, order_}].add(found->second);
  };
  if (order_.trainers != 0) {
    mark("", 0);
  } else {
    for (const auto& [name, size] : start_.files) mark(name, order_.shuffled ? 0 : file_id(name));
  }
  return position;
}

double Pass::fraction() const {
  const std::lock_guard lock(mutex_);
  return std::min(fraction_, 1.0);
}

void Pass::count_share(double share) {
  const std::lock_guard lock(mutex_);
  fraction_ += share;
}

std::unique_ptr<Pass> stream_pass(Input input, Position start) {
  const size_t ahead = 6 + 2 * static_cast<size_t>(input.threads);
  return std::make_unique<StreamPass>(std::move(input), std::move(start), ahead);
}

Position with_files(Position position, const Input& input) {
  position.files.clear();
  for (const Source& source : input.sources) position.files[source.name] = source.size;
  return position;
}

}  // namespace oarlock::data
