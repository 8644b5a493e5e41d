// The payload of a push: cut up by a trainer, checked and summed by a server.
#pragma once

#include "distributed/job.h"
#include "distributed/message.h"
#include "framework/variable.h"

namespace oarlock {

// A request for each server. Throws if a gradient is not finite, so that it never reaches shared state.
std::vector<Request> cut_push(const Job& job, std::span<Variable* const> values);

// Throws unless the push is one that `join_pushes` can take, and is finite.
void check_push(const Job& job, int server, const Request& push);

// Fills `values`, one for each pushed value that the server has a part of, with the pushes' mean, summed in order.
void join_pushes(const Job& job, int server, std::span<const Request* const> pushes, std::span<Variable* const> values);

}  // namespace oarlock
