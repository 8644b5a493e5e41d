// The program behind `oarlock serve`.
#include <gflags/gflags.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>

#include "distributed/access.h"
#include "distributed/flags.h"
#include "distributed/log.h"
#include "distributed/memory_limit.h"
#include "framework/thread_pool.h"
#include "serving/listeners.h"
#include "serving/model_service.h"
#include "serving/updater.h"

DEFINE_int32(port, 0, "The port for HTTP. Required");
DEFINE_int32(grpc_port, 0, "A port for gRPC");
DEFINE_string(host, "127.0.0.1", "The address to listen on. Beyond loopback it needs a token or TLS");
DEFINE_string(name, "", "The model's name in routes. Default: the folder's");
DEFINE_string(model_file, "", "The program's file, if it is not __model__, model or *.pdmodel");
DEFINE_string(params_file, "", "A combined file of weights, if it is not __params__, params or *.pdiparams");

DEFINE_bool(watch, false, "Follow new exports in DIR, and new checkpoints");
DEFINE_string(checkpoints, "", "A CheckpointManager's root, whose newest checkpoint gives the weights");
DEFINE_double(watch_seconds, 1, "The time between two looks at the disk");

DEFINE_int32(workers, 0, "Runs of the model at one time. Default: the processors, up to 8, divided by --threads");
DEFINE_int32(threads, 1, "Threads for one run");
DEFINE_int32(max_batch, 256, "Samples in a batch of several requests; 1 turns batching off");
DEFINE_int32(max_queue, 256, "Requests that may wait for a worker; more get 429");
DEFINE_double(queue_seconds, 30, "How long a request may wait for a worker; then it gets 503");
DEFINE_int32(max_request_mb, 64, "The size of a request, in MiB; a larger one gets 413");
DEFINE_double(drain_seconds, 30, "How long requests may take to finish after SIGTERM");

namespace oarlock::serving {
namespace {

constexpr double kDay = 86400;

void print_help() {
  std::puts(
      "Usage: oarlock serve DIR --port PORT [OPTIONS]\n\n"
      "  Serve a saved model over the Open Inference Protocol (KServe v2) and Paddle Serving's HTTP route.\n"
      "  OARLOCK_JOB_TOKEN, OARLOCK_TLS_CERT, OARLOCK_TLS_KEY and OARLOCK_TLS_CA say who may call.\n\nOptions:");
  print_flags(__FILE__);
}

template <class T>
T in_range(const char* flag, T value, double least, double most) {
  require(value >= least && value <= most, "--{} must be from {} to {}, not {}", flag, least, most, value);
  return value;
}

std::string model_name(const std::string& folder) {
  std::filesystem::path path = std::filesystem::absolute(folder).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  std::string name = FLAGS_name.empty() ? path.filename().string() : FLAGS_name;
  const auto is_plain = [](unsigned char letter) { return letter >= ' ' && letter != '/'; };
  require(!name.empty() && std::ranges::all_of(name, is_plain),
          "{} cannot be part of a route; give another with --name", quoted_name(name));
  return name;
}

ListenerOptions listener_options(const char* flag, int port) {
  ListenerOptions options{.credentials = Credentials::from_environment()};
  const bool bare_ipv6 = FLAGS_host.find(':') != std::string::npos && !FLAGS_host.starts_with('[');
  const std::string endpoint =
      fmt::format("{}:{}", bare_ipv6 ? "[" + FLAGS_host + "]" : FLAGS_host, in_range(flag, port, 1, 65535));
  const ListeningAddress address = resolve_listening(endpoint);
  require(
      may_listen(address, options.credentials),
      "anyone who can reach {} could use the model. Set OARLOCK_JOB_TOKEN, or set up mutual TLS, or accept the risk "
      "with OARLOCK_ALLOW_INSECURE=1",
      endpoint);
  options.address = address.text;
  options.most_request_bytes = static_cast<size_t>(in_range("max-request-mb", FLAGS_max_request_mb, 1, 2047)) << 20;
  return options;
}

BatcherOptions batcher_options() {
  const int threads = in_range("threads", FLAGS_threads, 1, 1024);
  return {FLAGS_workers == 0 ? std::max(1, default_threads() / threads)
                             : in_range("workers", FLAGS_workers, 1, kMostConnections),
          in_range("max-batch", FLAGS_max_batch, 1, 1e6),
          static_cast<size_t>(in_range("max-queue", FLAGS_max_queue, 0, kMostConnections)),
          Seconds(in_range("queue-seconds", FLAGS_queue_seconds, 0.001, kDay))};
}

// Every thread leaves these to the first, which waits for them.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    for (const int signal : {SIGTERM, SIGINT}) sigaddset(&signals_, signal);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    std::signal(SIGPIPE, SIG_IGN);  // Neither a client nor the log's reader may end the server by leaving.
  }

