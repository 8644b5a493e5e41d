// What goes into a model and comes out of it, and how a model describes both.
#pragma once

#include <optional>

#include "framework/program.h"
#include "framework/tensor.h"

namespace oarlock::inference {

// The caller's inputs are at fault, not the model or the machine.
class BadInput : public Error {
 public:
  using Error::Error;
};

struct Strings {
  Shape shape;
  Names items;
};

// One input as a caller gave it: nothing about it has been checked.
struct Value {
  std::string name;
  Tensor tensor;
  std::optional<Strings> strings;  // In place of the tensor.
};

// An input or an output of a model.
struct Port {
  std::string name;
  Meta meta;                // A size that the model leaves open is kUnknown.
  bool binding = false;     // Other sizes are refused at once. Otherwise the ops' shape rules decide.
  bool text = false;        // It takes strings, whatever meta.dtype says.
  int64_t id_limit = 0;     // If it holds ids for a table of fixed size: the table's rows,
  int64_t padding_id = -1;  // and the id, if not -1, that is let through beside them.
};

// These two take a caller's word for nothing, and throw BadInput that names the input. The shape must be one that a
// tensor can have, of exactly `count` elements. No sizes stand for [1].
Shape checked_shape(std::string_view name, std::span<const int64_t> sizes, size_t count);
Tensor tensor_of_bytes(std::string_view name, DType dtype, std::span<const int64_t> sizes,
                       std::span<const std::byte> bytes);

// A caller's text, made fit for one line of a message: quoted, cut short, and with control characters escaped.
std::string quoted_name(std::string_view text);
std::string listed_names(std::span<const Port> ports);

}  // namespace oarlock::inference
