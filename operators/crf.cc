// Linear-chain conditional random fields. Row 0 of Transition scores the first tag and row 1 the last. Row 2 + i scores
// the tag after tag i. Emission holds sequences, or with Length is [sequences, steps, tags].
#include <cmath>

#include "operators/gradient_rules.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

constexpr int64_t kFirst = 0;
constexpr int64_t kLast = 1;
constexpr int64_t kAfter = 2;

// Checks the inputs, and returns the number of sequences.
int64_t check(const Meta& emission, const Meta& transition, const Meta* labels, const Meta* lengths) {
  if (lengths != nullptr) {
    require(emission.rank() == 3, "with Length, Emission must be [sequences, steps, tags]");
    require_one_each(*lengths, emission.dim(0), "Length");
  } else {
    require_sequences(emission, "Emission");
    require(emission.rank() == 2, "without Length, Emission must be [rows, tags]");
  }
  const int64_t tags = emission.dim(-1);
  require(tags > 0 && transition.rank() == 2 && transition.dim(1) == tags &&
              (transition.dim(0) == kUnknown || transition.dim(0) - kAfter == tags),
          "Transition must be [tags + 2, tags], with a tag for each of the {} columns of Emission", tags);
  if (labels != nullptr) {
    require(compatible(labels->count(), emission.shape.count(0, emission.rank() - 1)),
            "Label must hold one tag a step");
    require(lengths != nullptr || !labels->lod || !emission.lod || labels->lod->back() == emission.lod->back(),
            "the sequences of Label and Emission differ in length");
  }
  return lengths != nullptr ? emission.dim(0) : emission.sequences();
}

// Sizes and places, for a device's lambda.
struct Chains {
  int64_t count;
  int64_t rows;
  int64_t tags;
  SpansView spans;

  HOST_DEVICE int64_t first(int64_t i) const { return spans.firsts[i]; }
  HOST_DEVICE int64_t end(int64_t i) const { return spans.firsts[i] + spans.lengths[i]; }
  int64_t cost() const { return rows / std::max<int64_t>(count, 1) * tags * tags; }
};

template <class Device>
Chains chains_of(Device& device, Variable& spare, const Meta& emission, const Variable* lengths, Ints& memory) {
  const Spans spans = spans_of(device, emission, lengths);
  return {spans.count(), emission.count() / emission.dim(-1), emission.dim(-1),
          spans_to_device(device, spare, spans, memory)};
}

// The labels, with 0 for the padding, which may hold anything.
template <class Device>
const int64_t* checked_tags(Device& device, Variable& spare, const Chains& chains, In<int64_t> labels) {
  auto* tags = workspace<int64_t>(spare, chains.rows);
  device.fill(tags, chains.rows, int64_t{0});
  device.map(chains.count, [=] HOST_DEVICE(int64_t i) {
    for (int64_t row = chains.first(i); row < chains.end(i); ++row) tags[row] = labels[row];
  });
  require_indices(device, {tags, tags + chains.rows}, chains.tags, "tag");
  return tags;
}

template <class T>
HOST_DEVICE T largest(const T* values, int64_t count) {
  T peak = values[0];
  for (int64_t j = 1; j < count; ++j) peak = values[j] > peak ? values[j] : peak;
  return peak;
}

// Returns the sum that it divides by.
template <class T>
HOST_DEVICE T normalize(T* values, int64_t count) {
  T total = 0;
  for (int64_t j = 0; j < count; ++j) total += values[j];
  for (int64_t j = 0; j < count; ++j) values[j] /= total;
  return total;
}

