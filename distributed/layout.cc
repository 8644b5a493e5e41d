#include "distributed/layout.h"

#include <limits>

namespace oarlock {
namespace {

int64_t rows_of(const Meta& meta) { return meta.rank() > 0 ? meta.shape[0] : 1; }

// How many of the first `count` things fall to the one whose turn it is, when they are dealt `block` at a time.
int64_t share(int64_t count, int64_t block, int64_t servers, int64_t turn) {
  if (block == 0) return 0;
  const int64_t blocks = count / block;
  const int64_t rest = blocks % servers;
  return blocks / servers * block + (turn < rest ? block : turn == rest ? count % block : 0);
}

}  // namespace

Layout::Layout(const Meta& meta, int servers, int64_t block_rows)
    : rows_(rows_of(meta)), block_rows_(std::max<int64_t>(block_rows, 1)), servers_(servers) {
  const int64_t width = meta.shape.count(std::min(1, meta.rank()), meta.rank());
  constexpr int64_t kMostElements = std::numeric_limits<int64_t>::max() >> 16;
  require(rows_ >= 0 && width >= 0 && width < kMostElements && meta.count() < kMostElements,
          "servers cannot hold a {}: its size must be known, and below 2^47", meta);
  row_bytes_ = static_cast<size_t>(width) * size_of(meta.dtype);
}

Layout Layout::whole(const Meta& meta, int servers, int server) {
  Layout layout(meta, servers, rows_of(meta));
  layout.first_ = server;
  return layout;
}

Layout Layout::slices(const Meta& meta, int servers) {
  const int64_t rows = rows_of(meta);
  const int64_t block_rows = (rows + servers - 1) / servers;
  const bool starves_the_last = block_rows * (servers - 1) >= rows;
  return {meta, servers, starves_the_last ? 1 : block_rows};
}

Layout Layout::interleaved(const Meta& meta, int servers) { return {meta, servers, servers == 1 ? rows_of(meta) : 1}; }

Layout Layout::copies(const Meta& meta, int servers) {
  Layout layout = whole(meta, servers, 0);
  layout.copied_ = true;
  return layout;
}

Layout Layout::hashed(const Meta& meta, int servers, int shards, std::optional<int> only) {
  require(meta.rank() == 2, "a hash table has no rows like {}", meta);
  Layout layout = whole(meta.with_shape({0, meta.dim(1)}), servers, only.value_or(0));
  layout.shards_ = shards;
  layout.parts_ = only ? 1 : servers;
  return layout;
}

bool Layout::holds(int server, std::span<const int64_t> rows) const {
  if (is_hashed()) return std::ranges::all_of(rows, [&](int64_t id) { return place(id).server == server; });
  const int64_t height = rows_on(server);
  return std::ranges::all_of(rows, [&](int64_t row) { return row >= 0 && row < height; });
}

int64_t Layout::rows_on(int server) const {
  return copied_ ? rows_ : share(rows_, block_rows_, servers_, turn(server));
}

size_t Layout::bytes_before(int server, size_t offset) const {
  const auto block_bytes = block_rows_ * static_cast<int64_t>(row_bytes_);
  return static_cast<size_t>(share(static_cast<int64_t>(offset), block_bytes, servers_, turn(server)));
}

Meta Layout::part_on(int server, Meta whole) const {
  if (whole.rank() > 0 && !is_hashed()) whole.shape[0] = rows_on(server);
  return whole.without_lod();
}

}  // namespace oarlock
