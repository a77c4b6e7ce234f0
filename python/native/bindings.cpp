// The extension module `tegula._native`. _native.pyi states its types.
#include "python/native/compiler.h"
#include "python/native/dlpack.h"
#include "python/native/function.h"
#include "python/native/host_functions.h"
#include "python/native/jax_plugin.h"
#include "python/native/memory_watch.h"
#include "python/native/outline.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace tegula::python {
namespace {

using namespace nb::literals;

using HostBytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using ReadOnlyBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Each as (name, element type, shape).
nb::list describe(const tegula_parameter *parameters, size_t count) {
  nb::list described;
  for (const tegula_parameter &each : std::span(parameters, count))
    described.append(nb::make_tuple(each.name, each.element_type,
                                    std::vector(each.shape, each.shape + each.rank)));
  return described;
}

int exposeBytes(PyObject *self, Py_buffer *view, int flags) {
  const Block &block = nb::inst_ptr<ResultMemory>(self)->block();
  return PyBuffer_FillInfo(view, self, block.data.get(), static_cast<Py_ssize_t>(block.sizeBytes),
                           /*readonly=*/0, flags);
}

int exposeContent(PyObject *self, Py_buffer *view, int flags) {
  size_t sizeBytes = 0;
  const void *content = tegula_module_content(nb::inst_ptr<Module>(self)->handle(), &sizeBytes);
  return PyBuffer_FillInfo(view, self, const_cast<void *>(content),
                           static_cast<Py_ssize_t>(sizeBytes), /*readonly=*/1, flags);
}

void gather(const Module &module, const ReadOnlyBytes &own, const HostBytes &all) {
  check(withoutGil(
      [&] { return tegula_module_gather(module.handle(), own.data(), own.size(), all.data()); }));
}

void bindRuntime(nb::module_ &native) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void *>(exposeBytes)}, {}};
  nb::class_<ResultMemory> resultMemory(native, "ResultMemory", nb::type_slots(slots));

  static PyType_Slot moduleSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void *>(exposeContent)},
                                      {}};
  nb::class_<Module>(native, "Module", nb::type_slots(moduleSlots))
      .def(nb::init<const nb::bytes &, const std::vector<nb::bytes> &, bool,
                    const std::optional<std::string> &, bool, nb::handle, uintptr_t, bool>(),
           "path"_a, "parameters"_a, "checksum"_a, "device"_a.none(), "map"_a = false,
           "host"_a = nb::none(), "communicator"_a = 0, "is_own"_a = false)
      .def("rank", [](const Module &self) { return tegula_module_rank(self.handle()); })
      .def("gather", gather)
      .def("device", [](const Module &self) { return tegula_module_device(self.handle()); })
      .def("function_count", &Module::functionCount)
      .def("find", &Module::find, "name"_a.none())
      .def("metadata",
           [](const Module &self) { return nb::bytes(tegula_module_metadata(self.handle())); })
      .def("signature", [](const Module &self, size_t function) {
        const tegula_signature &signature = self.signature(function);
        return nb::make_tuple(signature.name,
                              describe(signature.arguments, signature.argument_count),
                              describe(signature.results, signature.result_count));
      });

  nb::class_<Session>(native, "Session")
      .def(nb::init<const Module &, size_t, const std::vector<int32_t> &>(), nb::keep_alive<1, 2>())
      .def("seed", &Session::seed)
      .def("cancel", &Session::cancel)
      .def("call_count", &Session::callCount)
      .def("refuse", &Session::refuse);

  nb::class_<MemoryWatch>(native, "MemoryWatch")
      .def(nb::init<uintptr_t, size_t>())
      .def("has_changed", &MemoryWatch::hasChanged);
}

