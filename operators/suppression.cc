// Choosing among overlapping boxes. The choice is serial, and how many remain depends on the values.
#include <algorithm>
#include <vector>

#include "framework/op.h"
#include "operators/boxes.h"
#include "operators/sequences.h"
#include "operators/windows.h"

namespace oarlock {
namespace {

template <class T>
struct Candidate {
  Box<T> box;
  T score;  // Never NaN.
  int64_t index;
  int64_t label = 0;
};

template <class T>
using Candidates = std::vector<Candidate<T>>;

// Sorts by falling score, and keeps `most` unless that is negative.
template <class T>
void keep_best(Candidates<T>& candidates, int64_t most) {
  const auto is_better = [](const Candidate<T>& a, const Candidate<T>& b) {
    return std::tie(b.score, a.label, a.index) < std::tie(a.score, b.label, b.index);
  };
  if (most >= 0 && most < std::ssize(candidates)) {
    std::nth_element(candidates.begin(), candidates.begin() + most, candidates.end(), is_better);
    candidates.resize(most);
  }
  std::sort(candidates.begin(), candidates.end(), is_better);
}

// The area of the intersection over that of the union.
template <class T>
T overlap(const Box<T>& a, const Box<T>& b, T edge) {
  if (b.left > a.right || b.right < a.left || b.top > a.bottom || b.bottom < a.top) return 0;
  const auto area = [=](const Box<T>& x) {
    return x.right < x.left || x.bottom < x.top ? 0 : x.width(edge) * x.height(edge);
  };
  const Box<T> both{std::max(a.left, b.left), std::max(a.top, b.top), std::min(a.right, b.right),
                    std::min(a.bottom, b.bottom)};
  const T shared = both.width(edge) * both.height(edge);
  return shared / (area(a) + area(b) - shared);
}

// Drops each of the sorted candidates that overlaps a kept one by more than `threshold`. While that is above a half, it
// is multiplied by `decay` with each one that is kept. Keeps `most` unless that is negative.
template <class T>
void suppress(Candidates<T>& candidates, T threshold, T decay, T edge, int64_t most) {
  auto end = candidates.begin();
  for (const Candidate<T>& next : candidates) {
    if (end - candidates.begin() == most) break;
    const auto allows = [&](const Candidate<T>& kept) { return overlap(next.box, kept.box, edge) <= threshold; };
    if (!std::all_of(candidates.begin(), end, allows)) continue;
    *end++ = next;
    if (decay < 1 && threshold > T{0.5}) threshold *= decay;
  }
  candidates.erase(end, candidates.end());
}

template <class T>
T* reset_sequences(Variable& out, int64_t width, std::vector<int64_t> offsets) {
  out.dense().reset(with_sequences({dtype_of<T>(), {0, width}}, std::move(offsets)));
  return out.tensor().mutable_data<T>();
}

// Takes boxes [N, M, 4] with scores [N, C, M], or a sequence for each image of boxes [M, C, 4] with scores [M, C].
// Gives a sequence for each image, of rows that hold a label, a score and a box.
struct MulticlassNms {
  static constexpr auto schema =
      "multiclass_nms(BBoxes: T, Scores: T, score_threshold: float, nms_top_k: int, keep_top_k: int, "
      "background_label: int = 0, nms_threshold: float = 0.3, nms_eta: float = 1, normalized: bool = true) -> Out";
  static constexpr OpTraits traits{.host = true};

  static Meta infer(const Meta& boxes, const Meta& scores) {
    require(compatible(boxes.shape, Shape{kUnknown, kUnknown, 4}), "BBoxes is {}, but must be [N, M, 4] or [M, C, 4]",
            boxes);
    const Shape wanted =
        scores.rank() == 2 ? Shape{boxes.dim(0), boxes.dim(1)} : Shape{boxes.dim(0), kUnknown, boxes.dim(1)};
    require(compatible(scores.shape, wanted), "Scores is {}, but must be {} for the boxes {}", scores, wanted, boxes);
    if (scores.rank() == 2) require_sequences(boxes, "with scores [M, C], BBoxes");
    return {boxes.dtype, {kUnknown, 6}, 1};
  }

