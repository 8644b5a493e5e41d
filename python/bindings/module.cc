#include "python/bindings/module.h"

NB_MODULE(_core, module) {
  using namespace oarlock::python;
  // Objects that daemon threads hold at exit are not leaks, and importing must print nothing.
  nb::set_leak_warnings(false);
  bind_errors(module);
  bind_program(module);
  bind_scope(module);
  bind_hash_table(module);
  bind_executor(module);
  bind_gpu(module);
  bind_predictor(module);
  bind_state(module);
  bind_dataset(module);
  bind_file_systems(module);
  bind_saves(module);
  bind_cluster(module);
}
