// One variable as bytes: Fluid's LoDTensor and SelectedRows records, and our own for hash tables.
#pragma once

#include "framework/state.h"
#include "io/file_system.h"
#include "io/staging.h"

namespace oarlock {

// Files are read and hashed in pieces of this size, which stay in the processor's cache.
inline constexpr size_t kPieceBytes = size_t{512} << 10;

struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

struct VariableLayout {
  Meta meta;
  int64_t row_count = 0;
  SnapshotKind content = SnapshotKind::kWhole;  // These three describe a hash table.
  Names accumulators;
  std::vector<std::byte> opening_block;
  // Where the entry's bytes are: a tensor's elements; the ids and then the values of sparse rows; or, for a hash table,
  // all its blocks, each behind its 64-bit length.
  std::vector<Extent> extents;
  uint64_t end = 0;

  VariableRecord record(std::string name, std::string fingerprint) const {
    return {{std::move(name), meta.without_lod(), row_count}, std::move(fingerprint), content, accumulators};
  }
};

// Reads the headers of the record at `offset`. Throws IoError, naming `path`, if it is malformed or cut short.
VariableLayout read_layout(FileReader& file, const std::string& path, uint64_t offset, VarKind kind);

// Whether a file, whole or not, starts like a hash table, like a tensor (as sparse rows do too), or like neither.
std::optional<VarKind> kind_by_start(FileReader& file);

// A block of a hash table without its accumulators, scores and admission counters. Empty if nothing is left.
std::vector<std::byte> weights_of_block(std::span<const std::byte> bytes, int64_t width);

uint64_t checksum_of(FileReader& file);

struct Placement {
  std::string file;  // Neighbours with the same file are combined in it.
  std::string fingerprint;
};

// Writes a snapshot's entries from `first` on, one for each placement. A checkpoint's record learns if they are finite.
void write_variables(Staging& staging, Snapshot& snapshot, size_t first, std::span<const Placement> placements,
                     SnapshotKind kind);

}  // namespace oarlock
