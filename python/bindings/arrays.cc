#include "python/bindings/arrays.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "python/bindings/unlocked.h"

namespace oarlock::python {
namespace {

// The bytes of an object that offers them in C order.
class BufferView {
 public:
  BufferView(nb::handle object, int flags)
      : held_(PyObject_GetBuffer(object.ptr(), &view_, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0) {
    if (!held_) PyErr_Clear();
  }
  ~BufferView() {
    if (held_) PyBuffer_Release(&view_);
  }
  BufferView(const BufferView&) = delete;
  BufferView& operator=(const BufferView&) = delete;

  const Py_buffer* operator->() const { return &view_; }

  // Nothing if there are no such bytes, or if they are not native numbers of a type that we have.
  std::optional<DType> dtype() const {
    if (!held_ || std::strlen(view_.format) != 1) return std::nullopt;
    switch (view_.format[0]) {
      case '?':
        return DType::kBool;
      case 'b':
        return DType::kInt8;
      case 'B':
        return DType::kUInt8;
      case 'h':
        return DType::kInt16;
      case 'i':
        return DType::kInt32;
      case 'l':
      case 'q':
      case 'L':
      case 'Q':
        return DType::kInt64;
      case 'e':
        return DType::kFloat16;
      case 'f':
        return DType::kFloat32;
      case 'd':
        return DType::kFloat64;
      default:
        return std::nullopt;
    }
  }

 private:
  Py_buffer view_{};
  bool held_;
};

bool try_copy(Tensor& tensor, nb::handle array) {
  const BufferView view(array, PyBUF_SIMPLE);
  if (!view.dtype()) return false;
  Shape shape;
  for (int axis = 0; axis < view->ndim; ++axis) shape.push_back(view->shape[axis]);
  tensor.reset(*view.dtype(), shape.rank() > 0 ? shape : Shape{1});
  std::copy_n(static_cast<const std::byte*>(view->buf), tensor.byte_size(), tensor.mutable_bytes().data());
  return true;
}

}  // namespace

void prepare_overwrite(Tensor& tensor) {
  if (!tensor.initialized() || tensor.buffer()->watcher() == nullptr) return;
  const Unlocked unlocked;
  tensor.mutable_bytes();
}

void copy_from_array(Tensor& tensor, nb::handle array) {
  prepare_overwrite(tensor);
  if (try_copy(tensor, array)) return;
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::object any = numpy.attr("asarray")(array);
  const nb::object dtype = any.attr("dtype");
  if (try_copy(tensor, numpy.attr("array")(any, dtype.attr("newbyteorder")("="), nb::arg("order") = "C"))) return;
  fail("a tensor cannot hold elements of the type {}", nb::str(dtype).c_str());
}

nb::object to_array(const Tensor& tensor) {
  nb::list shape;
  for (const int64_t dim : tensor.shape()) shape.append(dim);
  nb::object array = nb::module_::import_("numpy").attr("empty")(shape, to_string(tensor.dtype()).c_str());
  const BufferView view(array, PyBUF_WRITABLE);
  require(view.dtype().has_value(), "NumPy gave an array that cannot be written");
  std::copy_n(tensor.bytes().data(), tensor.byte_size(), static_cast<std::byte*>(view->buf));
  return array;
}

}  // namespace oarlock::python
