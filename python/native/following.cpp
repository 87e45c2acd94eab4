#include "following.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <unordered_map>
#include <utility>

#include "arrays.h"
#include "backends/cpu/threads/thread_pool.h"
#include "backends/cpu/weights/checksums.h"
#include "base/error.h"
#include "sources.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;

/// Whether a list or a set has just the items of the tuple, or a dict its keys and values in turn.
bool holds(PyObject* container, PyObject* contents) {
  const Py_ssize_t size = PyTuple_GET_SIZE(contents);
  Py_ssize_t index = 0;
  if (PyList_Check(container)) {
    if (PyList_GET_SIZE(container) != size) return false;
    while (index < size && PyList_GET_ITEM(container, index) == PyTuple_GET_ITEM(contents, index)) ++index;
    return index == size;
  }
  if (PyAnySet_Check(container)) {
    if (PySet_GET_SIZE(container) != size) return false;
    while (index < size && PySet_Contains(container, PyTuple_GET_ITEM(contents, index)) == 1) ++index;
    return index == size;
  }
  if (2 * PyDict_GET_SIZE(container) != size) return false;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; index < size && PyDict_Next(container, &position, &key, &value) != 0; index += 2) {
    if (key != PyTuple_GET_ITEM(contents, index) || value != PyTuple_GET_ITEM(contents, index + 1)) return false;
  }
  return true;
}

/// `containers` are lists, sets and dicts, and `contents` has a tuple for each.
bool all_hold(const nb::list& containers, const nb::list& contents) {
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(containers.ptr()); ++i) {
    if (!holds(PyList_GET_ITEM(containers.ptr(), i), PyList_GET_ITEM(contents.ptr(), i))) return false;
  }
  return true;
}

/// Reads whole tensors on the threads that the engines borrow.
class Checksummer {
 public:
  explicit Checksummer(const nb::bytes& lender) : borrowed_(cpu::open_mp_threads_of(string_of(lender))) {}

  nb::list checksums(const nb::list& arrays, int threads) const {
    constexpr int64_t kBytesForOneThread = 1 << 20;
    std::vector<Bytes> runs;
    int64_t total = 0;
    for (const nb::handle array : arrays) total += runs.emplace_back(tensor_from(array).bytes()).size();
    cpu::ThreadPool thread_pool(total > kBytesForOneThread ? threads : 1, borrowed_);
    cpu::PoolHandle pool(thread_pool);
    nb::list result;
    for (const cpu::Checksum& sum : cpu::checksums_of(runs, pool)) result.append(nb::bytes(sum.data(), sizeof(sum)));
    return result;
  }

 private:
  cpu::BorrowedThreads borrowed_;
};

/// Tells which code one thread runs. Imports are left out, as they happen once whoever calls.
class CodeObserver {
 public:
  /// `on_code(frame)` hears of each Python function before it first runs, and says whether its calls matter.
  /// `on_call(frame, callee)` then hears of each different function that it calls: a builtin, or a code object.
  CodeObserver(nb::callable on_code, nb::callable on_call)
      : on_code_(std::move(on_code)), on_call_(std::move(on_call)) {}

  nb::object observe(const nb::callable& function) {
    const PyThreadState* thread = PyThreadState_Get();
    const Py_tracefunc profiler = thread->c_profilefunc;
    const nb::object profilers_own = nb::borrow(thread->c_profileobj);
    const auto restore = [&] { PyEval_SetProfile(profiler, profilers_own.ptr()); };
    PyEval_SetProfile(on_event, nb::find(this).ptr());
    try {
      nb::object result = function();
      restore();
      return result;
    } catch (...) {
      restore();
      throw;
    }
  }

  /// Python runs at its full speed meanwhile.
  static nb::object unobserved(const nb::callable& function, const nb::tuple& args, const nb::dict& kwargs) {
#if PY_VERSION_HEX >= 0x030B0000
    PyThreadState_EnterTracing(PyThreadState_Get());
#endif
    PyObject* result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
#if PY_VERSION_HEX >= 0x030B0000
    PyThreadState_LeaveTracing(PyThreadState_Get());
#endif
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }

