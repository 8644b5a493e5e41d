// Boxes inside an array: slicing, cropping, padding and mirroring.
#include "operators/conversion.h"
#include "operators/gradient_rules.h"
#include "operators/integers.h"
#include "operators/layout.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// On each axis: `shape` elements from `corner` on, `steps` apart.
struct Box {
  Shape shape;
  Shape corner;
  Shape steps;

  explicit Box(const Shape& whole) : shape(whole) {
    for (int axis = 0; axis < whole.rank(); ++axis) {
      corner.push_back(0);
      steps.push_back(1);
    }
  }

  // Bounds count as in Python's slices, except that an end of -1 lets a negative step run to the front.
  Box(const Shape& whole, const Ints& axes, const Shape& starts, const Shape& ends, const Ints& strides = {})
      : Box(whole) {
    require(starts.rank() == std::ssize(axes) && ends.rank() == std::ssize(axes),
            "each axis needs one start and one end");
    require(strides.empty() || strides.size() == axes.size(), "each axis needs one stride");
    for (int k = 0; k < starts.rank(); ++k) {
      const int axis = whole.axis(axes[k]);
      const int64_t size = whole[axis];
      require(strides.empty() || strides[k] != 0, "a stride cannot be 0");
      if (size == kUnknown) continue;
      const int64_t step = strides.empty() ? 1 : std::clamp(strides[k], -size - 1, size + 1);
      const int64_t front = step < 0 ? -1 : 0;
      const auto bound = [=](int64_t at) { return std::clamp(at < 0 ? at + size : at, front, size + front); };
      const int64_t end = step < 0 && ends[k] == -1 ? -1 : bound(ends[k]);
      corner[axis] = bound(starts[k]);
      steps[axis] = step;
      shape[axis] = std::max<int64_t>((end - corner[axis] + step + (step < 0 ? 1 : -1)) / step, 0);
    }
  }

  int64_t start(const Shape& whole) const {
    if (shape.count() == 0) return 0;
    int64_t offset = 0;
    for (int axis = 0; axis < whole.rank(); ++axis) offset += corner[axis] * stride(whole, axis);
    return offset;
  }
  Strided view(const Shape& whole) const {
    Strided view;
    for (int axis = 0; axis < whole.rank(); ++axis) view.add_axis(shape[axis], steps[axis] * stride(whole, axis));
    return view;
  }
};

template <class Device, class T>
void read_box(Device& device, In<T> whole, const Box& box, T* piece) {
  copy_strided(device, piece, whole.data() + box.start(whole.shape()), box.view(whole.shape()));
}

// Everything outside the box becomes `background`.
template <class Device, class T>
[[gnu::noinline]] void write_box(Device& device, const T* piece, const Box& box, T background, Out<T> whole) {
  T* corner = whole.data() + box.start(whole.shape());
  device.fill(whole.data(), whole.size(), background);
  for_each_strided(device, box.view(whole.shape()), [=] HOST_DEVICE(int64_t k, int64_t at) { corner[at] = piece[k]; });
}

// The result of a slice, without the axes that were indexed by one integer.
Meta sliced(const Meta& x, const Shape& box, const Ints& axes, const Ints& dropped) {
  Axes gone;
  for (const int64_t axis : dropped) {
    require(compatible(box[x.shape.axis(axis)], 1), "the index on axis {} is out of range", axis);
    gone.set(x.shape.axis(axis));
  }
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!gone[axis]) shape.push_back(box[axis]);
  }
  const bool cuts_rows = std::ranges::any_of(axes, [&](int64_t axis) { return x.shape.axis(axis) == 0; });
  return (cuts_rows ? x.without_lod() : x).with_shape(at_least_one_axis(shape));
}

