#include "framework/table_block.h"

#include "framework/row_store.h"

namespace oarlock {

TableBlock::TableBlock(std::span<const std::byte> bytes) {
  constexpr auto kDamaged = "a block of a hash table is damaged";
  require<IoError>(bytes.size() >= sizeof(head), "{}", kDamaged);
  head = record::read<BlockHead>(bytes.data());
  bytes = bytes.subspan(sizeof(head));
  require<IoError>(head.version == BlockHead::kVersion, "a hash table has blocks of version {}; this Oarlock reads {}",
                   head.version, BlockHead::kVersion);
  require<IoError>(head.content <= BlockHead::kCandidates && std::has_single_bit(head.shards) &&
                       head.shards <= TableSpec::kMostShards && head.shard < head.shards,
                   "{}", kDamaged);
  const size_t first_part = head.content == BlockHead::kOpening ? sizeof(step) : head.removed * sizeof(int64_t);
  require<IoError>(bytes.size() >= first_part, "{}", kDamaged);
  const std::span<const std::byte> rest = bytes.subspan(first_part);
  if (head.content == BlockHead::kOpening) {
    step = record::read<int64_t>(bytes.data());
    spec = TableSpec::from_bytes({reinterpret_cast<const char*>(rest.data()), rest.size()});
    return;
  }
  require<IoError>(rest.size() % record::bytes(head.floats) == 0, "{}", kDamaged);
  removed = bytes.first(first_part);
  records = rest;
}

size_t TableBlock::record_count() const { return records.size() / record::bytes(head.floats); }

bool TableBlock::is_finite() const {
  constexpr uint32_t kExponent = 0x7f800000;
  const size_t stride = record::bytes(head.floats);
  uint32_t infinite = 0;
  for (size_t first = 0; first < records.size(); first += stride) {
    for (size_t at = first + record::kHeadBytes; at < first + stride; at += sizeof(float)) {
      infinite |= (record::read<uint32_t>(&records[at]) & kExponent) == kExponent ? 1 : 0;
    }
  }
  return infinite == 0;
}

std::pair<int, int> TableBlock::shard_range(int shards) const {
  const int first = head.shard * shards / head.shards;
  return {first, std::max(first + 1, (head.shard + 1) * shards / head.shards)};
}

}  // namespace oarlock
