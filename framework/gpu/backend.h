// A GPU's back end is a shared library beside the module. It is loaded when a GPU is first asked for, so a process that
// asks for none needs no driver and may fork.
#pragma once

#include <string_view>

#include "framework/op_registry.h"

namespace oarlock {

class Stream;

// What the library's `oarlock_gpu_backend()` returns. Each function throws Error.
struct GpuBackend {
  int (*count)();
  Stream* (*open)(int index);
  // The library has a registry of its own, whose definitions list its kernels in the order of the CPU's.
  const OpDefinition* (*find_op)(std::string_view type);
};

bool has_gpu_backend();  // Loads nothing.
// These throw an Error that says what is missing.
const GpuBackend& gpu_backend();
int count_gpus();
Stream& gpu_stream(int index);

// The registered ops that are not marked `host`, and that the back end has no kernels for.
Names ops_without_gpu_kernels();

}  // namespace oarlock

extern "C" [[gnu::visibility("default")]] const oarlock::GpuBackend* oarlock_gpu_backend();
