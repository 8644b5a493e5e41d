// One set of weights as it is served.
#pragma once

#include <atomic>

#include "inference/model.h"
#include "serving/batch_layout.h"
#include "serving/request.h"

namespace oarlock::serving {

struct Version {
  int64_t number = 1;
  std::shared_ptr<const inference::Model> model;
  std::vector<Port> outputs{model->outputs().begin(), model->outputs().end()};  // Under the names that clients know.
  BatchLayout layout{*model->program()};

  // A delta changes the hash tables under a version, so requests that still wait for it run on the one that the delta
  // made. Set only while the batcher is paused.
  std::shared_ptr<const Version> successor;
  std::atomic<bool> damaged = false;  // A delta stopped halfway.
};

}  // namespace oarlock::serving
