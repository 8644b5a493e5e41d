// What Python may ask about GPUs.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "framework/gpu/backend.h"
#include "python/bindings/module.h"

namespace oarlock::python {

void bind_gpu(nb::module_& module) {
  module.def("has_gpu_backend", &has_gpu_backend);
  module.def("count_gpus", &count_gpus);
  module.def("ops_without_gpu_kernels", &ops_without_gpu_kernels);
}

}  // namespace oarlock::python
