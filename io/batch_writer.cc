#include "io/batch_writer.h"

#include <algorithm>
#include <numeric>

namespace oarlock::data {

Layout layout_of(std::span<const VarDesc> variables) {
  Layout layout;
  for (const VarDesc& variable : variables) {
    const Meta& meta = variable.meta;
    require(meta.dtype == DType::kFloat32 || meta.dtype == DType::kInt64,
            "a dataset fills float32 and int64 variables, but '{}' is {}", variable.name, meta.dtype);
    require(meta.lod_level <= 1, "a dataset fills variables of lod_level 0 and 1, but '{}' has {}", variable.name,
            meta.lod_level);
    int64_t width = 0;
    if (meta.lod_level == 0) {
      width = meta.rank() == 0 ? 0 : meta.shape.count(1, meta.rank());
      require(width > 0 && static_cast<size_t>(width) <= kMostSlotValues,
              "a dataset cannot fill '{}' of shape {}: after the batch axis its sizes must be known, and come to "
              "between 1 and {} values. For a varying number of values, give it lod_level 1",
              variable.name, meta.shape, kMostSlotValues);
    }
    layout.push_back({variable.name, meta.dtype == DType::kFloat32, static_cast<size_t>(width)});
  }
  return layout;
}

BatchWriter::BatchWriter(std::span<const VarDesc> variables) {
  const Layout layout = layout_of(variables);
  for (size_t i = 0; i < layout.size(); ++i) {
    Column& column = columns_.emplace_back(Column{variables[i].meta, layout[i].value_words()});
    if (column.meta.lod_level != 0) column.meta.shape = {0, 1};
  }
}

void BatchWriter::write(std::span<const Record> records, std::span<Tensor* const> tensors) {
  gather(records);
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (tensors[i] == nullptr) continue;
    Column& column = columns_[i];
    Meta meta = column.meta;
    meta.shape[0] = static_cast<int64_t>(records.size());
    if (meta.lod_level != 0) {
      meta.lod = column.all_single ? singles(records.size()) : make_lod(column.offsets);
      meta.shape[0] = meta.lod->back().back();
    }
    tensors[i]->reset(meta);
    const std::span<std::byte> bytes = tensors[i]->mutable_bytes();
    std::copy_n(reinterpret_cast<const std::byte*>(column.words.data()), bytes.size(), bytes.data());
  }
}

void BatchWriter::gather(std::span<const Record> records) {
  // Single ids are stored without a look at the room that is left.
  for (Column& column : columns_) {
    column.words.resize(std::max(column.words.size(), 2 * records.size() + 2));
    column.offsets.resize(records.size() + 1);
    column.used = 0;
    column.all_single = true;
  }
  constexpr size_t kAhead = 8;
  size_t words = 0;
  for (size_t row = 0; row < records.size(); ++row) {
    // A shuffled batch lies all over memory. The last record's length is a fair guess at another's.
    for (size_t at = 0; row + kAhead < records.size() && at < words + 15; at += 16) {
      __builtin_prefetch(records[row + kAhead] + at);
    }
    Record at = records[row];
    for (Column& column : columns_) {
      if (*at == 1 && column.all_single && column.value_words == 2) [[likely]] {
        std::memcpy(&column.words[2 * row], at + 1, sizeof(int64_t));
        at += 3;
      } else {
        gather_values(column, row, at + 1, *at);
        at += 1 + *at * column.value_words;
      }
    }
    words = std::min<size_t>(at - records[row], 256);
  }
}

void BatchWriter::gather_values(Column& column, size_t row, Record values, size_t count) {
  if (column.all_single) {
    column.used = row * column.value_words;
    column.all_single = count == 1;
    if (count != 1) std::iota(column.offsets.data(), column.offsets.data() + row + 1, 0);
  }
  const size_t words = count * column.value_words;
  if (column.used + words > column.words.size()) column.words.resize(2 * (column.used + words));
  std::copy_n(values, words, column.words.data() + column.used);
  column.used += words;
  column.offsets[row + 1] = column.offsets[row] + static_cast<int64_t>(count);
}

Lod BatchWriter::make_lod(std::span<const int64_t> offsets) {
  size_t tried = 0;
  for (; tried < lods_.size() && lods_[next_lod_].use_count() > 1; ++tried) next_lod_ = (next_lod_ + 1) % lods_.size();
  if (tried == lods_.size()) {
    next_lod_ = lods_.size();
    lods_.push_back(std::make_shared<LodLevels>(1));
  }
  lods_[next_lod_]->front().assign(offsets.begin(), offsets.end());
  return lods_[next_lod_];
}

const Lod& BatchWriter::singles(size_t rows) {
  if (singles_ == nullptr || singles_->front().size() != rows + 1) {
    LodLevels levels(1, std::vector<int64_t>(rows + 1));
    std::iota(levels[0].begin(), levels[0].end(), 0);
    singles_ = std::make_shared<const LodLevels>(std::move(levels));
  }
  return singles_;
}

}  // namespace oarlock::data