  template <class Device, class T>
  static void run(In<T> boxes, In<T> scores, float least_score, int64_t most_tried, int64_t most_kept,
                  int64_t background, float threshold, float decay, bool normalized, Variable& out) {
    const bool per_class = scores.shape().rank() == 2;
    const int64_t images = scores.size() == 0 ? 0 : per_class ? boxes.meta().sequences() : boxes.rows();
    const int64_t classes = scores.dim(1);
    Candidates<T> all;
    Candidates<T> of_class;
    std::vector<int64_t> offsets{0};
    for (int64_t image = 0; image < images; ++image) {
      const int64_t first = per_class ? boxes.meta().lod->back()[image] : image * boxes.dim(1);
      const int64_t count = per_class ? boxes.meta().lod->back()[image + 1] - first : boxes.dim(1);
      Candidates<T> found;
      for (int64_t label = 0; label < classes; ++label) {
        if (label == background) continue;
        of_class.clear();
        for (int64_t i = 0; i < count; ++i) {
          const int64_t box = per_class ? (first + i) * classes + label : first + i;
          const T score = scores[per_class ? box : (image * classes + label) * count + i];
          if (score > least_score) of_class.push_back({Box<T>::at(&boxes[4 * box]), score, i, label});
        }
        keep_best(of_class, most_tried);
        suppress<T>(of_class, threshold, decay, normalized ? 0 : 1, most_kept);
        found.insert(found.end(), of_class.begin(), of_class.end());
      }
      keep_best(found, most_kept);
      // Fluid's order: by label, then by score, except that boxes of their own classes keep their order.
      std::ranges::stable_sort(found, {}, [=](const auto& x) { return std::pair(x.label, per_class ? x.index : 0); });
      all.insert(all.end(), found.begin(), found.end());
      offsets.push_back(std::ssize(all));
    }
    if (all.empty()) {  // Scripts look for this mark.
      *reset_sequences<T>(out, 1, {0, 1}) = -1;
      return;
    }
    T* row = reset_sequences<T>(out, 6, std::move(offsets));
    for (const Candidate<T>& each : all) {
      row[0] = static_cast<T>(each.label);
      row[1] = each.score;
      each.box.store(row + 2);
      row += 6;
    }
  }
};
OARLOCK_REGISTER_OP(MulticlassNms, float, double);

// Takes scores [N, A, H, W] and offsets [N, 4 * A, H, W] for the anchors [H, W, A, 4]. Gives a sequence for each image
// of its best boxes and of their scores, and where each sequence ends.
struct GenerateProposals {
  static constexpr auto schema =
      "generate_proposals(Scores: T, BboxDeltas: T, ImInfo: T, Anchors: T, Variances: T, pre_nms_topN: int, "
      "post_nms_topN: int, nms_thresh: float, min_size: float, eta: float) -> RpnRois, RpnRoiProbs, RpnRoisLod";
  static constexpr OpTraits traits{.host = true};

  static std::array<Meta, 3> infer(const Meta& scores, const Meta& offsets, const Meta& images, const Meta& anchors,
                                   const Meta& variances) {
    require_images(scores);
    const int64_t shapes = scores.dim(1);
    const Shape wanted{scores.dim(0), shapes == kUnknown ? kUnknown : 4 * shapes, scores.dim(2), scores.dim(3)};
    require(compatible(offsets.shape, wanted), "BboxDeltas is {}, but must be {}", offsets, wanted);
    require(compatible(images.shape, Shape{scores.dim(0), 3}), "ImInfo is {}, but must be [{}, 3]", images,
            scores.dim(0));
    require(compatible(anchors.count(), wanted.count(1, 4)) && compatible(variances.count(), wanted.count(1, 4)),
            "Anchors and Variances must hold 4 numbers for each of an image's scores in {}", scores);
    return {Meta{scores.dtype, {kUnknown, 4}, 1}, Meta{scores.dtype, {kUnknown, 1}, 1},
            Meta{DType::kInt64, {scores.dim(0)}}};
  }

  template <class Device, class T>
  static void run(In<T> scores, In<T> offsets, In<T> images, In<T> anchors, In<T> variances, int64_t most_tried,
                  int64_t most_kept, float threshold, float least_side, float decay, Variable& boxes_out,
                  Variable& scores_out, Out<int64_t> ends) {
    const auto most_growth = static_cast<T>(std::log(1000.0 / 16));
    const int64_t shapes = scores.dim(1);
    const int64_t cells = scores.shape().count(2, 4);
    Candidates<T> all;
    Candidates<T> found;
    std::vector<int64_t> starts{0};
    for (int64_t image = 0; image < scores.rows(); ++image) {
      found.clear();
      for (int64_t i = 0; i < cells * shapes; ++i) {
        const T score = scores(image, i % shapes * cells + i / shapes);
        if (!std::isnan(score)) found.push_back({{}, score, i});
      }
      keep_best(found, most_tried > 0 ? most_tried : -1);
      for (Candidate<T>& each : found) {
        const T* offset = &offsets(image, each.index % shapes * 4 * cells + each.index / shapes);
        const auto by = [&](int64_t k) { return variances[4 * each.index + k] * offset[k * cells]; };
        each.box = Box<T>::at(&anchors[4 * each.index])
                       .adjusted(by(0), by(1), std::min(by(2), most_growth), std::min(by(3), most_growth), 1)
                       .within(images(image, 1) - 1, images(image, 0) - 1);
      }
      std::erase_if(found, [&](const auto& each) { return !is_usable<T>(each.box, &images(image, 0), least_side); });
      if (threshold > 0) suppress<T>(found, threshold, decay, 1, most_kept > 0 ? most_kept : -1);
      all.insert(all.end(), found.begin(), found.end());
      starts.push_back(ends[image] = std::ssize(all));
    }
    T* boxes = reset_sequences<T>(boxes_out, 4, starts);
    T* kept_scores = reset_sequences<T>(scores_out, 1, starts);
    for (size_t i = 0; i < all.size(); ++i) {
      all[i].box.store(boxes + 4 * i);
      kept_scores[i] = all[i].score;
    }
  }

  // Whether a box is large enough in the image before its resizing, and has its centre inside.
  template <class T>
  static bool is_usable(const Box<T>& box, const T* image, T least_side) {
    const T least = std::max<T>(least_side, 1);
    return box.width(0) / image[2] + 1 >= least && box.height(0) / image[2] + 1 >= least &&
           box.left + box.width(1) / 2 <= image[1] && box.top + box.height(1) / 2 <= image[0];
  }
};
OARLOCK_REGISTER_OP(GenerateProposals, float, double);

}  // namespace
}  // namespace oarlock
