// Rows of a table by id, and the sparse rows that are their gradient.
#include "operators/host_access.h"
#include "operators/shape_rules.h"
#include "operators/sparse.h"

namespace oarlock {
namespace {

constexpr int64_t kNoPadding = -1;

template <bool kDropsLastAxis>
struct Lookup {
  static Meta infer(const Meta& table, const Meta& ids) {
    require(table.rank() == 2, "the table must be a matrix");
    Shape shape = ids.shape;
    if (kDropsLastAxis) {
      require(shape.rank() > 0 && compatible(ids.dim(-1), 1),
              "the ids must end in an axis of size 1; fluid.embedding takes any shape");
      shape = shape.slice(0, shape.rank() - 1);
    }
    shape.push_back(table.dim(1));
    return ids.with_shape(shape).with_dtype(table.dtype);
  }
  static void grad(Gradient& g) {
    const Attributes attributes = {{"is_sparse", g.attribute("is_sparse")},
                                   {"padding_idx", g.attribute("padding_idx")}};
    g.set("W", g.op("lookup_table_backward", {g.value("W"), g.value("Ids"), g.of("Out")}, attributes));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> table, In<int64_t> ids, bool /*sparse*/, int64_t padding, Out<T> out) {
    device.gather_rows(out.data(), table.columns(), table.data(), table.rows(), table.columns(), ids.span(),
                       padding == kNoPadding ? nullptr : &padding);
  }
};

struct LookupTable : Lookup<true> {
  static constexpr auto schema =
      "lookup_table(W: T, Ids: int64, is_sparse: bool = false, padding_idx: long = -1) -> Out";
};
OARLOCK_REGISTER_OP(LookupTable, float, double);

struct LookupTableV2 : Lookup<false> {
  static constexpr auto schema =
      "lookup_table_v2(W: T, Ids: int64, is_sparse: bool = false, padding_idx: long = -1) -> Out";
};
OARLOCK_REGISTER_OP(LookupTableV2, float, double);

// As in Fluid, only the dense gradient spares the padding row. No lookup reads that row.
struct LookupTableBackward {
  static constexpr auto schema =
      "lookup_table_backward(W: T, Ids: int64, Grad: T, is_sparse: bool = false, padding_idx: long = -1) -> Out";
  static Meta infer(const Meta& table, const Meta& ids, const Meta& grad, bool sparse) {
    require(table.rank() == 2 && compatible(grad.count(), Shape{ids.count(), table.dim(1)}.count()),
            "the gradient must have one row of the table for each id");
    if (!sparse) require_dense(table, "W");
    return table.without_lod().with_kind(sparse ? VarKind::kRows : VarKind::kTensor);
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& table, In<int64_t> ids, In<T> grad, bool sparse, int64_t padding,
                  Variable& result) {
    if (sparse) {
      result.reset_rows(table.meta().without_lod().with_kind(VarKind::kRows), ids.size());
      device.copy(result.mutable_ids().data(), ids.data(), ids.size());
      device.copy(result.tensor().mutable_data<T>(), grad.data(), grad.size());
      return;
    }
    const Out<T> out(result.tensor());
    device.fill(out.data(), out.size(), T{0});
    device.scatter_add_rows(out.data(), out.rows(), out.columns(), ids.span(), grad.data());
    if (padding >= 0 && padding < out.rows()) device.fill(out.data() + padding * out.columns(), out.columns(), T{0});
  }
};
OARLOCK_REGISTER_OP(LookupTableBackward, float, double);

struct MergeRows {
  static constexpr auto schema = "merge_selected_rows(X: T) -> Out";
  static Meta infer(const Meta& x) {
    require(x.kind == VarKind::kRows, "X must be sparse rows");
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& x, Variable& out) {
    device.template merge_rows<T>(out, x);
  }
};
OARLOCK_REGISTER_OP(MergeRows, float, double);

struct RowValues {
  static constexpr auto schema = "get_tensor_from_selected_rows(X: T) -> Out";
  static Meta infer(const Meta& x) {
    require(x.kind == VarKind::kRows, "X must be sparse rows");
    return {x.dtype, with_size(x.shape, 0, kUnknown)};
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& x, Variable& out) {
    out.dense().reset(x.tensor().meta());
    device.copy(out.tensor().mutable_data<T>(), x.tensor().data<T>(), x.tensor().count());
  }
};
OARLOCK_REGISTER_OP(RowValues, float, double);

}  // namespace
}  // namespace oarlock
