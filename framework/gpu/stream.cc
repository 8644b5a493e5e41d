#include "framework/gpu/stream.h"

#include <algorithm>
#include <cstring>

namespace oarlock {

std::byte* Stream::stage(size_t size) {
  constexpr size_t kAlignment = 256;
  if (ring_ == nullptr) ring_ = allocate_pinned(kChunks * kChunkSize);
  if (used_ + size > kChunkSize) {
    const int next = (chunk_ + 1) % kChunks;
    mark(chunk_);
    wait_for(next);
    chunk_ = next;
    used_ = 0;
  }
  std::byte* room = ring_ + chunk_ * kChunkSize + used_;
  used_ += (size + kAlignment - 1) / kAlignment * kAlignment;
  return room;
}

void Stream::upload(void* to, const void* from, size_t size) {
  const std::lock_guard lock(turn);
  for (size_t done = 0; done < size; done += kChunkSize) {
    const size_t length = std::min(kChunkSize, size - done);
    std::byte* pinned = stage(length);
    std::memcpy(pinned, static_cast<const std::byte*>(from) + done, length);
    copy_from_pinned(static_cast<std::byte*>(to) + done, pinned, length);
  }
}

void Stream::download(void* to, const void* from, size_t size) {
  const std::lock_guard lock(turn);
  for (size_t done = 0; done < size; done += kChunkSize) {
    const size_t length = std::min(kChunkSize, size - done);
    std::byte* pinned = stage(length);
    copy_to_pinned(pinned, static_cast<const std::byte*>(from) + done, length);
    wait();
    std::memcpy(static_cast<std::byte*>(to) + done, pinned, length);
  }
}

}  // namespace oarlock
