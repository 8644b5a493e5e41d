#include "io/samples.h"

#include <algorithm>

#include "framework/error.h"

namespace oarlock::data {

size_t record_size(std::span<const uint32_t> words, const Layout& slots) {
  size_t size = 0;
  for (const Slot& slot : slots) {
    require(size < words.size(), "a sample ends before slot '{}'", slot.name);
    const size_t count = words[size];
    if (slot.width != 0 && count != slot.width) Samples::refuse_count(slot, count);
    size += 1 + count * slot.value_words();
    require(size <= words.size(), "a sample ends inside slot '{}'", slot.name);
  }
  return size;
}

void Samples::push_back(std::span<const uint32_t> record) {
  const size_t start = starts_.back();
  if (start + record.size() > words_.size()) reserve(2 * start + record.size());
  std::copy(record.begin(), record.end(), words_.data() + start);
  starts_.push_back(start + record.size());
}

void Samples::reserve(size_t words) { words_.resize(std::max(words, words_.size())); }

void Samples::shrink_to_fit() {
  words_.resize(words());
  words_.shrink_to_fit();
  starts_.shrink_to_fit();
}

void Samples::refuse_count(const Slot& slot, uint64_t count) {
  require(slot.width == 0, "slot '{}': found {} values, expected {} to fill the variable's shape", slot.name, count,
          slot.width);
  fail("slot '{}': found {} values, but the limit is {}", slot.name, count, kMostSlotValues);
}

}  // namespace oarlock::data
