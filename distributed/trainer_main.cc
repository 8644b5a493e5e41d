// The `trainer` program: a process of a job, with no Python.
#include <gflags/gflags.h>

#include <algorithm>

#include "distributed/flags.h"
#include "distributed/grpc_transport.h"
#include "distributed/hosting.h"
#include "distributed/log.h"
#include "distributed/trainer_role.h"

DEFINE_string(role, "", "What to be: pserver or trainer. Default: TRAINING_ROLE");
DEFINE_string(endpoint, "", "The HOST:PORT to listen on. Default: POD_IP and PADDLE_PORT");
DEFINE_string(
    servers, "",
    "Every server's HOST:PORT, joined by commas, or just their number. Default: PADDLE_PSERVERS_IP_PORT_LIST");
DEFINE_int32(trainers, 0, "The number of trainers. Default: PADDLE_TRAINERS_NUM");
DEFINE_string(load, "", "A saved folder, or a root of checkpoints, for a server to start from");

DEFINE_int32(trainer_id, -1, "This trainer's number, from 0. Default: PADDLE_TRAINER_ID");
DEFINE_string(main_program, "", "A file with the training program, optimizer ops included");
DEFINE_string(startup_program, "", "A file with its startup program");
DEFINE_string(mode, "sync", "sync, half_async, async or geo");
DEFINE_int64(geo_steps, 100, "In geo mode, the steps between exchanges");
DEFINE_string(slots, "", "The variables that each line of the files fills, in order, joined by commas");
DEFINE_string(pipe_command, "", "A shell command that turns a file into MultiSlot text");
DEFINE_int64(batch_size, 1000, "The samples in a step");
DEFINE_int32(threads, 1, "Hogwild threads");
DEFINE_int32(passes, 1, "Passes over the files");
DEFINE_string(fetch, "", "Variables whose means to print, joined by commas");
DEFINE_int64(print_period, 100, "The steps between those lines");
DEFINE_string(save, "", "A folder for trainer 0 to save the persistables in, at the end");

namespace oarlock {
namespace {

void print_help() {
  std::puts(
      "Usage: trainer --role=pserver --endpoint=HOST:PORT --servers=HOST:PORT,... --trainers=N [--load=DIR]\n"
      "       trainer --role=trainer --main-program=FILE --startup-program=FILE --slots=NAME,... [OPTIONS] FILES\n\n"
      "  Be one process of a job, with no Python.\n"
      "  A server ignores a trainer's flags and files, so one command line can serve for a whole job.\n\nOptions:");
  print_flags(__FILE__);
}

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

// With no servers, the trainer is a job of its own.
ClientOptions place_of_trainer() {
  ClientOptions options{.endpoints = split(flag_or_environment(FLAGS_servers, "PADDLE_PSERVERS_IP_PORT_LIST")),
                        .settings = ClusterSettings::from_environment()};
  if (options.endpoints.empty()) {
    require(FLAGS_trainers <= 1 && FLAGS_trainer_id <= 0 && environment_number("PADDLE_TRAINERS_NUM", 1, 1, 1e6) == 1,
            "several trainers need servers: give --servers or PADDLE_PSERVERS_IP_PORT_LIST");
    require(environment_text("PADDLE_PSERVERS").empty(),
            "only scripts read PADDLE_PSERVERS: give --servers or PADDLE_PSERVERS_IP_PORT_LIST, or unset it to train "
            "alone");
    return embedded_job(FLAGS_load);
  }
  require(FLAGS_load.empty(), "give --load to the servers, not to their trainers");
  for (const std::string& endpoint : options.endpoints) {
    require(endpoint.find(':') != std::string::npos, "a trainer needs each server's HOST:PORT, not '{}'", endpoint);
  }
  options.trainers = trainer_count();
  options.rank =
      FLAGS_trainer_id >= 0 ? FLAGS_trainer_id : static_cast<int>(environment_number("PADDLE_TRAINER_ID", -1, 0, 1e6));
  require(options.rank >= 0 && options.rank < options.trainers,
          "give this trainer's number, from 0 to {}, with --trainer-id or PADDLE_TRAINER_ID", options.trainers - 1);
  options.dialer = grpc_dialer(options.endpoints, Credentials::from_environment());
  return options;
}

void run_trainer(const Names& files) {
  require(!FLAGS_main_program.empty() && !FLAGS_startup_program.empty() && !FLAGS_slots.empty() && !files.empty(),
          "a trainer needs --main-program, --startup-program, --slots and some files");
  train({FLAGS_main_program, FLAGS_startup_program, mode_from_name(FLAGS_mode), FLAGS_geo_steps, split(FLAGS_slots),
         files, FLAGS_pipe_command, FLAGS_batch_size, FLAGS_threads, FLAGS_passes, split(FLAGS_fetch),
         FLAGS_print_period, FLAGS_save},
        place_of_trainer());
}

void run(const Names& files) {
  std::string role = flag_or_environment(FLAGS_role, "TRAINING_ROLE");
  std::ranges::transform(role, role.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (role == "trainer") return run_trainer(files);
  require(role == "pserver", "give --role=pserver or --role=trainer; --help lists the flags");
  run_server();
}

}  // namespace
}  // namespace oarlock

int main(int argc, char** argv) {
  if (!oarlock::parse_flags(argc, argv, OARLOCK_VERSION)) {
    oarlock::print_help();
    return 0;
  }
  try {
    oarlock::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    oarlock::log_line(error.what());
    return 1;
  }
}
