#include "inference/feed_check.h"

#include <algorithm>

namespace oarlock::inference {
namespace {

template <class... Args>
[[noreturn]] void refuse(const Port& port, const Meta& came, fmt::format_string<const Args&...> format,
                         const Args&... args) {
  fail<BadInput>("the input '{}' is {}, but the model takes {}: {}", port.name, came, port.meta,
                 fmt::vformat(format, fmt::make_format_args(args...)));
}

void check_shape(const Port& port, const Meta& meta) {
  if (meta.rank() != port.meta.rank()) refuse(port, meta, "it has {} axes, not {}", meta.rank(), port.meta.rank());
  const bool fits = compatible(meta.shape, port.meta.shape);
  if (port.binding && !fits) refuse(port, meta, "the sizes differ");
  if (meta.count() > 0) return;
  // No bytes vouch for the other sizes of an empty array, and an op may allocate by them.
  const bool empty_sequences = meta.lod && meta.shape.slice(1, meta.rank()) == port.meta.shape.slice(1, meta.rank());
  if (!empty_sequences) refuse(port, meta, "it is empty");
}

// Offsets may be left out: many models declare them and never use them, and an op that needs them says so.
void check_offsets(const Port& port, const Meta& meta) {
  if (!meta.lod) return;
  if (meta.lod_level != port.meta.lod_level && (port.binding || port.meta.lod_level > 0)) {
    refuse(port, meta, "it has {} levels of sequence offsets (LoD), not {}", meta.lod_level, port.meta.lod_level);
  }
  try {
    check_lod(*meta.lod, meta.shape[0]);
  } catch (const Error& error) {
    refuse(port, meta, "{}", error.what());
  }
  if (meta.lod->front().size() < 2) refuse(port, meta, "it has no sequence");
}

void check_ids(const Port& port, const Tensor& tensor) {
  const std::span ids(tensor.data<int64_t>(), static_cast<size_t>(tensor.count()));
  const auto outside = std::ranges::find_if(ids, [&](int64_t id) {
    return (id < 0 || id >= port.id_limit) && (id != port.padding_id || port.padding_id == -1);
  });
  if (outside == ids.end()) return;
  fail<BadInput>("element {} of the input '{}' is the id {}, but the model takes ids from 0 to {}",
                 outside - ids.begin(), port.name, *outside, port.id_limit - 1);
}

}  // namespace

std::vector<Value> in_order(std::span<const Port> ports, std::vector<Value> values) {
  if (std::ranges::equal(values, ports, {}, &Value::name, &Port::name)) return values;
  if (!values.empty() && std::ranges::all_of(values, &std::string::empty, &Value::name)) {
    if (values.size() == ports.size()) return values;
    fail<BadInput>("{} inputs came, but the model takes {}: {}", values.size(), ports.size(), listed_names(ports));
  }
  std::vector<Value> ordered(ports.size());
  for (Value& value : values) {
    const auto port = std::ranges::find(ports, value.name, &Port::name);
    if (port == ports.end()) {
      fail<BadInput>("the model has no input {}; it takes {}", quoted_name(value.name), listed_names(ports));
    }
    Value& place = ordered[port - ports.begin()];
    require<BadInput>(place.name.empty(), "the input '{}' came twice", port->name);
    place = std::move(value);
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!ordered[i].name.empty()) continue;
    fail<BadInput>("the input '{}' is missing; the model takes {}", ports[i].name, listed_names(ports));
  }
  return ordered;
}

void unflatten(const Port& port, Tensor& tensor) {
  Meta meta = tensor.meta();
  meta.shape = port.meta.shape;
  const auto open = std::ranges::count(meta.shape, kUnknown);
  if (open > 1) refuse(port, tensor.meta(), "a flat array fits that in more than one way; send it with its shape");
  Shape known;
  for (const int64_t size : meta.shape) known.push_back(size == kUnknown ? 1 : size);
  const int64_t unit = known.count();
  if (unit == 0 || (open == 0 ? tensor.count() != unit : tensor.count() % unit != 0)) {
    refuse(port, tensor.meta(), "{} elements are not {}{}", tensor.count(), open == 0 ? "" : "a multiple of ", unit);
  }
  for (int axis = 0; axis < meta.rank(); ++axis) {
    if (meta.shape[axis] == kUnknown) meta.shape[axis] = tensor.count() / unit;
  }
  tensor.reset(meta);
}

Tensor checked_feed(const Port& port, Value value) {
  require<BadInput>(!value.strings, "the input '{}' holds strings, but the model takes {}", port.name, port.meta);
  Tensor& tensor = value.tensor;
  require<BadInput>(tensor.initialized(), "the input '{}' has no value; the model takes {}", port.name, port.meta);
  if (tensor.dtype() != port.meta.dtype) refuse(port, tensor.meta(), "the types differ");
  if (tensor.shape().rank() == 1 && port.meta.rank() > 1) unflatten(port, tensor);
  check_shape(port, tensor.meta());
  check_offsets(port, tensor.meta());
  if (port.id_limit > 0) check_ids(port, tensor);
  return std::move(tensor);
}

}  // namespace oarlock::inference
