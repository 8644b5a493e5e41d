#pragma once

#include <optional>

#include "distributed/settings.h"

namespace oarlock {

struct ServerOptions {
  int trainers = 1;
  // This server's place in the job. What is not given is taken from the first trainer.
  std::optional<int> index;
  std::optional<int> servers;
  std::string load_from;
  ClusterSettings settings;
};

}  // namespace oarlock
