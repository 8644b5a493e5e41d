// Measures of a classifier.
#include <cmath>

#include "framework/op.h"

namespace oarlock {
namespace {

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
    device.sum_rows(correct.data(), 1, indices.rows(), [=] HOST_DEVICE(int64_t, int64_t i) {
      bool found = false;
      for (int64_t j = 0; j < indices.columns(); ++j) found = found || indices(i, j) == label[i];
      return static_cast<int32_t>(found);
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
  Histogram(int64_t* state, int64_t buckets, int64_t window)
      : sums_(reinterpret_cast<uint64_t*>(state) + window * buckets) {
    if (window == 0) return;
    const auto place = static_cast<int64_t>(sums_[buckets]++ % static_cast<uint64_t>(window));
    newest_ = sums_ - (window - place) * buckets;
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
  uint64_t* sums_;  // Unsigned, since a state that was loaded may hold any count.
  uint64_t* newest_ = nullptr;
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