// Despite its name, LogLikelihood is the negative. The other outputs are for the gradient: the exponentials of the
// scores, less the largest so that none overflows, and for each step the tags' chances given the steps so far.
struct Crf {
  static constexpr auto schema =
      "linear_chain_crf(Emission: T, Transition: T, Label: int64, Length: any?) -> "
      "Alpha, EmissionExps, TransitionExps, LogLikelihood";
  static std::array<Meta, 4> infer(const Meta& emission, const Meta& transition, const Meta& labels,
                                   const Meta* lengths) {
    const int64_t count = check(emission, transition, &labels, lengths);
    return {emission.without_lod(), emission.without_lod(), transition.without_lod(), Meta{emission.dtype, {count, 1}}};
  }
  static void grad(Gradient& g) {
    refuse_gradients(g, {"Alpha", "EmissionExps", "TransitionExps"});
    const Names gradients =
        g.op_outputs("linear_chain_crf_backward",
                     {g.value("Emission"), g.value("TransitionExps"), g.value("Label"), values_if_any(g, "Length"),
                      g.value("Alpha"), g.value("EmissionExps"), g.of("LogLikelihood")});
    set_each(g, {"Emission", "Transition"}, gradients);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> emission, In<T> transition, In<int64_t> labels,
                  const Variable* lengths, Out<T> alpha, Out<T> emitted, Out<T> moves, Out<T> loss) {
    Ints memory;
    const Chains chains = chains_of(device, context.scratch[0], emission.meta(), lengths, memory);
    const int64_t* tags = checked_tags(device, context.scratch[1], chains, labels);
    const int64_t n = chains.tags;
    T* peaks = workspace<T>(context.scratch[2], chains.rows + 3);
    T* move_peaks = peaks + chains.rows;  // Of the first, the last and the other transitions.
    device.map(3, [=] HOST_DEVICE(int64_t i) { move_peaks[i] = largest(&transition(i, 0), i < kAfter ? n : n * n); });
    device.map_2d(kAfter + n, n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      moves(i, j) = transition(i, j) - move_peaks[i < kAfter ? i : kAfter];
    });
    device.apply(Function::kExp, moves.data(), moves.data(), moves.size());
    device.map(
        chains.rows, [=] HOST_DEVICE(int64_t row) { peaks[row] = largest(&emission[row * n], n); }, n);
    device.map_2d(chains.rows, n, [=] HOST_DEVICE(int64_t row, int64_t j) {
      emitted[row * n + j] = emission[row * n + j] - peaks[row];
    });
    device.apply(Function::kExp, emitted.data(), emitted.data(), emitted.size());

    device.fill(alpha.data(), alpha.size(), T{0});
    device.map(
        chains.count,
        [=] HOST_DEVICE(int64_t i) {
          T total = 0;
          for (int64_t row = chains.first(i); row < chains.end(i); ++row) {
            T* now = &alpha[row * n];
            const bool starts = row == chains.first(i);
            for (int64_t from = 0; from < (starts ? 1 : n); ++from) {
              const T chance = starts ? 1 : now[from - n];
              const T* next = &moves(starts ? kFirst : kAfter + from, 0);
              for (int64_t j = 0; j < n; ++j) now[j] += chance * next[j];
            }
            for (int64_t j = 0; j < n; ++j) now[j] *= emitted[row * n + j];
            const T move = starts ? transition(kFirst, tags[row]) - move_peaks[kFirst]
                                  : transition(kAfter + tags[row - 1], tags[row]) - move_peaks[kAfter];
            total += std::log(normalize(now, n)) - move - (emission[row * n + tags[row]] - peaks[row]);
            if (row + 1 < chains.end(i)) continue;
            T ending = 0;
            for (int64_t j = 0; j < n; ++j) ending += now[j] * moves(kLast, j);
            total += std::log(ending) - (transition(kLast, tags[row]) - move_peaks[kLast]);
          }
          loss[i] = total;
        },
        chains.cost());
  }
};
OARLOCK_REGISTER_OP(Crf, float, double);

