// What a plan runs in place of the ops of `fc`. They give the same bits, in fewer passes over memory.
#include "framework/graph.h"
#include "framework/op.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

bool is_row(const Graph& graph, const std::string& name) {
  const VarDesc* var = graph.declared(name);
  return var != nullptr && var->meta.rank() == 1 && var->meta.dim(0) > 1;
}

// Whether the op lays a row against the last axis of `matrix`.
bool is_along_rows(const Graph& graph, const OpDesc& op, const std::string& matrix) {
  const int64_t axis = *op.find<int64_t>("axis");
  return axis == -1 || (graph.declared(matrix) != nullptr && axis == graph.declared(matrix)->meta.rank() - 1);
}

struct DenseLayer {
  static constexpr auto schema = "dense_layer(X: T, Y: T, Bias: T, x_num_col_dims: int = 1, relu: bool = false) -> Out";
  static Meta infer(const Meta& x, const Meta& y, const Meta& bias, int64_t axes) {
    require(axes > 0 && axes < x.rank() && y.rank() == 2, "X cannot be cut after {} axes, or Y is no matrix", axes);
    const int64_t columns = x.shape.count(axes, x.rank());
    require(compatible(columns, y.dim(0)), "X has {} columns, but Y has {} rows", columns, y.dim(0));
    require(compatible(bias.shape, Shape{y.dim(1)}), "Bias must have one value for each column of Y");
    return x.with_shape(joined(x.shape.slice(0, axes), {y.dim(1)}));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> y, In<T> bias, int64_t axes, bool relu, Out<T> out) {
    const int64_t rows = x.shape().count(0, axes);
    const int64_t n = y.columns();
    device.matmul(out.data(), Matrix<T>{x.data(), rows, y.rows()}, Matrix<T>{y.data(), y.rows(), n});
    const T floor = relu ? 0 : -std::numeric_limits<T>::infinity();
    device.map_2d(rows, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const T sum = out[i * n + j] + bias[j];
      out[i * n + j] = sum < floor ? floor : sum;
    });
  }

  static void fuse(Graph& graph) {
    for (OpDesc* add : graph.all("elementwise_add")) fuse_around(graph, *add);
  }

 private:
  static void fuse_around(Graph& graph, OpDesc& add) {
    const std::string product = add.input("X").front();
    const std::string bias = add.input("Y").front();
    OpDesc* mul = graph.producer(product);
    if (mul == nullptr || mul->type != "mul" || !is_row(graph, bias) || !is_along_rows(graph, add, product)) return;
    const VarDesc* weights = graph.declared(mul->input("Y").front());
    if (weights == nullptr || weights->meta.shape.slice(1, weights->meta.rank()) != graph.declared(bias)->meta.shape ||
        *mul->find<int64_t>("y_num_col_dims") != 1 || add.output("Out").empty()) {
      return;
    }
    // The product's gradient is the sum's, so the op that looks at the product for its shape is a copy.
    std::vector<OpDesc*> copies = graph.readers(product);
    std::erase(copies, &add);
    const auto is_copy = [&](const OpDesc* op) {
      return op->type == "broadcast_backward" && op->input("Grad").front() != product;
    };
    if (!std::ranges::all_of(copies, is_copy)) return;

    std::vector<OpDesc*> parts{mul, &add};
    OpDesc* relu = graph.only_reader(add.output("Out").front(), "relu");
    if (relu != nullptr) parts.push_back(relu);
    const OpDesc fused{"dense_layer",
                       {{"X", mul->input("X")}, {"Y", mul->input("Y")}, {"Bias", {bias}}},
                       parts.back()->outputs,
                       {{"x_num_col_dims", mul->attributes.at("x_num_col_dims")}, {"relu", relu != nullptr}}};
    if (!graph.replace(parts, fused)) return;
    for (OpDesc* copy : copies) *copy = Graph::stand_in(*copy, {"assign", {{"X", copy->input("Grad")}}, copy->outputs});
    graph.index();
  }
};
OARLOCK_REGISTER_OP(DenseLayer, float, double);

// The gradient before a ReLU, and its sum over the rows.
struct ReluBiasBackward {
  static constexpr auto schema = "relu_bias_backward(Value: T, Grad: T) -> Out, Bias";
  static std::array<Meta, 2> infer(const Meta& value, const Meta& grad) {
    require_gradient(grad, value.shape);
    return {value, Meta{value.dtype, {value.dim(-1)}}};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> value, In<T> grad, Out<T> out, Out<T> bias) {
    const int64_t n = bias.size();
    const int64_t rows = value.shape().count(0, value.shape().rank() - 1);
    device.sum_columns(bias.data(), 1, rows, n, [=] HOST_DEVICE(int64_t, int64_t i, int64_t j) {
      const T arriving = grad[i * n + j];
      return out[i * n + j] = value[i * n + j] > 0 ? arriving : 0;
    });
  }

  static void fuse(Graph& graph) {
    for (OpDesc* relu : graph.all("relu_backward")) {
      const OpDesc* layer = graph.producer(relu->input("Value").front());
      if (layer == nullptr || layer->type != "dense_layer" || relu->output("Out").empty()) continue;
      for (OpDesc* sum : graph.readers(relu->output("Out").front())) {
        if (sum->type != "broadcast_backward" || sum->input("Operand") != layer->input("Bias")) continue;
        // The sum moves up to the ReLU, since other readers of the gradient may stand between the two.
        if (sum->output("Out").empty() || graph.producer(sum->output("Out").front()) != sum) break;
        const Slots outputs{{"Out", relu->output("Out")}, {"Bias", sum->output("Out")}};
        *relu = Graph::stand_in(*relu, {"relu_bias_backward", relu->inputs, outputs});
        graph.ops.remove_if([&](const OpDesc& op) { return &op == sum; });
        graph.index();
        break;
      }
    }
  }
};
OARLOCK_REGISTER_OP(ReluBiasBackward, float, double);

}  // namespace
}  // namespace oarlock