/// As a slot, since a `__call__` method would have its arguments unpacked and packed again.
PyObject *callFunction(PyObject *self, PyObject *args, PyObject *kwargs) {
  try {
    nb::kwargs keywords = kwargs ? nb::borrow<nb::kwargs>(kwargs) : nb::kwargs();
    return nb::cast<const Function &>(nb::handle(self))
        .call(nb::borrow<nb::args>(args), keywords)
        .release()
        .ptr();
  } catch (nb::python_error &error) {
    error.restore();
  } catch (const std::bad_alloc &) {
    PyErr_NoMemory();
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

void bindFunctions(nb::module_ &native) {
  using Kind = Node::Kind;
  nb::enum_<Kind>(native, "Kind")
      .value("ARRAY", Kind::Array)
      .value("UNUSED", Kind::Unused)
      .value("CONSTANT", Kind::Constant)
      .value("TUPLE", Kind::Tuple)
      .value("LIST", Kind::List)
      .value("DICT", Kind::Dict)
      .value("OTHER", Kind::Other);

  using nb::object;
  nb::class_<Node>(native, "Node")
      .def(nb::init<Kind, size_t, object, object, std::vector<Node>, std::vector<object>, object,
                    object>(),
           "kind"_a, "index"_a = 0, "path"_a = nb::none(), "constant"_a = nb::none(),
           "children"_a = nb::tuple(), "keys"_a = nb::tuple(), "split"_a = nb::none(),
           "join"_a = nb::none());

  nb::class_<Parameter>(native, "Parameter")
      .def(nb::init<object, Node, bool, bool>(), "name"_a.none(), "tree"_a, "is_positional"_a,
           "is_required"_a);

  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(callFunction)}, {}};
  nb::class_<Function>(native, "Function", nb::type_slots(slots))
      .def(nb::init<Session &, size_t, std::vector<Parameter>, Node, object, object>(), "session"_a,
           "number"_a, "parameters"_a, "result"_a, "draw_seed"_a.none(),
           "make_result"_a = nb::none(), nb::keep_alive<1, 2>());
}

void loadHostLibrary(const nb::bytes &path) {
  check(tegula_load_host_library(path.c_str()));
}

ResultMemory upload(const Module &module, const ReadOnlyBytes &bytes) {
  tegula_device_memory *memory = nullptr;
  check(tegula_device_memory_create(module.handle(), bytes.size(), &memory));
  Block block{{tegula_device_memory_address(memory), {memory, nullptr}}, bytes.size()};
  check(tegula_device_memory_write(memory, 0, bytes.data(), bytes.size()));
  return {std::move(block), {}};
}

void download(const ResultMemory &memory, const HostBytes &bytes) {
  check(tegula_device_memory_read(memory.block().onDevice(), 0, bytes.data(), bytes.size()));
}

uintptr_t addressOf(const ResultMemory &memory) {
  return reinterpret_cast<uintptr_t>(memory.block().data.get());
}

ResultMemory clone(const ResultMemory &original) {
  tegula_device_memory *memory = nullptr;
  check(tegula_device_memory_clone(original.block().onDevice(), &memory));
  return {{{tegula_device_memory_address(memory), {memory, nullptr}}, original.block().sizeBytes},
          {}};
}

/// What _device.py needs for arrays on a GPU: copies, and both directions of DLPack.
void bindDeviceArrays(nb::module_ &native) {
  native.def("upload", upload);
  native.def("download", download);
  native.def("address_of", addressOf);
  native.def("clone", clone);
  bindDlpack(native);
}

} // namespace
} // namespace tegula::python

NB_MODULE(_native, native) {
  using namespace tegula::python;
  // A module that is still referred to at exit is no fault of the user's.
  nb::set_leak_warnings(false);
  importArrays();
  importSignals();
  bindCompiler(native);
  bindRuntime(native);
  bindFunctions(native);
  bindDeviceArrays(native);
  bindJaxPlugin(native);
  bindOutline(native);
  native.def("register_host_function", registerHostFunction, "name"_a, "host"_a.none());
  native.def("load_host_library", loadHostLibrary);
  native.def("version", tegula_version);
  native.def("bits_of_bfloat16", bitsOfBfloat16);
}
