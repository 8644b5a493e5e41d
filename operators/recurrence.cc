#include "operators/recurrence.h"

#include <algorithm>
#include <numeric>

namespace oarlock {

GateFunction GateFunction::named(const std::string& name) {
  if (name == "sigmoid") return GateFunction(Kind::kSigmoid);
  if (name == "tanh") return GateFunction(Kind::kTanh);
  if (name == "relu") return GateFunction(Kind::kRelu);
  require(name == "identity" || name.empty(), "the activation '{}' is none of sigmoid, tanh, relu and identity", name);
  return GateFunction(Kind::kIdentity);
}

GateFunction GateFunction::numbered(int64_t code) {
  require(code >= 0 && code <= static_cast<int64_t>(Kind::kRelu), "no activation has the number {}", code);
  return GateFunction(static_cast<Kind>(code));
}

Steps::Steps(const Spans& spans, bool reversed) : sequences_(spans.count()), starts_{0} {
  const int64_t rows = std::accumulate(spans.lengths.begin(), spans.lengths.end(), int64_t{0});
  tables_.resize(2 * (rows + sequences_));
  int64_t* const order = tables_.data() + 2 * rows;
  std::iota(order, order + sequences_, 0);
  std::sort(order, order + sequences_,
            [&](int64_t a, int64_t b) { return std::pair(spans.lengths[b], a) < std::pair(spans.lengths[a], b); });
  for (int64_t rank = 0; rank < sequences_; ++rank) order[sequences_ + order[rank]] = rank;

  for (int64_t step = 0, place = 0; place < rows; ++step) {
    for (int64_t rank = 0; rank < sequences_ && step < spans.lengths[order[rank]]; ++rank, ++place) {
      const int64_t row = spans.firsts[order[rank]] + (reversed ? spans.lengths[order[rank]] - 1 - step : step);
      tables_[place] = row;
      tables_[rows + row] = place;
    }
    starts_.push_back(place);
  }
}

}  // namespace oarlock
