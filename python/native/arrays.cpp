#include "python/native/arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

namespace tegula::python {
namespace {

/// These references are never given back, so they outlive every array.
struct Imports {
  nb::handle ndarray;
  nb::handle dtypeName;
  nb::handle dtypeOf;
  nb::handle elementTypeOf;
  nb::handle shortcuts;
  nb::handle asArgument;
  nb::handle asDestination;
  nb::handle findOnDevice;
  nb::handle makeDeviceArray;
} imports;

/// Also of a subclass, as the results of a PyTorch model are.
bool isArray(nb::handle value) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject *>(imports.ndarray.ptr()));
}

/// A framework's tensor as an array, or None.
nb::object takeShortcut(nb::handle value, int32_t elementType) {
  // PyTorch would fail on these, and slowly.
  if (elementType >= TEGULA_F4E2M1FN && elementType <= TEGULA_BF16)
    return nb::none();

  PyObject *found = PyDict_GetItem(imports.shortcuts.ptr(), value.type().ptr());
  if (!found)
    return nb::none();
  nb::object shortcut = nb::borrow(found);
  if (PyObject *array =
          stayingAtExit([&] { return PyObject_CallOneArg(shortcut.ptr(), value.ptr()); }))
    return nb::steal(array);
  if (!PyErr_ExceptionMatches(PyExc_Exception))
    throw nb::python_error();
  PyErr_Clear();
  return nb::none();
}

} // namespace

void importArrays() {
  nb::module_ arrays = nb::module_::import_("tegula._arrays");
  nb::module_ device = nb::module_::import_("tegula._device");
  auto find = [&](const char *name) { return nb::getattr(arrays, name).release(); };
  imports = {.ndarray = nb::getattr(nb::module_::import_("numpy"), "ndarray").release(),
             .dtypeName = PyUnicode_InternFromString("dtype"),
             .dtypeOf = find("dtype_of"),
             .elementTypeOf = find("element_type_of"),
             .shortcuts = find("SHORTCUTS"),
             .asArgument = find("as_argument"),
             .asDestination = find("as_destination"),
             .findOnDevice = nb::getattr(device, "find_on_device").release(),
             .makeDeviceArray = nb::getattr(device, "make_array").release()};
}

nb::object dtypeOf(int32_t elementType) {
  return callPython(imports.dtypeOf, elementType);
}

nb::object makeArray(nb::handle maker, nb::handle buffer, nb::handle dtype, Shape shape) {
  nb::object sizes = nb::steal(PyTuple_New(std::ssize(shape)));
  if (!sizes.is_valid())
    throw nb::python_error();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    PyTuple_SET_ITEM(sizes.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  return callPython(maker.is_none() ? imports.ndarray : maker, sizes, dtype, buffer);
}

nb::object makeDeviceArray(nb::handle memory, nb::handle dtype, Shape shape, nb::handle device) {
  return callPython(imports.makeDeviceArray, memory, std::vector(shape.begin(), shape.end()), dtype,
                    device);
}

nb::object bitsOfBfloat16(nb::handle tensor) {
  using Tensor = nb::ndarray<nb::ro, nb::device::cpu>;
  Tensor given;
  if (!nb::try_cast(tensor, given, /*convert=*/false) || given.dtype().bits != 16 ||
      given.dtype().code != static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat))
    return nb::none();

  std::vector<size_t> shape(given.shape_ptr(), given.shape_ptr() + given.ndim());
  nb::capsule owner(new Tensor(given),
                    [](void *held) noexcept { delete static_cast<Tensor *>(held); });
  return nb::cast(nb::ndarray<nb::numpy, const uint16_t>(given.data(), shape.size(), shape.data(),
                                                         owner, given.stride_ptr()));
}

bool HeldArray::holdAsItIs(nb::handle value, nb::handle dtype) {
  if (!isArray(value) || !nb::getattr(value, imports.dtypeName).is(dtype))
    return false;

  hold(value);
  auto address = reinterpret_cast<uintptr_t>(view_.buf);
  if (PyBuffer_IsContiguous(&view_, 'C') && address % view_.itemsize == 0)
    return true;
  PyBuffer_Release(&view_);
  return false;
}

/// No format is asked for, because ml_dtypes' types have none.
void HeldArray::hold(nb::handle array) {
  if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_STRIDES) != 0)
    throw nb::python_error();
}

void HeldArray::holdArgument(nb::handle value, const tegula_parameter &parameter, nb::handle dtype,
                             nb::handle path) {
  elementType_ = parameter.element_type;
  isAsGiven_ = holdAsItIs(value, dtype);
  if (isAsGiven_ || holdAsItIs(takeShortcut(value, elementType_), dtype))
    return;

  // A wrong type is passed on, for the runtime to refuse with its own message.
  nb::object array = callPython(imports.asArgument, value, dtype, path);
  if (nb::object given = nb::getattr(array, imports.dtypeName); !given.is(dtype))
    elementType_ = nb::cast<int32_t>(callPython(imports.elementTypeOf, given, path));
  hold(array);
}

void HeldArray::holdDestination(nb::handle value, const tegula_parameter &parameter,
                                nb::handle dtype, nb::handle path) {
  elementType_ = parameter.element_type;
  if (holdAsItIs(value, dtype) && isWritable())
    return;
  PyBuffer_Release(&view_);
  hold(callPython(imports.asDestination, value, dtype, path));
}

bool HeldArray::holdOnDevice(nb::handle value, nb::handle dtype, nb::handle path, nb::handle device,
                             bool isDestination) {
  if (device.is_none() || isArray(value))
    return false;
  nb::object found =
      callPython(imports.findOnDevice, value, device, path, isDestination ? dtype : nb::none());
  if (found.is_none())
    return false;

  isOnDevice_ = true;
  elementType_ = nb::cast<int32_t>(callPython(imports.elementTypeOf, found.attr("dtype"), path));
  deviceShape_ = nb::cast<std::vector<Py_ssize_t>>(found.attr("shape"));
  view_.buf = reinterpret_cast<void *>(nb::cast<uintptr_t>(found.attr("address")));
  view_.len = nb::cast<Py_ssize_t>(found.attr("nbytes"));
  view_.readonly = nb::cast<bool>(found.attr("may_be_donated")) ? 0 : 1;
  view_.ndim = static_cast<int>(deviceShape_.size());
  view_.shape = deviceShape_.data();
  view_.obj = nb::getattr(found, "owner").release().ptr();
  return true;
}

bool HeldArray::overlaps(const HeldArray &other) const {
  auto start = reinterpret_cast<uintptr_t>(view_.buf);
  auto otherStart = reinterpret_cast<uintptr_t>(other.view_.buf);
  return start < otherStart + other.view_.len && otherStart < start + view_.len;
}

} // namespace tegula::python
