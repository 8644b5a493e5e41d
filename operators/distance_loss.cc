// The losses of a prediction's distance from a target, and soft targets.
#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/scalar_math.h"
#include "operators/shape_rules.h"
#include "operators/term.h"

namespace oarlock {
namespace {

void require_alike(const Meta& x, const Meta* other) {
  if (other != nullptr)
    require(compatible(x.shape, other->shape), "the shapes {} and {} differ", x.shape, other->shape);
}

// Quadratic up to `delta`, and linear beyond.
template <class T>
HOST_DEVICE T huber(T error, T delta) {
  return std::abs(error) <= delta ? error * error / 2 : delta * (std::abs(error) - delta / 2);
}

Term clipped(const Term& term, double bound) { return term.through("clip", {{"min", -bound}, {"max", bound}}); }

struct HuberLoss {
  static constexpr auto schema = "huber_loss(X: T, Y: T, delta: float) -> Residual, Out";
  static constexpr auto layer = "(input, label, delta) -> Out";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& y, float delta) {
    require_alike(x, &y);
    require(delta > 0, "delta must be positive, but is {}", delta);
    return {x.without_lod(), x};
  }
  static void grad(Gradient& g) {
    Term of_y = gradient_at(g, "Out") * clipped(value_of(g, "Residual"), g.attribute_as<double>("delta"));
    if (g.reaches("Residual")) of_y = of_y + gradient_at(g, "Residual");
    g.set("X", -of_y);
    g.set("Y", of_y);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> y, float delta, Out<T> residual, Out<T> out) {
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) {
      residual[i] = y[i] - x[i];
      out[i] = huber<T>(residual[i], delta);
    });
  }
};
OARLOCK_REGISTER_OP(HuberLoss, float, double);

// One loss for each row. The inside weight scales each error, and the outside weight its loss.
struct SmoothL1Loss {
  static constexpr auto schema =
      "smooth_l1_loss(X: T, Y: T, InsideWeight: T?, OutsideWeight: T?, sigma: float = 1) -> Diff, Out";
  static constexpr auto layer = "smooth_l1(x, y, inside_weight=None, outside_weight=None, sigma=None) -> Out";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& y, const Meta* inside, const Meta* outside, float sigma) {
    for (const Meta* other : {&y, inside, outside}) require_alike(x, other);
    require(x.rank() >= 2, "X must have at least two axes");
    require(sigma != 0, "sigma cannot be 0");
    return {x.without_lod(), Meta{x.dtype, {x.dim(0), 1}}};
  }
  static void grad(Gradient& g) {
    const double sigma = g.attribute_as<double>("sigma");
    const Term error = value_of(g, "Diff");
    Term of_x = clipped(sigma * (sigma * error), 1) * gradient_at(g, "Out");
    if (g.has("OutsideWeight")) of_x = of_x * value_of(g, "OutsideWeight");
    if (g.reaches("Diff")) of_x = of_x + gradient_at(g, "Diff");
    if (g.has("InsideWeight")) of_x = of_x * value_of(g, "InsideWeight");
    g.set("X", of_x);
    g.set("Y", -of_x);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> y, In<T> inside, In<T> outside, float sigma, Out<T> errors,
                  Out<T> out) {
    const T* before = inside.data();
    const T* after = outside.data();
    const T steepness = T{sigma} * sigma;
    device.map(x.size(),
               [=] HOST_DEVICE(int64_t i) { errors[i] = (x[i] - y[i]) * (before != nullptr ? before[i] : 1); });
    device.sum_rows(out.data(), x.rows(), x.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
      return steepness * huber(errors(i, j), 1 / steepness) * (after != nullptr ? after[i * x.columns() + j] : 1);
    });
  }
};
OARLOCK_REGISTER_OP(SmoothL1Loss, float, double);

