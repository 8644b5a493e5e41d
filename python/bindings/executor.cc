// Compiling and running a program, for oarlock.fluid.executor.
#include "framework/executor.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "framework/non_finite.h"
#include "framework/profiler.h"
#include "framework/table_client.h"
#include "framework/thread_pool.h"
#include "python/bindings/arrays.h"
#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

using namespace nb::literals;

// The runners of one plan. The caller keeps the scope alive while it runs, and uses it on one thread at a time.
class Replicas {
 public:
  Replicas(const Program& program, Names feeds, Names fetches, Scope& scope, int count, TableClient* client,
           std::optional<int> gpu)
      : feeds_(std::move(feeds)), fetches_(std::move(fetches)) {
    const std::shared_ptr<const Plan> plan = compile(program, feeds_, fetches_);
    for (int i = 0; i < count; ++i)
      runners_.emplace_back(plan, scope, RunnerOptions{default_threads(), i, client, &check_signals, gpu});
  }

  Replicas(const Replicas&) = delete;

  // Takes a list of values for each replica that is to run, and returns a list of tensors for each.
  nb::list run(const nb::list& feeds) {
    require(feeds.size() <= runners_.size(), "there are {} feeds for {} replicas", feeds.size(), runners_.size());
    const std::span<Runner> running = std::span(runners_).first(feeds.size());
    for (size_t i = 0; i < running.size(); ++i) feed(running[i], feeds[i]);
    {
      const Unlocked unlocked;
      running.size() == 1 ? running.front().run() : run_data_parallel(running);
    }
    nb::list results;
    for (const Runner& runner : running) results.append(fetch(runner));
    return results;
  }

 private:
  void feed(Runner& runner, nb::handle values) const {
    for (size_t i = 0; i < feeds_.size(); ++i) {
      const nb::object value = values[i];
      Tensor& tensor = runner.feed(i).dense();
      try {
        if (nb::isinstance<Tensor>(value)) {
          prepare_overwrite(tensor);
          tensor.copy_from(nb::cast<const Tensor&>(value));
        } else {
          copy_from_array(tensor, value);
        }
      } catch (Error& error) {
        error.add_context(fmt::format("in the feed '{}'", feeds_[i]));
        throw;
      }
    }
  }

  nb::list fetch(const Runner& runner) const {
    nb::list tensors;
    for (size_t i = 0; i < fetches_.size(); ++i) {
      tensors.append(copied(runner.fetch(i), fetches_[i]));
    }
    return tensors;
  }

  // A tensor, or a list of them for an array.
  static nb::object copied(const Variable& variable, const std::string& name) {
    if (variable.kind() == VarKind::kArray) {
      nb::list items;
      for (const Variable& item : variable.items()) items.append(copied(item, name));
      return items;
    }
    require(variable.kind() == VarKind::kTensor, "cannot fetch '{}': it holds {}, not a dense tensor", name,
            variable.meta());
    Tensor copy;
    copy.copy_from(variable.tensor());
    return nb::cast(std::move(copy));
  }

  Names feeds_;
  Names fetches_;
  std::vector<Runner> runners_;
};

nb::tuple take_profile() {
  const profiler::Recording recording = profiler::take();
  nb::list totals;
  nb::list events;
  for (const auto& [name, activity, calls, time, least, most] : recording.totals) {
    totals.append(nb::make_tuple(name, static_cast<int>(activity), calls, time, least, most));
  }
  for (const auto& [total, thread, start, time] : recording.events)
    events.append(nb::make_tuple(total, thread, start, time));
  return nb::make_tuple(totals, events);
}

}  // namespace

void bind_executor(nb::module_& module) {
  module.def("set_non_finite_check", &NonFiniteCheck::set_flags, "enabled"_a.none(), "level"_a.none());
  module.def("non_finite_check", [] {
    const NonFiniteCheck check = NonFiniteCheck::current();
    return nb::make_tuple(check.enabled(), static_cast<int>(check.level()));
  });
  module.def("set_profiling", &profiler::set_enabled);
  module.def("take_profile", &take_profile);
  nb::class_<Replicas>(module, "Replicas")
      .def(nb::init<const Program&, Names, Names, Scope&, int, TableClient*, std::optional<int>>(), "program"_a,
           "feeds"_a, "fetches"_a, "scope"_a, "count"_a, "client"_a.none(), "gpu"_a.none(), nb::keep_alive<1, 7>())
      .def("run", &Replicas::run);
}

}  // namespace oarlock::python
