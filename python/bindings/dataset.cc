// Datasets and the training loop, for oarlock.fluid.dataset and oarlock.data.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "distributed/training_loop.h"
#include "framework/table_client.h"
#include "io/batch_writer.h"
#include "io/columns.h"
#include "io/memory_data.h"
#include "python/bindings/bytes.h"
#include "python/bindings/module.h"
#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

using namespace nb::literals;
using namespace oarlock::data;

// A Python object that threads without the GIL may copy and drop.
std::shared_ptr<nb::object> share(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire locked;
            delete held;
          }};
}

// The pieces that a Python generator of bytes yields.
class GeneratorStream : public ByteStream {
 public:
  explicit GeneratorStream(std::shared_ptr<nb::object> start) : start_(std::move(start)) {}

  size_t read(std::span<char> buffer) override {
    while (taken_ == piece_.size()) {
      if (!next_piece()) return 0;
    }
    const size_t size = piece_.copy(buffer.data(), buffer.size(), taken_);
    taken_ += size;
    return size;
  }

 private:
  bool next_piece() {
    const nb::gil_scoped_acquire locked;
    try {
      if (generator_ == nullptr) generator_ = share((*start_)());
      const nb::object piece = nb::module_::import_("builtins").attr("next")(*generator_, nb::none());
      if (piece.is_none()) return false;
      piece_ = view_of(nb::cast<nb::bytes>(piece));
      taken_ = 0;
      return true;
    } catch (const nb::python_error& error) {
      require<IoError>(!error.matches(nb::module_::import_("oarlock.errors").attr("Error")), "{}",
                       nb::str(error.value()).c_str());
      fail<IoError>("{}: {}", nb::type_name(error.type()).c_str(), nb::str(error.value()).c_str());
    }
  }

  std::shared_ptr<nb::object> start_;
  std::shared_ptr<nb::object> generator_;
  std::string piece_;
  size_t taken_ = 0;
};

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

// From a list of oarlock.data.Column, which has checked its fields.
std::vector<Column> columns_of(nb::handle format) {
  std::vector<Column> columns;
  for (const nb::handle column : format.attr("columns")) {
    columns.push_back({field<std::string>(column, "name"), rule_named(field<std::string>(column, "rule")),
                       field<std::string>(column, "slot"), field<double>(column, "fill"), field<bool>(column, "log"),
                       field<Floats>(column, "boundaries"), field<std::string>(column, "salt"),
                       field<uint64_t>(column, "size"), field<int64_t>(column, "offset"),
                       field<bool>(column, "ignore_case"), field<char>(column, "separator")});
  }
  return columns;
}

struct BoundFormat {
  Format format;
};

BoundFormat make_delimited(nb::handle format) {
  const DelimitedOptions options{field<char>(format, "delimiter"), field<int>(format, "skip_lines"),
                                 field<bool>(format, "header"), field<bool>(format, "ragged")};
  return {
      delimited_format(columns_of(format), options, {field<char>(format, "decimal"), field<Names>(format, "missing")})};
}

template <PairSyntax syntax>
BoundFormat make_pairs(nb::handle format) {
  return {pair_format(columns_of(format), syntax, {'.', field<Names>(format, "missing")})};
}

Source make_source(const std::string& name, const nb::bytes& path, const BoundFormat* format,
                   const std::string& encoding, nb::handle generator, int64_t size) {
  const std::string location = string_of(path);
  Source source = generator.is_none() ? local_source(location) : Source{.path = location, .size = size};
  source.name = name;
  source.encoding = encoding;
  if (format != nullptr) source.format = format->format;
  if (!generator.is_none())
    source.open = [start = share(generator)] { return std::make_unique<GeneratorStream>(start); };
  return source;
}

struct Feeds {
  std::vector<VarDesc> variables;

  void add(const std::string& name, const std::string& dtype, const Ints& shape, int lod_level) {
    const VarDesc variable{name, {dtype_from_name(dtype), Shape(std::span<const int64_t>(shape)), lod_level}};
    layout_of({&variable, 1});
    variables.push_back(variable);
  }

  bool same_layout(const Feeds& other) const {
    const Layout mine = layout_of(variables);
    const Layout theirs = layout_of(other.variables);
    const auto alike = [](const Slot& a, const Slot& b) { return a.floating == b.floating && a.width == b.width; };
    return std::equal(mine.begin(), mine.end(), theirs.begin(), theirs.end(), alike);
  }
};

// The next batch of a pass as a list of tensors, or None at its end.
nb::object next_tensors(Pass& pass, const Feeds& feeds, size_t batch_size) {
  std::vector<Tensor> tensors(feeds.variables.size());
  Batch batch;
  {
    const Unlocked unlocked;
    while (pass.next(batch_size, batch) == Pass::Next::kNotYet) check_signals();
    std::vector<Tensor*> targets;
    for (Tensor& tensor : tensors) targets.push_back(&tensor);
    BatchWriter(feeds.variables).write(batch.records, targets);
  }
  return batch.records.empty() ? nb::none() : nb::cast(std::move(tensors));
}

