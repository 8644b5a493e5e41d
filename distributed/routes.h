// Rows by id on their way to and from the servers.
#pragma once

#include "distributed/job.h"
#include "distributed/message.h"
#include "framework/table_client.h"

namespace oarlock {

// Some ids, sorted out by server. Each server's keep their order.
class Routes {
 public:
  // Throws, naming the table, if an id is outside it.
  Routes(const Layout& layout, int servers, std::span<const int64_t> ids, const std::string& table);

  int64_t count(int server) const { return std::ssize(by_server_[server].rows); }
  // Appends the ids, as that server knows them.
  void write_ids(int server, Bytes& payload) const;
  // `rows` has a row for each of the ids. These append that server's share of them, or fill it in.
  void write_rows(int server, const std::byte* rows, Bytes& payload) const;
  void read_rows(int server, BytesReader& reader, std::byte* rows) const;

 private:
  struct Route {
    std::vector<int32_t> places;  // Among the ids.
    std::vector<int64_t> rows;    // In the server's part.
  };

  size_t row_bytes_;
  std::vector<Route> by_server_;
};

// The lookups of one pull, which must outlive it.
class RowPull {
 public:
  RowPull(const Job& job, std::span<const TableClient::Lookup> lookups);

  void ask(int server, wire::Pull& pull, Bytes& payload) const;
  void receive(int server, BytesReader& reader) const;

 private:
  std::span<const TableClient::Lookup> lookups_;
  std::vector<Routes> routes_;
};

}  // namespace oarlock
