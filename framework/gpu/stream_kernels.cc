// Copies within a GPU.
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
