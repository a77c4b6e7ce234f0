#include "python/native/dlpack.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

namespace tegula::python {
namespace {

using namespace nb::literals;

/// `DLTensor`.
struct Tensor {
  void *data;
  int32_t deviceKind;
  int32_t deviceIndex;
  int32_t rank;
  uint8_t typeCode;
  uint8_t typeBits;
  uint16_t typeLanes;
  int64_t *shape;
  /// In elements. Null for row-major order.
  int64_t *strides;
  uint64_t offsetBytes;
};

/// `DLManagedTensor`.
struct Unversioned {
  static constexpr const char *kName = "dltensor";
  static constexpr const char *kTakenName = "used_dltensor";

  Tensor tensor;
  void *context;
  void (*deleter)(Unversioned *);
};

/// `DLManagedTensorVersioned`.
struct Versioned {
  static constexpr const char *kName = "dltensor_versioned";
  static constexpr const char *kTakenName = "used_dltensor_versioned";
  static constexpr uint32_t kMajor = 1;
  static constexpr uint64_t kIsReadOnly = 1;
  static constexpr uint64_t kIsCopy = 2;

  uint32_t major = kMajor;
  uint32_t minor = 0;
  void *context;
  void (*deleter)(Versioned *);
  uint64_t flags;
  Tensor tensor;
};

static_assert(sizeof(Tensor) == 48 && sizeof(Unversioned) == 64 && sizeof(Versioned) == 80);

std::vector<int64_t> denseStrides(const std::vector<int64_t> &shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

/// All that a lent array needs until it is given back, which any thread may do.
template <typename Managed>
struct Loan {
  static void end(Managed *managed) {
    // Once Python is gone, so is the owner.
    if (!nb::is_alive())
      return;
    nb::gil_scoped_acquire gil;
    delete static_cast<Loan *>(managed->context);
  }

  static void endUnlessTaken(PyObject *capsule) {
    nb::error_scope pendingError;
    if (PyCapsule_IsValid(capsule, Managed::kName))
      end(static_cast<Managed *>(PyCapsule_GetPointer(capsule, Managed::kName)));
  }

  Managed managed;
  nb::object owner;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

template <typename Managed>
nb::object lend(const Managed &managed, nb::handle owner, const std::vector<int64_t> &shape) {
  auto *loan = new Loan<Managed>{managed, nb::borrow(owner), shape, denseStrides(shape)};
  loan->managed.context = loan;
  loan->managed.deleter = Loan<Managed>::end;
  loan->managed.tensor.shape = loan->shape.data();
  loan->managed.tensor.strides = loan->strides.data();
  if (PyObject *capsule =
          PyCapsule_New(&loan->managed, Managed::kName, Loan<Managed>::endUnlessTaken))
    return nb::steal(capsule);
  delete loan;
  throw nb::python_error();
}

nb::object exportDlpack(nb::handle owner, uintptr_t address, const std::vector<int64_t> &shape,
                        std::pair<uint8_t, uint8_t> type, std::pair<int32_t, int32_t> device,
                        bool isVersioned, bool isCopy) {
  Tensor tensor{reinterpret_cast<void *>(address),
                device.first,
                device.second,
                static_cast<int32_t>(shape.size()),
                type.first,
                type.second,
                1,
                nullptr,
                nullptr,
                0};
  if (!isVersioned)
    return lend(Unversioned{tensor, nullptr, nullptr}, owner, shape);
  return lend(
      Versioned{Versioned::kMajor, 0, nullptr, nullptr, isCopy ? Versioned::kIsCopy : 0, tensor},
      owner, shape);
}

template <typename Managed>
nb::tuple take(nb::handle capsule, Managed &managed, nb::handle isWritable) {
  nb::capsule owner(&managed, [](void *held) noexcept {
    if (auto *taken = static_cast<Managed *>(held); taken->deleter)
      taken->deleter(taken);
  });
  PyCapsule_SetName(capsule.ptr(), Managed::kTakenName);

  const Tensor &tensor = managed.tensor;
  if (tensor.typeLanes != 1 || tensor.rank < 0)
    throw nb::buffer_error("expected an array of plain numbers");
  std::vector shape(tensor.shape, tensor.shape + tensor.rank);
  std::vector strides = tensor.strides ? std::vector(tensor.strides, tensor.strides + tensor.rank)
                                       : denseStrides(shape);
  return nb::make_tuple(owner, reinterpret_cast<uintptr_t>(tensor.data) + tensor.offsetBytes, shape,
                        strides, std::pair(tensor.typeCode, tensor.typeBits),
                        std::pair(tensor.deviceKind, tensor.deviceIndex), isWritable);
}

/// The array's owner, address, shape, strides, type and device, and whether writing to it changes
/// the lender's own. That is None if the capsule does not tell.
nb::tuple importDlpack(nb::handle capsule) {
  auto contentOf = [&](const char *name) {
    return PyCapsule_IsValid(capsule.ptr(), name) ? PyCapsule_GetPointer(capsule.ptr(), name)
                                                  : nullptr;
  };
  if (auto *managed = static_cast<Unversioned *>(contentOf(Unversioned::kName)))
    return take(capsule, *managed, nb::none());

  auto *managed = static_cast<Versioned *>(contentOf(Versioned::kName));
  if (!managed || managed->major != Versioned::kMajor)
    throw nb::buffer_error("expected an unused capsule of DLPack 1 or earlier");
  bool isWritable = (managed->flags & (Versioned::kIsReadOnly | Versioned::kIsCopy)) == 0;
  return take(capsule, *managed, nb::bool_(isWritable));
}

} // namespace

void bindDlpack(nb::module_ &native) {
  native.def("import_dlpack", importDlpack);
  native.def("export_dlpack", exportDlpack, "owner"_a, "address"_a, "shape"_a, "type"_a, "device"_a,
             "is_versioned"_a, "is_copy"_a);
}

} // namespace tegula::python
