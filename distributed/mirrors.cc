#include "distributed/mirrors.h"

namespace oarlock {

Mirrors::Mirrors(const Job& job, int trainers, Scope& scope) : job_(job), scope_(scope), stamps_(job.servers) {
  if (job.mode == Mode::kGeo) geo_.emplace(job, trainers);
}

void Mirrors::ask(int server, Request& request) {
  const std::lock_guard lock(mutex_);
  *request.header.mutable_mirrored() = stamps_[server];
}

void Mirrors::receive(int server, const Reply& reply, BytesReader& reader) {
  const std::lock_guard lock(mutex_);
  // Another thread may have brought a later version meanwhile.
  if (reply.header.stamp().version() <= stamps_[server].version()) return;
  const auto occasion = static_cast<Mirror>(reply.header.mirror());
  for (const JobVariable& variable : job_.variables) {
    if (!variable.travels(occasion) || !variable.layout.is_read_from(server)) continue;
    if (variable.is_table && occasion == Mirror::kAfterUpdate) {
      receive_rows(variable, server, reader);
    } else {
      receive_whole(variable, server, occasion, reader);
    }
  }
  stamps_[server] = reply.header.stamp();
}

void Mirrors::receive_whole(const JobVariable& variable, int server, Mirror occasion, BytesReader& reader) {
  Variable& copy = scope_.var(variable.name);
  if (!copy.initialized() || copy.kind() != VarKind::kTensor || copy.meta().dtype != variable.meta.dtype ||
      copy.meta().shape != variable.meta.shape) {
    copy.dense().reset(variable.meta);
  }
  Tensor& tensor = copy.tensor();
  variable.layout.for_each_run(0, variable.layout.bytes(), [&](const Layout::Run& run) {
    if (run.server != server) return;
    if (geo_ && variable.mirror == Mirror::kAfterUpdate) {
      reader.read(spare_, static_cast<int64_t>(run.size));
      geo_->receive(variable, run.offset, spare_, occasion == Mirror::kAfterUpdate, tensor);
    } else {
      reader.read(tensor.mutable_bytes(run.offset, run.size).data(), run.size);
    }
  });
}

void Mirrors::receive_rows(const JobVariable& variable, int server, BytesReader& reader) {
  if (!geo_) fail("only in geo mode do a table's changes travel");
  int64_t count = 0;
  reader.read(&count, sizeof(count));
  std::vector<int64_t> rows;
  reader.read(rows, count);
  Tensor& tensor = scope_.var(variable.name).tensor();
  const size_t row_bytes = variable.layout.row_bytes();
  const int64_t height = variable.layout.rows_on(server);
  for (const int64_t row : rows) {
    require(row >= 0 && row < height, "a server sent a row that {} lacks", variable.name);
    reader.read(spare_, static_cast<int64_t>(row_bytes));
    geo_->receive(variable, variable.layout.origin({server, row}) * row_bytes, spare_, true, tensor);
  }
}

int64_t Mirrors::generation() {
  const std::lock_guard lock(mutex_);
  return std::ranges::min(stamps_, {}, &wire::Stamp::generation).generation();
}

std::vector<Variable*> Mirrors::take_differences() {
  const std::lock_guard lock(mutex_);
  return geo_ ? geo_->take_differences(scope_) : std::vector<Variable*>{};
}

}  // namespace oarlock
