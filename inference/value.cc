#include "inference/value.h"

#include <algorithm>

namespace oarlock::inference {

Shape checked_shape(std::string_view name, std::span<const int64_t> sizes, size_t count) {
  if (sizes.size() > Shape::kMaxRank) {
    fail<BadInput>("the input {} has {} axes; {} are the most", quoted_name(name), sizes.size(), Shape::kMaxRank);
  }
  const Shape shape = sizes.empty() ? Shape{1} : Shape(sizes);
  int64_t nonzero = 1;
  for (const int64_t size : shape) {
    if (size >= 0 && !__builtin_mul_overflow(nonzero, std::max<int64_t>(size, 1), &nonzero)) continue;
    fail<BadInput>("the input {} has the shape {}, which no array can have", quoted_name(name), shape);
  }
  if (static_cast<size_t>(shape.count()) == count) return shape;
  fail<BadInput>("the input {} has {} elements, but its shape {} needs {}", quoted_name(name), count, shape,
                 shape.count());
}

Tensor tensor_of_bytes(std::string_view name, DType dtype, std::span<const int64_t> sizes,
                       std::span<const std::byte> bytes) {
  if (bytes.size() % size_of(dtype) != 0) {
    fail<BadInput>("the input {} has {} bytes, which are no whole number of {}", quoted_name(name), bytes.size(),
                   dtype);
  }
  // Any other byte in a bool is undefined behaviour.
  if (dtype == DType::kBool && std::ranges::any_of(bytes, [](std::byte byte) { return byte > std::byte{1}; })) {
    fail<BadInput>("the input {} holds bools, and a byte of it is neither 0 nor 1", quoted_name(name));
  }
  Tensor tensor(dtype, checked_shape(name, sizes, bytes.size() / size_of(dtype)));
  std::copy_n(bytes.data(), bytes.size(), tensor.mutable_bytes().data());
  return tensor;
}

std::string quoted_name(std::string_view text) {
  constexpr size_t kLongest = 120;
  std::string quoted = "'";
  for (const char letter : text.substr(0, kLongest)) {
    const auto code = static_cast<unsigned char>(letter);
    quoted += code < ' ' || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return quoted + (text.size() > kLongest ? "...'" : "'");
}

std::string listed_names(std::span<const Port> ports) {
  constexpr size_t kMostListed = 50;
  std::string text;
  for (const Port& port : ports.first(std::min(ports.size(), kMostListed))) {
    text += (text.empty() ? "" : ", ") + quoted_name(port.name);
  }
  if (ports.size() > kMostListed) text += fmt::format(" and {} more", ports.size() - kMostListed);
  return ports.empty() ? "none" : text;
}

}  // namespace oarlock::inference