void slice_gradient(Gradient& g) {
  g.set("Input",
        g.op("slice_backward",
             {g.of("Out"), g.value("Input"), values_if_any(g, "StartsTensor"), values_if_any(g, "StartsTensorList"),
              values_if_any(g, "EndsTensor"), values_if_any(g, "EndsTensorList")},
             g.attributes()));
}

// Where bounds are computed, `infer_flags` is 1 for each axis whose own are not.
struct Slice {
  static constexpr auto schema =
      "slice(Input: T, axes: ints, starts: ints = [], StartsTensor: any?, StartsTensorList: any[]?, ends: ints = [], "
      "EndsTensor: any?, EndsTensorList: any[]?, decrease_axis: ints = [], infer_flags: ints = []) -> Out";
  static Meta infer(const Meta& x, const Ints& axes, const Ints& starts, const Meta* all_starts, MetaList each_start,
                    const Ints& ends, const Meta* all_ends, MetaList each_end, const Ints& dropped, const Ints& known) {
    Box box(x.shape, axes, expected_ints(starts, all_starts, each_start), expected_ints(ends, all_ends, each_end));
    if (is_computed(all_starts, each_start) || is_computed(all_ends, each_end)) {
      for (size_t k = 0; k < axes.size(); ++k) {
        if (k >= known.size() || known[k] != 1) box.shape[x.shape.axis(axes[k])] = kUnknown;
      }
    }
    return sliced(x, box.shape, axes, dropped);
  }
  static void grad(Gradient& g) { slice_gradient(g); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& axes, const Ints& starts, const Variable* all_starts,
                  VariableList each_start, const Ints& ends, const Variable* all_ends, VariableList each_end,
                  const Ints& dropped, const Ints& /*known*/, Variable& out) {
    const Box box(x.shape(), axes, actual_ints(device, starts, all_starts, each_start),
                  actual_ints(device, ends, all_ends, each_end));
    out.dense().reset(sliced(x.meta(), box.shape, axes, dropped));
    read_box(device, x, box, out.tensor().mutable_data<T>());
  }
};
OARLOCK_REGISTER_OP(Slice, float, double, int32_t, int64_t, bool);

struct StridedSlice {
  static constexpr auto schema =
      "strided_slice(Input: T, axes: ints, starts: ints, ends: ints, strides: ints, decrease_axis: ints = [], "
      "infer_flags: ints = []) -> Out";
  static Meta infer(const Meta& x, const Ints& axes, const Ints& starts, const Ints& ends, const Ints& strides,
                    const Ints& dropped) {
    return sliced(x, Box(x.shape, axes, Shape(starts), Shape(ends), strides).shape, axes, dropped);
  }
  static void grad(Gradient& g) { slice_gradient(g); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& axes, const Ints& starts, const Ints& ends, const Ints& strides,
                  const Ints& /*dropped*/, const Ints& /*known*/, Out<T> out) {
    read_box(device, x, Box(x.shape(), axes, Shape(starts), Shape(ends), strides), out.data());
  }
};
OARLOCK_REGISTER_OP(StridedSlice, float, double, int32_t, int64_t, bool);

struct SliceBackward {
  static constexpr auto schema =
      "slice_backward(Grad: T, Input: T, axes: ints, starts: ints, StartsTensor: any?, StartsTensorList: any[]?, "
      "ends: ints, EndsTensor: any?, EndsTensorList: any[]?, strides: ints = []) -> Out";
  static Meta infer(const Meta& /*grad*/, const Meta& x, const Ints& /*axes*/, const Ints& starts,
                    const Meta* all_starts, MetaList each_start, const Ints& ends, const Meta* all_ends,
                    MetaList each_end) {
    expected_ints(starts, all_starts, each_start);
    expected_ints(ends, all_ends, each_end);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, In<T> /*x*/, const Ints& axes, const Ints& starts,
                  const Variable* all_starts, VariableList each_start, const Ints& ends, const Variable* all_ends,
                  VariableList each_end, const Ints& strides, Out<T> out) {
    const Box box(out.shape(), axes, actual_ints(device, starts, all_starts, each_start),
                  actual_ints(device, ends, all_ends, each_end), strides);
    require(grad.size() == box.shape.count(), "Grad does not fit the slice");
    write_box(device, grad.data(), box, T{0}, out);
  }
};
OARLOCK_REGISTER_OP(SliceBackward, float, double);

