// A program as a trainer runs it: a pull, the forward and backward ops, and a push in place of the optimizer's.
#pragma once

#include "distributed/job.h"
#include "distributed/name_set.h"

namespace oarlock {

// The variables that are used only by sparse lookups, whose ids are known before the first of them.
NameSet tables_pulled_by_id(const Block& block);

// `program` is the job's main program, or any that reads its variables, such as a clone for testing.
Program trainer_program(const Job& job, const Program& program);

// A startup program without the ops that make the job's variables, which come from the servers.
Program trainer_startup_program(const Job& job, const Program& startup);

}  // namespace oarlock
