// Decides when each request may be served. Requests wait in one list, and every arrival or departure lets those go on
// that now can. No thread ever blocks here.
#pragma once

#include <list>

#include "distributed/metrics.h"
#include "distributed/roster.h"
#include "distributed/turn.h"

namespace oarlock {

// For one thread at a time. An exception from it ends the job.
class Scheduler {
 public:
  Scheduler(const ServerOptions& options, Roster& roster, OpenSnapshot& snapshot, ServerMetrics& metrics);

  void submit(Request request);
  // A trainer is lost, replaced or finished.
  void forget(uint64_t incarnation);

 private:
  using Place = std::list<Request>::iterator;

  void advance();
  bool serve_one();
  // Nothing if the request must wait. Throws to refuse it.
  std::optional<Reply> serve(const Request& request);
  std::optional<Reply> start(const wire::Request& request);
  Reply pull(const Request& request);
  std::optional<Reply> edit(const Request& request);
  void release(const wire::Request& request);
  Reply note_passes(const wire::Request& request);
  void add_positions(Reply& reply) const;

  bool apply_one_push();
  bool is_too_far_ahead(const wire::Request& push) const;
  // Takes a step, or ends a collective call, if every trainer that has not finished is waiting.
  bool meet();
  void step(const std::vector<Place>& pushes);
  void gather(const std::vector<Place>& calls);
  void answer(Place place, Reply reply);
  void define(const wire::Start& start);
  void measure();

  const ServerOptions options_;
  Roster& roster_;
  OpenSnapshot& snapshot_;
  ServerMetrics& metrics_;
  std::unique_ptr<Shard> shard_;
  std::unique_ptr<Turn> turn_;
  uint64_t digest_ = 0;
  int64_t max_staleness_ = 0;

  std::list<Request> waiting_;
  std::vector<bool> finished_;
  std::vector<int64_t> passes_ended_;
  std::set<uint64_t> gone_;
  Marks marks_;
  std::map<LaneKey, int64_t> began_at_;  // The version at which each unfinished async step pulled.
  std::map<std::pair<int, int>, wire::Position> positions_;
};

}  // namespace oarlock
