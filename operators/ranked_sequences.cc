// DynamicRNN's ops. They put sequences in order of length, so that the batch of each time step is the start of the one
// before.
#include <numeric>

#include "operators/arrays.h"
#include "operators/row_selection.h"

namespace oarlock {
namespace {

// While a program runs, a rank table is an empty tensor with the offsets of the sequences, so it needs no device.
class Ranking {
 public:
  explicit Ranking(const Meta& table) : levels_(levels_of(table)), order_(levels_.back().size() - 1) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(), [&](int64_t sequence) { return length(sequence); });
  }

  const LodLevels& levels() const { return levels_; }
  int64_t length(int64_t sequence) const { return levels_.back()[sequence + 1] - levels_.back()[sequence]; }
  int64_t longest() const { return order_.empty() ? 0 : length(order_.front()); }
  // The sequences that are longer than `time`, longest first. All are longer than -1.
  std::span<const int64_t> running(int64_t time) const {
    return {order_.begin(), std::ranges::partition_point(order_, [&](int64_t each) { return length(each) > time; })};
  }

  RowSelection time_step(const Meta& whole, int64_t time) const {
    require(whole.lod && whole.lod->size() >= levels_.size() && (*whole.lod)[levels_.size() - 1] == levels_.back(),
            "the sequences of {} differ in length from those of the rank table", whole);
    RowSelection selection(whole, levels_.size());
    for (const int64_t sequence : running(time)) selection.add(whole, levels_.back()[sequence] + time);
    return selection;
  }

  RowSelection reordered(const Meta& x) const {
    require(entry_count(x, 0) == std::ssize(order_), "{} must have a row or sequence for each of {} sequences", x,
            order_.size());
    RowSelection selection(x, 0);
    for (const int64_t sequence : order_) selection.add(x, sequence);
    return selection;
  }

 private:
  static const LodLevels& levels_of(const Meta& table) {
    require(table.lod != nullptr, "{} is not a rank table", table);
    return *table.lod;
  }

  const LodLevels& levels_;
  std::vector<int64_t> order_;
};

struct RankTable {
  static constexpr auto schema = "lod_rank_table(X: any, level: int = 0) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& x, int64_t level) {
    require(level >= 0 && level < x.lod_level, "X must hold sequences at level {}", level);
    if (!x.lod) return {DType::kInt64, {0}, static_cast<int>(level + 1), nullptr, VarKind::kRankTable};
    return {DType::kInt64, {0}, 1, std::make_shared<const LodLevels>(x.lod->begin(), x.lod->begin() + level + 1)};
  }
  template <class Device, class T>
  static void run() {}
};
OARLOCK_REGISTER_OP(RankTable, int64_t);

struct Longest {
  static constexpr auto schema = "max_sequence_len(RankTable: any) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer() { return {DType::kInt64, {1}}; }
  template <class Device, class T>
  static void run(const Variable& table, Out<int64_t> out) {
    out[0] = Ranking(table.meta()).longest();
  }
};
OARLOCK_REGISTER_OP(Longest, int64_t);

