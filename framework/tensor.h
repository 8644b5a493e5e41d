// A dense, row-major array that owns its elements.
//
// It may have a second copy of them on a GPU, and knows which is newer. Whoever asks for the elements gets the host's,
// brought up to date. Only a GPU's kernels see the other copy, through tensors that are on loan: see gpu_loan.h.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "framework/buffer.h"
#include "framework/meta.h"

namespace oarlock {

class Tensor {
 public:
  Tensor() = default;
  Tensor(DType dtype, const Shape& shape) { reset(dtype, shape); }
  Tensor(Tensor&&) = default;
  Tensor& operator=(Tensor&&) = default;

  // False until the first reset.
  bool initialized() const { return buffer_ != nullptr || gpu_copy_ != nullptr; }
  const Meta& meta() const { return meta_; }
  DType dtype() const { return meta_.dtype; }
  const Shape& shape() const { return meta_.shape; }
  const Lod& lod() const { return meta_.lod; }
  int64_t count() const { return count_; }
  size_t byte_size() const { return static_cast<size_t>(count_) * size_of(meta_.dtype); }

  // Takes a new type, shape and offsets. The host's memory and its bytes are kept if they are enough.
  void reset(const Meta& meta);
  void reset(DType dtype, const Shape& shape) { reset(Meta{dtype, shape, 0, nullptr, VarKind::kTensor}); }
  void set_lod(Lod lod);                // Not checked here: see check_lod.
  void copy_from(const Tensor& other);  // Within a GPU, if only that has the elements.

  bool is_newer_on_gpu() const { return std::atomic_ref(newest_).load(std::memory_order_acquire) == Newest::kGpu; }
  // Says that all elements are about to be written, so the old ones need not come back from a GPU.
  void discard_elements() {
    if (is_newer_on_gpu()) [[unlikely]] {
      make_room_on_host();
      set_newest(Newest::kHost);
    }
  }

  std::span<const std::byte> bytes() const { return {buffer() ? buffer_->data() : nullptr, byte_size()}; }
  template <class T>
  const T* data() const {
    require_dtype(dtype_of<T>());
    return reinterpret_cast<const T*>(bytes().data());
  }

  // Each of these tells a snapshot in progress what is about to change. Write nothing else through the result.
  std::span<std::byte> mutable_bytes(size_t offset, size_t size);
  std::span<std::byte> mutable_bytes() { return mutable_bytes(0, byte_size()); }
  template <class T>
  T* mutable_data() {
    require_dtype(dtype_of<T>());
    return reinterpret_cast<T*>(mutable_bytes().data());
  }
  // Returns the start of the whole tensor. The rows must be in range.
  template <class T>
  T* mutable_rows(std::span<const int64_t> rows) {
    require_dtype(dtype_of<T>());
    return reinterpret_cast<T*>(announce_rows(rows));
  }

  // Shared so that a snapshot can outlive the tensor.
  const std::shared_ptr<Buffer>& buffer() const {
    if (is_newer_on_gpu()) [[unlikely]] {
      download();
    }
    return buffer_;
  }

 private:
  friend class GpuLoan;
  enum class Newest : int { kHost, kBoth, kGpu };

  void set_newest(Newest newest) const;
  void make_room_on_host() const;
  void download() const;
  void take_meta(const Meta& meta, int64_t count);
  void require_dtype(DType wanted) const {
    require(meta_.dtype == wanted, "a tensor holds {} where {} is needed", meta_.dtype, wanted);
  }
  std::byte* announce_rows(std::span<const int64_t> rows);

  Meta meta_{DType::kFloat32, {0}, 0, nullptr, VarKind::kTensor};
  int64_t count_ = 0;
  mutable std::shared_ptr<Buffer> buffer_;
  std::shared_ptr<Buffer> gpu_copy_;
  mutable Newest newest_ = Newest::kHost;
  GpuMemory* lent_to_ = nullptr;  // Only in a tensor on loan, whose `buffer_` lies there.
};

}  // namespace oarlock
