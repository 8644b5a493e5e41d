#include "framework/nonzero_rows.h"

#include <cstring>

namespace oarlock {

void NonzeroRows::before_write_rows(std::span<const int64_t> rows, size_t row_bytes) {
  if (row_bytes_ == 0) return;
  const std::lock_guard lock(mutex_);
  if (row_bytes != row_bytes_) return before_write();
  const size_t height = rows_;
  uint64_t* words = words_.data();
  for (const int64_t row : rows) {
    if (static_cast<size_t>(row) >= height) return before_write();
    // Most are set already, and a store would make each row wait for its neighbour.
    if (const uint64_t bit = uint64_t{1} << (row & 63); (words[row >> 6] & bit) == 0) words[row >> 6] |= bit;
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
