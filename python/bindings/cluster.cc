// A trainer's client and a server, for oarlock.fleet.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <cstdlib>

#include "distributed/client.h"
#include "distributed/grpc_transport.h"
#include "distributed/hosting.h"
#include "distributed/log.h"
#include "distributed/partition.h"
#include "distributed/remote_table.h"
#include "distributed/trainer_program.h"
#include "python/bindings/bytes.h"
#include "python/bindings/module.h"
#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

using namespace nb::literals;

// Many scripts just end, so the exit status, which Python's own exit handlers cannot see, tells the servers how it
// went.
void end_with_process(int status, void* held) {
  Client& client = **static_cast<std::shared_ptr<Client>*>(held);
  if (client.is_forked()) return;
  try {
    status == 0 ? client.finish() : client.leave(fmt::format("exited with status {}", status));
  } catch (const std::exception& error) {
    log_line(error.what());
    client.leave("could not finish");
    std::fflush(nullptr);
    _exit(1);
  }
}

std::shared_ptr<Client> connect(int rank, int trainers, const Names& endpoints) {
  auto client = std::make_shared<Client>(ClientOptions{rank, trainers, endpoints,
                                                       grpc_dialer(endpoints, Credentials::from_environment()),
                                                       ClusterSettings::from_environment(), check_signals});
  on_exit(end_with_process, new std::shared_ptr(client));
  return client;
}

std::shared_ptr<Client> embed(const std::string& load_from) {
  ClientOptions options = embedded_job(load_from);
  options.interrupt = check_signals;
  return std::make_shared<Client>(std::move(options));
}

nb::list to_list(const TableClient::Gathered& gathered) {
  nb::list values;
  for (const std::optional<std::string>& value : gathered)
    values.append(value ? nb::object(to_bytes(*value)) : nb::none());
  return values;
}

nb::dict to_dict(const Positions& positions) {
  nb::dict by_rank;
  for (const auto& [rank, threads] : positions) {
    nb::dict by_replica;
    for (const auto& [replica, position] : threads) by_replica[nb::int_(replica)] = to_bytes(position);
    by_rank[nb::int_(rank)] = by_replica;
  }
  return by_rank;
}

Tensor read_whole(Client& client, const std::string& name) {
  const std::unique_ptr<Snapshot> snapshot = client.holder().snapshot({name}, SnapshotKind::kWhole);
  const Meta& meta = snapshot->entries().front().meta;
  require(meta.kind == VarKind::kTensor, "{} is {}, not a dense tensor", name, meta);
  Tensor tensor(meta.dtype, meta.shape);
  std::byte* out = tensor.mutable_bytes().data();
  for (auto piece = snapshot->next(0); !piece.empty(); piece = snapshot->next(0))
    out = std::copy_n(piece.data(), piece.size(), out);
  return tensor;
}

void write_whole(Client& client, const std::string& name, const Tensor& tensor) {
  const std::unique_ptr<Restore> restore = client.holder().restore({{name, tensor.meta().without_lod()}});
  restore->write(0, 0, tensor.bytes());
  restore->finish();
}

void bind_table_client(nb::module_& module) {
  nb::class_<TableClient>(module, "TableClient")
      .def_prop_ro("rank", &TableClient::rank)
      .def_prop_ro("trainers", &TableClient::trainers)
      .def_prop_ro("in_lockstep", &TableClient::in_lockstep)
      .def("end_pass", &TableClient::end_pass, WhileUnlocked())
      .def("all_gather", [](TableClient& client, const std::string& tag, const nb::bytes& value) {
        return to_list(without_gil([&, text = string_of(value)] { return client.all_gather(tag, text); }));
      });
}

void bind_client(nb::module_& module) {
  nb::class_<Client, TableClient>(module, "Client")
      .def_static("connect", &connect)
      .def_static("embed", &embed)
      .def("join", &Client::join, WhileUnlocked())
      .def(
          "start",
          [](Client& client, const Program& main, const Program& startup, const std::string& mode, int64_t geo_steps,
             Scope& scope) { return client.start(main, startup, mode_from_name(mode), geo_steps, scope); },
          WhileUnlocked(), nb::keep_alive<1, 6>())
      .def("trainer_program", [](Client& client, const Program& main) { return trainer_program(client.job(), main); })
      .def("startup_program",
           [](Client& client, const Program& startup) { return trainer_startup_program(client.job(), startup); })
      .def_prop_ro("replaces_trainer", &Client::rejoined)
      .def_prop_ro("joint_calls", &Client::joint_calls)
      .def("holder", &Client::holder, nb::rv_policy::reference_internal)
      .def("hash_table", &Client::hash_table, nb::keep_alive<0, 1>())
      .def("read", &read_whole, WhileUnlocked())
      .def("write", &write_whole, WhileUnlocked())
      .def("positions", [](Client& client) { return to_dict(without_gil([&] { return client.positions(); })); })
      .def("cut_positions", [](Client& client) { return to_dict(client.cut_positions()); })
      .def("report_passes", &Client::report_passes, WhileUnlocked())
      .def("catch_up", &Client::catch_up, WhileUnlocked())
      .def("finish", &Client::finish, WhileUnlocked());
}

}  // namespace

void bind_cluster(nb::module_& module) {
  bind_table_client(module);
  bind_client(module);
  module.def("check_partition", [](const Program& main, const Program& startup, const std::string& mode, int servers) {
    partition(main, startup, mode_from_name(mode), servers);
  });
  module.def(
      "serve",
      [](const Names& endpoints, int index, int trainers, const std::string& load_from) {
        const ServerOptions options{trainers, index, static_cast<int>(endpoints.size()), load_from,
                                    ClusterSettings::from_environment()};
        serve(endpoints.at(static_cast<size_t>(index)), options, check_signals);
      },
      WhileUnlocked());
  module.def("server_status", &server_status, WhileUnlocked());
}

}  // namespace oarlock::python
