// Between sequences with LoD and lines of one length.
#include "operators/gradient_rules.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

Shape padded_shape(const Meta& x, int64_t steps) { return joined({x.sequences(), steps}, x.shape.slice(1, x.rank())); }

// [rows, ...] becomes [sequences, steps, ...]. PadValue is one number, or one row.
struct SequencePad {
  static constexpr auto schema = "sequence_pad(X: T, PadValue: T, padded_length: int = -1) -> Out, Length";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& padding, int64_t steps) {
    require_sequences(x, "X");
    require(compatible(padding.count(), 1) || compatible(padding.shape, x.shape.slice(1, x.rank())),
            "PadValue must be one number, or have the shape of one row of X");
    require(steps >= -1, "the padded length must not be negative, but is {}", steps);
    if (x.lod) {
      const int64_t longest = Spans::of(x).longest();
      if (steps == -1) steps = longest;
      require(longest <= steps, "a sequence has {} steps, but the padded length is {}", longest, steps);
    }
    return {Meta{x.dtype, padded_shape(x, steps)}, Meta{DType::kInt64, {x.sequences()}}};
  }
  static void grad(Gradient& g) { g.set("X", g.op("sequence_pad_backward", {g.value("X"), g.of("Out")})); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> padding, int64_t /*steps*/, Out<T> out,
                  Out<int64_t> lengths) {
    const int64_t* offsets = to_device(device, context.scratch[0], offsets_of(x.meta()));
    const int64_t steps = out.dim(1);
    const int64_t width = x.columns();
    const int64_t padding_step = padding.size() == 1 ? 0 : 1;
    device.map(lengths.size(), [=] HOST_DEVICE(int64_t i) { lengths[i] = offsets[i + 1] - offsets[i]; });
    if (out.size() == 0) return;
    device.map_2d(out.size() / width, width, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const int64_t row = offsets[i / steps] + i % steps;
      out[i * width + j] = row < offsets[i / steps + 1] ? x(row, j) : padding[j * padding_step];
    });
  }
};
OARLOCK_REGISTER_OP(SequencePad, float, double, int32_t, int64_t);

struct SequencePadBackward {
  static constexpr auto schema = "sequence_pad_backward(X: T, Grad: T) -> Out";
  static Meta infer(const Meta& x, const Meta& grad) {
    require_sequences(x, "X");
    require_gradient(grad, padded_shape(x, grad.dim(1)));
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> grad, Out<T> out) {
    take_rows(device, context.scratch[0], out.data(), grad.data(), grad.shape().count(0, 2), x.columns(),
              Spans::padded(Spans::of(x.meta()).lengths, grad.dim(1)).rows());
  }
};
OARLOCK_REGISTER_OP(SequencePadBackward, float, double);

struct SequenceUnpad {
  static constexpr auto schema = "sequence_unpad(X: T, Length: any) -> Out";
  static Meta open_rows(const Meta& x) {
    require(x.rank() >= 2, "X must be [sequences, steps, ...]");
    return {x.dtype, joined({kUnknown}, at_least_one_axis(x.shape.slice(2, x.rank()))), 1};
  }
  static Meta infer(const Meta& x, const Meta& lengths) {
    require_one_each(lengths, x.dim(0), "Length");
    return open_rows(x);
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("sequence_unpad_backward", {g.value("X"), g.of("Out"), values_if_any(g, "Length")}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& lengths, Variable& result) {
    const Spans spans = spans_of(device, x.meta(), &lengths);
    result.dense().reset(with_sequences(open_rows(x.meta()), spans.packed_offsets()));
    const Out<T> out(result.tensor());
    take_rows(device, context.scratch[0], out.data(), x.data(), x.shape().count(0, 2), out.columns(), spans.rows());
  }
};
OARLOCK_REGISTER_OP(SequenceUnpad, float, double, int32_t, int64_t);

// Paddle's gradient op has no Length, and goes by the gradient's own sequences.
struct SequenceUnpadBackward {
  static constexpr auto schema = "sequence_unpad_backward(X: T, Grad: T, Length: any?) -> Out";
  static Meta infer(const Meta& x, const Meta& grad, const Meta* lengths) {
    require_gradient(grad, SequenceUnpad::open_rows(x).shape);
    if (lengths != nullptr) require_one_each(*lengths, x.dim(0), "Length");
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> grad, const Variable* lengths, Out<T> out) {
    const Spans spans = lengths != nullptr ? spans_of(device, x.meta(), lengths)
                                           : Spans::padded(Spans::of(grad.meta()).lengths, x.dim(1));
    return_rows(device, context.scratch[0], out, x.shape().count(0, 2), grad.columns(), grad, spans.rows());
  }
};
OARLOCK_REGISTER_OP(SequenceUnpadBackward, float, double);

template <class Length, class Device>
void widen(Device& device, double* out, const Tensor& lengths) {
  const In<Length> x(lengths);
  device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = static_cast<double>(x[i]); });
}

// Scripts pass lengths of any type, such as the sum of a float mask.
template <class Device>
void lengths_as_doubles(Device& device, double* out, const Variable& x) {
  switch (x.meta().dtype) {
    case DType::kInt32:
      return widen<int32_t>(device, out, x.tensor());
    case DType::kInt64:
      return widen<int64_t>(device, out, x.tensor());
    case DType::kFloat32:
      return widen<float>(device, out, x.tensor());
    default:
      return widen<double>(device, out, x.tensor());
  }
}

// Overwrites lengths[count].
template <class Device>
int64_t longest_of(Device& device, double* lengths, int64_t count) {
  device.reduce(
      lengths + count, 1, count, 0.0, [=] HOST_DEVICE(int64_t /*i*/, int64_t j) { return lengths[j]; },
      [] HOST_DEVICE(double a, double b) { return a < b ? b : a; });
  const double longest = to_host(device, lengths + count);
  require(longest < 0x1p31, "a length must be less than 2^31, but one is {}", longest);
  return static_cast<int64_t>(longest);
}

// For each length in X, a line that starts with so many ones.
struct SequenceMask {
  static constexpr auto schema = "sequence_mask(X: any, MaxLenTensor: any?, maxlen: int = -1, out_dtype: int) -> Y";
  static Meta infer(const Meta& x, const Meta* given_steps, int64_t steps, DType dtype) {
    require_dense(x, "X");
    require(size_of(x.dtype) >= 4, "the lengths must be int32, int64, float32 or float64");
    if (given_steps != nullptr) require_one_each(*given_steps, 1, "MaxLenTensor");
    return {dtype, joined(x.shape, {given_steps != nullptr || steps < 0 ? kUnknown : steps})};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& x, const Variable* given_steps, int64_t steps,
                  DType dtype, Variable& result) {
    const int64_t count = x.meta().count();
    auto* lengths = workspace<double>(context.scratch[0], count + 1);
    lengths_as_doubles(device, lengths, x);
    if (given_steps != nullptr) {
      steps = integers_to_host(device, *given_steps)[0];
      require(steps >= 0, "maxlen must not be negative, but is {}", steps);
    }
    if (steps < 0) steps = longest_of(device, lengths, count);
    result.dense().reset(dtype, joined(x.meta().shape, {steps}));
    T* out = result.tensor().mutable_data<T>();
    device.map_2d(count, steps, [=] HOST_DEVICE(int64_t i, int64_t j) {
      out[i * steps + j] = static_cast<T>(static_cast<double>(j) < lengths[i]);
    });
  }
};
OARLOCK_REGISTER_OP(SequenceMask, float, double, int32_t, int64_t, uint8_t, bool);

}  // namespace
}  // namespace oarlock
