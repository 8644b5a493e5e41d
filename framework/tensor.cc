#include "framework/tensor.h"

#include <algorithm>

#include "framework/gpu_memory.h"

namespace oarlock {
namespace {

void make_room(std::shared_ptr<Buffer>& buffer, size_t size, GpuMemory* gpu) {
  if (buffer && buffer->size() >= size && buffer->gpu() == gpu) return;
  // Room to spare keeps batches of slowly rising size from allocating each time.
  buffer = std::make_shared<Buffer>(buffer ? size + size / 8 : size, gpu);
}

}  // namespace

void Tensor::reset(const Meta& meta) {
  // Hogwild threads reset a shared tensor to what it already is, which must write nothing.
  if (initialized() && meta_.dtype == meta.dtype && meta_.shape == meta.shape) {
    if (meta_.lod != meta.lod) set_lod(meta.lod);
    return;
  }
  const int64_t count = meta.count();
  require(count >= 0, "a tensor cannot have the shape {}", meta.shape);
  require(count < int64_t{1} << 56, "a tensor of the shape {} is too large", meta.shape);
  make_room(buffer_, static_cast<size_t>(count) * size_of(meta.dtype), lent_to_);
  set_newest(Newest::kHost);
  take_meta(meta, count);
}

void Tensor::take_meta(const Meta& meta, int64_t count) {
  meta_.dtype = meta.dtype;
  meta_.shape = meta.shape;
  count_ = count;
  set_lod(meta.lod);
}

void Tensor::set_lod(Lod lod) {
  meta_.lod_level = lod ? static_cast<int>(lod->size()) : 0;
  meta_.lod = meta_.lod_level > 0 ? std::move(lod) : nullptr;
}

void Tensor::copy_from(const Tensor& other) {
  if (this == &other) return;
  if (lent_to_ == nullptr && other.is_newer_on_gpu()) {
    GpuMemory& gpu = *other.gpu_copy_->gpu();
    const std::lock_guard turn(gpu.turn);
    make_room(gpu_copy_, other.byte_size(), &gpu);
    gpu.copy(gpu_copy_->data(), other.gpu_copy_->data(), other.byte_size());
    take_meta(other.meta_, other.count_);
    return set_newest(Newest::kGpu);
  }
  reset(other.meta_);
  discard_elements();
  if (lent_to_ != nullptr) return lent_to_->copy(mutable_bytes().data(), other.bytes().data(), byte_size());
  // GCC 12 makes a memmove of this, but a loop over single bytes of std::ranges::copy.
  std::copy_n(other.bytes().data(), byte_size(), mutable_bytes().data());
}

void Tensor::set_newest(Newest newest) const {
  // Hogwild threads on the CPU share a tensor, and a store would take its cache line from the others.
  const std::atomic_ref shared(newest_);
  if (shared.load(std::memory_order_relaxed) != newest) shared.store(newest, std::memory_order_release);
}

void Tensor::make_room_on_host() const {
  if (buffer_.use_count() > 1) buffer_ = nullptr;  // A snapshot keeps the old bytes, and nobody waits for it.
  make_room(buffer_, byte_size(), nullptr);
  buffer_->nonzero_rows().before_write();
}

void Tensor::download() const {
  if (!gpu_copy_) return;  // It was moved from.
  GpuMemory& gpu = *gpu_copy_->gpu();
  const std::lock_guard turn(gpu.turn);
  if (!is_newer_on_gpu()) return;
  make_room_on_host();
  gpu.download(buffer_->data(), gpu_copy_->data(), byte_size());
  set_newest(Newest::kBoth);
}

std::span<std::byte> Tensor::mutable_bytes(size_t offset, size_t size) {
  require(offset <= byte_size() && size <= byte_size() - offset, "{} bytes from byte {} lie outside {}", size, offset,
          meta_);
  if (!buffer()) return {};
  set_newest(Newest::kHost);
  if (WriteWatcher* watcher = buffer_->watcher()) watcher->before_write(offset, size);
  buffer_->nonzero_rows().before_write();
  return {buffer_->data() + offset, size};
}

std::byte* Tensor::announce_rows(std::span<const int64_t> rows) {
  if (!buffer()) return nullptr;
  set_newest(Newest::kHost);
  const size_t row_bytes = shape().count(1, shape().rank()) * size_of(dtype());
  if (WriteWatcher* watcher = buffer_->watcher(); watcher != nullptr && !rows.empty()) {
    watcher->before_write_rows(rows, row_bytes);
  }
  buffer_->nonzero_rows().before_write_rows(rows, row_bytes);
  return buffer_->data();
}

}  // namespace oarlock
