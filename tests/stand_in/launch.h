// How the stand-in runs a body. Its build includes this before every source.
#pragma once

#include <type_traits>

#include "framework/gpu/stream.h"

namespace oarlock {
namespace stand_in {

struct Kernel {
  const char* name;
  void (*call)(const void* body, int64_t index);
  size_t size;  // Of the body.
};

void queue_kernel(Stream& stream, const Kernel& kernel, int64_t count, const void* body);

}  // namespace stand_in

template <class Body>
void launch(Stream& stream, int64_t count, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body>, "a kernel may capture only pointers, views and plain values");
  static_assert(sizeof(Body) <= 4000, "a kernel's arguments may take 4 KiB at most");
  const auto call = [](const void* copy, int64_t index) { (*static_cast<const Body*>(copy))(index); };
  stand_in::queue_kernel(stream, {__PRETTY_FUNCTION__, call, sizeof(Body)}, count, &body);
}

}  // namespace oarlock