// A gradient may have lost its offsets, so it takes those of Like.
struct ToArray {
  static constexpr auto schema = "lod_tensor_to_array(X: T, RankTable: any, Like: T?) -> Out";
  static Meta infer(const Meta& x, const Meta& table, const Meta* like) {
    if (like != nullptr) require_gradient(x, like->shape);
    return some_rows(like != nullptr ? *like : x, std::max(table.lod_level, 1)).with_kind(VarKind::kArray);
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("array_to_lod_tensor", {g.of("Out"), g.value("RankTable"), g.value("X")}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& table, In<T> like, Variable& array) {
    const Ranking ranking(table.meta());
    require(ranking.longest() <= kMostItems, "a sequence may have at most {} time steps", kMostItems);
    start_array(array, x.meta());
    // An item without rows gives later ops its shape, even if all sequences are empty.
    for (int64_t time = 0; time < std::max<int64_t>(ranking.longest(), 1); ++time) {
      ranking.time_step((like ? like : x).meta(), time).gather(device, context.scratch[0], x, array.reach_item(time));
    }
  }
};
OARLOCK_REGISTER_OP(ToArray, float, double, int32_t, int64_t);

// With Like, this is a gradient, in which an item without a value stands for zeros.
struct FromArray {
  static constexpr auto schema = "array_to_lod_tensor(X: T, RankTable: any, Like: T?) -> Out";
  static constexpr OpTraits traits{.takes_nothing = true};
  static Meta infer(const Meta& array, const Meta& table, const Meta* like) {
    require_array(array);
    if (like != nullptr) return some_rows(*like);
    const Shape shape = with_size(at_least_one_axis(array.shape), 0, kUnknown);
    return {array.dtype, shape, array.lod_level + std::max(table.lod_level, 1)};
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("lod_tensor_to_array", {g.of("Out"), g.value("RankTable"), g.value("Out")}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& array, const Variable& table, In<T> like,
                  Variable& result) {
    const Ranking ranking(table.meta());
    result.dense().reset(like ? like.meta() : joined_meta(array, ranking));
    const Out<T> out(result.tensor());
    if (like) device.fill(out.data(), out.size(), T{0});
    for (int64_t time = 0; time < std::min(ranking.longest(), std::ssize(array.items())); ++time) {
      if (!array.items()[time].initialized()) continue;
      ranking.time_step(out.meta(), time).scatter(device, context.scratch[0], In<T>(item_of(array, time)), out);
    }
  }

  static Meta joined_meta(const Variable& array, const Ranking& ranking) {
    // If no step has run, only the program knows what one would have given.
    Meta first = ranking.longest() > 0 ? item_of(array, 0).meta() : array.meta().with_kind(VarKind::kTensor);
    first.shape = at_least_one_axis(first.shape);
    RowSelection selection(first, 0);
    const std::span<const int64_t> order = ranking.running(-1);
    std::vector<int64_t> ranks(order.size());
    for (int64_t rank = 0; rank < std::ssize(order); ++rank) ranks[order[rank]] = rank;
    for (int64_t sequence = 0; sequence < std::ssize(ranks); ++sequence) {
      for (int64_t time = 0; time < ranking.length(sequence); ++time) {
        selection.add(item_of(array, time).meta(), ranks[sequence]);
      }
    }
    selection.levels.insert(selection.levels.begin(), ranking.levels().begin(), ranking.levels().end());
    return selection.result(first);
  }
};
OARLOCK_REGISTER_OP(FromArray, float, double, int32_t, int64_t);

// Keeps the rows, or sequences, of those that are still running at time I.
struct Shrink {
  static constexpr auto schema = "shrink_rnn_memory(X: T, RankTable: any, I: int64) -> Out";
  static Meta infer(const Meta& x) { return some_rows(x); }
  static void grad(Gradient& g) { g.set("X", g.op("shrink_rnn_memory_backward", {g.of("Out"), g.value("X")})); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& table, In<int64_t> time, Variable& out) {
    const Ranking ranking(table.meta());
    const int64_t running = std::ssize(ranking.running(static_cast<int64_t>(item_index(device, time))));
    RowSelection selection(x.meta(), 0);
    for (int64_t entry = 0; entry < running; ++entry) selection.add(x.meta(), entry);
    selection.gather(device, context.scratch[0], x, out);
  }
};
OARLOCK_REGISTER_OP(Shrink, float, double, int32_t, int64_t);

struct ShrinkBackward {
  static constexpr auto schema = "shrink_rnn_memory_backward(Grad: T, X: T) -> Out";
  static Meta infer(const Meta& grad, const Meta& x) {
    require_gradient(grad, some_rows(x).shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, In<T> /*x*/, Out<T> out) {
    require(grad.size() <= out.size(), "the gradient has more rows than X");
    device.copy(out.data(), grad.data(), grad.size());
    device.fill(out.data() + grad.size(), out.size() - grad.size(), T{0});
  }
};
OARLOCK_REGISTER_OP(ShrinkBackward, float, double);

struct Reorder {
  static constexpr auto schema = "reorder_lod_tensor_by_rank(X: T, RankTable: any) -> Out";
  static Meta infer(const Meta& x) { return some_rows(x); }
  static void grad(Gradient& g) {
    g.set("X", g.op("reorder_lod_tensor_by_rank_backward", {g.of("Out"), g.value("X"), g.value("RankTable")}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& table, Variable& out) {
    Ranking(table.meta()).reordered(x.meta()).gather(device, context.scratch[0], x, out);
  }
};
OARLOCK_REGISTER_OP(Reorder, float, double, int32_t, int64_t);

struct ReorderBackward {
  static constexpr auto schema = "reorder_lod_tensor_by_rank_backward(Grad: T, X: T, RankTable: any) -> Out";
  static Meta infer(const Meta& /*grad*/, const Meta& x) { return x; }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> grad, In<T> x, const Variable& table, Out<T> out) {
    Ranking(table.meta()).reordered(x.meta()).scatter(device, context.scratch[0], grad, out);
  }
};
OARLOCK_REGISTER_OP(ReorderBackward, float, double);

}  // namespace
}  // namespace oarlock