// X holds logarithms of probabilities, and Target probabilities.
struct KlDivergence {
  static constexpr auto schema = R"(kldiv_loss(X: T, Target: T, reduction: string = "mean") -> Loss)";
  static constexpr auto layer = "(x, target, reduction, name)";
  static Meta infer(const Meta& x, const Meta& target, const std::string& reduction) {
    require_alike(x, &target);
    if (reduction == "none") return x.without_lod();
    require(reduction == "mean" || reduction == "batchmean" || reduction == "sum",
            "reduction must be 'none', 'mean', 'batchmean' or 'sum', not '{}'", reduction);
    return {x.dtype, {1}};
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("kldiv_loss_backward", {g.value("Target"), g.of("Loss")}, g.attributes()));
  }
  template <class T>
  static T divisor(In<T> target, const std::string& reduction) {
    return static_cast<T>(reduction == "mean" ? target.size() : reduction == "batchmean" ? target.rows() : 1);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> target, const std::string& reduction, Out<T> out) {
    const T count = divisor(target, reduction);
    device.sum_rows(out.data(), out.size(), reduction == "none" ? 1 : x.size(), [=] HOST_DEVICE(int64_t i, int64_t j) {
      return target[i + j] <= 0 ? 0 : target[i + j] * (std::log(target[i + j]) - x[i + j]) / count;
    });
  }
};
OARLOCK_REGISTER_OP(KlDivergence, float, double);

struct KlDivergenceBackward {
  static constexpr auto schema = "kldiv_loss_backward(Target: T, Grad: T, reduction: string) -> Out";
  static Meta infer(const Meta& target, const Meta& grad, const std::string& reduction) {
    require_gradient(grad, KlDivergence::infer(target, target, reduction).shape);
    return target;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> target, In<T> grad, const std::string& reduction, Out<T> out) {
    const T count = KlDivergence::divisor(target, reduction);
    const int64_t step = reduction == "none" ? 1 : 0;
    device.map(out.size(),
               [=] HOST_DEVICE(int64_t i) { out[i] = target[i] <= 0 ? 0 : -target[i] * grad[i * step] / count; });
  }
};
OARLOCK_REGISTER_OP(KlDivergenceBackward, float, double);

