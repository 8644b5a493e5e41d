#include "distributed/bytes.h"

namespace oarlock {

void Bytes::append(Piece piece) {
  if (piece.bytes.empty()) return;
  size_ += piece.bytes.size();
  pieces_.push_back(std::move(piece));
}

void Bytes::append(const Bytes& other) {
  for (const Piece& piece : other.pieces_) append(piece);
}

void Bytes::append_copy(std::span<const std::byte> bytes) {
  std::copy_n(bytes.data(), bytes.size(), allocate(bytes.size()));
}

void* Bytes::allocate_bytes(size_t size) {
  if (size == 0) return nullptr;
  std::shared_ptr<std::byte[]> memory(new std::byte[size]);
  std::byte* data = memory.get();
  append({std::move(memory), {data, size}});
  return data;
}

Bytes BytesReader::rest() {
  Bytes rest;
  if (!current_.empty()) rest.append({next_[-1].owner, current_});
  while (rest.size() < left_) rest.append(*next_++);
  current_ = {};
  left_ = 0;
  return rest;
}

}  // namespace oarlock
