// Memory and copies, and the back end's entry.
#include "framework/cuda/stream.h"
#include "framework/gpu/backend.h"

namespace oarlock::cuda {
namespace {

__global__ void do_nothing() {}

int count_gpus() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "ask for the driver's version");
  require(driver != 0, "no NVIDIA driver is installed (libcuda.so.1 is missing)");
  require(driver / 1000 >= CUDART_VERSION / 1000, "the NVIDIA driver supports CUDA {}.{}, but this build needs {}",
          driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  require(status != cudaErrorNoDevice, "the NVIDIA driver finds no GPU. Is CUDA_VISIBLE_DEVICES empty?");
  require(status != cudaErrorInitializationError,
          "the NVIDIA driver cannot start. It never does in a child that was forked after a GPU was used");
  check(status, "count the GPUs");
  return count;
}

Stream* open_stream(int index) { return new CudaStream(index); }

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  fail("CUDA cannot {}: {} ({}). The cause may lie in earlier work, unless CUDA_LAUNCH_BLOCKING=1 is set", doing,
       cudaGetErrorString(status), cudaGetErrorName(status));
}

cudaStream_t activate(Stream& stream) { return static_cast<CudaStream&>(stream).activate(); }

CudaStream::CudaStream(int index) : index_(index) {
  activate();
  int has_pools = 0;
  check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, index), "describe the GPU");
  require(has_pools != 0, "GPU {} has no stream-ordered allocator, which Oarlock needs", index);
  cudaFuncAttributes attributes{};
  if (const cudaError_t status = cudaFuncGetAttributes(&attributes, do_nothing); status != cudaSuccess) {
    cudaGetLastError();
    fail(
        "this build cannot run on GPU {}: {}. CMAKE_CUDA_ARCHITECTURES says what it is built for, by default sm_80 and "
        "later",
        index, cudaGetErrorString(status));
  }
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream");
  for (cudaEvent_t& mark : marks_) check(cudaEventCreateWithFlags(&mark, cudaEventDisableTiming), "make an event");

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.handleTypes = cudaMemHandleTypeNone;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = index;
  check(cudaMemPoolCreate(&pool_, &properties), "make a memory pool");
  // By default a pool gives its free memory back at every wait.
  uint64_t kept = UINT64_MAX;
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept), "configure a memory pool");
}

cudaStream_t CudaStream::activate() const {
  check(cudaSetDevice(index_), "select the GPU");
  return stream_;
}

std::byte* CudaStream::allocate(size_t size) {
  void* block = nullptr;
  const auto attempt = [&] { return cudaMallocFromPoolAsync(&block, std::max<size_t>(size, 1), pool_, activate()); };
  cudaError_t status = attempt();
  if (status == cudaErrorMemoryAllocation) {
    // The host runs ahead, and the pool cannot rearrange freed blocks before the GPU is known to be done with them.
    cudaGetLastError();
    wait();
    check(cudaMemPoolTrimTo(pool_, 0), "trim a memory pool");
    status = attempt();
  }
  if (status == cudaErrorMemoryAllocation) {
    uint64_t used = 0;
    size_t free = 0;
    size_t total = 0;
    cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrUsedMemCurrent, &used);
    cudaMemGetInfo(&free, &total);
    cudaGetLastError();
    fail("out of memory: {} bytes cannot be allocated on GPU {}, where Oarlock uses {} of {} MiB", size, index_,
         used >> 20, total >> 20);
  }
  check(status, "allocate memory");
  return static_cast<std::byte*>(block);
}

// It fails only after a fault, which other calls report, or while the process exits.
void CudaStream::release(std::byte* block, size_t /*size*/) noexcept {
  if (cudaSetDevice(index_) != cudaSuccess || cudaFreeAsync(block, stream_) != cudaSuccess) cudaGetLastError();
}

void CudaStream::confirm() { check(cudaGetLastError(), "queue the op's work"); }

std::byte* CudaStream::allocate_pinned(size_t size) {
  activate();
  void* block = nullptr;
  check(cudaHostAlloc(&block, size, cudaHostAllocDefault), "allocate pinned memory");
  return static_cast<std::byte*>(block);
}

void CudaStream::copy_from_pinned(void* to, const void* pinned, size_t size) {
  check(cudaMemcpyAsync(to, pinned, size, cudaMemcpyHostToDevice, activate()), "copy to the GPU");
}

void CudaStream::copy_to_pinned(void* pinned, const void* from, size_t size) {
  check(cudaMemcpyAsync(pinned, from, size, cudaMemcpyDeviceToHost, activate()), "copy from the GPU");
}

void CudaStream::mark(int chunk) { check(cudaEventRecord(marks_.at(chunk), activate()), "record an event"); }

// An event that was never recorded counts as reached.
void CudaStream::wait_for(int chunk) { check(cudaEventSynchronize(marks_.at(chunk)), "finish its work"); }

void CudaStream::wait() { check(cudaStreamSynchronize(activate()), "finish its work"); }

}  // namespace oarlock::cuda

const oarlock::GpuBackend* oarlock_gpu_backend() {
  static constexpr oarlock::GpuBackend kBackend{oarlock::cuda::count_gpus, oarlock::cuda::open_stream,
                                                oarlock::find_op};
  return &kBackend;
}
