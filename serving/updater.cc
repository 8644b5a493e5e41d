#include "serving/updater.h"

#include <malloc.h>

#include <algorithm>

#include "distributed/log.h"
#include "serving/aliases.h"
#include "serving/table_delta.h"
#include "serving/update_checks.h"

namespace oarlock::serving {
namespace {

bool is_table(const Transfer& weight) { return weight.source.record.entry.meta.kind == VarKind::kResource; }

}  // namespace

// An offer whose files are open and whose weights have been found.
struct Updater::Candidate {
  explicit Candidate(const Offer& offer) : model(local_file_system(), offer.files) {
    const auto file = local_file_system().open(join_path(offer.files.folder, kServingConfigName));
    const std::string config = file ? read_all(*file) : "";
    aliases = read_aliases(*model.program, config);
    // Moving a committed save's files into place changes the stamp, and not the model.
    export_identity = offer.manifest.empty() ? offer.export_stamp : offer.files.folder + offer.manifest + config;
    if (offer.checkpoint.empty()) {
      weights = model.find_weights();
      return;
    }
    checkpoint = std::make_unique<SavedState>(local_file_system(), offer.checkpoint);
    const std::optional<Manifest>& manifest = checkpoint->manifest();
    if (!manifest || !manifest->checkpoint) fail<IoError>("{} has no checkpoint's manifest", offer.checkpoint);
    require(manifest->checkpoint->finite, "{} holds NaN or an infinity", offer.checkpoint);
    checkpoint_id = manifest->checkpoint->id;
    weights = inference::find_weights(*model.program, *checkpoint, "");
  }

  SavedState& saved() { return checkpoint ? *checkpoint : model.saved; }
  std::vector<Transfer> weights_that_are(bool tables) const {
    std::vector<Transfer> chosen = weights;
    std::erase_if(chosen, [&](const Transfer& weight) { return is_table(weight) != tables; });
    return chosen;
  }

  inference::OpenModel model;
  std::string export_identity;
  Aliases aliases;
  std::unique_ptr<SavedState> checkpoint;
  std::string checkpoint_id;
  std::vector<Transfer> weights;
};

Updater::Updater(ModelSource source, inference::ModelOptions options, size_t most_bytes)
    : source_(std::move(source)), options_(std::move(options)), most_bytes_(most_bytes) {
  const std::vector<Offer> offers = source_.look_back();
  tried_ = offers.front();
  for (const Offer& offer : offers) {
    try {
      Candidate candidate(offer);
      served_ = load_whole(candidate, &offer != &offers.back());
      return;
    } catch (const Error& error) {
      if (&offer == &offers.back()) throw;
      log_line(fmt::format("passing over {}: {}", offer.checkpoint.empty() ? offer.files.folder : offer.checkpoint,
                           error.what()));
    }
  }
}

std::string Updater::describe() const {
  const std::string& obstacle = served_.version->layout.obstacle();
  return fmt::format("version {} is {}{}", served_.version->number, served_.folder,
                     obstacle.empty() ? "" : "; requests are not batched, because " + obstacle);
}

void Updater::poll(ModelService& service) {
  try {
    const Offer offer = source_.look();
    // Files without a manifest may be half written, so they must first stand still from one look to the next.
    const bool settled = std::exchange(seen_, offer).export_stamp == offer.export_stamp || !offer.manifest.empty();
    if (!settled || (offer == tried_ && !served_.version->damaged)) return;
    tried_ = offer;
    last_problem_.clear();
    update(service, offer);
  } catch (const std::exception& error) {
    if (std::exchange(last_problem_, error.what()) == error.what()) return;
    ++service.metrics().failed_updates;
    log_line(fmt::format("an update is refused, and version {} serves on: {}", served_.version->number, error.what()));
  }
}

void Updater::update(ModelService& service, const Offer& offer) {
  Candidate candidate(offer);
  const bool same_export = candidate.export_identity == served_.export_identity && !served_.version->damaged;
  if (same_export && candidate.checkpoint_id == served_.checkpoint_id) return;
  require(candidate.checkpoint || served_.checkpoint_id.empty(), "{} holds no checkpoint any more",
          source_.checkpoints);
  const bool delta =
      same_export && TableDelta::leads_from(served_.checkpoint_id, candidate.saved(), candidate.weights_that_are(true));
  Served next = delta ? load_delta(service, candidate) : load_whole(candidate, true);
  if (!delta && offer.manifest.empty() && source_.look().export_stamp != offer.export_stamp)
    return;  // It was still being written.
  service.publish(next.version);
  served_ = std::move(next);
  ++service.metrics().updates;
  log_line(describe() + (delta ? ", by a delta" : ""));
  malloc_trim(0);  // Or the old model's memory would stay with the process.
}

Updater::Served Updater::load_whole(Candidate& candidate, bool has_alternative) const {
  require_room(inference::bytes_needed(candidate.weights));
  std::unique_ptr<Scope> weights = inference::load_weights(candidate.saved(), candidate.weights);
  if (has_alternative) require_no_nan(candidate.model.program->program, *weights);
  return make_served(candidate, std::move(weights));
}

Updater::Served Updater::load_delta(ModelService& service, Candidate& candidate) {
  const Scope& present = served_.version->model->weights();
  const std::vector<Transfer> tables = candidate.weights_that_are(true);
  const std::vector<Transfer> tensors = candidate.weights_that_are(false);
  const size_t growth = std::max(inference::bytes_needed(candidate.weights), served_.bytes) - served_.bytes;
  const size_t left = require_room(growth + inference::bytes_needed(tensors));
  TableDelta delta(served_.checkpoint_id, candidate.saved(), tables, present, left);
  std::unique_ptr<Scope> weights = inference::load_weights(candidate.saved(), tensors);
  require_no_nan(candidate.model.program->program, *weights);
  for (const Transfer& table : tables) weights->var(table.name).copy_from(*present.find(table.name));  // Shares it.
  Served next = make_served(candidate, std::move(weights));
  service.pause([&] {
    try {
      delta.apply();
    } catch (...) {
      served_.version->damaged = true;
      throw;
    }
    served_.version->successor = next.version;
  });
  return next;
}

Updater::Served Updater::make_served(Candidate& candidate, std::unique_ptr<Scope> weights) const {
  inference::ModelOptions options = options_;
  options.input_names = candidate.aliases.inputs;
  const auto model = std::make_shared<const inference::Model>(candidate.model.program, std::move(weights), options);
  const std::shared_ptr<Version> version(new Version{.model = model});
  Names names = candidate.aliases.outputs;
  if (served_.version) {
    require_replaces(*served_.version->model, *model);
    version->number = served_.version->number + 1;
    // Each export of one process numbers its outputs anew, and clients ask for them by name.
    if (names == inference::names_of(model->outputs())) names = inference::names_of(served_.version->outputs);
  }
  for (size_t i = 0; i < names.size(); ++i) version->outputs[i].name = names[i];
  return {version, candidate.saved().folder(), candidate.export_identity, candidate.checkpoint_id,
          inference::bytes_needed(candidate.weights)};
}

// Returns what is then left.
size_t Updater::require_room(size_t bytes) const {
  require(
      served_.bytes + bytes <= most_bytes_,
      "the weights need {} MiB, beside the {} MiB in use, and the memory limit is {} MiB (OARLOCK_SERVER_MEMORY_MB)",
      bytes >> 20, served_.bytes >> 20, most_bytes_ >> 20);
  return most_bytes_ - served_.bytes - bytes;
}

}  // namespace oarlock::serving
