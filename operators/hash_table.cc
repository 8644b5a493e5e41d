// Embedding tables keyed by raw id. An update reads the batch's rows out as dense matrices, runs the ordinary optimizer
// op on those, and writes them back. So no optimizer knows of hash tables.
#include "framework/hash_table.h"

#include "framework/op.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

constexpr OpTraits kOnServers{.host = true, .rowwise = true};

void require_table(const Meta& table) {
  require(table.kind == VarKind::kResource && table.rank() == 2, "W must be a hash table");
}

// Any 64 bits are an id, so no value can stand for "none": `padding` is a list of one id, or empty.
bool is_padding(int64_t id, const Ints& padding) { return !padding.empty() && id == padding.front(); }

struct MakeTable {
  static constexpr auto schema =
      "hash_table(width: long, initializer: int = 0, first: float = 0, second: float = 0, seed: long = 0, "
      "state: strings = [], state_values: floats = [], scored: bool = false, min_count: long = 0, "
      "max_candidates: long = 0, probability: float = 1, max_rows: long = 0, ttl_steps: long = 0) -> Out";
  static constexpr OpTraits traits{.host = true, .random = true};
  static Meta infer(int64_t width) { return TableSpec{.width = width}.meta(); }
  template <class Device, class T>
  static void run(Context& context, int64_t, int64_t, double, double, int64_t, const Names&, const Floats&, bool,
                  int64_t, int64_t, double, int64_t, int64_t, Variable& out) {
    const TableSpec spec = TableSpec::of(*context.op, Random{context.scope_seed}.fork(context.draw).key).value();
    out.set_resource(std::make_shared<HashTable>(spec), spec.meta());
  }
};
OARLOCK_REGISTER_OP(MakeTable, float);

struct Lookup {
  static constexpr auto schema =
      "lookup_hash_table(W: T, Ids: int64, padding: longs = [], is_test: bool = false, keep_axis: bool = false) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& table, const Meta& ids, const Ints& /*padding*/, bool /*is_test*/, bool keep_axis) {
    require_table(table);
    require(ids.rank() > 0 && (keep_axis || compatible(ids.dim(-1), 1)), "the ids must end in an axis of size 1");
    Shape shape = ids.shape.slice(0, ids.rank() - (keep_axis ? 0 : 1));
    shape.push_back(table.dim(1));
    return ids.with_shape(shape).with_dtype(table.dtype);
  }
  static void grad(Gradient& g) {
    if (g.attribute_as<bool>("is_test")) return;
    g.set("W",
          g.op("lookup_hash_table_backward", {g.value("Ids"), g.of("Out")}, {{"padding", g.attribute("padding")}}));
  }
  template <class Device, class T>
  static void run(const Variable& table, In<int64_t> ids, const Ints& padding, bool is_test, bool, Out<float> out) {
    HashTable::in(table).lookup(ids.span(), out.data(), !is_test);
    const int64_t width = table.meta().dim(1);
    for (int64_t i = 0; i < ids.size() && !padding.empty(); ++i) {
      if (is_padding(ids[i], padding)) std::fill_n(out.data() + i * width, width, 0.0F);
    }
  }
};
OARLOCK_REGISTER_OP(Lookup, float);

struct LookupBackward {
  static constexpr auto schema = "lookup_hash_table_backward(Ids: int64, Grad: T, padding: longs = []) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& ids, const Meta& grad) {
    require(compatible(ids.count(), grad.shape.count(0, grad.shape.axis(-1))),
            "the gradient must have a row for each id");
    return {grad.dtype, {kUnknown, grad.dim(-1)}, 0, nullptr, VarKind::kRows};
  }
  template <class Device, class T>
  static void run(In<int64_t> ids, In<T> grad, const Ints& padding, Variable& out) {
    const auto is_kept = [&](int64_t id) { return !is_padding(id, padding); };
    out.reset_rows(infer(ids.meta(), grad.meta()), std::ranges::count_if(ids.span(), is_kept));
    const int64_t width = grad.dim(-1);
    int64_t* kept = out.mutable_ids().data();
    T* rows = out.tensor().mutable_data<T>();
    for (int64_t i = 0; i < ids.size(); ++i) {
      if (!is_kept(ids[i])) continue;
      *kept++ = ids[i];
      rows = std::copy_n(grad.data() + i * width, width, rows);
    }
  }
};
OARLOCK_REGISTER_OP(LookupBackward, float);

