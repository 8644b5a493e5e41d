// The stand-in's memory. It faults unless it is open, which it is only while queued work runs.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace oarlock::stand_in {

inline constexpr int kPoison = 0xff;  // A NaN as a float, and -1 as an index.

class Memory {
 public:
  static constexpr size_t kCapacity = size_t{4} << 30;
  static constexpr size_t kWord = 4;

  // The last threads to write and to read a word or a byte. Threads are numbered through all kernels.
  struct Users {
    uint64_t writer;
    uint64_t reader;
  };

  Memory();

  // These two only keep the books, at once.
  std::byte* take(size_t size);  // Null if there is no room.
  void give_back(std::byte* block, size_t size);
  // These two are queued work.
  void begin_life(std::byte* block, size_t size);
  void end_life(std::byte* block, size_t size);

  void open();
  void close();
  // Whether host code has touched the memory since the last call.
  bool was_touched() { return touched_.exchange(false); }

  size_t offset_of(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base_);
  }
  bool contains(const void* address) const { return offset_of(address) < kCapacity; }
  bool is_live(const void* address, size_t size) const;  // Whether the bytes lie within an allocation.
  Users& users_of_word(size_t offset) { return words_[offset / kWord]; }
  Users& users_of_byte(size_t offset) { return bytes_[offset]; }

 private:
  std::byte* base_;
  uint8_t* live_;  // For each word.
  Users* words_;
  Users* bytes_;
  size_t top_ = 0;
  std::map<size_t, std::vector<std::byte*>> free_;
  std::atomic<bool> touched_ = false;

  friend struct FaultHandler;
};

}  // namespace oarlock::stand_in
