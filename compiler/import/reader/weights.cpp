#include "compiler/import/reader/weights.h"

#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/shapes.h"

#include <llvm/Support/xxhash.h>
#include <mlir/IR/BuiltinDialect.h>
#include <mlir/IR/DialectResourceBlobManager.h>

#include <random>

using namespace mlir;

namespace tegula {
namespace {

/// Null unless `type` is a tensor of numbers that `elementSizeBytes` measures as MLIR does.
RankedTensorType asConstantType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !tensor.hasStaticShape())
    return nullptr;
  Type element = tensor.getElementType();
  auto complex = dyn_cast<ComplexType>(element);
  Type part = complex ? complex.getElementType() : element;
  if (!part.isIndex()) {
    unsigned width = part.isIntOrFloat() ? part.getIntOrFloatBitWidth() : 0;
    if (width == 0 || (width < 8 ? complex != nullptr : !llvm::isPowerOf2_32(width)))
      return nullptr;
  }
  return staticSizeBytes(tensor) ? tensor : nullptr;
}

AsmResourceBlob unpackBits(ArrayRef<char> bits, size_t count) {
  AsmResourceBlob blob = allocateBlob(count);
  for (auto [index, byte] : llvm::enumerate(blob.getMutableData()))
    byte = static_cast<char>((bits[index / 8] >> (index % 8)) & 1);
  return blob;
}

void clearUpperBits(MutableArrayRef<char> bytes, unsigned width) {
  for (char &byte : bytes)
    byte = static_cast<char>(width == 1 ? byte != 0 : byte & ((1 << width) - 1));
}

/// Whether `makeConstant` made this, as it does for hex strings and VHLO while they are being
/// parsed.
bool isShared(DenseResourceElementsAttr resource) {
  RankedTensorType type = asConstantType(resource.getType());
  const AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  return type && resource.getRawHandle().getKey().starts_with(kBlobNamePrefix) &&
         blob->getDataAlignment() == kBlobAlignment &&
         std::cmp_equal(blob->getData().size(), *staticSizeBytes(type));
}

/// The same for equal names. With its two high bits clear in every byte, no float is large.
AsmResourceBlob madeUpBytes(StringRef name, RankedTensorType type) {
  AsmResourceBlob blob = allocateBlob(type ? *staticSizeBytes(type) : 0);
  std::minstd_rand random(llvm::xxh3_64bits(name));
  for (char &byte : blob.getMutableData())
    byte = static_cast<char>(random() % 0x40);
  return blob;
}

class Adopter {
public:
  Adopter(ResourceLoader load, bool isReproducer) : load_(load), isReproducer_(isReproducer) {}

  LogicalResult adopt(Operation *op);

private:
  ElementsAttr adoptResource(DenseResourceElementsAttr resource, Operation *op);

  ResourceLoader load_;
  bool isReproducer_;
  DenseMap<DialectResourceBlobManager::BlobEntry *, ElementsAttr> adopted_;
};

ElementsAttr Adopter::adoptResource(DenseResourceElementsAttr resource, Operation *op) {
  auto emitError = [&] { return badInput(op->getLoc()); };
  DialectResourceBlobManager::BlobEntry *entry = resource.getRawHandle().getResource();
  if (ElementsAttr earlier = adopted_.lookup(entry)) {
    if (earlier.getType() == resource.getType())
      return earlier;
    AsmResourceBlob bytes = allocateBlob(*staticSizeBytes(asConstantType(earlier.getType())));
    ConstantBytes(earlier).copyTo(bytes.getMutableData());
    return decodeWeights(resource.getType(), std::move(bytes), emitError);
  }

  if (!entry->getBlob() && !isReproducer_) {
    emitError() << "the values of this constant were elided when the model was printed "
                << "(dense_resource<" << entry->getKey() << "> has no data); export it in full";
    return nullptr;
  }
  if (entry->getBlob() && isShared(resource))
    return resource;

  AsmResourceBlob bytes = entry->getBlob() ? load_(std::move(*entry->getBlob())) : allocateBlob(0);
  if (isReproducer_ && bytes.getData().empty()) {
    emitWarning(op->getLoc()) << "the reproducer lacks this constant, so its values are made up";
    bytes = madeUpBytes(entry->getKey(), asConstantType(resource.getType()));
  }
  releaseBlob(resource);
  return adopted_[entry] = decodeWeights(resource.getType(), std::move(bytes), emitError);
}

LogicalResult Adopter::adopt(Operation *op) {
  for (NamedAttribute attribute : op->getAttrDictionary()) {
    if (auto resource = dyn_cast<DenseResourceElementsAttr>(attribute.getValue())) {
      ElementsAttr constant = adoptResource(resource, op);
      if (!constant)
        return failure();
      op->setAttr(attribute.getName(), constant);
    } else if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(attribute.getValue())) {
      RankedTensorType type = asConstantType(dense.getType());
      if (type && attribute.getName() == "value" && !dense.isSplat() &&
          static_cast<size_t>(*staticSizeBytes(type)) > kLargestInlineConstantBytes)
        op->setAttr(attribute.getName(), copyConstant(type, ConstantBytes(dense).data()));
    }
  }
  return success();
}

} // namespace

ElementsAttr decodeWeights(Type type, AsmResourceBlob bytes,
                           function_ref<InFlightDiagnostic()> emitError) {
  RankedTensorType tensor = asConstantType(type);
  if (!tensor) {
    emitError() << "expected a constant to be a tensor of numbers whose size is known and can "
                   "exist, got "
                << type;
    return nullptr;
  }

  Type element = tensor.getElementType();
  ArrayRef<char> data = bytes.getData();
  size_t sizeBytes = *staticSizeBytes(tensor);
  bool isPacked = element.isInteger(1) && data.size() != sizeBytes &&
                  data.size() == llvm::divideCeil(sizeBytes, 8);
  if (isPacked) {
    bytes = unpackBits(data, sizeBytes);
  } else if (data.size() != sizeBytes &&
             std::cmp_not_equal(data.size(), elementSizeBytes(element))) {
    emitError() << "expected " << sizeBytes << " bytes for a constant of type " << type << ", got "
                << data.size();
    return nullptr;
  } else if (!bytes.isMutable() || reinterpret_cast<uintptr_t>(data.data()) % kBlobAlignment != 0) {
    bytes = copyToBlob(data);
  }

  if (element.isIntOrFloat() && element.getIntOrFloatBitWidth() < 8)
    clearUpperBits(bytes.getMutableData(), element.getIntOrFloatBitWidth());
  return makeConstant(tensor, std::move(bytes));
}

LogicalResult adoptWeights(ModuleOp module, ResourceLoader load) {
  Adopter adopter(load, module->removeAttr(kReproducerAttr) != nullptr);
  WalkResult result = module.walk([&](Operation *op) { return WalkResult(adopter.adopt(op)); });
  return failure(result.wasInterrupted());
}

AsmResourceBlob copyToBlob(ArrayRef<char> bytes) {
  AsmResourceBlob blob = allocateBlob(bytes.size());
  llvm::copy(bytes, blob.getMutableData().begin());
  return blob;
}

} // namespace tegula
