// Gradients that gather while loops and branches run. A total without a value stands for zeros of any shape.
#include "operators/arrays.h"

namespace oarlock {
namespace {

template <class T, class Device>
void append_rows(Device& device, Variable& spare, Variable& total, const Variable& part) {
  const int64_t before = std::ssize(total.ids());
  const int64_t elements = total.tensor().count();
  spare.copy_from(total);
  total.reset_rows(part.meta(), before + std::ssize(part.ids()));
  int64_t* ids = total.mutable_ids().data();
  T* values = total.tensor().mutable_data<T>();
  device.copy(ids, spare.ids().data(), before);
  device.copy(ids + before, part.ids().data(), std::ssize(part.ids()));
  device.copy(values, spare.tensor().data<T>(), elements);
  device.copy(values + elements, part.tensor().data<T>(), part.tensor().count());
}

// Adds a tensor or sparse rows to a tensor of the same shape.
template <class T, class Device>
void add_to_dense(Device& device, Out<T> sum, const Variable& part) {
  const In<T> x(part.tensor());
  if (part.kind() == VarKind::kRows) {
    device.scatter_add_rows(sum.data(), sum.rows(), sum.columns(), part.ids(), x.data());
  } else {
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { sum[i] += x[i]; });
  }
}

template <class T, class Device>
void add(Device& device, Variable& spare, Variable& total, const Variable& part) {
  if (!part.initialized()) return;
  if (part.kind() == VarKind::kArray) {
    for (size_t k = 0; k < part.items().size(); ++k) add<T>(device, spare, total.reach_item(k), part.items()[k]);
    return;
  }
  if (!total.initialized()) return total.copy_from(part);
  require(total.kind() != VarKind::kArray && total.kind() != VarKind::kResource && part.kind() != VarKind::kResource &&
              total.meta().shape == part.meta().shape,
          "{} cannot be added to {}", part.meta(), total.meta());
  if (total.kind() == VarKind::kTensor) return add_to_dense(device, Out<T>(total.tensor()), part);
  if (part.kind() == VarKind::kRows) return append_rows<T>(device, spare, total, part);
  spare.copy_from(total);
  total.copy_from(part);
  add_to_dense(device, Out<T>(total.tensor()), spare);
}

// With I, the total is an array, and this concerns one item.
struct Accumulate {
  static constexpr auto schema = "accumulate_gradient(Total: any, X: T, I: int64?) -> TotalOut=Total";
  static constexpr OpTraits traits{.takes_nothing = true};
  static void infer() {}
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& /*before*/, const Variable& x, In<int64_t> index,
                  Variable& total) {
    require(&x != &total, "X must not be the total itself");
    add<T>(device, context.scratch[0], index ? total.reach_item(item_index(device, index)) : total, x);
  }
};
OARLOCK_REGISTER_OP(Accumulate, float, double);

// Empties the total, or its item I. The result is like Value, which only a whole array does without.
struct Take {
  static constexpr auto schema =
      "take_gradient(Total: any, Value: T?, I: int64?, sparse: bool = false) -> Out, TotalOut=Total";
  static constexpr OpTraits traits{.takes_nothing = true};
  static Meta infer(const Meta& total, const Meta* value, const Meta* /*index*/, bool sparse) {
    if (value == nullptr) {
      require_array(total);
      return total;
    }
    if (value->kind == VarKind::kNothing) return *value;
    require(value->kind != VarKind::kArray, "Value must not be an array");
    return sparse ? value->without_lod().with_kind(VarKind::kRows) : value->with_kind(VarKind::kTensor);
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& /*before*/, const Variable* value, In<int64_t> index, bool sparse,
                  Variable& out, Variable& whole) {
    if (value == nullptr) {
      out.copy_from(whole);
      return whole.reset_array(out.meta());
    }
    Variable& total = index ? whole.reach_item(item_index(device, index)) : whole;
    if (value->kind() == VarKind::kNothing) {
      out.clear();
    } else if (!sparse) {
      to_dense(device, total, Out<T>(out.tensor()));
    } else if (total.initialized()) {
      out.copy_from(total);
    } else {
      out.reset_rows(value->meta(), 0);
    }
    total.clear();
  }

  template <class Device, class T>
  static void to_dense(Device& device, const Variable& total, Out<T> out) {
    // One time step of a vector has gained an axis.
    require(!total.initialized() || (total.kind() == VarKind::kTensor && total.tensor().count() == out.size()) ||
                (total.kind() == VarKind::kRows && total.meta().shape == out.shape()),
            "{} is not the gradient of {}", total.meta(), out.meta());
    if (total.initialized() && total.kind() == VarKind::kTensor) {
      return device.copy(out.data(), total.tensor().data<T>(), out.size());
    }
    device.fill(out.data(), out.size(), T{0});
    if (total.initialized()) add_to_dense(device, out, total);
  }
};
OARLOCK_REGISTER_OP(Take, float, double);

}  // namespace
}  // namespace oarlock
