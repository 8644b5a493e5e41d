#include "io/variable_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "framework/row_store.h"
#include "framework/table_block.h"

namespace oarlock {
namespace {

static_assert(std::endian::native == std::endian::little, "Fluid's files are little-endian");

constexpr std::array<char, 8> kTableMagic = {'O', 'A', 'R', 'T', 'A', 'B', 'L', '1'};
constexpr uint64_t kMostLodLevels = 64;
constexpr int32_t kMostDescBytes = 1024;
constexpr uint64_t kMostOpeningBytes = uint64_t{1} << 16;
// A table's file stores the place in this list.
constexpr std::array kTableContents = {SnapshotKind::kWhole, SnapshotKind::kDelta, SnapshotKind::kWeights};

class Cursor {
 public:
  Cursor(FileReader& file, uint64_t offset) : file_(file), offset_(offset) {}

  uint64_t offset() const { return offset_; }
  uint64_t left() const { return file_.size() - offset_; }

  Extent skip(uint64_t count, uint64_t size) {
    require(size == 0 || count <= left() / size, "it is cut short, at {} bytes", file_.size());
    offset_ += count * size;
    return {offset_ - count * size, count * size};
  }

  template <class T>
  std::vector<T> array(uint64_t count) {
    const Extent extent = skip(count, sizeof(T));
    std::vector<T> values(count);
    file_.read(extent.offset, std::as_writable_bytes(std::span(values)));
    return values;
  }

  template <class T>
  T value() {
    return array<T>(1).front();
  }

  void version() {
    const auto found = value<uint32_t>();
    require(found == 0, "it has version {} where Fluid's tensors have 0", found);
  }

  Meta description() {
    version();
    const auto size = value<int32_t>();
    require(size >= 0 && size <= kMostDescBytes, "its description claims {} bytes", size);
    const std::vector<char> bytes = array<char>(size);
    return parse_tensor_desc({bytes.data(), bytes.size()});
  }

  Meta tensor_description() {
    Meta meta = description();
    for (const int64_t dim : meta.shape) require(dim >= 0, "its shape is {}", meta.shape);
    return meta;
  }

 private:
  FileReader& file_;
  uint64_t offset_;
};

VariableLayout read_tensor(Cursor& in) {
  in.version();
  const auto level_count = in.value<uint64_t>();
  require(level_count <= kMostLodLevels, "it claims {} levels of sequences", level_count);
  LodLevels levels;
  while (levels.size() < level_count) {
    const auto size = in.value<uint64_t>();
    require(size % sizeof(int64_t) == 0, "a level of sequences claims {} bytes", size);
    levels.push_back(in.array<int64_t>(size / sizeof(int64_t)));
  }
  VariableLayout layout{in.tensor_description()};
  if (!levels.empty()) {
    check_lod(levels, layout.meta.dim(0));
    layout.meta.lod_level = static_cast<int>(level_count);
    layout.meta.lod = std::make_shared<const LodLevels>(std::move(levels));
  }
  layout.extents = {in.skip(layout.meta.count(), size_of(layout.meta.dtype))};
  return layout;
}

VariableLayout read_rows(Cursor& in) {
  in.version();
  const auto count = in.value<uint64_t>();
  const Extent ids = in.skip(count, sizeof(int64_t));
  const auto height = in.value<int64_t>();
  VariableLayout layout{in.tensor_description().with_kind(VarKind::kRows), static_cast<int64_t>(count)};
  Meta& meta = layout.meta;
  const int64_t stored = meta.dim(0);
  require(height >= 0 && stored >= layout.row_count, "it has {} ids, {} rows and height {}", count, stored, height);
  Extent values = in.skip(meta.count(), size_of(meta.dtype));
  if (stored > 0) values.size = values.size / stored * count;  // Paddle's servers save their spare rows too.
  meta.shape[0] = height;
  layout.extents = {ids, values};
  return layout;
}

std::optional<TableSpec> opening_spec(std::span<const std::byte> block) {
  try {
    return TableBlock(block).spec;
  } catch (const IoError& error) {
    fail("{}", error.what());  // Not the disk's own failure, so the caller names the file.
  }
}

// A table has its file to itself, and ends as it begins.
VariableLayout read_table(Cursor& in) {
  require(in.value<std::array<char, 8>>() == kTableMagic, "it does not start like one");
  VariableLayout layout{in.description().with_kind(VarKind::kResource)};
  layout.row_count = in.value<int64_t>();
  const auto content = in.value<uint8_t>();
  require(content < kTableContents.size(), "its content is of the unknown kind {}", content);
  layout.content = kTableContents[content];
  const uint64_t start = in.offset();
  const auto opening_size = in.value<uint64_t>();
  require(opening_size <= kMostOpeningBytes, "its first block claims {} bytes", opening_size);
  layout.opening_block = in.array<std::byte>(opening_size);
  const std::optional<TableSpec> spec = opening_spec(layout.opening_block);
  if (!spec || spec->meta().shape != layout.meta.shape) fail("its first block does not describe it");
  layout.accumulators = spec->state;
  in.skip(in.left() - std::min(in.left(), sizeof(kTableMagic)), 1);
  layout.extents = {{start, in.offset() - start}};
  require(in.value<std::array<char, 8>>() == kTableMagic, "it does not end like one");
  return layout;
}

// A float is not finite if its exponent is all ones, and then adding one to the exponent carries into the sign bit.
bool all_finite(DType dtype, std::span<const std::byte> bytes) {
  uint64_t exponents = 0x7ff0'0000'0000'0000;
  if (dtype == DType::kFloat32) exponents = 0x7f80'0000'7f80'0000;
  if (dtype == DType::kFloat16) exponents = 0x7c00'7c00'7c00'7c00;
  const uint64_t ones = exponents & ~(exponents << 1);
  uint64_t carried = 0;
  const auto add = [&](size_t at, size_t size) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data() + at, size);
    carried |= (word & exponents) + ones;
  };
  const size_t whole = bytes.size() / 8 * 8;
  for (size_t at = 0; at < whole; at += 8) add(at, 8);
  if (whole < bytes.size()) add(whole, bytes.size() - whole);
  return (carried & (exponents << 1) & ~exponents) == 0;
}

