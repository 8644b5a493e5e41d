// Which servers hold which rows of a variable.
#pragma once

#include <algorithm>

#include "framework/meta.h"
#include "framework/table_spec.h"

namespace oarlock {

// Blocks of rows are dealt to the servers in turn. Blocks of one row spread a table's popular ids, one block for each
// server gives even slices, and a single block keeps a variable whole. A hash table has no set rows or bytes: its
// virtual shards are dealt instead.
class Layout {
 public:
  Layout() = default;
  static Layout whole(const Meta& meta, int servers, int server);
  static Layout slices(const Meta& meta, int servers);
  static Layout interleaved(const Meta& meta, int servers);
  // Every server holds all of it, and the first speaks for them.
  static Layout copies(const Meta& meta, int servers);
  // For a hash table and for sparse rows of one: on all the servers, or on `only` that one.
  static Layout hashed(const Meta& meta, int servers, int shards, std::optional<int> only);

  int64_t rows() const { return rows_; }
  size_t row_bytes() const { return row_bytes_; }
  size_t bytes() const { return static_cast<size_t>(rows_) * row_bytes_; }
  bool is_copied() const { return copied_; }
  bool is_hashed() const { return shards_ > 0; }
  bool is_on(int server) const {
    return is_hashed() ? turn(server) < parts_ : copied_ || turn(server) * block_rows_ < std::max<int64_t>(rows_, 1);
  }
  // True if a reader of the whole variable needs this server's part.
  bool is_read_from(int server) const { return copied_ ? server == 0 : is_on(server); }
  int64_t rows_on(int server) const;
  size_t bytes_on(int server) const { return static_cast<size_t>(rows_on(server)) * row_bytes_; }
  Meta part_on(int server, Meta whole) const;
  // True if all of these could be rows of that server's part.
  bool holds(int server, std::span<const int64_t> rows) const;

  // Of a hash table: the number of its parts, which of them a server has, and who has a shard.
  int parts() const { return parts_; }
  int part_of(int server) const { return static_cast<int>(turn(server)); }
  int server_of_shard(int shard) const { return first_ + shard % parts_; }

  struct Place {
    int server;
    int64_t row;  // In that server's part. In a hash table, the id.
  };
  Place place(int64_t row) const {
    if (is_hashed()) return {server_of_shard(shard_of(row, shards_)), row};
    if (block_rows_ == 1 && first_ == 0) return {static_cast<int>(row % servers_), row / servers_};  // One division.
    const int64_t block = row / block_rows_;
    const auto server = static_cast<int>(block % servers_) + first_;
    return {server < servers_ ? server : server - servers_, block / servers_ * block_rows_ + row % block_rows_};
  }
  // The row of the whole variable.
  int64_t origin(Place place) const {
    return (place.row / block_rows_ * servers_ + turn(place.server)) * block_rows_ + place.row % block_rows_;
  }

  // `size` bytes that lie together both in the whole variable and in one server's part.
  struct Run {
    int server;
    size_t offset;
    size_t part_offset;
    size_t size;
  };
  // Walks over a range of the whole variable. One server's runs follow each other in its part.
  template <class Visit>
  void for_each_run(size_t offset, size_t size, const Visit& visit) const {
    const size_t block_bytes = static_cast<size_t>(block_rows_) * row_bytes_;
    for (const size_t end = offset + size; offset < end;) {
      const size_t block = offset / block_bytes;
      const size_t within = offset % block_bytes;
      const size_t length = std::min(block_bytes - within, end - offset);
      visit(
          Run{static_cast<int>((block + first_) % servers_), offset, block / servers_ * block_bytes + within, length});
      offset += length;
    }
  }

  // Copies a server's share of `bytes`, which stand at `offset` in the whole variable, to the memory that
  // `allocate(part_offset, size)` gives. It is not called if the share is empty.
  template <class Allocate>
  void cut(int server, size_t offset, std::span<const std::byte> bytes, const Allocate& allocate) const {
    const int owner = copied_ ? 0 : server;
    const size_t first = bytes_before(owner, offset);
    const size_t size = bytes_before(owner, offset + bytes.size()) - first;
    if (size == 0) return;
    std::byte* out = allocate(first, size);
    for_each_run(offset, bytes.size(), [&](const Run& run) {
      if (run.server == owner) out = std::copy_n(bytes.data() + (run.offset - offset), run.size, out);
    });
  }

 private:
  Layout(const Meta& meta, int servers, int64_t block_rows);
  int64_t turn(int server) const { return (server + servers_ - first_) % servers_; }
  // How many of the whole variable's first `offset` bytes the server holds.
  size_t bytes_before(int server, size_t offset) const;

  int64_t rows_ = 0;
  size_t row_bytes_ = 0;
  int64_t block_rows_ = 1;
  int servers_ = 1;
  int first_ = 0;  // The server of the first block.
  bool copied_ = false;
  int shards_ = 0;
  int parts_ = 0;
};

}  // namespace oarlock