 private:
  struct Code {
    nb::object kept_alive;
    bool is_import = false;
    bool do_calls_matter = false;
    std::unordered_map<const void*, nb::object> callees{};
  };

  static int on_event(PyObject* self, PyFrameObject* frame, int event, PyObject* argument) {
    try {
      nb::inst_ptr<CodeObserver>(self)->note(frame, event, argument);
      return 0;
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return -1;
  }

  void note(PyFrameObject* frame, int event, PyObject* argument) {
    if (importing_ != nullptr) {
      if (event == PyTrace_RETURN && frame == importing_) importing_ = nullptr;
    } else if (event == PyTrace_C_CALL && PyCFunction_Check(argument)) {
      note_call(frame, reinterpret_cast<PyCFunctionObject*>(argument)->m_ml, argument);
    } else if (event == PyTrace_CALL) {
      const Code& code = code_of(frame);
      if (code.is_import) importing_ = frame;
      const nb::object caller = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
      if (caller.is_valid() && !code.do_calls_matter) {
        note_call(reinterpret_cast<PyFrameObject*>(caller.ptr()), code.kept_alive.ptr(), code.kept_alive);
      }
    }
  }

  Code& code_of(PyFrameObject* frame) {
    const nb::object object = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const auto [entry, is_new] = codes_.try_emplace(object.ptr(), Code{object});
    Code& code = entry->second;
    if (is_new) {
      code.is_import = nb::cast<std::string>(object.attr("co_name")) == "<module>";
      code.do_calls_matter =
          !code.is_import && nb::cast<bool>(on_code_(nb::handle(reinterpret_cast<PyObject*>(frame))));
    }
    return code;
  }

  void note_call(PyFrameObject* caller, const void* identity, nb::handle callee) {
    const nb::object object = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(caller)));
    const auto code = codes_.find(object.ptr());
    if (code == codes_.end() || !code->second.do_calls_matter) return;
    if (code->second.callees.try_emplace(identity, nb::borrow(callee)).second) {
      on_call_(nb::handle(reinterpret_cast<PyObject*>(caller)), callee);
    }
  }

  nb::callable on_code_;
  nb::callable on_call_;
  std::unordered_map<const PyObject*, Code> codes_;
  const PyFrameObject* importing_ = nullptr;
};

void make_view(Tensor* place, uintptr_t address, const std::string& dtype_name, const Extents& shape,
               const Extents& strides, std::optional<int> gpu, nb::handle owner) {
  const std::optional<DType> dtype = dtype_named(dtype_name);
  if (!dtype) fail("it must be a dense tensor of floats, signed integers, uint8 or bool");
  const std::shared_ptr<PyObject> kept(owner.inc_ref().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire acquire;
    Py_DECREF(object);
  });
  auto* data = reinterpret_cast<void*>(address);  // NOLINT(*-int-to-ptr)
  const Bytes bytes(data, Tensor::bytes_spanned(*dtype, shape, strides), owner.is_none() ? nullptr : kept);
  new (place) Tensor(Tensor::at_any_address(*dtype, shape, strides, gpu ? bytes.on_gpu(*gpu) : bytes));
}

}  // namespace

void define_following(nb::module_& module) {
  using nb::arg;
  nb::class_<Tensor>(module, "View")
      .def("__init__", make_view, arg("address"), arg("dtype"), arg("shape"), arg("strides"), arg("gpu").none(),
           arg("owner").none());
  nb::class_<Checksummer>(module, "Checksummer")
      .def(nb::init<const nb::bytes&>())
      .def("checksums", &Checksummer::checksums);
  nb::class_<CodeObserver>(module, "CodeObserver")
      .def(nb::init<nb::callable, nb::callable>())
      .def("observe", &CodeObserver::observe)
      .def_static("unobserved", &CodeObserver::unobserved);
  module.def("all_hold", all_hold);
}

}  // namespace lowbeam::python
