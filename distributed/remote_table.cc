#include "distributed/remote_table.h"

#include "distributed/lane.h"
#include "distributed/routes.h"

namespace oarlock {
namespace {

constexpr size_t kPieceFloats = size_t{4} << 20;

int64_t sum_of_counts(const std::vector<Reply>& replies) {
  int64_t total = 0;
  for (const Reply& reply : replies) total += reply.header.count();
  return total;
}

}  // namespace

RemoteTable::RemoteTable(const Job& job, const std::string& name, LanePool& lanes) : job_(job), lanes_(lanes) {
  const JobVariable* found = job.find(name);
  if (found == nullptr || !found->hash_table) fail("the servers hold no hash table named {}", name);
  number_ = static_cast<int>(found - job.variables.data());
  spec_ = &*found->hash_table;
}

template <class Visit>
void RemoteTable::in_pieces(std::span<const int64_t> ids, const Visit& visit) const {
  const auto width = static_cast<size_t>(spec_->width);
  const size_t most = kPieceFloats / width;
  for (size_t first = 0; first < ids.size(); first += most) {
    visit(ids.subspan(first, std::min(most, ids.size() - first)), first * width);
  }
}

int64_t RemoteTable::size() const {
  Request request;
  request.header.mutable_query()->set_table(number_);
  return sum_of_counts(lanes_.borrow()->broadcast(request));
}

void RemoteTable::lookup(std::span<const int64_t> ids, float* rows, bool training) const {
  in_pieces(ids, [&](std::span<const int64_t> some, size_t offset) {
    const TableClient::Lookup lookup{number_, some, reinterpret_cast<std::byte*>(rows + offset), !training};
    const RowPull pull(job_, {&lookup, 1});
    std::vector<Request> requests(job_.servers);
    for (int server = 0; server < job_.servers; ++server) {
      pull.ask(server, *requests[server].header.mutable_pull(), requests[server].payload);
    }
    const std::vector<Reply> replies = lanes_.borrow()->exchange(std::move(requests));
    for (int server = 0; server < job_.servers; ++server) {
      BytesReader reader(replies[server].payload);
      pull.receive(server, reader);
    }
  });
}

void RemoteTable::assign(std::span<const int64_t> ids, const float* rows) {
  in_pieces(ids, [&](std::span<const int64_t> some, size_t offset) {
    const Routes routes(variable().layout, job_.servers, some, variable().name);
    std::vector<Request> requests(job_.servers);
    for (int server = 0; server < job_.servers; ++server) {
      Request& request = requests[server];
      request.header.mutable_edit()->set_table(number_);
      request.header.mutable_edit()->set_assign(routes.count(server));
      routes.write_ids(server, request.payload);
      routes.write_rows(server, reinterpret_cast<const std::byte*>(rows + offset), request.payload);
    }
    lanes_.borrow()->change(std::move(requests));
  });
}

int64_t RemoteTable::shrink(const ShrinkRule& rule) {
  Request request;
  request.header.mutable_edit()->set_table(number_);
  wire::Edit::Shrink& shrink = *request.header.mutable_edit()->mutable_shrink();
  shrink.set_max_idle_steps(rule.max_idle_steps);
  shrink.set_decay(rule.decay);
  shrink.set_min_score(rule.min_score);
  shrink.set_show_weight(rule.show_weight);
  shrink.set_click_weight(rule.click_weight);
  return sum_of_counts(lanes_.borrow()->change(std::vector(static_cast<size_t>(job_.servers), request)));
}

int64_t RemoteTable::scan(int shard, int64_t position, int64_t limit, std::vector<int64_t>& ids,
                          std::vector<float>& rows) const {
  require(shard >= 0 && shard < spec_->shards(), "{} has no shard {}", variable().name, shard);
  Request request;
  request.header.mutable_query()->set_table(number_);
  wire::Query::Scan& scan = *request.header.mutable_query()->mutable_scan();
  scan.set_shard(shard);
  scan.set_position(position);
  scan.set_limit(limit);
  const int server = variable().layout.server_of_shard(shard);
  const std::shared_ptr<Lane> lane = lanes_.borrow();
  lane->settle();
  lane->send(server, std::move(request));
  const Reply reply = lane->receive(server);

  BytesReader reader(reply.payload);
  const size_t row_bytes = variable().layout.row_bytes();
  const size_t count = reader.left() / (sizeof(int64_t) + row_bytes);
  const size_t floats = count * row_bytes / sizeof(float);
  ids.resize(ids.size() + count);
  rows.resize(rows.size() + floats);
  reader.read(std::span(ids).last(count).data(), count * sizeof(int64_t));
  reader.read(std::span(rows).last(floats).data(), count * row_bytes);
  return reply.header.count();
}

}  // namespace oarlock
