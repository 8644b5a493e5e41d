// Connectionist temporal classification: the loss of a label sequence over all its alignments to the steps.
#include <cmath>
#include <limits>

#include "operators/gradient_rules.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

template <class T>
constexpr T kNever = -std::numeric_limits<T>::infinity();

template <class T>
HOST_DEVICE T log_sum(T a, T b) {
  const T larger = a > b ? a : b;
  return larger == kNever<T> ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
}

// One sequence. Its states are its labels, with a blank before, between and after them.
template <class T>
struct Alignment {
  T* scores;  // The logarithms of the classes' chances at the first step.
  int64_t stride;
  int64_t steps;
  int64_t classes;
  const int32_t* labels;
  int64_t states;
  int64_t blank;

  HOST_DEVICE int64_t class_of(int64_t state) const { return state % 2 == 0 ? blank : labels[state / 2]; }
  HOST_DEVICE T score(int64_t step, int64_t state) const { return scores[step * stride + class_of(state)]; }
  // Whether the blank before the state may be passed over.
  HOST_DEVICE bool skips_to(int64_t state) const {
    return state >= 2 && state < states && class_of(state) != class_of(state - 2);
  }

  // Fills `alpha` with the scores of reaching each state at each step, and returns that of the whole.
  HOST_DEVICE T forward(T* alpha) const {
    if (steps == 0) return states == 1 ? 0 : kNever<T>;
    for (int64_t s = 0; s < states; ++s) alpha[s] = s < 2 ? score(0, s) : kNever<T>;
    for (int64_t t = 1; t < steps; ++t) {
      const T* before = alpha + (t - 1) * states;
      for (int64_t s = 0; s < states; ++s) {
        const T near = s > 0 ? log_sum(before[s], before[s - 1]) : before[s];
        alpha[t * states + s] = (skips_to(s) ? log_sum(near, before[s - 2]) : near) + score(t, s);
      }
    }
    const T* end = alpha + steps * states;
    return states > 1 ? log_sum(end[-1], end[-2]) : end[-1];
  }

  // Replaces the scores by the gradient of the loss by the logits.
  HOST_DEVICE void backward(T* alpha, T* beta, T total) const {
    for (int64_t s = 0; s < states; ++s) beta[s] = s + 2 >= states ? 0 : kNever<T>;
    for (int64_t t = steps - 1; t >= 0; --t) {
      T* shares = alpha + t * states;
      for (int64_t s = 0; s < states; ++s) {
        shares[s] = std::exp(shares[s] + beta[s] - total);
        beta[s] += score(t, s);
      }
      T* row = scores + t * stride;
      for (int64_t j = 0; j < classes; ++j) row[j] = std::exp(row[j]);
      for (int64_t s = 0; s < states; ++s) {
        row[class_of(s)] -= shares[s];
        if (s + 1 < states) beta[s] = log_sum(beta[s], beta[s + 1]);
        if (skips_to(s + 2)) beta[s] = log_sum(beta[s], beta[s + 2]);
      }
    }
  }
};

// Where the steps of the sequences lie: with lengths, logits are [steps, sequences, classes].
template <class Device>
Spans steps_of(Device& device, const Meta& logits, const Variable* lengths) {
  if (lengths == nullptr) return Spans::of(logits);
  Spans spans = Spans::padded(integers_to_host(device, *lengths), logits.dim(0));
  for (int64_t i = 0; i < spans.count(); ++i) spans.firsts[i] = i;
  return spans;
}

// Checks them, and returns the number of sequences.
int64_t check_logits(const Meta& logits, const Meta* lengths) {
  require(logits.rank() == (lengths != nullptr ? 3 : 2),
          "Logits must be [rows, classes], or with their lengths [steps, sequences, classes]");
  if (lengths != nullptr) {
    require_one_each(*lengths, logits.dim(1), "LogitsLength");
    return logits.dim(1);
  }
  require_sequences(logits, "Logits");
  return logits.sequences();
}

