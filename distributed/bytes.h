// The bytes of a message, in pieces that are shared and never joined: a payload is written once, where it is made, and
// read once, into the tensor that needs it.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "framework/error.h"

namespace oarlock {

class Bytes {
 public:
  struct Piece {
    std::shared_ptr<const void> owner;
    std::span<const std::byte> bytes;
  };

  size_t size() const { return size_; }
  const std::vector<Piece>& pieces() const { return pieces_; }

  void append(Piece piece);
  void append(const Bytes& other);
  void append_copy(std::span<const std::byte> bytes);
  // Appends room for `count` elements, to be filled before the bytes are sent.
  template <class T = std::byte>
  T* allocate(size_t count) {
    return static_cast<T*>(allocate_bytes(count * sizeof(T)));
  }

 private:
  void* allocate_bytes(size_t size);

  std::vector<Piece> pieces_;
  size_t size_ = 0;
};

// Throws rather than read past the end. The bytes must outlive it.
class BytesReader {
 public:
  explicit BytesReader(const Bytes& bytes) : next_(bytes.pieces().data()), left_(bytes.size()) {}

  size_t left() const { return left_; }
  void read(void* out, size_t size) {
    auto* to = static_cast<std::byte*>(out);
    walk(size, [&](std::span<const std::byte> part) {
      std::memcpy(to, part.data(), part.size());
      to += part.size();
    });
  }
  // Checks the count before it allocates.
  template <class T>
  void read(std::vector<T>& out, int64_t count) {
    require(count >= 0 && static_cast<size_t>(count) <= left_ / sizeof(T), "a message is shorter than it claims");
    out.resize(static_cast<size_t>(count));
    read(out.data(), out.size() * sizeof(T));
  }
  void skip(size_t size) {
    walk(size, [](std::span<const std::byte>) {});
  }
  // Shares what is left.
  Bytes rest();

 private:
  template <class Visit>
  void walk(size_t size, const Visit& visit) {
    require(size <= left_, "a message is shorter than it claims");
    left_ -= size;
    while (size > 0) {
      if (current_.empty()) current_ = (next_++)->bytes;
      const size_t length = std::min(size, current_.size());
      visit(current_.first(length));
      current_ = current_.subspan(length);
      size -= length;
    }
  }

  const Bytes::Piece* next_;
  std::span<const std::byte> current_;
  size_t left_;
};

}  // namespace oarlock
