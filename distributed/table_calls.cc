#include "distributed/table_calls.h"

namespace oarlock {
namespace {

constexpr int64_t kMostScannedFloats = int64_t{4} << 20;

}  // namespace

Reply query_table(const HashTable& table, const wire::Query& query) {
  Reply reply;
  if (!query.has_scan()) {
    reply.header.set_count(table.size());
    return reply;
  }
  std::vector<int64_t> ids;
  std::vector<float> rows;
  const int64_t limit = std::min(query.scan().limit(), kMostScannedFloats / table.spec().width);
  reply.header.set_count(table.scan(query.scan().shard(), query.scan().position(), limit, ids, rows));
  reply.payload.append_copy(std::as_bytes(std::span(ids)));
  reply.payload.append_copy(std::as_bytes(std::span(rows)));
  return reply;
}

Reply edit_table(HashTable& table, const Layout& layout, int server, const Request& edit) {
  Reply reply;
  if (edit.header.edit().has_shrink()) {
    const wire::Edit::Shrink& rule = edit.header.edit().shrink();
    reply.header.set_count(
        table.shrink({rule.max_idle_steps(), rule.decay(), rule.min_score(), rule.show_weight(), rule.click_weight()}));
    return reply;
  }
  BytesReader reader(edit.payload);
  std::vector<int64_t> ids;
  std::vector<float> rows;
  reader.read(ids, edit.header.edit().assign());
  reader.read(rows, std::ssize(ids) * table.spec().width);
  require(reader.left() == 0 && layout.holds(server, ids), "an assignment holds rows that are not this server's");
  table.assign(ids, rows.data());
  return reply;
}

}  // namespace oarlock
