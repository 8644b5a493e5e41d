// A parameter server. It starts empty, and trainer 0 tells it what to hold.
#pragma once

#include "distributed/server_options.h"
#include "distributed/transport.h"

namespace oarlock {

class Server : public Service {
 public:
  explicit Server(const ServerOptions& options);
  ~Server() override;

  void handle(const Bytes& request, Respond respond) noexcept override;

  // Watches the trainers until all have finished. If the job fails, it tells them and throws PeerError. `interrupt` is
  // called often, with the number of trainers present, and may throw to end the job.
  void run(const std::function<void(int)>& interrupt = {});

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace oarlock
