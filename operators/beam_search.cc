// Beam search: one step over sequences of candidates, and following the choices back to whole sentences.
#include <cmath>

#include "operators/arrays.h"

namespace oarlock {
namespace {

// Each row is a prefix. The offsets at `level` say which source sentence it belongs to.
struct Step {
  static constexpr auto schema =
      "beam_search(pre_ids: int64, pre_scores: T, ids: int64?, scores: T, level: int, beam_size: int, end_id: int, "
      "is_accumulated: bool = true) -> selected_ids, selected_scores, parent_idx";
  static constexpr OpTraits traits{.host = true};
  static std::array<Meta, 3> infer(const Meta& pre_ids, const Meta& pre_scores, const Meta* ids, const Meta& scores,
                                   int64_t level, int64_t beam_size) {
    require(beam_size > 0 && level >= 0, "beam_size must be positive, and level must not be negative");
    require(compatible(pre_ids.count(), scores.dim(0)) && compatible(pre_scores.count(), scores.dim(0)),
            "pre_ids and pre_scores must have one value for each row of scores");
    require(ids == nullptr || compatible(ids->count(), scores.count()), "ids must have the shape of scores");
    return {Meta{DType::kInt64, {kUnknown, 1}, 2}, Meta{scores.dtype, {kUnknown, 1}, 2},
            Meta{DType::kInt32, {kUnknown}}};
  }

  struct Candidate {
    int64_t prefix;
    int64_t id;
    double score;
  };

  template <class Device, class T>
  static void run(In<int64_t> pre_ids, In<T> pre_scores, In<int64_t> ids, In<T> scores, int64_t level,
                  int64_t beam_size, int64_t end_id, bool accumulated, Variable& out_ids, Variable& out_scores,
                  Variable& out_parents) {
    LodLevels levels{source_rows(scores.meta(), level), {0}};
    std::vector<Candidate> chosen;
    std::vector<Candidate> beam;
    for (size_t source = 0; source + 1 < levels[0].size(); ++source) {
      beam.clear();
      for (int64_t row = levels[0][source]; row < levels[0][source + 1]; ++row) {
        if (pre_ids[row] == end_id) offer(beam, beam_size, {row, end_id, pre_scores[row]});
        for (int64_t j = 0; pre_ids[row] != end_id && j < scores.columns(); ++j) {
          const T score = accumulated ? scores(row, j) : pre_scores[row] + std::log(scores(row, j));
          offer(beam, beam_size, {row, ids ? ids[row * scores.columns() + j] : j, score});
        }
      }
      // A source whose whole beam had ended before this step is dropped.
      if (std::ranges::all_of(beam, [&](const Candidate& each) { return pre_ids[each.prefix] == end_id; })) continue;
      std::ranges::stable_sort(beam, {}, &Candidate::prefix);
      chosen.insert(chosen.end(), beam.begin(), beam.end());
    }
    for (int64_t row = 0; row < scores.rows(); ++row) {
      levels[1].push_back(std::ranges::upper_bound(chosen, row, {}, &Candidate::prefix) - chosen.begin());
    }
    const Lod lod = std::make_shared<const LodLevels>(std::move(levels));
    out_ids.dense().reset({DType::kInt64, {std::ssize(chosen), 1}, 2, lod});
    out_scores.dense().reset({dtype_of<T>(), {std::ssize(chosen), 1}, 2, lod});
    const Out<int64_t> selected_ids(out_ids.tensor());
    const Out<T> selected_scores(out_scores.tensor());
    auto* parents = workspace<int32_t>(out_parents, std::ssize(chosen));
    for (int64_t i = 0; i < std::ssize(chosen); ++i) {
      selected_ids[i] = chosen[i].id;
      selected_scores[i] = static_cast<T>(chosen[i].score);
      parents[i] = static_cast<int32_t>(chosen[i].prefix);
    }
  }

  static std::vector<int64_t> source_rows(const Meta& scores, int64_t level) {
    require(level < scores.lod_level, "scores must hold sequences at level {}", level);
    check_lod(*scores.lod, scores.dim(0));
    std::vector<int64_t> offsets = (*scores.lod)[level];
    for (const std::vector<int64_t>& below : std::span(*scores.lod).subspan(level + 1)) {
      for (int64_t& offset : offsets) offset = below[offset];
    }
    return offsets;
  }

  // Keeps the beam sorted, best first. As in Fluid, a tie goes to the later prefix.
  static void offer(std::vector<Candidate>& beam, int64_t size, const Candidate& candidate) {
    auto place = beam.end();
    while (place != beam.begin() &&
           std::pair(place[-1].score, place[-1].prefix) < std::pair(candidate.score, candidate.prefix)) {
      --place;
    }
    if (place - beam.begin() >= size) return;
    beam.insert(place, candidate);
    if (std::ssize(beam) > size) beam.pop_back();
  }
};
OARLOCK_REGISTER_OP(Step, float, double);

// The items of the two arrays are the results of beam_search, step by step.
struct Decode {
  static constexpr auto schema =
      "beam_search_decode(Ids: int64, Scores: T, beam_size: int, end_id: int) -> SentenceIds, SentenceScores";
  static constexpr OpTraits traits{.host = true, .takes_nothing = true};
  static std::array<Meta, 2> infer(const Meta& ids, const Meta& scores) {
    require_array(ids);
    require_array(scores);
    return {Meta{DType::kInt64, {kUnknown}, 2}, Meta{scores.dtype, {kUnknown}, 2}};
  }

