// A trainer's copies of the variables that it reads whole, kept in its scope.
#pragma once

#include <mutex>
#include <optional>

#include "distributed/geo.h"
#include "distributed/message.h"

namespace oarlock {

// Thread-safe. Like any Hogwild update, a refresh may change a parameter while other threads read it.
class Mirrors {
 public:
  Mirrors(const Job& job, int trainers, Scope& scope);

  // Asks that the reply bring the copies up to date.
  void ask(int server, Request& request);
  // Reads the end of such a reply.
  void receive(int server, const Reply& reply, BytesReader& reader);
  // Of the oldest part.
  int64_t generation();
  // In geo mode, what to push. Valid until the next call.
  std::vector<Variable*> take_differences();

 private:
  void receive_whole(const JobVariable& variable, int server, Mirror occasion, BytesReader& reader);
  void receive_rows(const JobVariable& variable, int server, BytesReader& reader);

  const Job& job_;
  Scope& scope_;
  std::mutex mutex_;
  std::vector<wire::Stamp> stamps_;
  std::optional<GeoBase> geo_;
  std::vector<std::byte> spare_;
};

}  // namespace oarlock
