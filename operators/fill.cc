// Tensors made from nothing: constants, listed values and random numbers.
#include <charconv>
#include <cmath>
#include <limits>

#include "framework/initializer.h"
#include "framework/op.h"
#include "operators/conversion.h"
#include "operators/integers.h"

namespace oarlock {
namespace {

Meta declared(const Shape& shape, DType dtype) {
  require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "the shape {} must have no negative size",
          shape);
  return {dtype, shape};
}

// An op whose schema starts with the three ways to give a shape, and a type.
struct Shaped {
  static Meta infer(const Ints& listed, const Meta* whole, MetaList parts, DType dtype) {
    Shape shape = expected_ints(listed, whole, parts);
    if (!is_computed(whole, parts)) return declared(shape, dtype);
    for (int axis = 0; axis < shape.rank(); ++axis) shape[axis] = std::max(shape[axis], kUnknown);
    return {dtype, shape};
  }
  template <class T, class Device>
  static Out<T> sized(Device& device, const Ints& listed, const Variable* whole, VariableList parts, Variable& out) {
    if (is_computed(whole, parts))
      out.dense().reset(declared(actual_ints(device, listed, whole, parts), dtype_of<T>()));
    return Out<T>(out.tensor());
  }
};

// An op whose schema starts with an input that gives one size of a shape.
struct BatchShaped {
  static Meta infer(const Meta& input, const Ints& sizes, DType dtype, int64_t from, int64_t to) {
    Shape shape{std::span(sizes)};
    const int batch = shape.axis(to);
    shape[batch] = 1;
    require(std::ranges::min(shape) >= 0, "only the size on axis {} may be negative", to);
    shape[batch] = input.dim(from);
    return {dtype, shape};
  }
};

// Fluid's files hold `value` in 32 bits, and so repeat it as text.
template <class T>
T constant(double value, const std::string& text) {
  const char* end = text.data() + text.size();
  if constexpr (std::is_same_v<T, int64_t>) {
    int64_t whole = 0;
    const auto [stop, error] = std::from_chars(text.data(), end, whole);
    if (error == std::errc() && stop == end) return whole;
  }
  require(text.empty() || std::from_chars(text.data(), end, value).ptr == end, "'{}' is not a number", text);
  return converted<T>(value);
}

struct FillConstant : Shaped {
  static constexpr auto schema =
      "fill_constant(shape: longs = [], ShapeTensor: any?, ShapeTensorList: any[]?, dtype: int = 5, value: float = 0, "
      R"(str_value: string = "") -> Out)";
  template <class Device, class T>
  static void run(Device& device, const Ints& listed, const Variable* whole, VariableList parts, DType /*dtype*/,
                  double value, const std::string& text, Variable& result) {
    const Out<T> out = sized<T>(device, listed, whole, parts, result);
    device.fill(out.data(), out.size(), constant<T>(value, text));
  }
};
OARLOCK_REGISTER_OP(FillConstant, float, double, int32_t, int64_t, bool);

struct FillBatch {
  static constexpr auto schema =
      "fill_constant_batch_size_like(Input: any, shape: ints, dtype: int = 5, input_dim_idx: int = 0, "
      R"(output_dim_idx: int = 0, value: float = 0, str_value: string = "") -> Out)";
  static Meta infer(const Meta& input, const Ints& sizes, DType dtype, int64_t from, int64_t to) {
    Meta out = BatchShaped::infer(input, sizes, dtype, from, to);
    if (from == 0 && input.lod_level > 0) out.shape[out.shape.axis(to)] = input.sequences();
    return out;
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& /*input*/, const Ints& /*shape*/, DType /*dtype*/, int64_t /*from*/,
                  int64_t /*to*/, double value, const std::string& text, Out<T> out) {
    device.fill(out.data(), out.size(), constant<T>(value, text));
  }
};
OARLOCK_REGISTER_OP(FillBatch, float, double, int32_t, int64_t, bool);

struct FillLike {
  static constexpr auto schema = "fill_any_like(X: any, value: float = 0, dtype: int = -1) -> Out";
  static Meta infer(const Meta& x, double /*value*/, int64_t dtype) {
    return x.with_kind(VarKind::kTensor).with_dtype(dtype == -1 ? x.dtype : dtype_from_code(dtype));
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& /*x*/, double value, int64_t /*dtype*/, Out<T> out) {
    device.fill(out.data(), out.size(), converted<T>(value));
  }
};
OARLOCK_REGISTER_OP(FillLike, float, double, int32_t, int64_t, bool);

struct FillZerosLike {
  static constexpr auto schema = "fill_zeros_like(X: T) -> Out";
  static Meta infer(const Meta& x) { return x.with_kind(VarKind::kTensor); }
  template <class Device, class T>
  static void run(Device& device, const Variable& /*x*/, Out<T> out) {
    device.fill(out.data(), out.size(), T{0});
  }
};
OARLOCK_REGISTER_OP(FillZerosLike, float, double, int32_t, int64_t, bool);

struct AssignValue {
  static constexpr auto schema =
      "assign_value(shape: ints, dtype: int, fp32_values: floats = [], int32_values: ints = [], "
      "int64_values: longs = []) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Ints& shape, DType dtype, const Floats& floats, const Ints& ints, const Ints& longs) {
    Meta out = declared(Shape(shape), dtype);
    const size_t given = is_floating(dtype) ? floats.size() : dtype == DType::kInt32 ? ints.size() : longs.size();
    require(static_cast<int64_t>(given) == out.count(), "{} values are given for {}", given, out);
    return out;
  }
  template <class Device, class T>
  static void run(const Ints& /*shape*/, DType /*dtype*/, const Floats& floats, const Ints& ints, const Ints& longs,
                  Out<T> out) {
    if constexpr (std::is_floating_point_v<T>)
      std::ranges::copy(floats, out.data());
    else
      std::ranges::copy(std::is_same_v<T, int32_t> ? ints : longs, out.data());
  }
};
OARLOCK_REGISTER_OP(AssignValue, float, int32_t, int64_t);

