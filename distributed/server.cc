#include "distributed/server.h"

#include <condition_variable>

#include "distributed/first_values.h"
#include "distributed/scheduler.h"

namespace oarlock {
namespace {

constexpr Seconds kTimeToTell{3};  // A failed server stays this long for trainers that have yet to ask.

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

}  // namespace oarlock
