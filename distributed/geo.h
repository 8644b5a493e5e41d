// Geo mode: each trainer trains a whole copy of the model, and now and then trades its changes for the others'.
#pragma once

#include <deque>

#include "distributed/job.h"
#include "framework/scope.h"

namespace oarlock {

// What the servers run: each parameter less a pushed difference.
Block geo_update(const Block& main);
// The parameter whose difference this is.
std::string geo_parameter(const PushedValue& difference);

// The parameters as a trainer last had them from the servers.
class GeoBase {
 public:
  GeoBase(const Job& job, int trainers);

  // This trainer's share of how far its parameters have moved from the base, which then moves there too.
  std::vector<Variable*> take_differences(Scope& scope);
  // Sets bytes of a parameter. With `keep_progress`, what other threads have trained since the last push is kept on
  // top.
  void receive(const JobVariable& variable, size_t offset, std::span<const std::byte> bytes, bool keep_progress,
               Tensor& local);

 private:
  const Job& job_;
  int trainers_;
  std::map<std::string, Tensor> bases_;
  std::deque<Variable> differences_;
};

}  // namespace oarlock
