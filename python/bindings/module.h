// The parts of the extension module `oarlock._core`, which is private to the package.
#pragma once

#include <nanobind/nanobind.h>

namespace oarlock::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);

void bind_program(nb::module_& module);

void bind_scope(nb::module_& module);

void bind_hash_table(nb::module_& module);

void bind_executor(nb::module_& module);
void bind_gpu(nb::module_& module);

void bind_predictor(nb::module_& module);

void bind_cluster(nb::module_& module);

void bind_state(nb::module_& module);

void bind_dataset(nb::module_& parent);
void bind_file_systems(nb::module_& module);

void bind_saves(nb::module_& module);

}  // namespace oarlock::python
