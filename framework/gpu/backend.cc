#include "framework/gpu/backend.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "framework/gpu/stream.h"

namespace oarlock {
namespace {

std::string library_path() {
  if (const char* chosen = std::getenv("OARLOCK_GPU_LIBRARY"); chosen != nullptr && *chosen != '\0') return chosen;
  Dl_info self{};
  const bool known = dladdr(reinterpret_cast<void*>(&library_path), &self) != 0 && self.dli_fname != nullptr;
  const std::string module = known ? self.dli_fname : "";
  const size_t slash = module.rfind('/');
  return (slash == std::string::npos ? "." : module.substr(0, slash)) + "/liboarlock_cuda.so";
}

const GpuBackend& load() {
  const std::string path = library_path();
  require(has_gpu_backend(),
          "this build of Oarlock has no CUDA back end ({} is missing). Build it with the CMake option OARLOCK_CUDA=ON",
          path);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "oarlock_gpu_backend") : nullptr;
  if (entry == nullptr) fail("the CUDA back end cannot be loaded: {}", std::string_view(dlerror()));
  return *reinterpret_cast<decltype(&oarlock_gpu_backend)>(entry)();
}

struct Gpus {
  std::vector<std::atomic<Stream*>> streams;  // Null until opened. A forked child reads them without the lock.
  GpuTurn opening;
};

// Counting starts the driver, so from here on a forked child can use no GPU, whether or not one has been opened.
Gpus& gpus() {
  static auto& all = *new Gpus{std::vector<std::atomic<Stream*>>(gpu_backend().count())};
  [[maybe_unused]] static const int kWatchesForks = pthread_atfork(nullptr, nullptr, [] {
    all.opening.mark_inherited();
    for (Stream* stream : all.streams) {
      if (stream != nullptr) stream->turn.mark_inherited();
    }
  });
  return all;
}

}  // namespace

bool has_gpu_backend() { return access(library_path().c_str(), F_OK) == 0; }

const GpuBackend& gpu_backend() {
  static const GpuBackend& backend = load();
  return backend;
}

int count_gpus() { return static_cast<int>(gpus().streams.size()); }

Stream& gpu_stream(int index) {
  const int count = count_gpus();
  require(index >= 0 && index < count, "there is no GPU {}: this process sees {}, numbered from 0", index, count);
  const std::lock_guard lock(gpus().opening);
  std::atomic<Stream*>& stream = gpus().streams[index];
  if (stream == nullptr) stream = gpu_backend().open(index);
  return *stream;
}

Names ops_without_gpu_kernels() {
  Names missing;
  for (const std::string& type : op_types()) {
    const OpDefinition& own = get_op(type);
    const OpDefinition* theirs = gpu_backend().find_op(type);
    if (!own.traits.host && (theirs == nullptr || theirs->kernels.size() != own.kernels.size()))
      missing.push_back(type);
  }
  return missing;
}

}  // namespace oarlock