// The distribution's attributes follow those of its shape. Initializer reads them.
struct Draw : Shaped {
  static constexpr OpTraits traits{.random = true};
  template <class Device, class T>
  static void run(Device& device, Context& context, const Ints& listed, const Variable* whole, VariableList parts,
                  DType /*dtype*/, float /*first*/, float /*second*/, int64_t /*seed*/, Variable& result) {
    const Out<T> out = sized<T>(device, listed, whole, parts, result);
    const Random fallback = Random{context.scope_seed}.fork(static_cast<uint64_t>(context.draw));
    const std::optional<Initializer> found = Initializer::of(*context.op, fallback.key);
    if (!found) fail("{} is not an initializer", context.op->type);
    const Initializer initializer = *found;
    device.map(out.size(), [=] HOST_DEVICE(int64_t i) { out[i] = initializer.at<T>(i); });
  }
};

struct Uniform : Draw {
  static constexpr auto schema =
      "uniform_random(shape: longs = [], ShapeTensor: any?, ShapeTensorList: any[]?, dtype: int = 5, min: float = -1, "
      "max: float = 1, seed: int = 0) -> Out";
};
OARLOCK_REGISTER_OP(Uniform, float, double);

// A GPU's logarithm and cosine round otherwise than the CPU's, and a seed must give the same numbers on both.
constexpr OpTraits kDrawnOnHost{.host = true, .random = true};

struct Normal : Draw {
  static constexpr OpTraits traits = kDrawnOnHost;
  static constexpr auto schema =
      "gaussian_random(shape: longs = [], ShapeTensor: any?, ShapeTensorList: any[]?, dtype: int = 5, mean: float = 0, "
      "std: float = 1, seed: int = 0) -> Out";
};
OARLOCK_REGISTER_OP(Normal, float, double);

struct TruncatedNormal : Draw {
  static constexpr OpTraits traits = kDrawnOnHost;
  static constexpr auto schema =
      "truncated_gaussian_random(shape: ints, ShapeTensor: any?, ShapeTensorList: any[]?, dtype: int = 5, "
      "mean: float = 0, std: float = 1, seed: int = 0) -> Out";
};
OARLOCK_REGISTER_OP(TruncatedNormal, float, double);

template <Initializer::Kind kKind>
struct DrawBatch : BatchShaped {
  static constexpr OpTraits traits{.random = true};
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& /*input*/, const Ints& /*shape*/, DType /*dtype*/,
                  int64_t /*from*/, int64_t /*to*/, double first, double second, int64_t seed, Out<T> out) {
    const Random random =
        seed != 0 ? Random{static_cast<uint64_t>(seed)}.fork(context.op_key) : context.random(0).fork(context.replica);
    const Initializer initializer{kKind, first, second, random};
    device.map(out.size(), [=] HOST_DEVICE(int64_t i) { out[i] = initializer.at<T>(i); });
  }
};

struct UniformBatch : DrawBatch<Initializer::Kind::kUniform> {
  static constexpr auto schema =
      "uniform_random_batch_size_like(Input: any, shape: ints, dtype: int = 5, input_dim_idx: int = 0, "
      "output_dim_idx: int = 0, min: float = -1, max: float = 1, seed: int = 0) -> Out";
  static constexpr auto layer = "(input, shape, dtype='float32', ...)";
};
OARLOCK_REGISTER_OP(UniformBatch, float, double);

struct NormalBatch : DrawBatch<Initializer::Kind::kNormal> {
  static constexpr OpTraits traits = kDrawnOnHost;
  static constexpr auto schema =
      "gaussian_random_batch_size_like(Input: any, shape: ints, dtype: int = 5, input_dim_idx: int = 0, "
      "output_dim_idx: int = 0, mean: float = 0, std: float = 1, seed: int = 0) -> Out";
  static constexpr auto layer = "(input, shape, input_dim_idx, output_dim_idx, mean, std, seed, dtype='float32')";
};
OARLOCK_REGISTER_OP(NormalBatch, float, double);

}  // namespace
}  // namespace oarlock