// Each gradient is how often the model expects a tag or a pair of tags, less how often the labels have it.
struct CrfBackward {
  static constexpr auto schema =
      "linear_chain_crf_backward(Emission: T, TransitionExps: T, Label: int64, Length: any?, Alpha: T, "
      "EmissionExps: T, Grad: T) -> EmissionGrad, TransitionGrad";
  static std::array<Meta, 2> infer(const Meta& emission, const Meta& moves, const Meta& labels, const Meta* lengths,
                                   const Meta& alpha, const Meta& emitted, const Meta& grad) {
    require_gradient(grad, {check(emission, moves, &labels, lengths), 1});
    for (const Meta* each : {&alpha, &emitted}) require_gradient(*each, emission.shape);
    return {emission, moves};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> emission, In<T> moves, In<int64_t> labels,
                  const Variable* lengths, In<T> alpha, In<T> emitted, In<T> grad, Out<T> of_emission,
                  Out<T> of_moves) {
    Ints memory;
    const Chains chains = chains_of(device, context.scratch[0], emission.meta(), lengths, memory);
    const int64_t* tags = checked_tags(device, context.scratch[1], chains, labels);
    const int64_t n = chains.tags;
    // Row r of `ahead` weighs the tags of the step after r, so that alpha x move x ahead is the chance of a pair.
    // Those of `seen` and `from` mark the labels' pair.
    const auto arrays = workspaces<T>(context.scratch[2], {alpha.size(), alpha.size(), alpha.size(), n * n});
    T* ahead = arrays[0];
    T* from = arrays[1];
    T* seen = arrays[2];
    T* counts = arrays[3];
    device.fill(ahead, 3 * alpha.size(), T{0});
    device.fill(of_emission.data(), of_emission.size(), T{0});
    device.map(
        chains.count,
        [=] HOST_DEVICE(int64_t i) {
          for (int64_t row = chains.end(i) - 1; row >= chains.first(i); --row) {
            const bool ends = row + 1 == chains.end(i);
            T* beta = &of_emission[row * n];
            T* next = ahead + row * n;
            T total = 0;
            for (int64_t j = 0; j < n; ++j) {
              T sum = ends ? moves(kLast, j) : 0;
              for (int64_t to = 0; to < n && !ends; ++to) sum += moves(kAfter + j, to) * next[to];
              beta[j] = sum;
              total += alpha[row * n + j] * sum;
            }
            if (row > chains.first(i)) {
              for (int64_t j = 0; j < n; ++j) next[j - n] = emitted[row * n + j] * beta[j];
              normalize(next - n, n);
            }
            for (int64_t j = 0; j < n; ++j) next[j] = next[j] / total * grad[i];
            for (int64_t j = 0; j < n; ++j)
              beta[j] = grad[i] * (alpha[row * n + j] * beta[j] / total - static_cast<T>(j == tags[row]));
            if (ends) continue;
            from[row * n + tags[row]] = 1;
            seen[row * n + tags[row + 1]] = grad[i];
          }
        },
        chains.cost());

    device.sum_columns(of_moves.data(), kAfter, chains.count, n, [=] HOST_DEVICE(int64_t side, int64_t i, int64_t j) {
      if (chains.first(i) == chains.end(i)) return T{0};
      return of_emission[(side == kFirst ? chains.first(i) : chains.end(i) - 1) * n + j];
    });
    T* pairs = of_moves.data() + kAfter * n;
    device.matmul(pairs, Matrix<T>{alpha.data(), chains.rows, n, true}, {ahead, chains.rows, n});
    device.matmul(counts, Matrix<T>{from, chains.rows, n, true}, {seen, chains.rows, n});
    device.map(n * n, [=] HOST_DEVICE(int64_t k) { pairs[k] = pairs[k] * moves[kAfter * n + k] - counts[k]; });
  }
};
OARLOCK_REGISTER_OP(CrfBackward, float, double);

// The best tags by Viterbi's algorithm, or with Label whether each is right. Of equal scores the lower tag wins.
struct CrfDecoding {
  static constexpr auto schema = "crf_decoding(Emission: T, Transition: T, Label: int64?, Length: any?) -> ViterbiPath";
  static Meta infer(const Meta& emission, const Meta& transition, const Meta* labels, const Meta* lengths) {
    check(emission, transition, labels, lengths);
    if (lengths != nullptr) return {DType::kInt64, emission.shape.slice(0, 2)};
    return emission.with_shape({emission.dim(0), 1}).with_dtype(DType::kInt64);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> emission, In<T> transition, In<int64_t> labels,
                  const Variable* lengths, Out<int64_t> path) {
    Ints memory;
    const Chains chains = chains_of(device, context.scratch[0], emission.meta(), lengths, memory);
    const int64_t n = chains.tags;
    T* best = workspace<T>(context.scratch[1], emission.size());  // The best score of a path to each tag of each step.
    device.fill(path.data(), path.size(), int64_t{0});
    device.map(
        chains.count,
        [=] HOST_DEVICE(int64_t i) {
          for (int64_t row = chains.first(i); row < chains.end(i); ++row) {
            T* now = best + row * n;
            const bool starts = row == chains.first(i);
            for (int64_t j = 0; j < n; ++j) now[j] = starts ? transition(kFirst, j) : now[-n] + transition(kAfter, j);
            for (int64_t from = 1; from < n && !starts; ++from) {
              const T so_far = now[from - n];
              for (int64_t j = 0; j < n; ++j) {
                const T score = so_far + transition(kAfter + from, j);
                now[j] = score > now[j] ? score : now[j];
              }
            }
            for (int64_t j = 0; j < n; ++j) now[j] += emission[row * n + j];
          }
          // Going back, the choice of each step is made again, which is cheaper than to record them all.
          for (int64_t row = chains.end(i) - 1, tag = 0; row >= chains.first(i); --row) {
            const bool ends = row + 1 == chains.end(i);
            const T* onward = ends ? &transition(kLast, 0) : &transition(kAfter, tag);
            const int64_t step = ends ? 1 : n;
            tag = 0;
            for (int64_t j = 1; j < n; ++j) {
              if (best[row * n + j] + onward[j * step] > best[row * n + tag] + onward[tag * step]) tag = j;
            }
            path[row] = labels ? static_cast<int64_t>(labels[row] == tag) : tag;
          }
        },
        chains.cost());
  }
};
OARLOCK_REGISTER_OP(CrfDecoding, float, double);

}  // namespace
}  // namespace oarlock