  template <class Device, class T>
  static void run(const Variable& ids, const Variable& scores, int64_t /*beam_size*/, int64_t end_id, Variable& out_ids,
                  Variable& out_scores) {
    const size_t sources = count_sources(ids, scores);
    LodLevels levels{{0}, {0}};
    std::vector<std::pair<int64_t, T>> words;
    for (size_t source = 0; source < sources; ++source) {
      auto sentences = trace_back<T>(ids, scores, source, end_id);
      std::ranges::stable_sort(sentences, [](const auto& a, const auto& b) {
        return a.front().second > b.front().second || (std::isnan(b.front().second) && !std::isnan(a.front().second));
      });
      for (const auto& sentence : sentences) {
        words.insert(words.end(), sentence.rbegin(), sentence.rend());
        levels[1].push_back(std::ssize(words));
      }
      levels[0].push_back(std::ssize(levels[1]) - 1);
    }
    const Lod lod = std::make_shared<const LodLevels>(std::move(levels));
    out_ids.dense().reset({DType::kInt64, {std::ssize(words)}, 2, lod});
    out_scores.dense().reset({dtype_of<T>(), {std::ssize(words)}, 2, lod});
    std::ranges::transform(words, out_ids.tensor().mutable_data<int64_t>(), &std::pair<int64_t, T>::first);
    std::ranges::transform(words, out_scores.tensor().mutable_data<T>(), &std::pair<int64_t, T>::second);
  }

  static size_t count_sources(const Variable& ids, const Variable& scores) {
    for (size_t step = 0; step < std::max<size_t>(ids.items().size(), 1); ++step) {
      const Tensor& item = item_of(ids, step);
      require(item.meta().lod_level == 2 && item.lod()->front().size() == item_of(ids, 0).lod()->front().size(),
              "the ids of step {} must have two levels of sequences, and as many sources as the first", step);
      check_lod(*item.lod(), item.count());
      require(item_of(scores, step).count() == item.count(), "step {} must have one score for each id", step);
    }
    return item_of(ids, 0).lod()->front().size() - 1;
  }

  // The sentences of a source, each from its last word to its first. They end in the last step that has the source.
  template <class T>
  static auto trace_back(const Variable& ids, const Variable& scores, size_t source, int64_t end_id) {
    std::vector<std::vector<std::pair<int64_t, T>>> sentences;
    std::vector<int64_t> rows;
    for (size_t step = ids.items().size(); step-- > 0;) {
      const In<int64_t> words(item_of(ids, step));
      const In<T> values(item_of(scores, step));
      const std::vector<int64_t>& prefixes = words.meta().lod->front();
      const std::vector<int64_t>& candidates = words.meta().lod->back();
      if (rows.empty()) {
        for (int64_t row = candidates[prefixes[source]]; row < candidates[prefixes[source + 1]]; ++row)
          rows.push_back(row);
        sentences.resize(rows.size());
      }
      for (size_t k = 0; k < rows.size(); ++k) {
        require(rows[k] < words.size(), "step {} has more prefixes than step {} has ids", step + 1, step);
        // A sentence that has ended repeats its last word while others go on.
        if (sentences[k].empty() || words[rows[k]] != end_id)
          sentences[k].emplace_back(words[rows[k]], values[rows[k]]);
        rows[k] = std::ranges::upper_bound(candidates, rows[k]) - candidates.begin() - 1;
      }
    }
    return sentences;
  }
};
OARLOCK_REGISTER_OP(Decode, float, double);

// Both are [time, batch, beam].
struct GatherTree {
  static constexpr auto schema = "gather_tree(Ids: T, Parents: T) -> Out";
  static Meta infer(const Meta& ids, const Meta& parents) {
    require(ids.rank() == 3 && compatible(ids.shape, parents.shape), "both must have one shape, [time, batch, beam]");
    return ids;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> ids, In<T> parents, Out<T> out) {
    const int64_t beam = ids.dim(2);
    const auto is_outside = [=] HOST_DEVICE(T parent) { return parent < 0 || parent >= beam; };
    require_none(device, parents.span(), is_outside, [=](int64_t position, T parent) {
      fail("the parent {} at position {} is outside [0, {})", parent, position, beam);
    });
    device.map(
        ids.columns(),
        [=] HOST_DEVICE(int64_t last) {
          int64_t at = last;
          for (int64_t time = ids.rows(); time-- > 0;) {
            out(time, last) = ids(time, at);
            at = last - last % beam + parents(time, at);
          }
        },
        ids.rows());
  }
};
OARLOCK_REGISTER_OP(GatherTree, int32_t, int64_t);

}  // namespace
}  // namespace oarlock
