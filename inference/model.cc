#include "inference/model.h"

#include <unistd.h>

#include "inference/feed_check.h"
#include "inference/passes.h"
#include "inference/run_gate.h"

namespace oarlock::inference {
namespace {

// Puts the caller's tensors in a runner for a while, which copies nothing.
class Loan {
 public:
  Loan(Runner& runner, std::span<Tensor> feeds) : runner_(runner), feeds_(feeds) { exchange(); }
  ~Loan() { exchange(); }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

 private:
  void exchange() {
    for (size_t i = 0; i < feeds_.size(); ++i) std::swap(runner_.feed(i).dense(), feeds_[i]);
  }

  Runner& runner_;
  std::span<Tensor> feeds_;
};

}  // namespace

Model::Model(std::shared_ptr<const ModelProgram> program, std::unique_ptr<Scope> weights, const ModelOptions& options)
    : program_(std::move(program)), weights_(std::move(weights)), options_(options), feeds_(program_->inputs) {
  constexpr int kMostThreads = 1024;
  require(options.threads >= 1 && options.threads <= kMostThreads, "a prediction takes 1 to {} threads, not {}",
          kMostThreads, options.threads);
  for (size_t i = 0; i < options.input_names.size(); ++i) feeds_.at(i).name = options.input_names[i];
  if (options_.working_bytes == 0) options_.working_bytes = sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE);
  const RunPermit permit;
  const Names feeds = names_of(program_->inputs);
  const Names fetches = names_of(program_->outputs);
  Program rewritten = program_->program;
  if (options.optimize) optimize_for_inference(rewritten, *weights_, feeds, fetches);
  plan_ = compile(rewritten, feeds, fetches);
  idle_.push_back(take_worker());  // It says what the program needs and is not fed.
}

std::shared_ptr<Model> Model::load(FileSystem& fs, const ModelFiles& files, const ModelOptions& options) {
  OpenModel open(fs, files);
  return std::make_shared<Model>(open.program, load_weights(open.saved, open.find_weights()), options);
}

std::vector<Tensor> Model::feeds_from(std::vector<Value> values) const {
  values = in_order(inputs(), std::move(values));
  if (const std::optional<RawColumns>& columns = program_->columns) {
    std::vector<Tensor> made = columns->feeds_from(values);
    values.clear();
    for (Tensor& tensor : made) values.push_back({.tensor = std::move(tensor)});
  }
  std::vector<Tensor> feeds;
  feeds.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) feeds.push_back(checked_feed(feeds_[i], std::move(values[i])));
  return feeds;
}

std::unique_ptr<Model::Worker> Model::take_worker() const {
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    std::unique_ptr<Worker> worker = std::move(idle_.back());
    idle_.pop_back();
    return worker;
  }
  return std::make_unique<Worker>(
      Worker{Runner(plan_, *weights_, {.threads = options_.threads}), {static_cast<int64_t>(options_.working_bytes)}});
}

std::vector<Tensor> Model::run(std::span<Tensor> feeds) const {
  require(feeds.size() == program_->inputs.size(), "{} feeds came for {} inputs", feeds.size(),
          program_->inputs.size());
  const RunPermit permit;
  // After a failure the worker is dropped, and with it whatever memory the bad input made it take.
  std::unique_ptr<Worker> worker = take_worker();
  std::vector<Tensor> results(outputs().size());
  try {
    const Loan loan(worker->runner, feeds);
    {
      const ChargeBuffersTo charge(&worker->memory);
      worker->runner.run();
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Variable& result = worker->runner.fetch(i);
      require(result.kind() == VarKind::kTensor && result.initialized(), "the output '{}' is not a dense tensor",
              outputs()[i].name);
      results[i].copy_from(result.tensor());
    }
  } catch (const Error& error) {
    blame(feeds, error);
  }
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(worker));
  return results;
}

// The inputs that differ from their declarations are the likely cause. If none does, any may be.
void Model::blame(std::span<const Tensor> feeds, const Error& error) const {
  std::string suspects;
  std::string all;
  for (size_t i = 0; i < feeds.size(); ++i) {
    const Port& port = feeds_[i];
    const Meta& meta = feeds[i].meta();
    all += fmt::format("{}'{}' is {}", all.empty() ? "" : ", ", port.name, meta);
    if (compatible(meta.shape, port.meta.shape) && meta.lod_level >= port.meta.lod_level) continue;
    suspects += fmt::format("the input '{}' is {}, but the model takes {}; ", port.name, meta, port.meta);
  }
  if (!suspects.empty()) fail<BadInput>("{}{}", suspects, error.what());
  fail<BadInput>("the model cannot run on these inputs ({}): {}", all, error.what());
}

}  // namespace oarlock::inference
