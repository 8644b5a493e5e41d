#include "distributed/gradients.h"

#include <cmath>

#include "distributed/routes.h"

namespace oarlock {
namespace {

template <class T>
bool all_finite(const T* values, int64_t count) {
  int bad = 0;
  for (int64_t i = 0; i < count; ++i) bad |= !(std::abs(values[i]) <= std::numeric_limits<T>::max());
  return bad == 0;
}

bool all_finite(const Tensor& tensor) {
  if (tensor.dtype() == DType::kFloat32) return all_finite(tensor.data<float>(), tensor.count());
  return tensor.dtype() != DType::kFloat64 || all_finite(tensor.data<double>(), tensor.count());
}

// Calls visit(first, values, length) on the next `count` elements, in parts that stay in the first-level cache.
template <class T, class Visit>
void read_in_parts(BytesReader& reader, int64_t count, const Visit& visit) {
  std::array<T, 2048> part;
  for (int64_t first = 0; first < count; first += std::ssize(part)) {
    const int64_t length = std::min(count - first, std::ssize(part));
    reader.read(part.data(), static_cast<size_t>(length) * sizeof(T));
    visit(first, part.data(), length);
  }
}

// A trainer checks too, so that its script can skip the batch. This check is the one that guards the model.
void pass_finite(BytesReader& reader, size_t size, const PushedValue& pushed, int trainer) {
  const auto check = [&](int64_t /*first*/, const auto* values, int64_t length) {
    require(all_finite(values, length), "trainer {} sent NaN or infinity in {}, so its step was refused", trainer,
            pushed.name);
  };
  const auto count = static_cast<int64_t>(size / size_of(pushed.meta.dtype));
  if (pushed.meta.dtype == DType::kFloat32) return read_in_parts<float>(reader, count, check);
  if (pushed.meta.dtype == DType::kFloat64) return read_in_parts<double>(reader, count, check);
  reader.skip(size);
}

void check_value(const PushedValue& pushed, const Variable& value) {
  const Meta& meta = value.meta();
  require(meta.kind == pushed.meta.kind && meta.dtype == pushed.meta.dtype && meta.shape == pushed.meta.shape,
          "{} is {}, but the servers expect {}", pushed.name, meta, pushed.meta);
  require(all_finite(value.tensor()), "{} holds NaN or infinity, so the step was not sent to the servers", pushed.name);
}

void cut_rows(const PushedValue& pushed, const Variable& value, std::vector<Request>& requests) {
  const auto servers = static_cast<int>(requests.size());
  const Routes routes(pushed.layout, servers, value.ids(), pushed.name);
  for (int server = 0; server < servers; ++server) {
    if (!pushed.layout.is_on(server)) continue;
    Request& request = requests[server];
    request.header.mutable_push()->add_row_counts(routes.count(server));
    request.header.mutable_push()->add_distinct(value.is_distinct());
    routes.write_ids(server, request.payload);
    routes.write_rows(server, value.tensor().bytes().data(), request.payload);
  }
}

template <class T>
void average(Tensor& tensor, std::span<BytesReader> addends, size_t trainers) {
  T* values = tensor.mutable_data<T>();
  const int64_t count = tensor.count();
  for (BytesReader& reader : addends) {
    read_in_parts<T>(reader, count, [values](int64_t first, const T* part, int64_t length) {
      for (int64_t i = 0; i < length; ++i) values[first + i] += part[i];
    });
  }
  const T share = T{1} / static_cast<T>(trainers);
  for (int64_t i = 0; i < count; ++i) values[i] *= share;
}

}  // namespace

std::vector<Request> cut_push(const Job& job, std::span<Variable* const> values) {
  require(values.size() == job.pushed.size(), "a push has {} values, but the servers expect {}", values.size(),
          job.pushed.size());
  std::vector<Request> requests(job.servers);
  for (size_t i = 0; i < values.size(); ++i) {
    const PushedValue& pushed = job.pushed[i];
    check_value(pushed, *values[i]);
    if (pushed.meta.kind == VarKind::kRows) {
      cut_rows(pushed, *values[i], requests);
      continue;
    }
    for (int server = 0; server < job.servers; ++server) {
      pushed.layout.cut(server, 0, values[i]->tensor().bytes(),
                        [&](size_t, size_t size) { return requests[server].payload.allocate(size); });
    }
  }
  return requests;
}

void check_push(const Job& job, int server, const Request& push) {
  const auto& row_counts = push.header.push().row_counts();
  require(push.header.push().distinct_size() == row_counts.size(), "a push is malformed");
  auto count = row_counts.begin();
  BytesReader reader(push.payload);
  std::vector<int64_t> rows;
  for (const PushedValue& pushed : job.pushed) {
    if (!pushed.layout.is_on(server)) continue;
    if (pushed.meta.kind != VarKind::kRows) {
      pass_finite(reader, pushed.layout.bytes_on(server), pushed, push.header.trainer());
      continue;
    }
    require(count != row_counts.end(), "a push lacks the rows of {}", pushed.name);
    reader.read(rows, *count++);
    require(pushed.layout.holds(server, rows), "a push names a row that {} lacks", pushed.name);
    require(rows.empty() || pushed.layout.row_bytes() <= reader.left(), "a message is shorter than it claims");
    pass_finite(reader, rows.size() * pushed.layout.row_bytes(), pushed, push.header.trainer());
  }
  require(count == row_counts.end() && reader.left() == push.header.push().next_bytes(),
          "a push holds more than the job has");
}

void join_pushes(const Job& job, int server, std::span<const Request* const> pushes,
                 std::span<Variable* const> values) {
  std::vector<BytesReader> readers;
  for (const Request* push : pushes) readers.emplace_back(push->payload);
  auto value = values.begin();
  int sparse = 0;
  for (const PushedValue& pushed : job.pushed) {
    if (!pushed.layout.is_on(server)) continue;
    Variable& joined = **value++;
    const Meta meta = pushed.layout.part_on(server, pushed.meta);
    std::span<BytesReader> others;
    if (meta.kind == VarKind::kRows) {
      int64_t total = 0;
      for (const Request* push : pushes) total += push->header.push().row_counts(sparse);
      joined.reset_rows(meta, total);
      const size_t row_bytes = pushed.layout.row_bytes();
      for (size_t i = 0, first = 0; i < pushes.size(); ++i) {
        const auto count = static_cast<size_t>(pushes[i]->header.push().row_counts(sparse));
        readers[i].read(joined.mutable_ids().data() + first, count * sizeof(int64_t));
        readers[i].read(joined.tensor().mutable_bytes().data() + first * row_bytes, count * row_bytes);
        first += count;
      }
      if (pushes.size() == 1 && pushes.front()->header.push().distinct(sparse)) joined.mark_distinct();
      ++sparse;
    } else {
      joined.dense().reset(meta);
      readers.front().read(joined.tensor().mutable_bytes().data(), joined.tensor().byte_size());
      others = std::span(readers).subspan(1);
    }
    if (!pushed.is_gradient) {
      for (BytesReader& reader : others) reader.skip(joined.tensor().byte_size());
    } else if (pushes.size() > 1 && is_floating(meta.dtype)) {
      (meta.dtype == DType::kFloat64 ? average<double> : average<float>)(joined.tensor(), others, pushes.size());
    }
  }
}

}  // namespace oarlock
