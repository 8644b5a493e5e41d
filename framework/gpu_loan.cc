#include "framework/gpu_loan.h"

namespace oarlock {
namespace {

bool is_same(const Meta& a, const Meta& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.lod == b.lod && a.kind == b.kind;
}

}  // namespace

void GpuLoan::place(Variable& variable, GpuMemory* gpu) {
  if (variable.tensor_.lent_to_ == gpu) return;
  variable = Variable();
  variable.tensor_.lent_to_ = variable.ids_.lent_to_ = gpu;
}

bool GpuLoan::is_current(const Tensor& tensor, const GpuMemory& gpu) {
  return tensor.gpu_copy_ && tensor.gpu_copy_->gpu() == &gpu &&
         std::atomic_ref(tensor.newest_).load(std::memory_order_acquire) != Tensor::Newest::kHost;
}

bool GpuLoan::has_current(const GpuMemory& gpu, const Variable& variable, const Meta& meta) {
  return variable.kind_ == VarKind::kTensor && is_same(variable.meta(), meta) && is_current(variable.tensor_, gpu);
}

void GpuLoan::leave_others(const Variable& variable, const GpuMemory& gpu) {
  for (const Tensor* tensor : {&variable.tensor_, &variable.ids_}) {
    if (tensor->is_newer_on_gpu() && tensor->gpu_copy_ && tensor->gpu_copy_->gpu() != &gpu) tensor->download();
  }
}

void GpuLoan::lend_memory(Tensor& owner, Tensor& twin, GpuMemory& gpu) {
  twin = Tensor();
  twin.lent_to_ = &gpu;
  if (owner.gpu_copy_ && owner.gpu_copy_->gpu() == &gpu) twin.buffer_ = owner.gpu_copy_;
}

void GpuLoan::lend(Tensor& owner, Tensor& twin, GpuMemory& gpu) {
  lend_memory(owner, twin, gpu);
  if (!owner.initialized()) return;
  twin.reset(owner.meta_);
  if (is_current(owner, gpu)) return;
  require(!owner.is_newer_on_gpu(), "threads on two GPUs use one variable at the same time");
  const std::span<const std::byte> bytes = owner.bytes();
  owner.set_newest(Tensor::Newest::kHost);
  owner.gpu_copy_ = twin.buffer_;
  gpu.upload(twin.buffer_->data(), bytes.data(), bytes.size());
  owner.set_newest(Tensor::Newest::kBoth);
}

// Hogwild threads read a parameter's description without the turn, so nothing is written that stays the same.
void GpuLoan::take_back(Tensor& owner, const Tensor& twin) {
  if (!twin.buffer_) return;
  if (owner.gpu_copy_ != twin.buffer_) owner.gpu_copy_ = twin.buffer_;
  if (!is_same(owner.meta_, twin.meta_)) owner.take_meta(twin.meta_, twin.count_);
  owner.set_newest(Tensor::Newest::kGpu);
}

void GpuLoan::lend(Variable& owner, Variable& twin, GpuMemory& gpu) {
  if (owner.kind_ == VarKind::kTensor || owner.kind_ == VarKind::kRows) {
    lend(owner.tensor_, twin.tensor_, gpu);
  } else {
    lend_memory(owner.tensor_, twin.tensor_, gpu);
  }
  if (owner.kind_ == VarKind::kRows) {
    lend(owner.ids_, twin.ids_, gpu);
  } else {
    lend_memory(owner.ids_, twin.ids_, gpu);
  }
  twin.kind_ = owner.kind_;
  twin.distinct_ = owner.distinct_;
  twin.whole_ = owner.whole_;
}

void GpuLoan::lend_memory(Variable& owner, Variable& twin, GpuMemory& gpu) {
  lend_memory(owner.tensor_, twin.tensor_, gpu);
  lend_memory(owner.ids_, twin.ids_, gpu);
  twin.clear();
}

void GpuLoan::take_back(Variable& owner, const Variable& twin) {
  if (twin.kind_ == VarKind::kNothing) return owner.clear();
  take_back(owner.tensor_, twin.tensor_);
  if (twin.kind_ == VarKind::kRows) {
    take_back(owner.ids_, twin.ids_);
    owner.distinct_ = twin.distinct_;
    owner.whole_ = twin.whole_;
  }
  if (owner.kind_ != twin.kind_) owner.kind_ = twin.kind_;
}

void GpuLoan::end(Variable& twin) { twin.tensor_.buffer_ = twin.ids_.buffer_ = nullptr; }

}  // namespace oarlock