// A box of the given shape and corner, which must lie inside. A size of -1 runs to the end.
Box placed(const Shape& whole, const Shape& shape, const Ints& corner) {
  require(shape.rank() == whole.rank() && (corner.empty() || std::ssize(corner) == whole.rank()),
          "each axis of {} needs one size and one offset", whole);
  Box box(shape);
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const int64_t offset = box.corner[axis] = corner.empty() ? 0 : corner[axis];
    require(offset >= 0 && shape[axis] >= -1 &&
                (whole[axis] == kUnknown || std::max<int64_t>(shape[axis], 0) <= whole[axis] - offset),
            "on axis {}, a piece of {} from {} on does not lie inside {}", axis, shape, offset, whole);
    if (shape[axis] == -1 && whole[axis] != kUnknown) box.shape[axis] = whole[axis] - offset;
  }
  return box;
}

// Y, if given, lends its shape.
struct Cropping {
  static Meta infer(const Meta& x, const Meta* like, const Ints& shape, const Ints& offsets) {
    return {x.dtype, placed(x.shape, like != nullptr ? like->shape : Shape(shape), offsets).shape};
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("crop_backward", {g.of("Out"), g.value("X")}, {{"offsets", g.attribute("offsets")}}));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Variable* /*like*/, const Ints& /*shape*/, const Ints& offsets,
                  Out<T> out) {
    read_box(device, x, placed(x.shape(), out.shape(), offsets), out.data());
  }
};

struct Crop : Cropping {
  static constexpr auto schema = "crop(X: T, Y: any?, shape: ints = [], offsets: ints = []) -> Out";
};
OARLOCK_REGISTER_OP(Crop, float, double);

struct CropTensor : Cropping {
  static constexpr auto schema = "crop_tensor(X: T, Y: any?, shape: ints = [], offsets: ints = []) -> Out";
};
OARLOCK_REGISTER_OP(CropTensor, float, double, int32_t, int64_t);

struct CropBackward {
  static constexpr auto schema = "crop_backward(Grad: T, X: T, offsets: ints) -> Out";
  static Meta infer(const Meta& /*grad*/, const Meta& x) { return x; }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, In<T> /*x*/, const Ints& offsets, Out<T> out) {
    write_box(device, grad.data(), placed(out.shape(), grad.shape(), offsets), T{0}, out);
  }
};
OARLOCK_REGISTER_OP(CropBackward, float, double);

// `paddings` holds, for each axis, how many elements go before and after.
struct Pad {
  static constexpr auto schema = "pad(X: T, paddings: ints, pad_value: float = 0) -> Out";
  static constexpr auto layer = "(x, ..., name)";
  static Meta infer(const Meta& x, const Ints& paddings) {
    require(std::ssize(paddings) == int64_t{2} * x.rank(), "each axis needs two paddings");
    Shape shape = x.shape;
    for (size_t k = 0; k < paddings.size(); ++k) {
      require(paddings[k] >= 0 && paddings[k] <= INT32_MAX, "the padding {} is out of range", paddings[k]);
      if (int64_t& size = shape[static_cast<int>(k / 2)]; size != kUnknown) size += paddings[k];
    }
    return (paddings.empty() || paddings[0] + paddings[1] > 0 ? x.without_lod() : x).with_shape(shape);
  }
  static void grad(Gradient& g) {
    const Ints& paddings = g.attribute_as<Ints>("paddings");
    Ints axes;
    Ints starts;
    Ints ends;
    for (size_t k = 0; k + 1 < paddings.size(); k += 2) {
      if (paddings[k] <= 0 && paddings[k + 1] <= 0) continue;
      axes.push_back(static_cast<int64_t>(k / 2));
      starts.push_back(paddings[k]);
      ends.push_back(paddings[k + 1] > 0 ? -paddings[k + 1] : INT32_MAX);
    }
    g.set("X", g.op("slice", {g.of("Out")}, {{"axes", axes}, {"starts", starts}, {"ends", ends}}));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& paddings, float value, Out<T> out) {
    Box box(x.shape());
    for (size_t k = 0; k < paddings.size(); k += 2) box.corner[static_cast<int>(k / 2)] = paddings[k];
    write_box(device, x.data(), box, converted<T>(value), out);
  }
};
OARLOCK_REGISTER_OP(Pad, float, double, int32_t, int64_t);

