// IfElse's ops: they part a batch by a mask, and put it together again. The mask's values decide the sizes.
#include "operators/gradient_rules.h"
#include "operators/row_selection.h"

namespace oarlock {
namespace {

RowSelection where(const Meta& x, int64_t level, In<bool> mask, bool side) {
  require(level >= 0 && (level == 0 || level < x.lod_level), "{} has no sequences at level {}", x, level);
  require(entry_count(x, level) == mask.size(), "Mask has {} values, but there are {} rows or sequences", mask.size(),
          entry_count(x, level));
  RowSelection selection(x, level);
  for (int64_t entry = 0; entry < mask.size(); ++entry) {
    if (mask[entry] == side) selection.add(x, entry);
  }
  return selection;
}

// A gradient may have lost its offsets, so it takes those of Like.
struct Split {
  static constexpr auto schema = "split_lod_tensor(X: T, Mask: bool, Like: T?, level: int = 0) -> OutTrue, OutFalse";
  static constexpr OpTraits traits{.host = true};
  static std::array<Meta, 2> infer(const Meta& x, const Meta& /*mask*/, const Meta* like) {
    if (like != nullptr) require_gradient(x, like->shape);
    return {some_rows(x), some_rows(x)};
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("split_lod_tensor_backward", {g.value("X"), g.value("Mask"), g.of("OutTrue"), g.of("OutFalse")},
                    {{"level", g.attribute("level")}}));
  }
  template <class Device, class T>
  static void run(Cpu& cpu, Context& context, In<T> x, In<bool> mask, In<T> like, int64_t level, Variable& if_true,
                  Variable& if_false) {
    for (const bool side : {true, false}) {
      where((like ? like : x).meta(), level, mask, side).gather(cpu, context.scratch[0], x, side ? if_true : if_false);
    }
  }
};
OARLOCK_REGISTER_OP(Split, float, double, int32_t, int64_t, bool);

struct SplitBackward {
  static constexpr auto schema =
      "split_lod_tensor_backward(X: T, Mask: bool, InTrue: T, InFalse: T, level: int) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& x) { return x; }
  template <class Device, class T>
  static void run(Cpu& cpu, Context& context, In<T> x, In<bool> mask, In<T> if_true, In<T> if_false, int64_t level,
                  Out<T> out) {
    for (const bool side : {true, false}) {
      where(x.meta(), level, mask, side).scatter(cpu, context.scratch[0], side ? if_true : if_false, out);
    }
  }
};
OARLOCK_REGISTER_OP(SplitBackward, float, double);

// X gives only the offsets above `level`.
struct Merge {
  static constexpr auto schema = "merge_lod_tensor(X: any, Mask: bool, InTrue: T, InFalse: T, level: int = 0) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& x, const Meta& /*mask*/, const Meta& if_true, const Meta& if_false, int64_t level) {
    require(level >= 0 && level <= x.lod_level, "X has no sequences at level {}", level);
    Meta out = some_rows(if_true);
    require(compatible(out.shape, some_rows(if_false).shape), "the rows of InTrue and InFalse differ in shape");
    out.lod_level += static_cast<int>(level);
    return out;
  }
  static void grad(Gradient& g) {
    const Names gradients = g.op_outputs("split_lod_tensor", {g.of("Out"), g.value("Mask"), g.value("Out")},
                                         {{"level", g.attribute("level")}});
    set_each(g, {"InTrue", "InFalse"}, gradients);
  }
  template <class Device, class T>
  static void run(Cpu& cpu, Context& context, const Variable& x, In<bool> mask, In<T> if_true, In<T> if_false,
                  int64_t level, Variable& result) {
    RowSelection merged(if_true.meta(), 0);
    std::array<int64_t, 2> taken{};
    for (const bool side : mask.span()) merged.add((side ? if_true : if_false).meta(), taken[side ? 1 : 0]++);
    if (level > 0) {
      const LodLevels& above = *x.meta().lod;
      merged.levels.insert(merged.levels.begin(), above.begin(), above.begin() + level);
      check_lod(merged.levels, std::ssize(merged.rows));
    }
    result.dense().reset(merged.result(if_true.meta()));
    const Out<T> out(result.tensor());
    for (const bool side : {true, false}) {
      where(out.meta(), level, mask, side).scatter(cpu, context.scratch[0], side ? if_true : if_false, out);
    }
  }
};
OARLOCK_REGISTER_OP(Merge, float, double, int32_t, int64_t, bool);

}  // namespace
}  // namespace oarlock
