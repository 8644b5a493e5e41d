// A trainer with no Python: it runs a saved training program on MultiSlot files.
#pragma once

#include "distributed/client_options.h"
#include "distributed/job.h"

namespace oarlock {

struct TrainingTask {
  std::string main_program;  // Files of serialized programs. The main one has its optimizer ops.
  std::string startup_program;
  Mode mode = Mode::kSync;
  int64_t geo_steps = 100;
  Names slots;  // The variables that each line fills, in order.
  Names files;  // Of all the trainers, who take them in turn.
  std::string pipe_command;
  int64_t batch_size = 1000;
  int threads = 1;
  int passes = 1;
  Names fetches;
  int64_t print_period = 100;
  std::string save_to;  // Trainer 0 saves the persistables there at the end.
};

void train(const TrainingTask& task, ClientOptions options);

}  // namespace oarlock
