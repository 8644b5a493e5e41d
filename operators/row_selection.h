// Picking rows, or whole sequences, out of a tensor.
#pragma once

#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/shape_rules.h"

namespace oarlock {

// The entries at a level of a tensor are its sequences there, or its rows below the last level.
inline int64_t entry_count(const Meta& meta, size_t level) {
  const size_t levels = meta.lod ? meta.lod->size() : 0;
  require(meta.rank() > 0 && level <= levels, "{} has no sequences at level {}", meta, level);
  return level < levels ? std::ssize((*meta.lod)[level]) - 1 : meta.shape[0];
}

class RowSelection {
 public:
  std::vector<int64_t> rows;
  LodLevels levels;  // The offsets of what has been picked.

  // Entries are to come from `level` of tensors like this.
  RowSelection(const Meta& like, size_t level) : level_(level) {
    entry_count(like, level);
    levels.assign(like.lod ? like.lod->size() - level : 0, {0});
  }

  void add(const Meta& from, int64_t entry) {
    require(entry < entry_count(from, level_) && (from.lod ? from.lod->size() : 0) == level_ + levels.size(),
            "{} lacks the row or sequence {}", from, entry);
    int64_t first = entry;
    int64_t last = entry + 1;
    for (size_t depth = 0; depth < levels.size(); ++depth) {
      const std::vector<int64_t>& offsets = (*from.lod)[level_ + depth];
      require(last < std::ssize(offsets), "the offsets of {} are damaged", from);
      for (int64_t i = first; i < last; ++i)
        levels[depth].push_back(levels[depth].back() + offsets[i + 1] - offsets[i]);
      first = offsets[first];
      last = offsets[last];
    }
    require(last <= from.shape[0], "the offsets of {} are damaged", from);
    while (first < last) rows.push_back(first++);
  }

  Meta result(const Meta& like) const {
    return {like.dtype, with_size(like.shape, 0, std::ssize(rows)), static_cast<int>(levels.size()),
            levels.empty() ? nullptr : std::make_shared<const LodLevels>(levels)};
  }

  // Makes `out` the picked rows of `from`.
  template <class Device, class T>
  [[gnu::noinline]] void gather(Device& device, Variable& spare, In<T> from, Variable& out) const {
    out.dense().reset(result(from.meta()));
    const Out<T> to(out.tensor());
    const int64_t* picked = to_device(device, spare, rows);
    device.map_2d(to.rows(), to.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) { to(i, j) = from(picked[i], j); });
  }

  // Puts the rows of `from` in the picked places.
  template <class Device, class T>
  [[gnu::noinline]] void scatter(Device& device, Variable& spare, In<T> from, Out<T> to) const {
    require(from.shape() == with_size(to.shape(), 0, std::ssize(rows)), "{} cannot be {} of the rows of {}",
            from.meta(), rows.size(), to.meta());
    const int64_t* picked = to_device(device, spare, rows);
    device.map_2d(from.rows(), from.columns(),
                  [=] HOST_DEVICE(int64_t i, int64_t j) { to(picked[i], j) = from(i, j); });
  }

 private:
  size_t level_;
};

// For a shape rule: some of the rows of `x`.
inline Meta some_rows(const Meta& x, int dropped_levels = 0) {
  require(x.rank() > 0 && x.kind == VarKind::kTensor, "{} has no rows", x);
  return {x.dtype, with_size(x.shape, 0, kUnknown), std::max(x.lod_level - dropped_levels, 0)};
}

}  // namespace oarlock