// The cross entropy of a logit with a click, plus that with a teacher's score, if there is one. The label holds both:
// -2 or -1 for no click or a click alone, and otherwise the click plus the score.
struct TeacherStudentLoss {
  static constexpr auto schema =
      "teacher_student_sigmoid_loss(X: T, Label: T, soft_max_up_bound: float = 15, soft_max_lower_bound: float = -15) "
      "-> Y";
  static Meta infer(const Meta& x, const Meta& label) {
    require(x.rank() == 2 && compatible(x.dim(1), 1), "X must be one column");
    require_alike(x, &label);
    return x;
  }
  template <class T>
  static HOST_DEVICE T terms(T label) {
    return label < 0 ? 1 : 2;
  }
  template <class T>
  static HOST_DEVICE T targets(T label) {
    return label < -1 ? 0 : label < 0 ? 1 : label;
  }
  static void grad(Gradient& g) {
    g.set("X",
          g.op("teacher_student_sigmoid_loss_backward", {g.value("X"), g.value("Label"), g.of("Y")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> label, float /*high*/, float /*low*/, Out<T> out) {
    device.map(x.size(),
               [=] HOST_DEVICE(int64_t i) { out[i] = terms(label[i]) * softplus(x[i]) - targets(label[i]) * x[i]; });
  }
};
OARLOCK_REGISTER_OP(TeacherStudentLoss, float, double);

// The bounds are there to stop the gradient of a logit beyond them.
struct TeacherStudentLossBackward {
  static constexpr auto schema =
      "teacher_student_sigmoid_loss_backward(X: T, Label: T, Grad: T, soft_max_up_bound: float, "
      "soft_max_lower_bound: float) -> Out";
  static Meta infer(const Meta& x, const Meta& label, const Meta& grad) {
    require_gradient(grad, x.shape);
    return TeacherStudentLoss::infer(x, label);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> label, In<T> grad, float high, float low, Out<T> out) {
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) {
      const T slope = TeacherStudentLoss::terms(label[i]) * logistic(x[i]) - TeacherStudentLoss::targets(label[i]);
      out[i] = x[i] >= high || x[i] <= low ? 0 : grad[i] * slope;
    });
  }
};
OARLOCK_REGISTER_OP(TeacherStudentLossBackward, float, double);

// Half the squared distance of each row from its class's centre. With `need_update`, the centres move towards their
// rows.
struct CenterLoss {
  static constexpr auto schema =
      "center_loss(X: T, Label: int64, Centers: T, CenterUpdateRate: T, cluster_num: int, need_update: bool) -> "
      "SampleCenterDiff, Loss, CentersOut=Centers";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& label, const Meta& centres, const Meta& rate,
                                   int64_t classes) {
    require(x.rank() == 2 && compatible(label.count(), x.dim(0)), "X must be a matrix, with one label for each row");
    require(compatible(centres.shape, Shape{classes, x.dim(1)}), "Centers must hold {} rows like those of X", classes);
    require(compatible(rate.count(), 1), "CenterUpdateRate must be one number");
    return {x.without_lod(), x.with_shape({x.dim(0), 1})};
  }
  static void grad(Gradient& g) {
    Term of_x = value_of(g, "SampleCenterDiff") * gradient_at(g, "Loss");
    if (g.reaches("SampleCenterDiff")) of_x = of_x + gradient_at(g, "SampleCenterDiff");
    g.set("X", of_x);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<int64_t> label, In<T> centres, In<T> rate,
                  int64_t /*classes*/, bool moves, Out<T> errors, Out<T> out, Update<T> moved) {
    require_indices(device, label.span(), centres.rows(), "label");
    device.map_2d(x.rows(), x.columns(),
                  [=] HOST_DEVICE(int64_t i, int64_t j) { errors(i, j) = x(i, j) - centres(label[i], j); });
    device.sum_rows(out.data(), x.rows(), x.columns(),
                    [=] HOST_DEVICE(int64_t i, int64_t j) { return errors(i, j) * errors(i, j) / 2; });
    if (!moves || x.size() == 0) return;
    T* counts = workspace<T>(context.scratch[0], centres.rows());
    T* steps = workspace<T>(context.scratch[1], x.size());
    device.fill(counts, centres.rows(), T{1});
    device.fill(steps, x.rows(), T{1});
    device.scatter_add_rows(counts, centres.rows(), 1, label.span(), steps);
    device.map(x.size(),
               [=] HOST_DEVICE(int64_t i) { steps[i] = rate[0] * errors[i] / counts[label[i / x.columns()]]; });
    device.scatter_add_rows(moved.all(), centres.rows(), x.columns(), label.span(), steps);
  }
};
OARLOCK_REGISTER_OP(CenterLoss, float, double);

// Mixes each row with a prior, which is uniform unless given.
struct LabelSmooth {
  static constexpr auto schema = "label_smooth(X: T, PriorDist: T?, epsilon: float = 0) -> Out";
  static Meta infer(const Meta& x, const Meta* prior, float epsilon) {
    require(epsilon >= 0 && epsilon <= 1, "epsilon must be from 0 to 1, but is {}", epsilon);
    require(compatible(x.dim(-1), prior != nullptr ? prior->count() : kUnknown),
            "the prior needs one number for each class");
    return x;
  }
  static void grad(Gradient& g) {
    const Term arriving = gradient_at(g, "Out");
    g.set("X", arriving - g.attribute_as<double>("epsilon") * arriving);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> given, float epsilon, Out<T> out) {
    const T* prior = given.data();
    const int64_t classes = x.dim(-1);
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) {
      out[i] =
          (1 - T{epsilon}) * x[i] + epsilon * (prior != nullptr ? prior[i % classes] : 1 / static_cast<T>(classes));
    });
  }
};
OARLOCK_REGISTER_OP(LabelSmooth, float, double);

}  // namespace
}  // namespace oarlock
