#include "io/packed_snapshot.h"

#include <Eigen/Core>
#include <bit>
#include <cmath>

#include "framework/row_store.h"
#include "framework/table_block.h"
#include "io/variable_file.h"

namespace oarlock {
namespace {

constexpr float kLargestFloat16 = 65504;
constexpr float kLargestForInt8 = 1e38F;
constexpr float kLargestMultiple = 127;

void pack_float16(std::span<const float> row, std::byte* out) {
  for (const float value : row) {
    const Eigen::half half(value);
    std::memcpy(out, &half, sizeof(half));
    out += sizeof(half);
  }
}

void pack_int8(std::span<const float> row, std::byte* out) {
  float largest = 0;
  for (const float value : row) largest = std::max(largest, std::abs(value));
  // Rounded up, so that no multiple passes the largest.
  const float least_scale = std::max(largest / kLargestMultiple, std::numeric_limits<float>::min());
  const auto upper = static_cast<uint16_t>((std::bit_cast<uint32_t>(least_scale) + 0xffff) >> 16);
  const float scale = float_of_bits(uint32_t{upper} << 16);
  std::memcpy(out, &upper, sizeof(upper));
  out += sizeof(upper);
  for (const float value : row) *out++ = static_cast<std::byte>(std::lrint(value / scale));
}

class PackedSnapshot : public Snapshot {
 public:
  PackedSnapshot(std::unique_ptr<Snapshot> source, RowPacking packing,
                 const std::map<std::string, std::string>& new_names)
      : source_(std::move(source)), packing_(packing), entries_(source_->entries()) {
    for (StateEntry& entry : entries_) {
      const auto found = new_names.find(entry.name);
      if (found == new_names.end()) continue;
      Meta& meta = entry.meta;
      require(meta.kind != VarKind::kRows && meta.dtype == DType::kFloat32 && meta.rank() == 2 && meta.dim(1) > 0,
              "{} is {}, but only a float32 table can be packed", entry.name, meta);
      entry.name = found->second;
      meta.shape[1] = packed_width(packing, meta.dim(1));
    }
  }

  const std::vector<StateEntry>& entries() const override { return entries_; }
  void mark_saved() override { source_->mark_saved(); }

  std::span<const std::byte> next(size_t entry) override {
    const StateEntry& table = source_->entries().at(entry);
    if (table.name == entries_[entry].name) return source_->next(entry);
    packed_.clear();
    while (packed_.empty()) {
      const std::span<const std::byte> bytes = source_->next(entry);
      if (bytes.empty()) break;
      row_.resize(static_cast<size_t>(table.meta.dim(1)));
      if (table.meta.kind == VarKind::kResource) {
        pack_block(weights_of_block(bytes, table.meta.dim(1)), table.name);
      } else {
        pack_rows(bytes, table.name);
      }
    }
    return packed_;
  }

 private:
  void append(std::span<const std::byte> bytes) { packed_.insert(packed_.end(), bytes.begin(), bytes.end()); }
  int64_t narrow_width() const { return packed_width(packing_, std::ssize(row_)); }

  // A piece may end inside a row.
  void pack_rows(std::span<const std::byte> bytes, const std::string& table) {
    const std::span<std::byte> row = std::as_writable_bytes(std::span(row_));
    while (!bytes.empty()) {
      const size_t size = std::min(bytes.size(), row.size() - filled_);
      std::memcpy(&row[filled_], bytes.data(), size);
      bytes = bytes.subspan(size);
      filled_ = (filled_ + size) % row.size();
      if (filled_ == 0) pack_row(table);
    }
  }

  void pack_row(const std::string& table) {
    const bool as_int8 = packing_ == RowPacking::kInt8;
    for (const float value : row_) {
      require(std::abs(value) <= (as_int8 ? kLargestForInt8 : kLargestFloat16), "{} holds {}, which {} rows cannot",
              table, value, as_int8 ? "int8" : "float16");
    }
    const size_t start = packed_.size();
    packed_.resize(start + static_cast<size_t>(narrow_width()) * sizeof(float));
    (as_int8 ? pack_int8 : pack_float16)(row_, &packed_[start]);
  }

  void pack_block(std::span<const std::byte> bytes, const std::string& table) {
    if (bytes.empty()) return;
    TableBlock block(bytes);
    if (block.spec) {
      block.spec->width = narrow_width();
      block.spec->initializer = {};  // First values would not be packed ones.
      append(bytes.first(sizeof(block.head) + sizeof(block.step)));
      const std::string spec = block.spec->to_bytes();
      return append(std::as_bytes(std::span(spec)));
    }
    const size_t stride = record::bytes(std::exchange(block.head.floats, static_cast<uint32_t>(narrow_width())));
    append(std::as_bytes(std::span(&block.head, 1)));
    append(block.removed);
    for (size_t at = 0; at < block.records.size(); at += stride) {
      append(block.records.subspan(at, record::kHeadBytes));
      pack_rows(block.records.subspan(at + record::kHeadBytes, stride - record::kHeadBytes), table);
    }
  }

  std::unique_ptr<Snapshot> source_;
  RowPacking packing_;
  std::vector<StateEntry> entries_;
  std::vector<float> row_;
  size_t filled_ = 0;  // Bytes of `row_`.
  std::vector<std::byte> packed_;
};

}  // namespace

std::unique_ptr<Snapshot> pack_tables(std::unique_ptr<Snapshot> snapshot, RowPacking packing,
                                      const std::map<std::string, std::string>& new_names) {
  return std::make_unique<PackedSnapshot>(std::move(snapshot), packing, new_names);
}

}  // namespace oarlock
