// Where a server runs: on an address, or inside its only trainer.
#pragma once

#include "distributed/client_options.h"
#include "distributed/server_options.h"

namespace oarlock {

// Runs a server on an address until its job ends. After a first SIGTERM it lets its trainers save.
void serve(const std::string& endpoint, const ServerOptions& options, const std::function<void()>& interrupt = {});

// For the one trainer of a job whose server is inside its process.
ClientOptions embedded_job(const std::string& load_from);

// The metrics of a running server.
std::string server_status(const std::string& endpoint);

}  // namespace oarlock
