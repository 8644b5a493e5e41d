// Holders of state, and their snapshots.
#include "framework/state.h"

#include <nanobind/stl/string.h>

#include "python/bindings/module.h"

namespace oarlock::python {

void bind_state(nb::module_& module) {
  nb::class_<StateHolder>(module, "StateHolder").def("holds", &StateHolder::holds);
}

}  // namespace oarlock::python
