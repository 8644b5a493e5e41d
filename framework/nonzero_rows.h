// Which rows of a buffer may hold anything but zeros. It is worked out when first asked for, and from then on follows
// the writes that name their rows. Hogwild threads may use it at the same time.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

namespace oarlock {

class NonzeroRows {
 public:
  void before_write() {
    if (row_bytes_.load(std::memory_order_relaxed) != 0) row_bytes_ = 0;
  }
  void before_write_rows(std::span<const int64_t> rows, size_t row_bytes);

  // Sets the bits of those rows in `words`, 64 rows to a word. `bytes` are the buffer's, in rows that are not empty.
  void add_to(std::span<uint64_t> words, std::span<const std::byte> bytes, size_t row_bytes);

 private:
  std::mutex mutex_;
  std::atomic<size_t> row_bytes_ = 0;  // 0 while nothing is known.
  size_t rows_ = 0;
  std::vector<uint64_t> words_;
};

}  // namespace oarlock
