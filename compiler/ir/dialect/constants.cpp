#include "compiler/ir/dialect/constants.h"

#include "compiler/ir/dialect/shapes.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/xxhash.h>
#include <mlir/IR/BuiltinDialect.h>
#include <mlir/IR/DialectResourceBlobManager.h>
#include <mlir/IR/Operation.h>

#include <cstring>
#include <sys/mman.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr size_t kSmallestMappedBlobBytes = size_t{64} << 10;

bool isNarrowerThanByte(Type element) {
  return element.isIntOrFloat() && element.getIntOrFloatBitWidth() < 8;
}

bool isRepeated(ArrayRef<char> bytes, size_t period) {
  return bytes.size() >= period && bytes.drop_front(period) == bytes.drop_back(period);
}

DenseElementsAttr makeDense(RankedTensorType type, ArrayRef<char> bytes) {
  if (!type.getElementType().isInteger(1))
    return DenseElementsAttr::getFromRawBuffer(type, bytes);

  // MLIR packs booleans into bits.
  SmallVector<bool> values(bytes.begin(), bytes.end());
  return DenseElementsAttr::get(type, ArrayRef<bool>(values));
}

DenseResourceElementsHandle shareBlob(MLIRContext *context, AsmResourceBlob bytes) {
  ArrayRef<char> data = bytes.getData();
  llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits({reinterpret_cast<const uint8_t *>(data.data()), data.size()});
  std::string name = llvm::formatv("{0}{1:x-16}{2:x-16}", kBlobNamePrefix, hash.high64, hash.low64);

  auto &blobs = DenseResourceElementsHandle::getManagerInterface(context);
  if (DialectResourceBlobManager::BlobEntry *entry = blobs.getBlobManager().lookup(name)) {
    DenseResourceElementsHandle handle(entry, context->getLoadedDialect<BuiltinDialect>());
    if (!entry->getBlob() || entry->getBlob()->getData().empty()) {
      entry->setBlob(std::move(bytes));
      return handle;
    }
    if (entry->getBlob()->getData() == data)
      return handle;
  }
  return blobs.insert(name, std::move(bytes));
}

void release(DialectResourceBlobManager::BlobEntry &entry) {
  entry.setBlob(UnmanagedAsmResourceBlob::allocateWithAlign({}, kBlobAlignment));
}

} // namespace

ConstantBytes::ConstantBytes(ElementsAttr constant) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(constant)) {
    view_ = resource.getData();
    return;
  }

  auto dense = cast<DenseElementsAttr>(constant);
  if (dense.empty())
    return;

  isSplat_ = dense.isSplat();
  Type element = dense.getElementType();
  if (element.isInteger(1)) {
    auto values = dense.getValues<bool>();
    copy_.assign(values.begin(), isSplat_ ? values.begin() + 1 : values.end());
  } else if (isNarrowerThanByte(element)) {
    unsigned mask = (1U << element.getIntOrFloatBitWidth()) - 1;
    for (char byte : dense.getRawData())
      copy_.push_back(static_cast<char>(byte & mask));
  } else {
    view_ = dense.getRawData();
  }
}

void ConstantBytes::copyTo(MutableArrayRef<char> destination) const {
  ArrayRef<char> bytes = data();
  if (bytes.empty())
    return;
  for (size_t offset = 0; offset + bytes.size() <= destination.size(); offset += bytes.size())
    std::memcpy(destination.data() + offset, bytes.data(), bytes.size());
}

AsmResourceBlob allocateBlob(size_t sizeBytes) {
  if (sizeBytes < kSmallestMappedBlobBytes) {
    AsmResourceBlob blob = HeapAsmResourceBlob::allocate(sizeBytes, kBlobAlignment);
    llvm::fill(blob.getMutableData(), 0);
    return blob;
  }

  void *pages =
      mmap(nullptr, sizeBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    llvm::report_bad_alloc_error("no memory for a constant");
  auto unmap = [](void *data, size_t size, size_t) { munmap(data, size); };
  return {ArrayRef(static_cast<char *>(pages), sizeBytes), kBlobAlignment, unmap,
          /*dataIsMutable=*/true};
}

ElementsAttr makeConstant(RankedTensorType type, AsmResourceBlob bytes) {
  ArrayRef<char> data = bytes.getData();
  size_t elementBytes = elementSizeBytes(type.getElementType());
  if (type.getNumElements() == 0)
    return makeDense(type, {});
  if (isRepeated(data, elementBytes))
    return makeDense(type, data.take_front(elementBytes));
  if (data.size() <= kLargestInlineConstantBytes)
    return makeDense(type, data);
  return DenseResourceElementsAttr::get(type, shareBlob(type.getContext(), std::move(bytes)));
}

ElementsAttr copyConstant(RankedTensorType type, ArrayRef<char> bytes) {
  AsmResourceBlob blob = allocateBlob(bytes.size());
  llvm::copy(bytes, blob.getMutableData().begin());
  return makeConstant(type, std::move(blob));
}

ElementsAttr retypeConstant(ElementsAttr constant, RankedTensorType type) {
  if (constant.getShapedType() == type)
    return constant;
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(constant))
    return DenseResourceElementsAttr::get(type, resource.getRawHandle());
  return copyConstant(type, ConstantBytes(constant).data());
}

DenseElementsAttr inlineConstant(ElementsAttr constant) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(constant))
    return makeDense(cast<RankedTensorType>(resource.getType()), resource.getData());
  return cast<DenseElementsAttr>(constant);
}

void releaseBlob(ElementsAttr constant) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(constant))
    release(*resource.getRawHandle().getResource());
}

void releaseUnusedBlobs(ArrayRef<Operation *> roots) {
  if (roots.empty())
    return;

  llvm::StringSet<> used;
  for (Operation *root : roots) {
    root->walk([&](Operation *op) {
      for (NamedAttribute attribute : op->getAttrDictionary())
        if (auto resource = dyn_cast<DenseResourceElementsAttr>(attribute.getValue()))
          used.insert(resource.getRawHandle().getKey());
    });
  }

  DialectResourceBlobManager &blobs =
      DenseResourceElementsHandle::getManagerInterface(roots.front()->getContext())
          .getBlobManager();
  SmallVector<StringRef> unused;
  blobs.getBlobMap([&](const auto &entries) {
    for (StringRef name : entries.keys())
      if (!used.contains(name))
        unused.push_back(name);
  });
  for (StringRef name : unused)
    release(*blobs.lookup(name));
}

} // namespace tegula
