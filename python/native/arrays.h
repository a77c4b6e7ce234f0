// NumPy arrays, through the buffer protocol and so without NumPy's headers or its ABI.
//
// Only an array that the runtime can use as it lies is handled here. Everything else, such as
// another library's tensor, a number or a strided view, is first made one by _arrays.py. An array
// on the module's GPU is described by _device.py.
#pragma once

#include "python/native/errors.h"

#include <cstddef>
#include <span>
#include <vector>

namespace tegula::python {

using Shape = std::span<const int64_t>;

/// Finds what this file needs of NumPy and of _arrays.py.
void importArrays();

/// A `numpy.dtype`.
nb::object dtypeOf(int32_t elementType);

/// An array that shows the bytes of `buffer`, and keeps it alive. `maker` is None, or is called in
/// place of `numpy.ndarray`.
nb::object makeArray(nb::handle maker, nb::handle buffer, nb::handle dtype, Shape shape);

/// A `tegula.DeviceArray` in a `ResultMemory`, or in the memory of another such array.
nb::object makeDeviceArray(nb::handle memory, nb::handle dtype, Shape shape, nb::handle device);

/// A read-only array of `uint16` that shows a DLPack tensor of bf16, which NumPy cannot import.
nb::object bitsOfBfloat16(nb::handle tensor);

/// A dense, aligned array whose memory stays where it is, also without the GIL.
class HeldArray {
public:
  HeldArray() = default;
  HeldArray(const HeldArray &) = delete;
  HeldArray &operator=(const HeldArray &) = delete;
  ~HeldArray() { PyBuffer_Release(&view_); }

  /// Holds `value` or a dense copy of it, whose type may be another than `parameter` has.
  void holdArgument(nb::handle value, const tegula_parameter &parameter, nb::handle dtype,
                    nb::handle path);

  /// Holds the very memory of `value`, which must be writable and of that type.
  void holdDestination(nb::handle value, const tegula_parameter &parameter, nb::handle dtype,
                       nb::handle path);

  /// Holds `value` if it is on the GPU that `device` names, which is None for the CPU. A
  /// destination must be of the parameter's type.
  bool holdOnDevice(nb::handle value, nb::handle dtype, nb::handle path, nb::handle device,
                    bool isDestination);

  [[nodiscard]] bool isOnDevice() const { return isOnDevice_; }
  /// Whether `array` is the caller's own object, rather than a view or a copy of it.
  [[nodiscard]] bool isAsGiven() const { return isAsGiven_; }
  [[nodiscard]] bool isHeld() const { return view_.obj != nullptr; }
  [[nodiscard]] bool isWritable() const { return !view_.readonly; }
  [[nodiscard]] nb::handle array() const { return view_.obj; }
  [[nodiscard]] Shape shape() const { return {view_.shape, static_cast<size_t>(view_.ndim)}; }
  [[nodiscard]] tegula_tensor tensor() const {
    return {elementType_, view_.ndim, view_.shape, view_.buf};
  }
  [[nodiscard]] tegula_buffer buffer() const { return {view_.buf, static_cast<size_t>(view_.len)}; }
  [[nodiscard]] bool overlaps(const HeldArray &other) const;

private:
  bool holdAsItIs(nb::handle value, nb::handle dtype);
  void hold(nb::handle array);

  Py_buffer view_ = {};
  int32_t elementType_ = 0;
  bool isOnDevice_ = false;
  bool isAsGiven_ = false;
  std::vector<Py_ssize_t> deviceShape_;
};

} // namespace tegula::python
