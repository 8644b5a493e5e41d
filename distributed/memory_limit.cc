#include "distributed/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "framework/error.h"

namespace oarlock {
namespace {

size_t memory_of_machine() {
  size_t bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (size_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace

// The fifth that is left is for a save, which sets rows aside, for messages and for temporary results.
size_t limit_or_default(size_t bytes) { return bytes != 0 ? bytes : memory_of_machine() / 5 * 4; }

void MemoryLimit::require_fits(ModelSize size) const {
  require(size.bytes <= bytes_,
          "server {}'s share of the model is at least {} MiB, but its memory limit is {} MiB "
          "(OARLOCK_SERVER_MEMORY_MB); use more servers",
          server_, size.bytes >> 20, bytes_ >> 20);
}

void MemoryLimit::require_scratch(double bytes, const std::string& variable) const {
  require(bytes <= static_cast<double>(bytes_),
          "the startup program needs {:.0f} MiB to make {}, but server {}'s memory limit is {} MiB "
          "(OARLOCK_SERVER_MEMORY_MB); a constant, uniform or normal initializer needs none",
          bytes / (1 << 20), variable, server_, bytes_ >> 20);
}

void MemoryLimit::require_room(ModelSize size) {
  if (size.bytes <= bytes_) return most_rows_.reset();
  if (!most_rows_) most_rows_ = size.table_rows;
  require(
      size.table_rows < *most_rows_,
      "its memory limit of {} MiB (OARLOCK_SERVER_MEMORY_MB) is reached, with {} rows in hash tables. The model "
      "is whole and can be saved. To train on, call fleet.shrink; or set max_rows or ttl_steps, or use more servers",
      bytes_ >> 20, size.table_rows);
}

void MemoryLimit::run_update(ModelSize size, const std::function<void()>& update) {
  // The eighth lets a server whose hash tables have filled the limit go on.
  temporaries_.limit = static_cast<int64_t>(bytes_ - std::min(size.bytes, bytes_) + bytes_ / 8);
  try {
    const ChargeBuffersTo charge(&temporaries_);
    update();
  } catch (AllowanceError& error) {
    error.add_context(fmt::format(
        "The optimizer's temporary results do not fit beside the model in server {}'s memory limit of {} MiB "
        "(OARLOCK_SERVER_MEMORY_MB).",
        server_, bytes_ >> 20));
    throw;
  }
}

}  // namespace oarlock
