// Tensor arrays. The gradients of reading and writing one are in framework/backward.cc.
#include "operators/arrays.h"

#include "operators/layout.h"

namespace oarlock {
namespace {

// These hand on whole values, and so never touch an element.
constexpr OpTraits kMovesValues{.host = true, .takes_nothing = true};

struct Write {
  static constexpr auto schema = "write_to_array(X: T, I: int64) -> Out";
  static constexpr OpTraits traits{.host = true, .amends = true};
  static Meta infer(const Meta& x) {
    require(x.kind == VarKind::kTensor, "an array holds tensors, not {}", x);
    return x.with_kind(VarKind::kArray);
  }
  template <class Device, class T>
  static void run(Cpu& cpu, const Variable& x, In<int64_t> index, Variable& array) {
    if (array.kind() != VarKind::kArray || array.items().empty()) start_array(array, x.meta());
    require(array.meta().dtype == x.meta().dtype, "the array holds {}", array.meta().dtype);
    array.reach_item(item_index(cpu, index)).copy_from(x);
  }
};
OARLOCK_REGISTER_OP(Write, float, double, int32_t, int64_t, uint8_t, bool);

struct Read {
  static constexpr auto schema = "read_from_array(X: T, I: int64) -> Out";
  static constexpr OpTraits traits = kMovesValues;
  static Meta infer(const Meta& array) {
    require_array(array);
    return array.with_kind(VarKind::kTensor);
  }
  template <class Device, class T>
  static void run(Cpu& cpu, const Variable& array, In<int64_t> index, Variable& out) {
    out.dense().copy_from(item_of(array, item_index(cpu, index)));
  }
};
OARLOCK_REGISTER_OP(Read, float, double, int32_t, int64_t, uint8_t, bool);

struct Length {
  static constexpr auto schema = "lod_array_length(X: any) -> Out";
  static constexpr OpTraits traits = kMovesValues;
  static Meta infer(const Meta& array) {
    require_array(array);
    return {DType::kInt64, {1}};
  }
  template <class Device, class T>
  static void run(const Variable& array, Out<int64_t> out) {
    out[0] = std::ssize(array.items());
  }
};
OARLOCK_REGISTER_OP(Length, int64_t);

// The shape of an item as a piece of the whole, which has the axis `along`.
Shape as_piece(const Shape& item, int along, bool stack) { return stack ? with_axis(item, along, 1) : item; }

int axis_of_whole(const Shape& item, int64_t axis, bool stack) { return (stack ? joined(item, {1}) : item).axis(axis); }

Shape whole_shape(const Variable& array, int64_t axis, bool stack) {
  require(!array.items().empty(), "the array is empty");
  const int along = axis_of_whole(item_of(array, 0).shape(), axis, stack);
  Shape whole = with_size(as_piece(item_of(array, 0).shape(), along, stack), along, 0);
  for (size_t k = 0; k < array.items().size(); ++k) {
    const Shape piece = as_piece(item_of(array, k).shape(), along, stack);
    require(piece.rank() == whole.rank() && with_size(piece, along, whole[along]) == whole,
            "item {} of the array is {}, which does not fit item 0, {}", k, item_of(array, k).shape(),
            item_of(array, 0).shape());
    whole[along] += piece[along];
  }
  return whole;
}

struct ToTensor {
  static constexpr auto schema =
      "tensor_array_to_tensor(X: T, axis: int = 0, use_stack: bool = false) -> Out, OutIndex";
  static constexpr OpTraits traits{.takes_nothing = true};
  static std::array<Meta, 2> infer(const Meta& array, int64_t axis, bool stack) {
    require_array(array);
    const Meta sizes{DType::kInt32, {kUnknown}};
    if (array.rank() == 0) return {Meta{array.dtype, {kUnknown}}, sizes};  // Nothing has been written yet.
    const int along = axis_of_whole(array.shape, axis, stack);
    return {Meta{array.dtype, with_size(as_piece(array.shape, along, stack), along, kUnknown)}, sizes};
  }
  static void grad(Gradient& g) {
    const Attributes attributes = {{"axis", g.attribute("axis")}, {"use_stack", g.attribute("use_stack")}};
    g.set("X", g.op("tensor_array_to_tensor_backward", {g.of("Out"), g.value("X")}, attributes));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& array, int64_t axis, bool stack, Variable& result,
                  Variable& sizes) {
    result.dense().reset(dtype_of<T>(), whole_shape(array, axis, stack));
    const Out<T> whole(result.tensor());
    const int64_t rows = Lines::along(whole.shape(), axis).outer;
    std::vector<int64_t> extents;
    T* at = whole.data();
    for (const Variable& item : array.items()) {
      const In<T> piece(item.tensor());
      // Fluid reports an item's own size on the axis even when it stacks.
      extents.push_back(whole.shape().axis(axis) < piece.shape().rank() ? piece.dim(whole.shape().axis(axis)) : 1);
      if (piece.size() == 0) continue;
      copy_block(device, at, whole.size() / rows, piece.data(), piece.size() / rows, rows, piece.size() / rows);
      at += piece.size() / rows;
    }
    const int64_t* from = to_device(device, context.scratch[0], extents);
    int32_t* to = workspace<int32_t>(sizes, std::ssize(extents));
    device.map(std::ssize(extents), [=] HOST_DEVICE(int64_t i) { to[i] = static_cast<int32_t>(from[i]); });
  }
};
OARLOCK_REGISTER_OP(ToTensor, float, double, int32_t, int64_t, bool);

struct ToTensorBackward {
  static constexpr auto schema = "tensor_array_to_tensor_backward(Grad: T, X: T, axis: int, use_stack: bool) -> Out";
  static constexpr OpTraits traits{.takes_nothing = true};
  static Meta infer(const Meta& /*grad*/, const Meta& array) {
    require_array(array);
    return array;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> whole, const Variable& array, int64_t axis, bool stack, Variable& out) {
    require_gradient(whole.meta(), whole_shape(array, axis, stack));
    const int64_t rows = Lines::along(whole.shape(), axis).outer;
    out.reset_array(array.meta());
    const T* at = whole.data();
    for (size_t k = 0; k < array.items().size(); ++k) {
      Tensor& item = out.reach_item(k).dense();
      item.reset(array.items()[k].meta());
      if (item.count() == 0) continue;
      const int64_t width = item.count() / rows;
      copy_block(device, item.mutable_data<T>(), width, at, whole.size() / rows, rows, width);
      at += width;
    }
  }
};
OARLOCK_REGISTER_OP(ToTensorBackward, float, double);

}  // namespace
}  // namespace oarlock
