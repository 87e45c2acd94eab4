#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>

namespace lowbeam::python {

auto without_gil(const auto& work) {
  const nanobind::gil_scoped_release release;
  return work();
}

/// Calls `work(should_stop)` without the GIL. Asking runs Python's signal handlers, and what one raises, as Ctrl-C's
/// does, is raised from here. Only the main thread handles signals, so no other has reason to come back for the GIL.
auto interruptibly(bool is_main_thread, const auto& work) {
  std::exception_ptr raised;
  const auto has_raised = [&raised] {
    const nanobind::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nanobind::python_error());
    return raised != nullptr;
  };
  try {
    return without_gil([&] { return work(is_main_thread ? has_raised : std::function<bool()>()); });
  } catch (...) {
    if (raised) std::rethrow_exception(raised);
    throw;
  }
}

}  // namespace lowbeam::python