// As in Fluid, a sequence with too few steps for its labels has no loss. WarpCTCGrad is the gradient of the losses.
struct Ctc {
  static constexpr auto schema =
      "warpctc(Logits: T, Label: int32, LogitsLength: any?, LabelLength: any?, blank: int = 0, "
      "norm_by_times: bool = false) -> Loss, WarpCTCGrad";
  static std::array<Meta, 2> infer(const Meta& logits, const Meta& labels, const Meta* lengths,
                                   const Meta* label_lengths, int64_t blank) {
    const int64_t count = check_logits(logits, lengths);
    require(blank >= 0 && (logits.dim(-1) == kUnknown || blank < logits.dim(-1)), "the blank {} is no class", blank);
    const int64_t labelled = check_tokens(labels, label_lengths, "Label");
    require(compatible(count, labelled), "Logits has {} sequences, but Label has {}", count, labelled);
    return {Meta{logits.dtype, {count, 1}}, logits.without_lod()};
  }
  static void grad(Gradient& g) {
    refuse_gradients(g, {"WarpCTCGrad"});
    g.set("Logits", g.op("warpctc_backward",
                         {g.value("Logits"), values_if_any(g, "LogitsLength"), g.value("WarpCTCGrad"), g.of("Loss")},
                         g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> logits, In<int32_t> labels, const Variable* lengths,
                  const Variable* label_lengths, int64_t blank, bool /*per_step*/, Out<T> loss, Out<T> slopes) {
    const Spans spans = steps_of(device, logits.meta(), lengths);
    const Spans label_spans = spans_of(device, labels.meta(), label_lengths);
    const int64_t n = logits.dim(-1);
    const int64_t stride = lengths != nullptr ? spans.count() * n : n;
    const int64_t room = Shape{spans.longest() + 1, 2 * label_spans.longest() + 1}.count();
    Ints memory[2];
    const SpansView steps = spans_to_device(device, context.scratch[0], spans, memory[0]);
    const SpansView words = spans_to_device(device, context.scratch[1], label_spans, memory[1]);
    const int64_t bad = find_first(device, spans.count(), [=] HOST_DEVICE(int64_t i) {
      bool found = false;
      for (int64_t k = words.firsts[i]; k < words.firsts[i] + words.lengths[i]; ++k) {
        found = found || labels[k] < 0 || labels[k] >= n || labels[k] == blank;
      }
      return found;
    });
    require(bad == spans.count(), "a label of sequence {} is the blank, or is outside [0, {})", bad, n);

    T* tables = workspace<T>(context.scratch[2], Shape{spans.count(), room}.count());
    device.fill(slopes.data(), slopes.size(), T{0});
    device.map(
        spans.count(),
        [=] HOST_DEVICE(int64_t i) {
          const int64_t first = steps.firsts[i] * n;
          const Alignment<T> all{slopes.data() + first,    stride, steps.lengths[i], n, labels.data() + words.firsts[i],
                                 2 * words.lengths[i] + 1, blank};
          for (int64_t at = first; at < first + all.steps * stride; at += stride) {
            T peak = logits[at];
            T sum = 0;
            for (int64_t j = 1; j < n; ++j) peak = logits[at + j] > peak ? logits[at + j] : peak;
            for (int64_t j = 0; j < n; ++j) sum += std::exp(logits[at + j] - peak);
            const T log_total = peak + std::log(sum);
            for (int64_t j = 0; j < n; ++j) slopes[at + j] = logits[at + j] - log_total;
          }
          T* alpha = tables + i * room;
          const T total = all.forward(alpha);
          loss[i] = total == kNever<T> ? 0 : -total;
          if (total != kNever<T>) return all.backward(alpha, alpha + all.steps * all.states, total);
          for (int64_t k = 0; k < all.steps * n; ++k) all.scores[k / n * stride + k % n] = 0;
        },
        room + spans.longest() * n);
  }
};
OARLOCK_REGISTER_OP(Ctc, float, double);

// As in Fluid, `norm_by_times` divides the gradient by the number of steps, and leaves the loss as it is.
struct CtcBackward {
  static constexpr auto schema =
      "warpctc_backward(Logits: T, LogitsLength: any?, Slopes: T, Grad: T, norm_by_times: bool) -> Out";
  static Meta infer(const Meta& logits, const Meta* lengths, const Meta& slopes, const Meta& grad) {
    require_gradient(grad, {check_logits(logits, lengths), 1});
    require_gradient(slopes, logits.shape);
    return logits;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> logits, const Variable* lengths, In<T> slopes, In<T> grad,
                  bool per_step, Out<T> out) {
    const Spans spans = steps_of(device, logits.meta(), lengths);
    Ints memory;
    const SpansView steps = spans_to_device(device, context.scratch[0], spans, memory);
    const int64_t n = logits.dim(-1);
    const int64_t stride = lengths != nullptr ? spans.count() * n : n;
    device.fill(out.data(), out.size(), T{0});
    device.map_2d(spans.count(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      for (int64_t t = 0, at = steps.firsts[i] * n + j; t < steps.lengths[i]; ++t, at += stride) {
        out[at] = slopes[at] * grad[i] / static_cast<T>(per_step ? steps.lengths[i] : 1);
      }
    });
  }
};
OARLOCK_REGISTER_OP(CtcBackward, float, double);

}  // namespace
}  // namespace oarlock
