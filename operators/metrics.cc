// Rankings, and measures of a classifier.
#include <cmath>

#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// The largest values of each row, falling; of equal ones the earlier comes first.
struct TopK {
  static constexpr auto schema = "top_k(X: T, k: int = 1, K: int32?) -> Out, Indices";
  static std::array<Meta, 2> infer(const Meta& x, int64_t k, const Meta* computed) {
    if (computed == nullptr) return results(x, k);
    require(compatible(computed->count(), 1), "K must be one number");
    const Meta out = x.with_shape(with_size(x.shape, -1, kUnknown));
    return {out, out.with_dtype(DType::kInt64)};
  }
  static std::array<Meta, 2> results(const Meta& x, int64_t k) {
    require(k >= 1 && (x.dim(-1) == kUnknown || k <= x.dim(-1)), "k must be from 1 to {}, but is {}", x.dim(-1), k);
    const Meta out = x.with_shape(with_size(x.shape, -1, k));
    return {out, out.with_dtype(DType::kInt64)};
  }
  static void grad(Gradient& g) { g.set("X", g.op("top_k_backward", {g.of("Out"), g.value("X"), g.value("Indices")})); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t given, In<int32_t> computed, Variable& largest, Variable& where) {
    const int64_t k = computed ? to_host(device, computed.data()) : given;
    if (computed) {
      const std::array<Meta, 2> sized = results(x.meta(), k);
      largest.dense().reset(sized[0]);
      where.dense().reset(sized[1]);
    }
    const Out<T> out(largest.tensor());
    const Out<int64_t> indices(where.tensor());
    const int64_t n = x.dim(-1);
    device.map(
        out.size() / k,
        [=] HOST_DEVICE(int64_t i) {
          T* best = out.data() + i * k;
          int64_t* places = indices.data() + i * k;
          for (int64_t j = 0; j < n; ++j) {
            const T value = x[i * n + j];
            if (j >= k && !(value > best[k - 1])) continue;
            int64_t at = std::min(j, k - 1);
            for (; at > 0 && value > best[at - 1]; --at) {
              best[at] = best[at - 1];
              places[at] = places[at - 1];
            }
            best[at] = value;
            places[at] = j;
          }
        },
        n);
  }
};
OARLOCK_REGISTER_OP(TopK, float, double, int32_t, int64_t);

struct TopKBackward {
  static constexpr auto schema = "top_k_backward(Grad: T, X: T, Indices: int64) -> Out";
  static Meta infer(const Meta& grad, const Meta& x, const Meta& indices) {
    require_gradient(grad, with_size(x.shape, -1, indices.dim(-1)));
    require_gradient(grad, indices.shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, const Variable& /*x*/, In<int64_t> indices, Out<T> out) {
    const int64_t n = out.dim(-1);
    const int64_t k = indices.dim(-1);
    require_indices(device, indices.span(), n, "index");
    device.fill(out.data(), out.size(), T{0});
    device.map(grad.size(), [=] HOST_DEVICE(int64_t at) { out[at / k * n + indices[at]] = grad[at]; });
  }
};
OARLOCK_REGISTER_OP(TopKBackward, float, double);

void require_one_label_a_row(const Meta& rows, const Meta& label) {
  require(rows.rank() == 2, "the predictions must be a matrix");
  require(compatible(label.shape, Shape{rows.dim(0), 1}) || compatible(label.shape, Shape{rows.dim(0)}),
          "there must be one label for each row");
}

struct Accuracy {
  static constexpr auto schema = "accuracy(Out: T, Indices: int64, Label: int64) -> Accuracy, Correct, Total";
  static std::array<Meta, 3> infer(const Meta& /*values*/, const Meta& indices, const Meta& label) {
    require_one_label_a_row(indices, label);
    return {Meta{DType::kFloat32, {1}}, Meta{DType::kInt32, {1}}, Meta{DType::kInt32, {1}}};
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& /*values*/, In<int64_t> indices, In<int64_t> label,
                  Out<float> accuracy, Out<int32_t> correct, Out<int32_t> total) {
    device.sum_rows(correct.data(), 1, indices.size(), [=] HOST_DEVICE(int64_t, int64_t at) {
      return static_cast<int32_t>(indices[at] == label[at / indices.columns()]);
    });
    device.map(1, [=] HOST_DEVICE(int64_t) {
      total[0] = static_cast<int32_t>(indices.rows());
      accuracy[0] = total[0] == 0 ? 0 : static_cast<float>(correct[0]) / static_cast<float>(total[0]);
    });
  }
};
OARLOCK_REGISTER_OP(Accuracy, float, double);

// Counts of one class by bucket of prediction. With a window the state is a ring of that many steps' counts, then their
// sum, then the number of steps so far.
class Histogram {
 public:
  Histogram(int64_t* state, int64_t buckets, int64_t window) : sums_(state + window * buckets) {
    if (window == 0) return;
    const auto step = static_cast<uint64_t>(sums_[buckets]++);
    newest_ = state + static_cast<int64_t>(step % static_cast<uint64_t>(window)) * buckets;
    for (int64_t bucket = 0; bucket < buckets; ++bucket) sums_[bucket] -= std::exchange(newest_[bucket], 0);
  }
  static int64_t state_size(int64_t buckets, int64_t window) {
    return window == 0 ? buckets : (window + 1) * buckets + 1;
  }

