#include "distributed/hosting.h"

#include <malloc.h>

#include <atomic>
#include <csignal>

#include "distributed/grpc_transport.h"
#include "distributed/log.h"
#include "distributed/message.h"
#include "distributed/server.h"

namespace oarlock {
namespace {

constexpr Seconds kTimeAfterSigterm{60};
constexpr std::chrono::seconds kStatusPatience{10};

class SigtermCounter {
 public:
  SigtermCounter() {
    count_ = 0;
    struct sigaction action {};
    action.sa_handler = [](int) { ++count_; };
    action.sa_flags = SA_RESTART;
    sigaction(SIGTERM, &action, &earlier_);
  }
  ~SigtermCounter() { sigaction(SIGTERM, &earlier_, nullptr); }
  static int count() { return count_; }

 private:
  static inline std::atomic<int> count_ = 0;
  struct sigaction earlier_ {};
};

// Otherwise glibc gives each step's messages back to the system, and the next step faults their pages in again.
void keep_freed_messages() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
}

}  // namespace

void serve(const std::string& endpoint, const ServerOptions& options, const std::function<void()>& interrupt) {
  keep_freed_messages();
  Server server(options);
  const SigtermCounter sigterms;
  const GrpcListener listener(endpoint, Credentials::from_environment(), server);
  log_line(fmt::format("listening on {}", endpoint));
  std::optional<Clock::time_point> asked_at;
  server.run([&](int present) {
    if (interrupt) interrupt();
    if (SigtermCounter::count() == 0) return;
    if (!asked_at) {
      asked_at = Clock::now();
      if (present > 0) log_line("got SIGTERM; serving until the trainers have gone, so that they can save");
    }
    require(present > 0 && SigtermCounter::count() == 1 && Clock::now() - *asked_at < kTimeAfterSigterm,
            "stopped by SIGTERM");
  });
}

ClientOptions embedded_job(const std::string& load_from) {
  const ClusterSettings settings = ClusterSettings::from_environment();
  const auto server = std::make_shared<Server>(ServerOptions{.load_from = load_from, .settings = settings});
  return {0, 1, {"in this process"}, [server](int) { return connect_directly(server); }, settings};
}

std::string server_status(const std::string& endpoint) {
  const std::unique_ptr<Connection> connection = grpc_dialer({endpoint}, Credentials::from_environment())(0);
  wire::Request request;
  request.mutable_status();
  connection->send(encode(request, {}));
  try {
    const std::optional<Bytes> bytes = connection->receive(kStatusPatience);
    if (!bytes) fail<PeerError>("no answer came in {} s", kStatusPatience.count());
    wire::Reply reply;
    decode(*bytes, reply);
    require<PeerError>(reply.error().empty(), "{}", reply.error());
    return reply.text();
  } catch (const PeerError& error) {
    fail<PeerError>("cannot get the status of {}: {}", endpoint, error.what());
  }
}

}  // namespace oarlock
