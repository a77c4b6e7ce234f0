#include "python/native/device_arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

namespace tegula::python {
namespace {

using HostBytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using ReadOnlyBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using ForeignTensor = nb::ndarray<nb::ro, nb::device::cuda>;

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

/// Its owner, address, shape and strides, and DLPack's code and bits for its type.
nb::tuple importDlpack(const ForeignTensor &tensor) {
  nb::capsule owner(new ForeignTensor(tensor),
                    [](void *held) noexcept { delete static_cast<ForeignTensor *>(held); });
  return nb::make_tuple(owner, reinterpret_cast<uintptr_t>(tensor.data()),
                        std::vector(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()),
                        std::vector(tensor.stride_ptr(), tensor.stride_ptr() + tensor.ndim()),
                        tensor.dtype().code, tensor.dtype().bits);
}

nb::object exportDlpack(nb::handle memory, const std::vector<size_t> &shape, uint8_t code,
                        uint8_t bits, int index) {
  void *data = nb::cast<const ResultMemory &>(memory).block().data.get();
  nb::ndarray<> tensor(data, shape.size(), shape.data(), memory, nullptr, {code, bits, 1},
                       nb::device::cuda::value, index);
  return nb::cast(tensor, nb::rv_policy::reference);
}

} // namespace

void bindDeviceArrays(nb::module_ &native) {
  native.def("upload", upload);
  native.def("download", download);
  native.def("address_of", addressOf);
  native.def("import_dlpack", importDlpack);
  native.def("export_dlpack", exportDlpack);
}

} // namespace tegula::python
