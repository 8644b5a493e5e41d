// Copies, conversions, scaling and sums.
#include "operators/conversion.h"
#include "operators/host_access.h"
#include "operators/scalar_math.h"
#include "operators/sparse.h"

namespace oarlock {
namespace {

struct Assign {
  static constexpr auto schema = "assign(X: T) -> Out";
  static constexpr OpTraits traits{.rowwise = true, .takes_nothing = true};
  static Meta infer(const Meta& x) {
    require_elements(x);
    return x;
  }
  static void grad(Gradient& g) { g.set("X", g.op("assign", {g.of("Out")})); }
  template <class Device, class T>
  static void run(Device& device, const Variable& x, Variable& out) {
    if (x.kind() == VarKind::kArray || x.kind() == VarKind::kNothing) return out.copy_from(x);
    const Out<T> values = values_like<T>(device, x, out);
    device.copy(values.data(), x.tensor().data<T>(), values.size());
  }
};
OARLOCK_REGISTER_OP(Assign, float, double, int32_t, int64_t, bool);

struct Cast {
  static constexpr auto schema = "cast(X: T, in_dtype: int, out_dtype: int) -> Out";
  static constexpr OpTraits traits{.rowwise = true};
  static Meta infer(const Meta& x, int64_t /*from*/, DType to) {
    require(to != DType::kFloat16 && to != DType::kInt16 && to != DType::kInt8, "nothing can be cast to {}", to);
    return x.with_dtype(to);
  }
  static void grad(Gradient& g) {
    const Attributes back = {{"in_dtype", g.attribute("out_dtype")}, {"out_dtype", g.attribute("in_dtype")}};
    g.set("X", g.op("cast", {g.of("Out")}, back));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t /*from*/, DType to, Variable& out) {
    if (to == DType::kFloat32)
      convert(device, x, Out<float>(out.tensor()));
    else if (to == DType::kFloat64)
      convert(device, x, Out<double>(out.tensor()));
    else if (to == DType::kInt32)
      convert(device, x, Out<int32_t>(out.tensor()));
    else if (to == DType::kInt64)
      convert(device, x, Out<int64_t>(out.tensor()));
    else if (to == DType::kUInt8)
      convert(device, x, Out<uint8_t>(out.tensor()));
    else
      convert(device, x, Out<bool>(out.tensor()));
  }
  template <class Device, class T, class R>
  static void convert(Device& device, In<T> x, Out<R> out) {
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = cast_element<R>(x[i]); });
  }
};
OARLOCK_REGISTER_OP(Cast, float, double, int32_t, int64_t, uint8_t, bool);

// On integers, Fluid drops the fractions of the scale and the bias.
struct Scale {
  static constexpr auto schema = "scale(X: T, scale: float = 1, bias: float = 0, bias_after_scale: bool = true) -> Out";
  static constexpr OpTraits traits{.rowwise = true};
  static Meta infer(const Meta& x, float /*scale*/, float bias) {
    require(x.kind == VarKind::kTensor || bias == 0, "a bias cannot be added to {}", x);
    return x;
  }
  static void grad(Gradient& g) { g.set("X", g.op("scale", {g.of("Out")}, {{"scale", g.attribute("scale")}})); }
  template <class Device, class T>
  static void run(Device& device, const Variable& input, float scale, float bias, bool bias_after, Variable& output) {
    const In<T> x(input.tensor());
    const Out<T> out = values_like<T>(device, input, output);
    const T factor = converted<T>(scale);
    const T before = converted<T>(bias_after ? 0 : bias);
    const T after = converted<T>(bias_after ? bias : 0);
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) {
      out[i] = wrapping_sum(wrapping_product(factor, wrapping_sum(x[i], before)), after);
    });
  }
};
OARLOCK_REGISTER_OP(Scale, float, double, int32_t, int64_t);

struct Increment {
  static constexpr auto schema = "increment(X: T, step: float = 1) -> Out";
  static constexpr OpTraits traits{.exclusive = true};  // A step counter must not lose a step.
  static Meta infer(const Meta& x) {
    require(compatible(x.count(), 1), "X must hold one number");
    return x;
  }
  static void grad(Gradient& g) { g.set("X", g.op("assign", {g.of("Out")})); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, float step, Out<T> out) {
    const T term = converted<T>(step);
    device.map(1, [=] HOST_DEVICE(int64_t i) { out[i] = wrapping_sum(x[i], term); });
  }
};
OARLOCK_REGISTER_OP(Increment, float, double, int32_t, int64_t);

// The result is sparse if every term is.
struct Sum {
  static constexpr auto schema = "sum(X: T[]) -> Out";
  static constexpr OpTraits traits{.rowwise = true};
  static Meta infer(MetaList terms) {
    require(!terms.empty(), "there is nothing to add");
    Meta out = *terms[0];
    for (const Meta* term : terms) {
      require_elements(*term);
      require(compatible(term->shape, out.shape), "the terms {} and {} differ in shape", out.shape, term->shape);
      if (out.kind == VarKind::kRows && term->kind != VarKind::kRows) out = *term;
    }
    return out;
  }
  static void grad(Gradient& g) {
    Names copies = g.values("X");
    for (std::string& copy : copies) copy = g.op("assign", {g.of("Out")});
    g.set_all("X", copies);
  }
  template <class Device, class T>
  static void run(Device& device, VariableList terms, Variable& result) {
    if (std::ranges::all_of(terms, is_sparse)) return join<T>(device, terms, result);
    const Out<T> out(result.tensor());
    const T* so_far = nullptr;
    for (const Variable* term : terms) {
      if (is_sparse(term)) continue;
      const In<T> x(term->tensor());
      if (so_far == out.data())
        device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = wrapping_sum(out[i], x[i]); });
      else if (so_far != nullptr)
        device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = wrapping_sum(so_far[i], x[i]); });
      so_far = so_far != nullptr ? out.data() : x.data();
    }
    if (so_far != out.data()) device.copy(out.data(), so_far, out.size());
    if constexpr (std::is_floating_point_v<T>) {
      for (const Variable* term : terms) {
        if (!is_sparse(term)) continue;
        device.scatter_add_rows(out.data(), out.rows(), out.columns(), term->ids(), term->tensor().data<T>());
      }
    } else {
      require(std::ranges::none_of(terms, is_sparse), "sparse rows of integers cannot be added to a tensor");
    }
  }

 private:
  static bool is_sparse(const Variable* term) { return term->kind() == VarKind::kRows; }

  template <class T, class Device>
  static void join(Device& device, VariableList terms, Variable& out) {
    int64_t count = 0;
    for (const Variable* term : terms) count += std::ssize(term->ids());
    out.reset_rows(terms[0]->meta(), count);
    int64_t* ids = out.mutable_ids().data();
    T* values = out.tensor().mutable_data<T>();
    for (const Variable* term : terms) {
      device.copy(ids, term->ids().data(), std::ssize(term->ids()));
      device.copy(values, term->tensor().data<T>(), term->tensor().count());
      ids += term->ids().size();
      values += term->tensor().count();
    }
  }
};
OARLOCK_REGISTER_OP(Sum, float, double, int32_t, int64_t);

}  // namespace
}  // namespace oarlock
