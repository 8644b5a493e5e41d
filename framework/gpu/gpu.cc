#include "framework/gpu/gpu.h"

#include <utility>

#include "framework/graph.h"
#include "framework/op_call.h"

namespace oarlock {
namespace {

// Bounds how late an error comes in a loop that never waits.
constexpr size_t kMostPendingChecks = 1024;

void clear(Stream& stream, Failure* failure) {
  const Failure none;
  stream.upload(failure, &none, sizeof(none));
}

}  // namespace

Gpu::Gpu(Stream& stream) : stream_(stream), failure_(stream, 1) { clear(stream_, failure_.data()); }

int64_t Gpu::add_check(std::function<void(const Failure&)> refuse) {
  if (checks_.size() == kMostPendingChecks) settle();
  checks_.push_back({op_, std::move(refuse)});
  return std::ssize(checks_);
}

void Gpu::settle() {
  if (checks_.empty()) return;
  const std::vector<PendingCheck> checks = std::exchange(checks_, {});
  Failure failure;
  stream_.download(&failure, failure_.data(), sizeof(failure));
  if (failure.check == 0) return;
  clear(stream_, failure_.data());
  const PendingCheck& failed = checks.at(failure.check - 1);
  try {
    failed.refuse(failure);
  } catch (Error& error) {
    if (failed.op != nullptr) {
      const auto* of_part = dynamic_cast<const PartError*>(&error);
      OpDesc op = of_part != nullptr ? of_part->blamed(*failed.op) : *failed.op;
      op.inputs.clear();  // They hold other values by now.
      add_op_context(error, op, {});
    }
    throw LateError(error);
  }
}

const int64_t* to_device(Gpu& gpu, Variable& spare, std::span<const int64_t> values) {
  spare.dense().reset(DType::kInt64, {std::ssize(values)});
  auto* copy = spare.tensor().mutable_data<int64_t>();
  gpu.stream().upload(copy, values.data(), values.size_bytes());
  return copy;
}

}  // namespace oarlock
