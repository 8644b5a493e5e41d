// The partitioning pass. Trainers and servers each derive the job from the same two programs.
#pragma once

#include "distributed/job.h"

namespace oarlock {

Job partition(const Program& main, const Program& startup, Mode mode, int servers);

}  // namespace oarlock
