// A request and its answer, whatever protocol carries them.
#pragma once

#include "inference/value.h"

namespace oarlock::serving {

using inference::BadInput;
using inference::Port;
using inference::quoted_name;
using inference::Value;

// Both throw BadInput: for too many inputs, or outputs, and for a tensor's parameter that would change what the request
// means.
void require_few_tensors(size_t count);
void require_supported(std::string_view parameter);

// Sequence offsets travel as tensors of their own, named NAME.lod, then NAME.lod1 and so on for deeper levels.
struct Request {
  std::string id;
  std::vector<Value> inputs;
  Names outputs;  // None for all.
};

struct Answer {
  int64_t version = 0;
  std::vector<Value> outputs;
};

std::string offsets_name(const std::string& name, int level);
// The ports, each followed by those of its offsets.
std::vector<Port> with_offsets(std::span<const Port> ports);
// Moves the inputs that are offsets into the tensors that they belong to.
void attach_offsets(std::span<const Port> ports, std::vector<Value>& inputs);

// The Open Inference Protocol's names of types, such as FP32. UINT64 is taken as INT64, bit for bit.
inline constexpr std::string_view kTextType = "BYTES";
std::string_view datatype_of(DType dtype);
inline std::string_view datatype_of(const Port& port) { return port.text ? kTextType : datatype_of(port.meta.dtype); }
DType dtype_of_input(std::string_view name, std::string_view datatype);

// An input in the protocol's binary form: little-endian elements, or strings that each follow their 32-bit length.
Value value_of_bytes(std::string_view name, std::string_view datatype, std::span<const int64_t> sizes,
                     std::string_view bytes);

}  // namespace oarlock::serving
