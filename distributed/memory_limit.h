// Keeps a server's share of the model within its memory, so that it says so instead of being killed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "framework/allowance.h"

namespace oarlock {

// For 0, most of what the machine or its container has.
size_t limit_or_default(size_t bytes);

struct ModelSize {
  size_t bytes = 0;
  int64_t table_rows = 0;  // Of hash tables.
};

class MemoryLimit {
 public:
  MemoryLimit(int server, size_t bytes) : server_(server), bytes_(limit_or_default(bytes)) {}

  // Throws unless a model of this size can be made or loaded.
  void require_fits(ModelSize size) const;
  // Throws unless the ops that give a variable its first value have room for their results.
  void require_scratch(double bytes, const std::string& variable) const;
  // Throws if the hash tables may grow no more. Dropped rows keep their memory, and leave room for as many new ones.
  void require_room(ModelSize size);
  // Runs the optimizer's ops. Throws before their temporary results, kept from update to update, outgrow their room.
  void run_update(ModelSize size, const std::function<void()>& update);

 private:
  int server_;
  size_t bytes_;
  Allowance temporaries_;
  std::optional<int64_t> most_rows_;  // While the limit is passed: the rows that passed it.
};

}  // namespace oarlock
