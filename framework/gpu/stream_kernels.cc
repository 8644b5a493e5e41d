// Copies to, from and within a GPU.
#include <algorithm>
#include <cstring>

#include "framework/gpu/stream.h"

namespace oarlock {
namespace {

template <class Word>
struct CopyWords {
  Word* to;
  const Word* from;
  HOST_DEVICE void operator()(int64_t i) const { to[i] = from[i]; }
};

template <class Word>
void copy_words(Stream& stream, void* to, const void* from, size_t size) {
  launch(stream, static_cast<int64_t>(size / sizeof(Word)),
         CopyWords<Word>{static_cast<Word*>(to), static_cast<const Word*>(from)});
}

}  // namespace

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

// A kernel, so that it obeys the guard: what follows a failed check must not reach a parameter.
void Stream::copy(void* to, const void* from, size_t size) {
  if (size == 0) return;
  const std::lock_guard lock(turn);
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | size) % sizeof(uint32_t) == 0) {
    copy_words<uint32_t>(*this, to, from, size);
  } else {
    copy_words<uint8_t>(*this, to, from, size);
  }
}

}  // namespace oarlock
