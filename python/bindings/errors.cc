// Turns the C++ exceptions into those of oarlock.errors.
#include <cstring>

#include "framework/error.h"
#include "python/bindings/module.h"

namespace oarlock::python {
namespace {

void raise(const char* type, const char* message) {
  // A message may quote bytes of a user's file, which need not be UTF-8.
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message, static_cast<Py_ssize_t>(std::strlen(message)), "backslashreplace"));
  const nb::object error = nb::module_::import_("oarlock.errors").attr(type);
  PyErr_SetObject(error.ptr(), text.ptr());
}

}  // namespace

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const IoError& error) {
      raise("IoError", error.what());
    } catch (const PeerError& error) {
      raise("PeerError", error.what());
    } catch (const Error& error) {
      raise("Error", error.what());
    }
  });
}

}  // namespace oarlock::python
