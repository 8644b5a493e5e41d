// Runs a kernel's threads one by one, in shuffled order, and looks at every load and store that they make.
#pragma once

#include "tests/stand_in/launch.h"
#include "tests/stand_in/memory.h"

namespace oarlock::stand_in {

// The memory must be open. Returns null, or the mistake at which it stopped.
const char* run_watched(Memory& memory, const Kernel& kernel, int64_t count, const void* body);

}  // namespace oarlock::stand_in
