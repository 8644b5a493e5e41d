#pragma once

#include <vector>

#include "distributed/settings.h"
#include "distributed/transport.h"

namespace oarlock {

struct ClientOptions {
  int rank = 0;
  int trainers = 1;
  std::vector<std::string> endpoints;  // One for each server. They only name it in errors: the dialer reaches it.
  Dialer dialer;
  ClusterSettings settings;
  std::function<void()> interrupt;  // Called during long waits, which it may end by throwing.
};

}  // namespace oarlock
