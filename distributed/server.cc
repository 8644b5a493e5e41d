#include "distributed/server.h"

#include <malloc.h>

#include <condition_variable>
#include <csignal>

#include "distributed/first_values.h"
#include "distributed/grpc_transport.h"
#include "distributed/log.h"
#include "distributed/scheduler.h"

namespace oarlock {
namespace {

constexpr Seconds kTimeToTell{3};  // A failed server stays this long for trainers that have yet to ask.
constexpr Seconds kTimeAfterSigterm{60};
constexpr std::chrono::seconds kStatusPatience{10};

// Runs tasks one at a time, in order, on whichever thread finds it idle. The others do not wait, and stay free.
class Strand {
 public:
  void post(std::function<void()> task) {
    std::unique_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (std::exchange(busy_, true)) return;
    while (!tasks_.empty()) {
      const std::function<void()> next = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      next();
      lock.lock();
    }
    busy_ = false;
  }

 private:
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  bool busy_ = false;
};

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

class Server::State {
 public:
  explicit State(const ServerOptions& options)
      : options_(options),
        roster_(options, [this](std::optional<uint64_t> incarnation) { on_gone(incarnation); }),
        scheduler_(options, roster_, snapshot_, metrics_) {
    if (!options.load_from.empty()) check_loadable(options.load_from);
  }

  void handle(const Bytes& bytes, Respond respond) {
    metrics_.received_bytes += static_cast<int64_t>(bytes.size());
    respond = [this, inner = std::move(respond)](const Bytes& reply) {
      metrics_.sent_bytes += static_cast<int64_t>(reply.size());
      inner(reply);
    };
    Request request;
    const wire::Request& header = request.header;
    std::optional<Reply> reply;
    try {
      request.payload = decode(bytes, request.header);
      reply = answer_at_once(header);
    } catch (const std::exception& error) {
      reply = refusal(error.what(), true);
    }
    if (reply) {
      reply->header.set_sequence(header.sequence());
      return respond(encode(reply->header, {}));
    }
    if (!roster_.admit(header, std::move(respond))) return;
    // An update may be waiting for a snapshot's reader, so these two must not queue behind it.
    if (header.has_read()) return guard([&] { roster_.answer(header, read(header)); });
    if (header.has_release()) guard([&] { snapshot_.close(lane_of(header), header.release().complete()); });
    strand_.post(
        [this, request = std::move(request)]() mutable { guard([&] { scheduler_.submit(std::move(request)); }); });
  }

  void run(const std::function<void(int)>& interrupt) {
    std::optional<Clock::time_point> failed_at;
    for (Roster::View view = roster_.view(); view.finished < options_.trainers; view = roster_.view()) {
      if (!view.failure.empty()) {
        if (!failed_at) failed_at = Clock::now();
        require<PeerError>(!view.all_told && Clock::now() - *failed_at < kTimeToTell, "{}", view.failure);
      } else if (interrupt) {
        try {
          interrupt(view.present);
        } catch (...) {
          roster_.fail(fmt::format("server {} was stopped", view.index));
          throw;
        }
      }
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, std::min(options_.settings.heartbeat_period(), Seconds(0.2)));
      lock.unlock();
      roster_.watch();
    }
    roster_.fail("the job is over");
  }

 private:
  std::optional<Reply> answer_at_once(const wire::Request& header) {
    if (header.has_hello() || header.has_heartbeat() || header.has_abort() || header.has_leave()) {
      return roster_.greet(header);
    }
    if (!header.has_status()) return std::nullopt;
    const Roster::View view = roster_.view();
    Reply reply;
    reply.header.set_text(metrics_.text(view.present, view.finished));
    return reply;
  }

  Reply read(const wire::Request& header) {
    try {
      return snapshot_.read(header);
    } catch (const Error& error) {
      return refusal(error.what());
    }
  }

  // Past an error that nothing expected, the model cannot be trusted.
  template <class Work>
  void guard(const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      roster_.fail(fmt::format("server {} failed: {}", roster_.view().index, error.what()));
    }
  }

  void on_gone(std::optional<uint64_t> incarnation) {
    snapshot_.abandon(incarnation);
    if (incarnation) strand_.post([this, gone = *incarnation] { guard([&] { scheduler_.forget(gone); }); });
    changed_.notify_all();
  }

  ServerOptions options_;
  ServerMetrics metrics_;
  OpenSnapshot snapshot_;
  Roster roster_;
  Scheduler scheduler_;
  Strand strand_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

Server::Server(const ServerOptions& options) : state_(std::make_unique<State>(options)) {}
Server::~Server() = default;
void Server::handle(const Bytes& request, Respond respond) noexcept { state_->handle(request, std::move(respond)); }
void Server::run(const std::function<void(int)>& interrupt) { state_->run(interrupt); }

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
