#include "framework/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "framework/allowance.h"
#include "framework/error.h"
#include "framework/gpu_memory.h"

namespace oarlock {
namespace {

constexpr std::align_val_t kAlignment{64};
// From here on the heap would map the memory anyway, and a table gains from huge pages.
constexpr size_t kMappedSize = size_t{4} << 20;

}  // namespace

Buffer::Buffer(size_t size, GpuMemory* gpu) : size_(size), gpu_(gpu) {
  if (gpu != nullptr) {
    data_ = gpu->allocate(size);
    return;
  }
  charge_buffer(size);
  if (size < kMappedSize) {
    data_ = static_cast<std::byte*>(::operator new(std::max<size_t>(size, 1), kAlignment, std::nothrow));
  } else if (void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
             mapped != MAP_FAILED) {
    madvise(mapped, size, MADV_HUGEPAGE);  // Only a hint.
    data_ = static_cast<std::byte*>(mapped);
  }
  require(data_ != nullptr, "out of memory: {} bytes cannot be allocated", size);
}

Buffer::~Buffer() {
  if (gpu_ != nullptr) {
    if (!gpu_->turn.is_inherited()) gpu_->release(data_, size_);
    return;
  }
  refund_buffer(size_);
  if (size_ < kMappedSize) {
    ::operator delete(data_, kAlignment);
  } else {
    munmap(data_, size_);
  }
}

}  // namespace oarlock
