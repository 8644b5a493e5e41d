#include "distributed/routes.h"

namespace oarlock {

Routes::Routes(const Layout& layout, int servers, std::span<const int64_t> ids, const std::string& table)
    : row_bytes_(layout.row_bytes()), by_server_(servers) {
  const size_t generous_share = std::min(ids.size(), 2 * ids.size() / by_server_.size());
  for (Route& route : by_server_) {
    route.places.reserve(generous_share);
    route.rows.reserve(generous_share);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    require(layout.is_hashed() || (ids[i] >= 0 && ids[i] < layout.rows()), "the id {} is outside {}, which has {} rows",
            ids[i], table, layout.rows());
    const Layout::Place place = layout.place(ids[i]);
    by_server_[place.server].places.push_back(static_cast<int32_t>(i));
    by_server_[place.server].rows.push_back(place.row);
  }
}

void Routes::write_ids(int server, Bytes& payload) const {
  payload.append_copy(std::as_bytes(std::span(by_server_[server].rows)));
}

void Routes::write_rows(int server, const std::byte* rows, Bytes& payload) const {
  const std::vector<int32_t>& places = by_server_[server].places;
  std::byte* out = payload.allocate(places.size() * row_bytes_);
  for (const int32_t place : places) out = std::copy_n(rows + place * row_bytes_, row_bytes_, out);
}

void Routes::read_rows(int server, BytesReader& reader, std::byte* rows) const {
  for (const int32_t place : by_server_[server].places) reader.read(rows + place * row_bytes_, row_bytes_);
}

RowPull::RowPull(const Job& job, std::span<const TableClient::Lookup> lookups) : lookups_(lookups) {
  for (const TableClient::Lookup& lookup : lookups) {
    const JobVariable& table = job.variables.at(static_cast<size_t>(lookup.table));
    routes_.emplace_back(table.layout, job.servers, lookup.ids, table.name);
  }
}

void RowPull::ask(int server, wire::Pull& pull, Bytes& payload) const {
  for (size_t i = 0; i < lookups_.size(); ++i) {
    if (routes_[i].count(server) == 0) continue;
    pull.add_tables(lookups_[i].table);
    pull.add_counts(routes_[i].count(server));
    pull.add_testing(lookups_[i].testing);
    routes_[i].write_ids(server, payload);
  }
}

void RowPull::receive(int server, BytesReader& reader) const {
  for (size_t i = 0; i < lookups_.size(); ++i) routes_[i].read_rows(server, reader, lookups_[i].rows);
}

}  // namespace oarlock
