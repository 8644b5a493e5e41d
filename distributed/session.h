// A trainer's membership of a job: it joins, sends heartbeats, and knows when the job has failed.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "distributed/client_options.h"
#include "distributed/link.h"

namespace oarlock {

inline constexpr std::chrono::milliseconds kPollTime{50};  // How soon a wait notices a failure or an interrupt.

// Thread-safe.
class Session {
 public:
  explicit Session(ClientOptions options);
  ~Session();

  const ClientOptions& options() const { return options_; }
  int servers() const { return static_cast<int>(options_.endpoints.size()); }
  std::string name_of(int server) const;
  // One for each server, on a lane of their own.
  std::vector<Link> make_links();

  // Waits until every server has taken this trainer.
  void join();
  // Throws if the job has failed or this trainer has left it, and in a forked child.
  void check() const;
  bool is_forked() const;
  // Fails the whole job, and throws.
  [[noreturn]] void abort(const std::string& reason);
  // A server may end as soon as it has heard that this trainer is done, so from now on heartbeats judge only silence.
  void expect_ending() { finishing_ = true; }
  // Ends the heartbeats. With a reason, such as "exited with status 1", it tells the servers that this trainer failed.
  void leave(const std::string& reason = {});
  // Who the servers are waiting for.
  std::string awaited() const;

  std::atomic<int64_t> joint_calls = 0;  // See Client.

 private:
  struct Peer {
    bool joined = false;
    bool dead = false;
    Silence silence;
    Clock::time_point due;
  };

  void beat();
  void beat_once(std::vector<Link>& links, std::vector<Peer>& peers);
  void send_farewell(std::vector<Link>& links, const std::vector<Peer>& peers);
  Request greeting(int server, bool joined) const;
  // The first call wins.
  void end(const std::string& reason, wire::Request farewell);

  const ClientOptions options_;
  const pid_t process_;
  const uint64_t incarnation_;
  std::atomic<int> lanes_ = 0;
  std::atomic<bool> finishing_ = false;
  std::atomic<bool> ended_ = false;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  int joined_ = 0;
  std::string ending_;
  wire::Request farewell_;
  std::string awaited_;
  std::mutex thread_mutex_;
  std::thread thread_;
};

}  // namespace oarlock
