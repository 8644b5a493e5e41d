// The payload of a push: cut up by a trainer, checked and summed by a server.
#pragma once

#include "distributed/job.h"
#include "distributed/message.h"
#include "framework/variable.h"

namespace oarlock {

// Some ids, sorted out by server. Each server's keep their order.
struct Routes {
  Routes(const Layout& layout, int64_t height, int servers, std::span<const int64_t> ids, const std::string& table);

  struct Route {
    std::vector<int32_t> places;  // Among the ids.
    std::vector<int64_t> rows;    // In the server's part.
  };
  std::vector<Route> by_server;
};

// A request for each server. Throws if a gradient is not finite, so that it never reaches shared state.
std::vector<Request> cut_push(const Job& job, std::span<Variable* const> values);

// Throws unless the push is one that `join_pushes` can take.
void check_push(const Job& job, int server, const Request& push);

// Fills `values`, one for each pushed value that the server has a part of, with the pushes' mean, summed in order.
void join_pushes(const Job& job, int server, std::span<const Request* const> pushes, std::span<Variable* const> values);

}  // namespace oarlock
