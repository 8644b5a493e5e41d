// Pieces that several shape rules share.
#pragma once

#include "framework/meta.h"

namespace oarlock {

// For an input that the kernel does not take as In<T>, which checks this by itself. The shape of sparse rows or of a
// hash table does not say how many elements they hold.
inline void require_dense(const Meta& x, std::string_view slot) {
  require(x.kind == VarKind::kTensor, "{} must be a dense tensor, but is {}", slot, x);
}

// Throws unless the value is absent, or a matrix of this size.
inline void require_matrix(const Meta* value, int64_t rows, int64_t columns, std::string_view slot) {
  const Shape shape{rows, columns};
  require(value == nullptr || compatible(value->shape, shape), "{} must have the shape {}", slot, shape);
}

// Gradient ops may come from a file, so their kernels cannot take the gradient's shape on trust.
inline void require_gradient(const Meta& grad, const Shape& of) {
  require(compatible(grad.shape, of), "{} is not the gradient of a result of the shape {}", grad, of);
}

inline Shape with_size(Shape shape, int64_t axis, int64_t size) {
  shape[shape.axis(axis)] = size;
  return shape;
}

inline Shape joined(Shape first, const Shape& second) {
  for (const int64_t size : second) first.push_back(size);
  return first;
}

// `axis` is the new one's place in the result.
inline Shape with_axis(const Shape& shape, int64_t axis, int64_t size) {
  const int at = joined(shape, {size}).axis(axis);
  return joined(joined(shape.slice(0, at), {size}), shape.slice(at, shape.rank()));
}

inline Shape without_axis(const Shape& shape, int64_t axis) {
  const int at = shape.axis(axis);
  return joined(shape.slice(0, at), shape.slice(at + 1, shape.rank()));
}

// Fluid has no tensors of rank 0.
inline Shape at_least_one_axis(const Shape& shape) { return shape.rank() == 0 ? Shape{1} : shape; }

// Fluid's XShape outputs have no elements. They carry an input's shape to the gradient op, behind a leading 0.
inline Meta shape_carrier(const Meta& x) { return {x.dtype, joined({0}, x.shape)}; }
inline Shape carried_shape(const Meta& carrier) {
  require_dense(carrier, "XShape");
  return carrier.shape.slice(1, carrier.rank());
}

}  // namespace oarlock
