#include "distributed/trainer_role.h"

#include "distributed/client.h"
#include "distributed/trainer_program.h"
#include "distributed/training_loop.h"
#include "io/batch_writer.h"
#include "io/checkpoint_root.h"
#include "io/joined_state.h"
#include "io/scope_state.h"
#include "io/variable_file.h"

namespace oarlock {
namespace {

Program read_program(const std::string& path) {
  const std::unique_ptr<FileReader> file = local_file_system().open(path);
  require<IoError>(file != nullptr, "there is no file {}", path);
  try {
    return parse_program(read_all(*file));
  } catch (Error& error) {
    error.add_context(fmt::format("in {}", path));
    throw;
  }
}

template <class T>
double mean_of(const Tensor& tensor) {
  double sum = 0;
  for (int64_t i = 0; i < tensor.count(); ++i) sum += static_cast<double>(tensor.data<T>()[i]);
  return sum / static_cast<double>(tensor.count());
}

void print(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

void report(const Names& fetches, const LoopProgress& progress, const Runner& runner) {
  std::string line = fmt::format("step {}", progress.steps);
  for (size_t i = 0; i < fetches.size(); ++i) {
    const Tensor& value = runner.fetch(i).tensor();
    const double mean = value.dtype() == DType::kFloat64 ? mean_of<double>(value)
                        : value.dtype() == DType::kInt64 ? mean_of<int64_t>(value)
                                                         : mean_of<float>(value);
    line += fmt::format("  {} {:.6g}", fetches[i], mean);
  }
  print(line);
}

void save(const Program& program, Client& client, Scope& scope, const std::string& folder) {
  ScopeState local(scope);
  JoinedState state(client.holder(), local);
  Names names;
  std::vector<Placement> placements;
  for (const auto& var : program.main().vars()) {
    if (!var->persistable || !state.holds(var->name)) continue;
    names.push_back(var->name);
    placements.push_back({var->name, ""});
  }
  const std::unique_ptr<Snapshot> snapshot = state.snapshot(names, SnapshotKind::kWhole);
  commit_save(local_file_system(), folder, [&](Staging& staging) {
    staging.manifest().step = scope.progress().steps;
    write_variables(staging, *snapshot, 0, placements, SnapshotKind::kWhole);
  });
}

}  // namespace

void train(const TrainingTask& task, ClientOptions options) {
  require(task.batch_size > 0 && task.threads > 0 && task.passes > 0 && task.print_period > 0,
          "the batch size, the threads, the passes and the print period must each be at least 1");
  const Program main = read_program(task.main_program);
  const Program startup = read_program(task.startup_program);
  LoopOptions loop{
      .batch_size = static_cast<size_t>(task.batch_size), .threads = task.threads, .fetches = task.fetches};
  for (const std::string& slot : task.slots) loop.feeds.push_back(main.main().var(slot));
  if (!task.fetches.empty()) {
    loop.report_period = task.print_period;
    loop.report = [&](const LoopProgress& progress, const Runner& runner) { report(task.fetches, progress, runner); };
  }
  data::Input input{.layout = data::layout_of(loop.feeds), .pipe_command = task.pipe_command, .threads = task.threads};
  for (size_t i = options.rank; i < task.files.size(); i += options.trainers) {
    input.sources.push_back(data::local_source(task.files[i]));
  }

  Scope scope;
  Client client(std::move(options));
  loop.client = &client;
  client.start(main, startup, task.mode, task.geo_steps, scope);
  require(!client.rejoined(), "this program cannot take the place of a lost trainer; start the whole job again");
  Runner(compile(trainer_startup_program(client.job(), startup), {}, {}), scope).run();
  const Program program = trainer_program(client.job(), main);
  for (int number = 1; number <= task.passes; ++number) {
    const std::unique_ptr<data::Pass> pass = data::stream_pass(input);
    TrainingLoop training(program, scope, *pass, loop);
    training.run();
    client.end_pass();
    print(fmt::format("pass {}: {} samples", number, training.progress().samples));
  }
  client.all_gather("the end of training", "");
  if (client.rank() == 0 && !task.save_to.empty()) save(main, client, scope, task.save_to);
  client.finish();
}

}  // namespace oarlock
