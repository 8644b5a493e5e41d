#include "framework/tensor.h"

#include <algorithm>

namespace oarlock {

void Tensor::reset(const Meta& meta) {
  // Hogwild threads reset a shared tensor to what it already is, which must write nothing.
  if (buffer_ && meta_.dtype == meta.dtype && meta_.shape == meta.shape) {
    if (meta_.lod != meta.lod) set_lod(meta.lod);
    return;
  }
  const int64_t count = meta.count();
  require(count >= 0, "a tensor cannot have the shape {}", meta.shape);
  require(count < int64_t{1} << 56, "a tensor of the shape {} is too large", meta.shape);
  const size_t size = static_cast<size_t>(count) * size_of(meta.dtype);
  if (!buffer_ || buffer_->size() < size) {
    // Room to spare keeps batches of slowly rising size from allocating each time.
    buffer_ = std::make_shared<Buffer>(buffer_ ? size + size / 8 : size);
  }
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
  reset(other.meta_);
  // GCC 12 makes a memmove of this, but a loop over single bytes of std::ranges::copy.
  std::copy_n(other.bytes().data(), byte_size(), mutable_bytes().data());
}

std::span<std::byte> Tensor::mutable_bytes(size_t offset, size_t size) {
  require(offset <= byte_size() && size <= byte_size() - offset, "{} bytes from byte {} lie outside {}", size, offset,
          meta_);
  if (!buffer_) return {};
  if (WriteWatcher* watcher = buffer_->watcher()) watcher->before_write(offset, size);
  buffer_->nonzero_rows().before_write();
  return {buffer_->data() + offset, size};
}

std::byte* Tensor::announce_rows(std::span<const int64_t> rows) {
  if (!buffer_) return nullptr;
  const size_t row_bytes = shape().count(1, shape().rank()) * size_of(dtype());
  if (WriteWatcher* watcher = buffer_->watcher(); watcher != nullptr && !rows.empty()) {
    watcher->before_write_rows(rows, row_bytes);
  }
  buffer_->nonzero_rows().before_write_rows(rows, row_bytes);
  return buffer_->data();
}

}  // namespace oarlock
