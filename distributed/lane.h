// How a trainer's threads call the servers, and wait for them.
#pragma once

#include "distributed/session.h"

namespace oarlock {

// Requests to all the servers, under way together. For one thread at a time.
class Lane {
 public:
  explicit Lane(Session& session) : session_(session), links_(session.make_links()), replies_(links_.size()) {}

  // Gives up any request to that server that is under way.
  void send(int server, Request request);
  bool is_waiting(int server) const { return links_[server].is_waiting() || replies_[server].has_value(); }
  // Throws PeerError if the server refuses, or the job fails.
  Reply receive(int server);
  // Sends one request to each server, and waits for all of them, even if one refuses.
  std::vector<Reply> exchange(std::vector<Request> requests);
  std::vector<Reply> broadcast(const Request& request);
  // An exchange that changes the model. It gets the number by which the servers agree on a cut.
  std::vector<Reply> change(std::vector<Request> requests);
  // Waits out the requests that an interrupt left under way.
  void settle();
  void hang_up();

 private:
  Reply wait(int server);
  void accept(int server, const Reply& reply) const;

  Session& session_;
  std::vector<Link> links_;
  std::vector<std::optional<Reply>> replies_;
  int64_t changes_ = 0;
};

// Lends out lanes, and keeps their connections for the next borrower.
class LanePool {
 public:
  explicit LanePool(Session& session) : session_(session) {}
  // The pool must outlive the loan.
  std::shared_ptr<Lane> borrow();
  void hang_up();

 private:
  Session& session_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> idle_;
};

}  // namespace oarlock