  bool came_within(Seconds time) const {
    const auto nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
    const timespec limit{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
    return sigtimedwait(&signals_, nullptr, &limit) > 0;
  }

 private:
  sigset_t signals_{};
};

// The usual soft limit is too low for the connections and a model's files together.
void allow_more_files() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

// A large model takes minutes, and a signal must not wait for it.
Updater load(const std::string& folder, int workers, const StopSignals& signals) {
  const size_t memory = limit_or_default(ClusterSettings::from_environment().memory_limit);
  std::future<Updater> loading = std::async(std::launch::async, [&] {
    return Updater({{folder, FLAGS_model_file, FLAGS_params_file}, FLAGS_checkpoints},
                   {.threads = FLAGS_threads, .working_bytes = memory / workers}, memory);
  });
  while (loading.wait_for(Seconds(0.05)) != std::future_status::ready) {
    if (!signals.came_within(Seconds(0))) continue;
    log_line("stopped before the model was loaded");
    std::_Exit(0);
  }
  return loading.get();
}

// It does not wait for an update that is being loaded, or for a run that has outlasted the drain.
[[noreturn]] void drain_and_exit(std::span<const std::unique_ptr<Listener>> listeners, const StopSignals& signals) {
  const Clock::time_point start = Clock::now();
  std::vector<std::future<void>> drains;
  for (const auto& listener : listeners)
    drains.push_back(std::async(std::launch::async, [&listener] { listener->drain(); }));
  for (const std::future<void>& drain : drains) {
    while (drain.wait_for(Seconds(0)) != std::future_status::ready) {
      if (!signals.came_within(Seconds(0.01)) && Clock::now() - start < Seconds(FLAGS_drain_seconds)) continue;
      log_line("stopped before all requests were answered");
      std::_Exit(1);
    }
  }
  log_line("stopped");
  std::_Exit(0);
}

void serve(const Names& words) {
  require(words.size() == 1 && FLAGS_port != 0, "give one folder and a port: oarlock serve DIR --port PORT");
  const std::string name = model_name(words.front());
  const ListenerOptions http = listener_options("port", FLAGS_port);
  const ListenerOptions grpc =
      FLAGS_grpc_port == 0 ? ListenerOptions() : listener_options("grpc-port", FLAGS_grpc_port);
  const BatcherOptions batching = batcher_options();
  const Seconds period(in_range("watch-seconds", FLAGS_watch_seconds, 0.001, kDay));
  in_range("drain-seconds", FLAGS_drain_seconds, 1, kDay);
  require(FLAGS_checkpoints.empty() || std::filesystem::is_directory(FLAGS_checkpoints),
          "the folder '{}' does not exist", FLAGS_checkpoints);
  allow_more_files();

  const StopSignals signals;
  Updater updater = load(words.front(), batching.workers, signals);
  ModelService service(name, updater.version(), batching);
  std::vector<std::unique_ptr<Listener>> listeners;
  listeners.push_back(listen_http(service, http));
  if (FLAGS_grpc_port != 0) listeners.push_back(listen_grpc(service, grpc));
  log_line(updater.describe());
  log_line(fmt::format("serving '{}' on {}://{}{}", service.name(), http.credentials.uses_tls() ? "https" : "http",
                       http.address, FLAGS_grpc_port == 0 ? "" : ", and gRPC on " + grpc.address));
  if (FLAGS_watch) {
    std::thread([&] {
      for (; !service.is_draining(); std::this_thread::sleep_for(period)) updater.poll(service);
    }).detach();
  }
  while (!signals.came_within(Seconds(kDay))) {
  }
  service.begin_draining();
  log_line("draining");
  drain_and_exit(listeners, signals);
}

}  // namespace
}  // namespace oarlock::serving

int main(int argc, char** argv) {
  if (!oarlock::parse_flags(argc, argv, oarlock::serving::server_version())) {
    oarlock::serving::print_help();
    return 0;
  }
  try {
    oarlock::serving::serve({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    oarlock::log_line(error.what());
  }
  return 1;
}
