#include "io/frozen_bytes.h"

#include <absl/base/dynamic_annotations.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <chrono>
#include <cstring>
#include <deque>

#include "framework/error.h"

namespace oarlock {
namespace {

// Ids touch rows all over a table, so keeping whole pages would soon keep everything.
constexpr size_t kChunkBytes = 64;
constexpr size_t kSegmentBytes = size_t{1} << 20;
constexpr size_t kSegmentChunks = kSegmentBytes / kChunkBytes;
constexpr auto kPatience = std::chrono::minutes(10);

struct OldChunk {
  uint32_t index;
  std::array<std::byte, kChunkBytes> bytes;
};

// What was set aside of one piece that is yet to be read.
struct Segment {
  std::bitset<kSegmentChunks> kept;
  std::deque<OldChunk> chunks;
};

}  // namespace

class FrozenBytes::Cut {
 public:
  Cut(const std::byte* data, size_t size, std::shared_ptr<FreezeBudget> budget)
      : data_(data), size_(size), budget_(std::move(budget)), segments_((size + kSegmentBytes - 1) / kSegmentBytes) {}

  void keep(size_t offset, size_t size) {
    std::unique_lock lock(budget_->mutex);
    keep(lock, offset, offset + size);
  }

  void keep_rows(std::span<const int64_t> rows, size_t row_bytes) {
    constexpr size_t kAhead = 8;
    std::unique_lock lock(budget_->mutex);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i + kAhead < rows.size()) __builtin_prefetch(data_ + rows[i + kAhead] * row_bytes);
      keep(lock, rows[i] * row_bytes, (rows[i] + 1) * row_bytes);
    }
  }

  // Copies without the lock. Whatever changes meanwhile was set aside before it did, and is put right afterwards.
  std::span<const std::byte> next(std::vector<std::byte>& piece) {
    const size_t size = std::min(kSegmentBytes, size_ - read_);
    if (size == 0) return {};
    piece.resize(std::max(piece.size(), (size + kChunkBytes - 1) / kChunkBytes * kChunkBytes));
    ABSL_ANNOTATE_IGNORE_READS_BEGIN();
    std::memcpy(piece.data(), data_ + read_, size);
    ABSL_ANNOTATE_IGNORE_READS_END();
    if (const std::unique_ptr<Segment> segment = pass_segment()) {
      for (const OldChunk& chunk : segment->chunks) {
        std::memcpy(piece.data() + chunk.index * kChunkBytes, chunk.bytes.data(), kChunkBytes);
      }
    }
    require<IoError>(!abandoned_, "the save made no progress for {} minutes, so training went on without it",
                     kPatience.count());
    return {piece.data(), size};
  }

  void release() {
    while (read_ < size_) pass_segment();
  }

 private:
  std::unique_ptr<Segment> pass_segment() {
    const std::lock_guard lock(budget_->mutex);
    std::unique_ptr<Segment> segment = std::move(segments_[read_ / kSegmentBytes]);
    if (segment) budget_->used -= segment->chunks.size() * sizeof(OldChunk);
    read_ = std::min(size_, read_ + kSegmentBytes);
    abandoned_ = budget_->abandoned;
    budget_->progress.notify_all();
    return segment;
  }

  void keep(std::unique_lock<std::mutex>& lock, size_t first, size_t last) {
    FreezeBudget& budget = *budget_;
    last = std::min(last, size_);
    for (size_t at = first / kChunkBytes * kChunkBytes; (at = std::max(at, read_)) < last && !budget.abandoned;) {
      std::unique_ptr<Segment>& segment = segments_[at / kSegmentBytes];
      if (!segment) segment = std::make_unique<Segment>();
      const auto index = static_cast<uint32_t>(at % kSegmentBytes / kChunkBytes);
      if (!segment->kept[index]) {
        if (budget.used >= budget.limit) {
          if (budget.progress.wait_for(lock, kPatience) == std::cv_status::timeout) budget.abandoned = true;
          continue;
        }
        OldChunk& chunk = segment->chunks.emplace_back();
        chunk.index = index;
        std::memcpy(chunk.bytes.data(), data_ + at, std::min(kChunkBytes, size_ - at));
        segment->kept[index] = true;
        budget.used += sizeof(OldChunk);
      }
      at += kChunkBytes;
    }
  }

  const std::byte* data_;
  size_t size_;
  std::shared_ptr<FreezeBudget> budget_;
  std::vector<std::unique_ptr<Segment>> segments_;
  size_t read_ = 0;  // Changed only by the reader, under the lock.
  bool abandoned_ = false;
};

// A buffer gets one for good, however many snapshots come and go, so no update can be left with a dangling one.
class FrozenBytes::Watcher : public WriteWatcher {
 public:
  void add(std::shared_ptr<Cut> cut) {
    const std::lock_guard lock(mutex_);
    if (process_ != getpid()) cuts_.clear();
    process_ = getpid();
    cuts_.push_back(std::move(cut));
    watching_ = true;
  }

  void remove(const std::shared_ptr<Cut>& cut) {
    const std::lock_guard lock(mutex_);
    std::erase(cuts_, cut);
    watching_ = !cuts_.empty();
  }

  void before_write(size_t offset, size_t size) override {
    for (const auto& cut : cuts()) cut->keep(offset, size);
  }

  void before_write_rows(std::span<const int64_t> rows, size_t row_bytes) override {
    for (const auto& cut : cuts()) cut->keep_rows(rows, row_bytes);
  }

 private:
  std::vector<std::shared_ptr<Cut>> cuts() {
    if (!watching_ || process_ != getpid()) return {};  // A forked child has no reader to wait for.
    const std::lock_guard lock(mutex_);
    return cuts_;
  }

  std::atomic<bool> watching_ = false;
  std::atomic<pid_t> process_ = 0;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Cut>> cuts_;
};

FrozenBytes::FrozenBytes(std::shared_ptr<Buffer> buffer, size_t size, std::shared_ptr<FreezeBudget> budget)
    : buffer_(std::move(buffer)), cut_(std::make_shared<Cut>(buffer_->data(), size, std::move(budget))) {
  if (dynamic_cast<Watcher*>(buffer_->watcher()) == nullptr) buffer_->set_watcher(std::make_shared<Watcher>());
  watcher_ = static_cast<Watcher*>(buffer_->watcher());
  watcher_->add(cut_);
}

FrozenBytes::~FrozenBytes() {
  cut_->release();
  watcher_->remove(cut_);
}

std::span<const std::byte> FrozenBytes::next(std::vector<std::byte>& piece) { return cut_->next(piece); }

}  // namespace oarlock
