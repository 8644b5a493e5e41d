// Giving up the interpreter's lock and taking it, in ways that are safe in a daemon thread.
#pragma once

#include <cxxabi.h>
#include <unistd.h>

#include "python/bindings/module.h"

namespace oarlock::python {

[[noreturn]] inline void sleep_until_exit() {
  while (true) pause();
}

// Before 3.14, Python ends a thread that asks for the interpreter during shutdown by unwinding its stack, which aborts
// the process in a destructor or a `catch (...)`. Such a thread sleeps here instead.
template <class Call>
auto outlast_python(const Call& call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    sleep_until_exit();
  }
}

inline bool is_first_thread() { return gettid() == getpid(); }

// Lets other Python threads run while this one is in C++.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  ~Unlocked() {
    outlast_python([this] { PyEval_RestoreThread(state_); });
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

// Calls back into Python. Not for a thread that may be joined during shutdown, since it might never return.
template <class Call>
auto with_gil(const Call& call) {
  if (Py_IsInitialized() == 0 && !is_first_thread()) sleep_until_exit();
  struct Locked {
    PyGILState_STATE state = outlast_python(PyGILState_Ensure);
    ~Locked() { PyGILState_Release(state); }
  } const locked;
  return outlast_python(call);
}

// Lets Ctrl-C end a long wait that is under `Unlocked`. Python runs signal handlers on its first thread alone.
inline void check_signals() {
  if (!is_first_thread() || Py_IsInitialized() == 0 || PyGILState_Check() != 0) return;
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace oarlock::python