class EntryWriter {
 public:
  EntryWriter(Staging& out, Snapshot& snapshot, size_t index)
      : out_(out), snapshot_(snapshot), index_(index), entry_(snapshot.entries().at(index)) {
    if (auto& checkpoint = out.manifest().checkpoint) finite_ = &checkpoint->finite;
  }

  VariableRecord write(SnapshotKind content, const std::string& fingerprint) {
    VariableRecord record{{entry_.name, entry_.meta.without_lod(), entry_.row_count}, fingerprint};
    if (entry_.meta.kind == VarKind::kResource) {
      record.content = content;
      record.accumulators = write_table(content);
      return record;
    }
    if (entry_.meta.kind == VarKind::kRows) {
      write_rows();
    } else {
      write_tensor();
    }
    require(pending_.empty() && snapshot_.next(index_).empty(), "{} has more bytes than its shape", entry_.name);
    return record;
  }

 private:
  template <class T>
  void put(const T& value) {
    header_.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }

  void put_description(const Shape& shape) {
    const std::string description = serialize_tensor_desc(entry_.meta.dtype, shape);
    put(uint32_t{0});
    put(static_cast<int32_t>(description.size()));
    header_ += description;
  }

  void flush() {
    out_.write(bytes_of(header_));
    header_.clear();
  }

  void copy(DType dtype, uint64_t count) {
    flush();
    for (uint64_t left = count * size_of(dtype); left > 0;) {
      if (pending_.empty()) pending_ = snapshot_.next(index_);
      require(!pending_.empty(), "{} has fewer bytes than its shape", entry_.name);
      const auto piece = pending_.first(std::min<uint64_t>(left, pending_.size()));
      if (finite_ != nullptr && *finite_ && is_floating(dtype)) *finite_ = all_finite(dtype, piece);
      out_.write(piece);
      pending_ = pending_.subspan(piece.size());
      left -= piece.size();
    }
  }

  void write_tensor() {
    const Meta& meta = entry_.meta;
    put(uint32_t{0});
    put(uint64_t{meta.lod ? meta.lod->size() : 0});
    if (meta.lod) {
      for (const std::vector<int64_t>& level : *meta.lod) {
        put(uint64_t{level.size() * sizeof(int64_t)});
        for (const int64_t offset : level) put(offset);
      }
    }
    put_description(meta.shape);
    copy(meta.dtype, meta.count());
  }

