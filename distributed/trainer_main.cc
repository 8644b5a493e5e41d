// The `trainer` program: a process of a job, with no Python.
#include <gflags/gflags.h>

#include <algorithm>
#include <cmath>

#include "distributed/log.h"
#include "distributed/server.h"

DEFINE_string(role, "", "What to be: pserver. Default: TRAINING_ROLE");
DEFINE_string(endpoint, "", "The HOST:PORT to listen on. Default: POD_IP and PADDLE_PORT");
DEFINE_string(
    servers, "",
    "Every server's HOST:PORT, joined by commas, or just their number. Default: PADDLE_PSERVERS_IP_PORT_LIST");
DEFINE_int32(trainers, 0, "The number of trainers. Default: PADDLE_TRAINERS_NUM");
DEFINE_string(load, "", "A saved folder, or a root of checkpoints, for a server to start from");

namespace oarlock {
namespace {

std::string flag_or_environment(const std::string& flag, const char* variable) {
  return flag.empty() ? environment_text(variable) : flag;
}

std::vector<std::string> split(const std::string& list) {
  std::vector<std::string> items;
  for (size_t first = 0; (first = list.find_first_not_of(", ", first)) != std::string::npos;) {
    const size_t last = list.find_first_of(", ", first);
    items.push_back(list.substr(first, last - first));
    first = last;
  }
  return items;
}

int trainer_count() {
  const int count =
      FLAGS_trainers != 0 ? FLAGS_trainers : static_cast<int>(environment_number("PADDLE_TRAINERS_NUM", 0, 1, 1e6));
  require(count != 0, "give the number of trainers, with --trainers or PADDLE_TRAINERS_NUM");
  return count;
}

std::string own_endpoint() {
  if (!FLAGS_endpoint.empty()) return FLAGS_endpoint;
  const std::string host = environment_text("POD_IP");
  const std::string port = environment_text("PADDLE_PORT");
  require(!host.empty() && !port.empty(), "give an address to listen on, with --endpoint or POD_IP and PADDLE_PORT");
  return host + ":" + port;
}

void run_server() {
  const std::string endpoint = own_endpoint();
  ServerOptions options{
      .trainers = trainer_count(), .load_from = FLAGS_load, .settings = ClusterSettings::from_environment()};
  const std::string servers = flag_or_environment(FLAGS_servers, "PADDLE_PSERVERS_IP_PORT_LIST");
  if (servers.find(':') != std::string::npos) {
    const std::vector<std::string> endpoints = split(servers);
    options.servers = static_cast<int>(endpoints.size());
    // Trainers may know a server by another name than the address that it listens on.
    const auto own = std::ranges::find(endpoints, endpoint);
    if (own != endpoints.end()) options.index = static_cast<int>(own - endpoints.begin());
  } else if (!servers.empty()) {
    require(
        servers.size() < 6 && servers.find_first_not_of("0123456789") == std::string::npos && std::stoi(servers) > 0,
        "the servers are given as '{}', which is neither a list of HOST:PORT nor a number", servers);
    options.servers = std::stoi(servers);
  }
  serve(endpoint, options);
}

void run(std::span<char*> arguments) {
  require(arguments.empty(), "unexpected argument '{}'; see --helpshort", arguments.empty() ? "" : arguments[0]);
  std::string role = flag_or_environment(FLAGS_role, "TRAINING_ROLE");
  std::ranges::transform(role, role.begin(), [](unsigned char letter) { return std::tolower(letter); });
  require(role == "pserver", "the role is '{}'; give --role=pserver", role);
  run_server();
}

}  // namespace
}  // namespace oarlock

int main(int argc, char** argv) {
  gflags::SetUsageMessage("--role=pserver --endpoint=HOST:PORT --servers=HOST:PORT,... --trainers=N [--load=DIR]");
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  try {
    oarlock::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    oarlock::log_line(error.what());
    return 1;
  }
}