// Y, padded at its ends to the shape of X.
struct PadLike {
  static constexpr auto schema = "pad_constant_like(X: any, Y: T, pad_value: float = 0) -> Out";
  static constexpr auto layer = "(x, y, ..., name)";
  static Meta infer(const Meta& x, const Meta& y) {
    require_dense(x, "X");
    placed(x.shape, y.shape, {});
    return x.with_dtype(y.dtype);
  }
  static void grad(Gradient& g) { g.set("Y", g.op("crop", {g.of("Out"), g.value("Y")})); }
  template <class Device, class T>
  static void run(Device& device, const Variable& /*x*/, In<T> y, float value, Out<T> out) {
    write_box(device, y.data(), Box(y.shape()), converted<T>(value), out);
  }
};
OARLOCK_REGISTER_OP(PadLike, float, double, int32_t, int64_t);

struct Mirroring {
  static Meta infer(const Meta& x, const Ints& axes) {
    for (const int64_t axis : axes) x.shape.axis(axis);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& axes, Out<T> out) {
    Box box(x.shape());
    for (const int64_t axis : axes) {
      box.corner[x.shape().axis(axis)] = x.dim(axis) - 1;
      box.steps[x.shape().axis(axis)] = -1;
    }
    read_box(device, x, box, out.data());
  }
};

struct Reverse : Mirroring {
  static constexpr auto schema = "reverse(X: T, axis: ints) -> Out";
  static constexpr auto layer = "(x, axis)";
  static void grad(Gradient& g) { g.set("X", g.op("reverse", {g.of("Out")}, {{"axis", g.attribute("axis")}})); }
};
OARLOCK_REGISTER_OP(Reverse, float, double, int32_t, int64_t, bool);

struct Flip : Mirroring {
  static constexpr auto schema = "flip(X: T, dims: ints) -> Out";
  static constexpr auto layer = "(input, dims, name)";
  static void grad(Gradient& g) { g.set("X", g.op("reverse", {g.of("Out")}, {{"axis", g.attribute("dims")}})); }
};
OARLOCK_REGISTER_OP(Flip, float, double, int32_t, int64_t, bool);

// Zeroes what lies above a diagonal of each matrix, or with `lower` false what lies below.
struct Triangle {
  static constexpr auto schema = "tril_triu(X: T, diagonal: int = 0, lower: bool) -> Out";
  static Meta infer(const Meta& x) {
    require(x.rank() >= 2, "X must have at least two axes");
    return x;
  }
  static void grad(Gradient& g) { g.set("X", g.op("tril_triu", {g.of("Out")}, g.attributes())); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t diagonal, bool lower, Out<T> out) {
    const int64_t rows = x.dim(-2);
    const int64_t columns = x.dim(-1);
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) {
      const int64_t above = i % columns - i / columns % rows;
      out[i] = (lower ? above <= diagonal : above >= diagonal) ? x[i] : 0;
    });
  }
};
OARLOCK_REGISTER_OP(Triangle, float, double, int32_t, int64_t);

}  // namespace
}  // namespace oarlock
