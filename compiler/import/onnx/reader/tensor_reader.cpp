#include "compiler/import/onnx/reader/tensor_reader.h"

#include "compiler/import/onnx/onnx.h"
#include "compiler/import/reader/weights.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/shapes.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/Endian.h>
#include <llvm/Support/Errno.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Process.h>

#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// A sparse tensor is made dense, and a few bytes of a file must not ask for all of the memory.
constexpr int64_t kLargestSparseBytes = int64_t{1} << 30;

/// The bits that an element takes in raw data.
uint64_t storedBits(Type element) {
  return element.isInteger(1) ? 8 : element.getIntOrFloatBitWidth();
}

uint64_t storedBytes(RankedTensorType type) {
  uint64_t count = type.getNumElements();
  uint64_t bits = storedBits(type.getElementType());
  return ((count / 8) * bits) + llvm::divideCeil((count % 8) * bits, 8);
}

/// The low `sizeBytes` bytes of each entry of a list.
template <typename Entry>
AsmResourceBlob packList(const google::protobuf::RepeatedField<Entry> &list, size_t sizeBytes) {
  AsmResourceBlob blob = allocateBlob(list.size() * sizeBytes);
  char *next = blob.getMutableData().data();
  for (const Entry &entry : list) {
    std::memcpy(next, &entry, sizeBytes);
    next += sizeBytes;
  }
  return blob;
}

/// One byte for each element of `bits` bits, which lie `stride` bits apart.
AsmResourceBlob spreadBits(ArrayRef<char> packed, size_t count, unsigned bits, unsigned stride) {
  AsmResourceBlob blob = allocateBlob(count);
  for (auto [number, element] : llvm::enumerate(blob.getMutableData())) {
    size_t first = number * stride;
    unsigned window = static_cast<uint8_t>(packed[first / 8]);
    if ((first % 8) + stride > 8)
      window |= static_cast<uint8_t>(packed[(first / 8) + 1]) << 8;
    element = static_cast<char>(bits == 1 ? window != 0 : (window >> (first % 8)) % (1U << bits));
  }
  return blob;
}

bool liesIn(StringRef path, StringRef folder) {
  return !folder.empty() && path.consume_front(folder.rtrim('/')) && path.starts_with("/");
}

std::string realPath(const Twine &path) {
  SmallString<256> real;
  return llvm::sys::fs::real_path(path, real) ? "" : real.str().str();
}

} // namespace

InFlightDiagnostic TensorReader::error(const proto::TensorProto &tensor) const {
  return file_.error() << "tensor '" << tensor.name() << "': ";
}

RankedTensorType TensorReader::typeOf(const proto::TensorProto &tensor, ArrayRef<int64_t> shape) {
  Type element = elementType(&file_.context(), tensor.data_type());
  if (!element) {
    error(tensor) << "elements of type " << elementName(tensor.data_type()) << " are not supported";
    return nullptr;
  }
  if (llvm::all_of(shape, [](int64_t size) { return size >= 0; }))
    if (auto type = RankedTensorType::get(shape, element); staticSizeBytes(type))
      return type;
  error(tensor) << "a shape of [" << shape << "] cannot exist";
  return nullptr;
}

ElementsAttr TensorReader::read(proto::TensorProto &tensor) {
  if (ElementsAttr earlier = read_.lookup(&tensor))
    return earlier;
  RankedTensorType type = typeOf(tensor, {tensor.dims().data(), size_t(tensor.dims_size())});
  if (!type)
    return nullptr;

  // Only a list of 6-bit floats does not pack its elements as raw data does.
  Type element = type.getElementType();
  bool isExternal = tensor.data_location() == proto::TensorProto::EXTERNAL;
  bool isSpread = storedBits(element) == 6 && !isExternal && !tensor.has_raw_data();
  uint64_t expectedBytes = isSpread ? type.getNumElements() : storedBytes(type);
  FailureOr<AsmResourceBlob> bytes =
      isExternal ? mapExternal(tensor, expectedBytes) : takeBytes(tensor, element);
  if (failed(bytes))
    return nullptr;
  if (bytes->getData().size() != expectedBytes) {
    error(tensor) << "expected " << expectedBytes << " bytes for a " << type << ", got "
                  << bytes->getData().size();
    return nullptr;
  }

  if (unsigned bits = element.getIntOrFloatBitWidth(); bits < 8)
    *bytes = spreadBits(bytes->getData(), type.getNumElements(), bits,
                        isSpread ? 8 : storedBits(element));
  return read_[&tensor] = makeConstant(type, std::move(*bytes));
}

FailureOr<AsmResourceBlob> TensorReader::takeBytes(proto::TensorProto &tensor, Type element) {
  if (tensor.has_segment())
    return error(tensor) << "a tensor in several segments is not supported";
  if (tensor.has_raw_data()) {
    std::string raw = std::move(*tensor.mutable_raw_data());
    return copyToBlob({raw.data(), raw.size()});
  }

  size_t sizeBytes = elementSizeBytes(element);
  if (element.isF32())
    return packList(tensor.float_data(), sizeBytes);
  if (element.isF64())
    return packList(tensor.double_data(), sizeBytes);
  if (element.isUnsignedInteger() && sizeBytes >= 4)
    return packList(tensor.uint64_data(), sizeBytes);
  if (sizeBytes == 8)
    return packList(tensor.int64_data(), sizeBytes);
  return packList(tensor.int32_data(), sizeBytes);
}