// Sparse rows of (shows, clicks), after those of `Earlier`. They are counts: replicas and trainers add them up.
struct CountUsage {
  static constexpr auto schema = "hash_table_usage(Ids: T, Click: T?, Earlier: T?) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& ids, const Meta* click) {
    if (ids.lod) require_sequences(ids, "Ids");
    const int64_t samples = ids.lod_level > 0 ? ids.sequences() : ids.dim(0);
    require(click == nullptr || (ids.lod_level <= 1 && compatible(click->count(), samples)),
            "Click must have one value for each sample");
    return {DType::kInt64, {kUnknown, 2}, 0, nullptr, VarKind::kRows};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> ids, In<T> click, const Variable* earlier, Variable& out) {
    const int64_t before = earlier != nullptr ? std::ssize(earlier->ids()) : 0;
    out.reset_rows(infer(ids.meta(), nullptr), before + ids.size());
    T* counts = out.tensor().mutable_data<T>();
    if (earlier != nullptr) {
      require(earlier->tensor().count() == 2 * before, "Earlier must have two columns");
      device.copy(out.mutable_ids().data(), earlier->ids().data(), before);
      device.copy(counts, earlier->tensor().data<T>(), 2 * before);
    }
    device.copy(out.mutable_ids().data() + before, ids.data(), ids.size());
    const Lod& lod = ids.meta().lod;
    for (int64_t i = 0, sample = 0; i < ids.size(); ++i) {
      while (click && i >= (lod ? lod->back()[sample + 1] : sample + 1) * ids.columns()) ++sample;
      counts[2 * (before + i)] = 1;
      counts[2 * (before + i) + 1] = click ? click[sample] : 0;
    }
  }
};
OARLOCK_REGISTER_OP(CountUsage, int64_t);

struct ReadRows {
  static constexpr auto schema =
      "hash_table_read(W: T, Grad: T, state: strings = []) -> Merged, Gradient, Before, Rows, State[]";
  static constexpr OpTraits traits = kOnServers;
  // The kernel sizes them all.
  static void infer(Results& results, const Meta& table, const Meta& grad, const Names& state) {
    require_table(table);
    require(grad.kind == VarKind::kRows && grad.rank() == 2 && grad.dim(1) == table.dim(1),
            "Grad must be sparse rows as wide as the table");
    require(state.size() <= TableSpec::kMostState, "there are too many accumulators");
    results.assign(4 + state.size(), {table.dtype, {kUnknown, table.dim(1)}});
    results.front() = grad;
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& w, const Variable& grad, const Names& names, Variable& merged,
                  Variable& gradient, Variable& before, Variable& rows, VariableList state) {
    const HashTable& table = HashTable::in(w);
    require(names == table.spec().state,
            "the table in this scope was made for another optimizer: run the startup program");
    device.template merge_rows<T>(merged, grad);
    gradient.dense().copy_from(merged.tensor());
    std::array<float*, TableSpec::kMostState> accumulators{};
    for (size_t k = 0; k < state.size(); ++k) {
      state[k]->dense().reset(merged.tensor().meta());
      accumulators[k] = state[k]->tensor().mutable_data<T>();
    }
    rows.dense().reset(merged.tensor().meta());
    table.read(merged.ids(), rows.tensor().mutable_data<T>(), std::span(accumulators).first(state.size()));
    before.dense().copy_from(rows.tensor());
  }
};
OARLOCK_REGISTER_OP(ReadRows, float);

struct WriteRows {
  static constexpr auto schema =
      "hash_table_write(W: T, Merged: T, Before: T, Rows: T, State: T[]?, Usage: int64?) -> WOut=W";
  static constexpr OpTraits traits = kOnServers;
  static void infer(const Meta& table) { require_table(table); }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& w, const Variable& merged, In<T> before, In<T> rows,
                  InList<T> state, const Variable* usage) {
    HashTable& table = HashTable::in(w);
    const Shape shape{std::ssize(merged.ids()), table.spec().width};
    require(before.shape() == shape && rows.shape() == shape && state.size() == table.spec().state.size(),
            "the inputs must be those of hash_table_read");
    std::array<const float*, TableSpec::kMostState> accumulators{};
    for (size_t k = 0; k < state.size(); ++k) {
      require(state[k].shape() == shape, "the inputs must be those of hash_table_read");
      accumulators[k] = state[k].data();
    }
    table.write({merged.ids(), before.data(), rows.data(), std::span(accumulators).first(state.size()),
                 usage != nullptr ? align_usage(device, context, merged.ids(), *usage) : nullptr});
  }

  // Sums the usage for each of `ids`, in their order.
  static const int64_t* align_usage(Cpu& cpu, Context& context, std::span<const int64_t> ids, const Variable& usage) {
    require(compatible(usage.meta().shape, Shape{kUnknown, 2}), "Usage must have two columns");
    Variable& joined = context.scratch[0];
    joined.reset_rows(usage.meta(), std::ssize(ids) + std::ssize(usage.ids()));
    std::ranges::copy(usage.ids(), std::ranges::copy(ids, joined.mutable_ids().begin()).out);
    int64_t* counts = std::fill_n(joined.tensor().mutable_data<int64_t>(), 2 * ids.size(), 0);
    cpu.copy(counts, usage.tensor().data<int64_t>(), usage.tensor().count());
    cpu.merge_rows<int64_t>(context.scratch[1], joined);
    require(context.scratch[1].ids().size() >= ids.size(), "the ids of Merged must be distinct");
    return context.scratch[1].tensor().data<int64_t>();
  }
};
OARLOCK_REGISTER_OP(WriteRows, float);

}  // namespace
}  // namespace oarlock