  void add(int64_t bucket) {
    ++sums_[bucket];
    if (newest_ != nullptr) ++newest_[bucket];
  }
  double operator[](int64_t bucket) const { return static_cast<double>(sums_[bucket]); }

 private:
  int64_t* sums_;
  int64_t* newest_ = nullptr;
};

struct Auc {
  static constexpr auto schema =
      "auc(Predict: T, Label: int64, StatPos: int64, StatNeg: int64, num_thresholds: int = 4095, slide_steps: int = 1, "
      R"(curve: string = "ROC") -> AUC, StatPosOut=StatPos, StatNegOut=StatNeg)";
  static constexpr OpTraits traits{.host = true, .exclusive = true};
  static Meta infer(const Meta& predict, const Meta& label, const Meta& positive, const Meta& negative,
                    int64_t thresholds, int64_t window, const std::string& curve) {
    require_one_label_a_row(predict, label);
    require(predict.dim(1) != 0 && predict.dim(1) <= 2, "the predictions must have one or two columns");
    require(curve == "ROC", "the curve must be 'ROC', not '{}'", curve);
    require(thresholds > 0 && window >= 0, "num_thresholds must be positive, and slide_steps not negative");
    const int64_t needed = Histogram::state_size(thresholds + 1, window);
    require(positive.count() >= needed && negative.count() >= needed, "the state must hold {} counts", needed);
    return {DType::kFloat64, {1}};
  }
  template <class Device, class T>
  static void run(In<T> predict, In<int64_t> label, const Variable& /*positive*/, const Variable& /*negative*/,
                  int64_t thresholds, int64_t window, const std::string& /*curve*/, Out<double> auc,
                  Update<int64_t> positive_state, Update<int64_t> negative_state) {
    const int64_t last = predict.columns() - 1;
    for (int64_t i = 0; i < predict.rows(); ++i) {
      require(predict(i, last) >= 0 && predict(i, last) <= 1, "the prediction {} in row {} is not a probability",
              predict(i, last), i);
    }
    Histogram positive(positive_state.all(), thresholds + 1, window);
    Histogram negative(negative_state.all(), thresholds + 1, window);
    for (int64_t i = 0; i < predict.rows(); ++i) {
      const auto bucket = std::min(thresholds, static_cast<int64_t>(predict(i, last) * static_cast<T>(thresholds)));
      if (label[i] >= 0) (label[i] > 0 ? positive : negative).add(bucket);
    }
    double area = 0;
    double positives = 0;
    double negatives = 0;
    for (int64_t bucket = thresholds; bucket >= 0; --bucket) {
      area += negative[bucket] * (positives + positive[bucket] / 2);
      positives += positive[bucket];
      negatives += negative[bucket];
    }
    auc[0] = positives > 0 && negatives > 0 ? area / positives / negatives : 0;
  }
};
OARLOCK_REGISTER_OP(Auc, float, double);

}  // namespace
}  // namespace oarlock