/// A model must not be able to read any file of the user's. Caches of downloads keep a model and
/// its data as links into one other folder, so the folder that the model really lies in counts too.
FailureOr<std::string> TensorReader::findExternal(const proto::TensorProto &tensor,
                                                  StringRef location) {
  if (!llvm::sys::fs::is_regular_file(file_.name()))
    return error(tensor) << "its data is in the file '" << location
                         << "' beside the model, so the model must be given by its path";

  SmallString<256> model(file_.name());
  std::ignore = llvm::sys::fs::make_absolute(model);
  std::string folder = realPath(llvm::sys::path::parent_path(model));
  bool isRelative = !location.starts_with("/") && !location.contains('\0') &&
                    !llvm::is_contained(llvm::split(location, '/'), "..");
  std::string path = realPath(folder + "/" + location);
  if (isRelative && path.empty())
    return error(tensor) << "its data is in the file '" << location << "', which is not in "
                         << folder;
  if (!isRelative ||
      !(liesIn(path, folder) || liesIn(path, llvm::sys::path::parent_path(realPath(model)))))
    return error(tensor) << "its data is in '" << location << "', outside the model's folder";
  return path;
}

FailureOr<AsmResourceBlob> TensorReader::mapExternal(const proto::TensorProto &tensor,
                                                     uint64_t expectedBytes) {
  StringRef location;
  uint64_t offset = 0;
  uint64_t length = expectedBytes;
  for (const proto::StringStringEntryProto &entry : tensor.external_data()) {
    StringRef text = entry.value();
    if (entry.key() == "location")
      location = text;
    else if ((entry.key() == "offset" && text.getAsInteger(10, offset)) ||
             (entry.key() == "length" && text.getAsInteger(10, length)))
      return error(tensor) << "expected a number as its " << entry.key() << ", got '" << text
                           << "'";
  }
  FailureOr<std::string> path = findExternal(tensor, location);
  if (failed(path))
    return failure();

  int descriptor = open(path->c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    std::string reason = llvm::sys::StrError();
    return error(tensor) << "cannot open '" << location << "': " << reason;
  }
  llvm::scope_exit closeFile([&] { close(descriptor); });
  struct stat status = {};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    return error(tensor) << "'" << location << "' is not a file";
  auto fileBytes = static_cast<uint64_t>(status.st_size);
  if (offset > fileBytes || length > fileBytes - offset)
    return error(tensor) << "expected " << length << " bytes from byte " << offset << " of '"
                         << location << "', which has " << fileBytes;
  if (length == 0)
    return allocateBlob(0);

  size_t skew = offset % llvm::sys::Process::getPageSizeEstimate();
  void *pages = mmap(nullptr, skew + length, PROT_READ, MAP_PRIVATE, descriptor,
                     static_cast<off_t>(offset - skew));
  if (pages == MAP_FAILED)
    llvm::report_bad_alloc_error("no room to map a model's external data");
  auto unmap = [pages, skew](void *, size_t size, size_t) { munmap(pages, skew + size); };
  bool isAligned = offset % kBlobAlignment == 0;
  AsmResourceBlob mapped(ArrayRef(static_cast<char *>(pages) + skew, length),
                         isAligned ? kBlobAlignment : 1, unmap, /*dataIsMutable=*/false);
  if (isAligned)
    return mapped;
  return copyOutOfMappedFile(mapped.getData());
}

ElementsAttr TensorReader::read(proto::SparseTensorProto &sparse) {
  const proto::TensorProto &named = sparse.values();
  RankedTensorType type = typeOf(named, {sparse.dims().data(), size_t(sparse.dims_size())});
  ElementsAttr values = type ? read(*sparse.mutable_values()) : nullptr;
  ElementsAttr indices = values ? read(*sparse.mutable_indices()) : nullptr;
  if (!indices)
    return nullptr;

  // An index is either an element's number or its position.
  int64_t rank = indices.getShapedType().getRank() == 1 ? 1 : type.getRank();
  ArrayRef<int64_t> shape = type.getShape();
  int64_t count = values.getNumElements();
  if (!indices.getElementType().isInteger(64) || indices.getNumElements() != count * rank ||
      *staticSizeBytes(type) > kLargestSparseBytes) {
    error(named) << "expected an int64 index for each value, and at most 1 GiB when dense";
    return nullptr;
  }

  size_t sizeBytes = elementSizeBytes(type.getElementType());
  std::vector<char> given(count * sizeBytes);
  ConstantBytes(values).copyTo(given);
  auto position = inlineConstant(indices).getValues<APInt>().begin();
  AsmResourceBlob dense = allocateBlob(*staticSizeBytes(type));
  for (int64_t number = 0; number < count; ++number) {
    uint64_t target = 0;
    for (int64_t dimension = 0; dimension < rank; ++dimension, ++position) {
      uint64_t size = rank == 1 ? type.getNumElements() : shape[dimension];
      if ((*position).uge(size)) {
        error(named) << "index " << number << " lies outside a " << type;
        return nullptr;
      }
      target = (target * size) + (*position).getZExtValue();
    }
    std::memcpy(&dense.getMutableData()[target * sizeBytes], &given[number * sizeBytes], sizeBytes);
  }
  return makeConstant(type, std::move(dense));
}

} // namespace tegula::onnx
