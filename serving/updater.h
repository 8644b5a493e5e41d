// Loads a server's first model, and then each update of it.
#pragma once

#include "serving/model_service.h"
#include "serving/model_source.h"

namespace oarlock::serving {

class Updater {
 public:
  // Throws if no model can be loaded. `most_bytes` bounds the weights of the old and the new model together.
  Updater(ModelSource source, inference::ModelOptions options, size_t most_bytes);

  std::shared_ptr<const Version> version() const { return served_.version; }
  std::string describe() const;  // What is served, for the log.

  // Looks at the disk once, and puts what is new into service. An update that fails is logged, and changes nothing.
  // It is tried again when its files change.
  void poll(ModelService& service);

 private:
  struct Served {
    std::shared_ptr<Version> version;
    std::string folder;  // Of the weights.
    std::string export_identity;
    std::string checkpoint_id;
    size_t bytes = 0;
  };
  struct Candidate;

  void update(ModelService& service, const Offer& offer);
  Served load_whole(Candidate& candidate, bool has_alternative) const;
  Served load_delta(ModelService& service, Candidate& candidate);
  Served make_served(Candidate& candidate, std::unique_ptr<Scope> weights) const;
  size_t require_room(size_t bytes) const;

  ModelSource source_;
  inference::ModelOptions options_;
  size_t most_bytes_;
  Served served_;
  Offer tried_;
  Offer seen_;
  std::string last_problem_;
};

}  // namespace oarlock::serving
