// Bounds the buffers that a piece of work holds, whichever op asks for them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "framework/error.h"

namespace oarlock {

struct Allowance {
  int64_t limit = 0;
  int64_t held = 0;
};

class AllowanceError : public Error {
 public:
  using Error::Error;
};

// While it lives, the buffers that this thread makes and frees count against the allowance, or against none.
class ChargeBuffersTo {
 public:
  explicit ChargeBuffersTo(Allowance* allowance);
  ~ChargeBuffersTo();
  ChargeBuffersTo(const ChargeBuffersTo&) = delete;
  ChargeBuffersTo& operator=(const ChargeBuffersTo&) = delete;

 private:
  Allowance* outer_;
};

void charge_buffer(size_t size);  // Throws AllowanceError, and charges nothing, if that passes the limit.
void refund_buffer(size_t size);

}  // namespace oarlock
