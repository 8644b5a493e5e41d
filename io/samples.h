// Parsed samples, before they are batched.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace oarlock::data {

inline constexpr size_t kMostSlotValues = size_t{1} << 20;

// What one feed variable takes from each sample.
struct Slot {
  std::string name;
  bool floating = false;  // float32 values; otherwise int64.
  size_t width = 0;       // The number of values in every sample, or 0 if it may vary.

  size_t value_words() const { return floating ? 1 : 2; }
};

using Layout = std::vector<Slot>;

// One sample in 32-bit words: for each slot, a count and then the values. It lies in one piece, so a shuffled batch
// costs a few cache lines for each sample, however many slots there are.
using Record = const uint32_t*;

// The number of words in a record. Throws if the words do not start with a whole record of these slots.
size_t record_size(std::span<const uint32_t> words, const Layout& slots);

// Records back to back. Growing it moves them.
class Samples {
 public:
  size_t size() const { return starts_.size() - 1; }
  size_t words() const { return starts_.back(); }
  std::span<const uint32_t> operator[](size_t index) const {
    return {words_.data() + starts_[index], starts_[index + 1] - starts_[index]};
  }
  void push_back(std::span<const uint32_t> record);
  void pop_back() { starts_.pop_back(); }
  void reserve(size_t words);
  void shrink_to_fit();

  // A parser writes a record slot by slot. One that it does not finish is dropped by the next begin_record.
  void begin_record() { end_ = starts_.back(); }
  void begin_slot() {
    count_at_ = end_;
    append(uint32_t{0});
  }
  void add(float value) { append(value); }
  void add(int64_t value) { append(value); }
  // Throws if the slot does not take the number of values that were added.
  void end_slot(const Slot& slot) {
    const size_t count = (end_ - count_at_ - 1) >> (slot.floating ? 0 : 1);
    if (slot.width != 0 ? count != slot.width : count > kMostSlotValues) [[unlikely]] {
      refuse_count(slot, count);
    }
    words_[count_at_] = static_cast<uint32_t>(count);
  }
  void end_record() { starts_.push_back(end_); }

  [[noreturn]] static void refuse_count(const Slot& slot, uint64_t count);

 private:
  template <class T>
  [[gnu::always_inline]] void append(T value) {
    if (end_ + 2 > words_.size()) [[unlikely]] {
      reserve(2 * end_ + 64);
    }
    std::memcpy(&words_[end_], &value, sizeof value);
    end_ += sizeof value / sizeof(uint32_t);  // NOLINT(bugprone-sizeof-expression): T may be a word.
  }

  std::vector<uint32_t> words_;
  std::vector<size_t> starts_{0};
  size_t end_ = 0;
  size_t count_at_ = 0;
};

}  // namespace oarlock::data