  void write_rows() {
    put(uint32_t{0});
    put(entry_.row_count);
    copy(DType::kInt64, entry_.row_count);
    Shape values = entry_.meta.shape;
    put(values[0]);
    values[0] = entry_.row_count;
    put_description(values);
    copy(entry_.meta.dtype, values.count());
  }

  // Returns the names of the accumulators.
  Names write_table(SnapshotKind content) {
    put(kTableMagic);
    put_description(entry_.meta.shape);
    put(entry_.row_count);
    put(static_cast<uint8_t>(std::ranges::find(kTableContents, content) - kTableContents.begin()));
    Names accumulators;
    for (auto bytes = snapshot_.next(index_); !bytes.empty(); bytes = snapshot_.next(index_)) {
      const TableBlock block(bytes);
      if (block.spec) accumulators = block.spec->state;
      if (finite_ != nullptr && *finite_) *finite_ = block.is_finite();
      put(uint64_t{bytes.size()});
      flush();
      out_.write(bytes);
    }
    put(kTableMagic);
    flush();
    return accumulators;
  }

  Staging& out_;
  Snapshot& snapshot_;
  size_t index_;
  const StateEntry& entry_;
  bool* finite_ = nullptr;
  std::string header_;
  std::span<const std::byte> pending_;
};

}  // namespace

VariableLayout read_layout(FileReader& file, const std::string& path, uint64_t offset, VarKind kind) {
  Cursor in(file, offset);
  try {
    VariableLayout layout =
        kind == VarKind::kResource ? read_table(in) : (kind == VarKind::kRows ? read_rows(in) : read_tensor(in));
    layout.end = in.offset();
    return layout;
  } catch (const IoError&) {
    throw;
  } catch (const Error& error) {
    fail<IoError>("{} is not a whole {}: {}", path, kind == VarKind::kResource ? "hash table" : "tensor", error.what());
  }
}

std::optional<VarKind> kind_by_start(FileReader& file) {
  std::array<char, 8> start{1, 1, 1, 1};
  file.read(0, std::as_writable_bytes(std::span(start).first(std::min<uint64_t>(start.size(), file.size()))));
  if (start == kTableMagic) return VarKind::kResource;
  return std::count(start.begin(), start.begin() + 4, 0) == 4 ? std::optional(VarKind::kTensor) : std::nullopt;
}

std::vector<std::byte> weights_of_block(std::span<const std::byte> bytes, int64_t width) {
  TableBlock block(bytes);
  std::vector<std::byte> out;
  if (block.head.content == BlockHead::kCandidates) return out;
  const auto append = [&](std::span<const std::byte> part) { out.insert(out.end(), part.begin(), part.end()); };
  out.reserve(bytes.size());
  if (block.spec) {
    block.spec->state.clear();
    block.spec->state_values.clear();
    block.spec->scored = false;
    append(bytes.first(sizeof(block.head) + sizeof(block.step)));
    append(bytes_of(block.spec->to_bytes()));
    return out;
  }
  require<IoError>(block.head.floats >= width, "a block of a hash table is narrower than the table");
  const size_t stride = record::bytes(std::exchange(block.head.floats, static_cast<uint32_t>(width)));
  append(std::as_bytes(std::span(&block.head, 1)));
  append(block.removed);
  for (size_t at = 0; at < block.records.size(); at += stride) append(block.records.subspan(at, record::bytes(width)));
  return out;
}

uint64_t checksum_of(FileReader& file) {
  Checksum checksum;
  std::vector<std::byte> buffer(std::min<uint64_t>(file.size(), kPieceBytes));
  for (uint64_t offset = 0; offset < file.size(); offset += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<uint64_t>(buffer.size(), file.size() - offset));
    file.read(offset, piece);
    checksum.add(piece);
  }
  return checksum.value();
}

void write_variables(Staging& staging, Snapshot& snapshot, size_t first, std::span<const Placement> placements,
                     SnapshotKind kind) {
  for (size_t i = 0; i < placements.size();) {
    const std::string& file = placements[i].file;
    std::vector<VariableRecord> records;
    staging.begin_file(file);
    for (; i < placements.size() && placements[i].file == file; ++i) {
      records.push_back(EntryWriter(staging, snapshot, first + i).write(kind, placements[i].fingerprint));
    }
    staging.end_file(std::move(records));
  }
}

}  // namespace oarlock
