#include "framework/allowance.h"

#include <algorithm>
#include <utility>

namespace oarlock {
namespace {

thread_local Allowance* current = nullptr;

}  // namespace

ChargeBuffersTo::ChargeBuffersTo(Allowance* allowance) : outer_(std::exchange(current, allowance)) {}
ChargeBuffersTo::~ChargeBuffersTo() { current = outer_; }

void charge_buffer(size_t size) {
  if (current == nullptr) return;
  const int64_t left = std::max<int64_t>(current->limit - current->held, 0);
  if (std::cmp_greater(size, left)) {
    throw AllowanceError(fmt::format("out of memory: {} bytes are asked for, and {} are left", size, left));
  }
  current->held += static_cast<int64_t>(size);
}

void refund_buffer(size_t size) {
  if (current != nullptr) current->held -= static_cast<int64_t>(size);
}

}  // namespace oarlock
