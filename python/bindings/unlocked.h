// Lets other Python threads run while this one is in C++.
#pragma once

#include <cxxabi.h>
#include <unistd.h>

#include "python/bindings/module.h"

namespace oarlock::python {

// Like nb::gil_scoped_release, but safe in a daemon thread. Before 3.14, Python ends a thread that asks for the
// interpreter during shutdown by unwinding its stack, which aborts the process in a destructor. Such a thread sleeps
// here until the process is gone.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      while (true) pause();
    }
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  PyThreadState* state_;
};

using WhileUnlocked = nb::call_guard<Unlocked>;

template <class Call>
auto without_gil(const Call& call) {
  const Unlocked unlocked;
  return call();
}

// Lets Ctrl-C end a long wait that is under `Unlocked`. Python runs signal handlers on its first thread alone.
inline void check_signals() {
  if (gettid() != getpid() || Py_IsInitialized() == 0 || PyGILState_Check() != 0) return;
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace oarlock::python
