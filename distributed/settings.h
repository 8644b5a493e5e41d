// What the environment says about a job. docs/clusters.md lists the variables.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace oarlock {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Credentials {
  std::string token;
  // PEM text. Either all three are set, or none.
  std::string certificate;
  std::string key;
  std::string authority;
  bool allow_insecure = false;

  bool uses_tls() const { return !certificate.empty(); }
  static Credentials from_environment();
};

struct ClusterSettings {
  std::string job_id;
  Seconds peer_timeout{30};    // A dead or frozen peer is named within this time.
  Seconds start_timeout{600};  // For a peer to appear.
  Seconds wait_timeout{3600};  // For a peer that is alive to do its part.
  bool replace_trainers = false;
  int attempt = 0;
  int64_t max_staleness = 256;
  size_t memory_limit = 0;  // Of a server, in bytes. With 0, most of what the machine or its container has.

  Seconds heartbeat_period() const { return std::min(peer_timeout / 20, Seconds(1)); }
  // Leaves time to tell the others.
  Seconds silence_limit() const { return peer_timeout * 0.8; }
  static ClusterSettings from_environment();
};

// The time for which a peer has not been heard. Time for which this process itself stood still does not count.
class Silence {
 public:
  void reset() { *this = {}; }
  // Call it at least once in each `period`.
  Seconds measure(Seconds period) {
    const Clock::time_point now = Clock::now();
    total_ += std::min<Seconds>(now - last_, 2 * period);
    last_ = now;
    return total_;
  }

 private:
  Clock::time_point last_ = Clock::now();
  Seconds total_{0};
};

// Empty if it is not set.
std::string environment_text(const char* name);
// Throws, naming the variable, unless it is unset or a number in [least, most].
double environment_number(const char* name, double fallback, double least, double most);

}  // namespace oarlock
