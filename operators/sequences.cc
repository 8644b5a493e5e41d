#include "operators/sequences.h"

#include <algorithm>
#include <numeric>

namespace oarlock {

void require_sequences(const Meta& x, std::string_view slot) {
  require_dense(x, slot);
  require(x.lod_level > 0 || x.dim(0) == kUnknown,
          "{} must hold sequences: declare it with lod_level=1 and feed it a LoDTensor", slot);
  if (x.lod) check_lod(*x.lod, x.dim(0));
}

void require_one_each(const Meta& numbers, int64_t sequences, std::string_view slot) {
  require(numbers.dtype == DType::kInt64 || numbers.dtype == DType::kInt32, "{} must be int64 or int32", slot);
  require(compatible(numbers.count(), sequences), "{} must hold one number for each of the {} sequences", slot,
          sequences);
}

int64_t check_tokens(const Meta& tokens, const Meta* lengths, std::string_view slot) {
  const int axes = lengths != nullptr ? 2 : 1;
  require(tokens.rank() >= axes && compatible(tokens.shape.count(axes, tokens.rank()), 1),
          "{} must hold one token a step", slot);
  if (lengths == nullptr) {
    require_sequences(tokens, slot);
    return tokens.sequences();
  }
  require_one_each(*lengths, tokens.dim(0), "the lengths");
  return tokens.dim(0);
}

Meta with_sequences(const Meta& x, Offsets offsets) {
  const Shape shape = with_size(x.shape, 0, offsets.back());
  auto levels = std::make_shared<LodLevels>();
  levels->push_back(std::move(offsets));
  return {x.dtype, shape, 1, std::move(levels)};
}

Meta with_open_sequences(const Meta& x) { return {x.dtype, with_size(x.shape, 0, kUnknown), 1}; }

const Offsets& offsets_of(const Meta& x) {
  require(x.lod != nullptr, "{} holds no sequences", x);
  return x.lod->back();
}

Spans Spans::of(const Meta& x) {
  const Offsets& offsets = offsets_of(x);
  Spans spans{{offsets.begin(), offsets.end() - 1}, Ints(offsets.size() - 1)};
  for (int64_t i = 0; i < spans.count(); ++i) spans.lengths[i] = offsets[i + 1] - offsets[i];
  return spans;
}

Spans Spans::padded(Ints lengths, int64_t width) {
  Spans spans{Ints(lengths.size()), std::move(lengths)};
  for (int64_t i = 0; i < spans.count(); ++i) {
    require(spans.lengths[i] >= 0 && spans.lengths[i] <= width,
            "sequence {} has the length {}, but there is room for 0 to {} steps", i, spans.lengths[i], width);
    spans.firsts[i] = i * width;
  }
  return spans;
}

int64_t Spans::longest() const { return lengths.empty() ? 0 : std::ranges::max(lengths); }

Offsets Spans::packed_offsets() const {
  Offsets offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

Ints Spans::rows() const {
  Ints rows(std::accumulate(lengths.begin(), lengths.end(), int64_t{0}));
  auto next = rows.begin();
  for (int64_t i = 0; i < count(); next += lengths[i++]) std::iota(next, next + lengths[i], firsts[i]);
  return rows;
}

}  // namespace oarlock
