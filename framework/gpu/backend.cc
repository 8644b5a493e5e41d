#include "framework/gpu/backend.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <mutex>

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

}  // namespace

bool has_gpu_backend() { return access(library_path().c_str(), F_OK) == 0; }

const GpuBackend& gpu_backend() {
  static const GpuBackend& backend = load();
  return backend;
}

Stream& gpu_stream(int index) {
  static std::mutex mutex;
  static auto& streams = *new std::map<int, Stream*>;
  [[maybe_unused]] static const int kWatchesForks = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                                                                   [] {
                                                                     for (const auto& [number, stream] : streams)
                                                                       stream->turn.mark_inherited();
                                                                     mutex.unlock();
                                                                   });
  const std::lock_guard lock(mutex);
  for (const auto& [number, stream] : streams) stream->turn.require_own();
  if (const auto found = streams.find(index); found != streams.end()) return *found->second;
  const int count = gpu_backend().count();
  require(index >= 0 && index < count, "there is no GPU {}: this process sees {}, numbered from 0", index, count);
  return *streams.emplace(index, gpu_backend().open(index)).first->second;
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
