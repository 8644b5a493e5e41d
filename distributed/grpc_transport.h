// The transport between processes: one long-lived gRPC stream for each connection.
#pragma once

#include <string>
#include <vector>

#include "distributed/settings.h"
#include "distributed/transport.h"

namespace grpc {
class ServerCredentials;
}

namespace oarlock {

// Call it before any other use of gRPC. Throws in a child that was forked after it started, where gRPC would hang.
void start_grpc();
std::shared_ptr<grpc::ServerCredentials> grpc_server_credentials(const Credentials& credentials);

Dialer grpc_dialer(std::vector<std::string> endpoints, Credentials credentials);

// Serves until it is destroyed. By then the service must have answered every request, and must answer new ones at once.
class GrpcListener {
 public:
  // Throws if the address is taken, or if it is beyond loopback and the credentials leave it open.
  GrpcListener(const std::string& endpoint, const Credentials& credentials, Service& service);
  ~GrpcListener();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace oarlock
