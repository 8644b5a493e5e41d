// Who is in the job, who is alive, and which of their requests are new. It never waits for the model, so heartbeats are
// answered during the longest update.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "distributed/message.h"
#include "distributed/server_options.h"
#include "distributed/transport.h"

namespace oarlock {

// Thread-safe.
class Roster {
 public:
  // `on_gone` is told the incarnation of a trainer that is lost, replaced or finished, or nothing when the job fails.
  Roster(const ServerOptions& options, std::function<void(std::optional<uint64_t>)> on_gone);

  // Answers a hello, a heartbeat, an abort or a leave.
  Reply greet(const wire::Request& request);
  // True if the request is new, and must be answered. Otherwise this takes care of `respond`.
  bool admit(const wire::Request& request, Respond respond);
  // Does nothing if the request is no longer awaited.
  void answer(const wire::Request& request, Reply reply);
  void finish(const wire::Request& request);

  // Fails the job, unless it has failed already. Every request, now or later, gets the reason.
  void fail(const std::string& reason);
  // Looks for silent trainers. Call it at least once in each heartbeat period.
  void watch();
  void allow_replacements();

  struct View {
    int index = 0;
    int servers = 0;
    int present = 0;
    int finished = 0;
    std::string failure;
    bool all_told = false;  // Of the failure.
  };
  View view() const;
  struct Arrival {
    int attempt = 0;
    bool replaces = false;
  };
  // Of the process that sent an admitted request, even if it has been replaced since.
  Arrival arrival(const wire::Request& request) const;

 private:
  struct Lane {
    int64_t sequence = 0;
    Respond respond;  // Set while the request is under way.
    Bytes reply;
  };
  struct Member {
    enum class State { kAbsent, kPresent, kFinished };
    State state = State::kAbsent;
    uint64_t incarnation = 0;
    Arrival arrival;
    bool told = false;
    Silence silence;
    std::map<int, Lane> lanes;
  };
  class Locked;

  // These need the lock. They leave what calls out in `later_`.
  Member& member(const wire::Request& request);
  void welcome(const wire::Request& request);
  void lose(int trainer, const std::string& reason);
  void fail_locked(const std::string& reason);
  void refuse(Respond respond, int64_t sequence, const std::string& reason, bool fatal);
  void refuse_all(Member& member, const std::string& reason);
  std::string awaited() const;

  ServerOptions options_;
  std::function<void(std::optional<uint64_t>)> on_gone_;
  mutable std::mutex mutex_;
  std::vector<Member> members_;
  std::map<uint64_t, Arrival> retired_;  // By incarnation.
  std::string failure_;
  bool replacing_ = false;
  std::vector<std::function<void()>> later_;
};

}  // namespace oarlock