void make_loop(TrainingLoop* self, const Program& program, Scope& scope, Pass& pass, const Feeds& feeds,
               size_t batch_size, int threads, TableClient* client, bool send_positions, const Names& fetches,
               int64_t report_period, nb::handle report, nb::handle poll, std::optional<int> gpu) {
  LoopOptions options{feeds.variables, batch_size, threads, client, send_positions, fetches, report_period};
  options.report = [report = share(report), fetches](const LoopProgress& progress, const Runner& runner) {
    std::vector<Tensor> values(fetches.size());
    for (size_t i = 0; i < fetches.size(); ++i) {
      const Variable& value = runner.fetch(i);
      require(value.kind() == VarKind::kTensor, "cannot fetch '{}': it is {}, not a dense tensor", fetches[i],
              value.meta());
      values[i].copy_from(value.tensor());
    }
    with_gil([&] { (*report)(progress.steps, progress.samples, nb::cast(std::move(values))); });
  };
  options.poll = [poll = share(poll)] {
    check_signals();
    return with_gil([&] { return nb::cast<bool>((*poll)()); });
  };
  options.gpu = gpu;
  new (self) TrainingLoop(program, scope, pass, std::move(options));
}

void bind_input(nb::module_& module) {
  nb::class_<BoundFormat>(module, "Format")
      .def_static("delimited", &make_delimited)
      .def_static("named_values", &make_pairs<PairSyntax::kNamed>)
      .def_static("libsvm", &make_pairs<PairSyntax::kLibsvm>)
      .def_static("libffm", &make_pairs<PairSyntax::kLibffm>);
  nb::class_<Source>(module, "Source")
      .def_static("make", &make_source, "name"_a, "path"_a, "format"_a.none(), "encoding"_a, "generator"_a.none(),
                  "size"_a)
      .def_ro("name", &Source::name)
      .def_ro("size", &Source::size)
      .def("first_lines", [](const Source& source, size_t count) {
        nb::list result;
        for (const std::string& line : without_gil([&] { return first_lines(source, count); })) {
          result.append(to_bytes(line));
        }
        return result;
      });
  nb::class_<Feeds>(module, "Feeds").def(nb::init<>()).def("add", &Feeds::add).def("same_layout", &Feeds::same_layout);
  nb::class_<Input>(module, "Input")
      .def("__init__",
           [](Input* self, const Feeds& feeds, std::vector<Source> sources) {
             new (self) Input{layout_of(feeds.variables), std::move(sources)};
           })
      .def_rw("pipe_command", &Input::pipe_command)
      .def_rw("threads", &Input::threads)
      .def_rw("timeout_seconds", &Input::timeout_seconds)
      .def_rw("max_bad_lines", &Input::max_bad_lines)
      .def_rw("negative_rate", &Input::negative_rate)
      .def_rw("label", &Input::label)
      .def_rw("seed", &Input::seed);
}

// The reason may quote a path that is not UTF-8.
std::pair<int64_t, nb::bytes> describe(const BadLines& bad) { return {bad.count, to_bytes(bad.first)}; }

}  // namespace

// Reading threads may need the GIL. So call `stop`, which releases it, before dropping a Pass or a MemoryData.
void bind_dataset(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("data");
  bind_input(module);
  nb::class_<Pass>(module, "Pass")
      .def_static(
          "stream",
          [](const Input& input, const std::string& start) { return stream_pass(input, Position::from_json(start)); },
          WhileUnlocked())
      .def("stop", &Pass::stop, WhileUnlocked())
      .def("position", [](const Pass& pass) { return pass.position().to_json(); })
      .def("fraction", &Pass::fraction)
      .def("bad_lines", [](const Pass& pass) { return describe(pass.bad_lines()); })
      .def("next_tensors", &next_tensors);
  nb::class_<MemoryData>(module, "MemoryData")
      .def(nb::init<Input>())
      .def("wait", &MemoryData::wait, WhileUnlocked())
      .def("stop", &MemoryData::stop, WhileUnlocked())
      .def("size", &MemoryData::size)
      .def("bad_lines", [](const MemoryData& data) { return describe(data.bad_lines()); })
      .def("exchange", &MemoryData::exchange, WhileUnlocked())
      .def(
          "start_pass",
          [](const MemoryData& data, const std::string& start, bool shuffled, uint64_t seed) {
            return data.start_pass(Position::from_json(start), shuffled, seed);
          },
          WhileUnlocked());
  nb::class_<TrainingLoop>(module, "TrainingLoop")
      .def("__init__", &make_loop, "program"_a, "scope"_a, "data"_a, "feeds"_a, "batch_size"_a, "threads"_a,
           "client"_a.none(), "send_positions"_a, "fetches"_a, "report_period"_a, "report"_a, "poll"_a, "gpu"_a.none(),
           nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 8>())
      .def("run", &TrainingLoop::run, WhileUnlocked())
      .def("progress", [](const TrainingLoop& loop) {
        const LoopProgress progress = loop.progress();
        return nb::make_tuple(progress.steps, progress.samples, progress.seconds_waiting);
      });
}

}  // namespace oarlock::python
