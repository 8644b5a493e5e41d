// What a trainer's ops and its training loop ask of the parameter servers. Hogwild threads and replicas call it at
// once.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "framework/variable.h"

namespace oarlock {

class TableClient {
 public:
  struct Lookup {
    int table = 0;                 // Its place among the job's variables.
    std::span<const int64_t> ids;  // Distinct.
    std::byte* rows = nullptr;     // Receives a row for each id.
    bool testing = false;          // An id that a hash table lacks gives zeros.
  };
  // What each trainer gave to a collective call, by rank. Nothing for a trainer that has finished.
  using Gathered = std::vector<std::optional<std::string>>;

  virtual ~TableClient() = default;

  virtual int rank() const = 0;
  virtual int trainers() const = 0;
  // True if the trainers take each step together.
  virtual bool in_lockstep() const = 0;

  // Begins a step: fetches rows, and brings the trainer's copies of the dense parameters up to date.
  virtual void pull(int replica, std::span<const Lookup> lookups, bool training) = 0;
  // Ends a step, and returns once the servers have applied it.
  virtual void push(int replica, std::span<Variable* const> values) = 0;
  // While a replica holds its pushes, each returns at once, and travels in one message with the next pull. Ending
  // that sends the last one.
  virtual void hold_pushes(int replica, bool hold) = 0;

  // Where this replica will stand in its data once its held or next push is applied. The servers keep the last that
  // they applied.
  virtual void set_position(int replica, std::string position) = 0;
  // This trainer is out of data. In lockstep the others step on without it, and it waits for them.
  virtual void end_pass() = 0;

  // Collective calls: each returns once every trainer that has not finished has made it with the same tag. Steps go on
  // without those who wait. A trainer may send or receive 256 MiB in one call.
  virtual Gathered all_gather(const std::string& tag, const std::string& value) = 0;
  virtual Gathered all_to_all(const std::string& tag, const std::vector<std::string>& value_for_each) = 0;
};

}  // namespace oarlock
