#include "framework/nonzero_rows.h"

#include <cstring>

namespace oarlock {

void NonzeroRows::before_write_rows(std::span<const int64_t> rows, size_t row_bytes) {
  if (row_bytes_ == 0) return;
  const std::lock_guard lock(mutex_);
  for (const int64_t row : rows) {
    if (row_bytes != row_bytes_.load(std::memory_order_relaxed) || static_cast<size_t>(row) >= rows_) {
      return before_write();
    }
    words_[row >> 6] |= uint64_t{1} << (row & 63);
  }
}

void NonzeroRows::add_to(std::span<uint64_t> words, std::span<const std::byte> bytes, size_t row_bytes) {
  const std::lock_guard lock(mutex_);
  if (row_bytes != row_bytes_ || bytes.size() / row_bytes != rows_) {
    rows_ = bytes.size() / row_bytes;
    words_.assign((rows_ + 63) / 64, 0);
    const std::vector<std::byte> zeros(row_bytes);
    for (size_t row = 0; row < rows_; ++row) {
      if (std::memcmp(&bytes[row * row_bytes], zeros.data(), row_bytes) != 0)
        words_[row / 64] |= uint64_t{1} << row % 64;
    }
    row_bytes_ = row_bytes;
  }
  for (size_t i = 0; i < words_.size(); ++i) words[i] |= words_[i];
}

}  // namespace oarlock
