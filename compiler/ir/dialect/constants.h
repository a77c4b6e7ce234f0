// Tensor constants, and the bytes behind them.
//
// MLIR keeps every attribute until its context dies, which suits a table of indices and not a
// gigabyte of weights. So a constant is one of three things. A splat is a DenseElementsAttr of one
// element, whatever its shape. A small constant is a DenseElementsAttr, which upstream's folders
// understand. A large one is a DenseResourceElementsAttr: a type, and the name of an untyped blob.
// That name is a hash of the content, so equal weights are held once, and equal constants are
// equal attributes.
//
// Bytes are always in memory layout: row-major, little-endian, `elementSizeBytes` an element. So
// i1 and the types of under 8 bits take a byte each, whose upper bits are zeros.
#pragma once

#include <mlir/IR/AsmState.h>
#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/BuiltinTypes.h>

#include <cstddef>
#include <vector>

namespace tegula {

/// A constant of more bytes than this is a blob, unless it is a splat.
constexpr size_t kLargestInlineConstantBytes = 1024;

constexpr size_t kBlobAlignment = 64;
constexpr llvm::StringLiteral kBlobNamePrefix = "blob_";

/// A view of a constant's bytes. Only small constants of types under 8 bits are copied to make it.
class ConstantBytes {
public:
  /// `constant` is dense or a resource, of integers, indices, floats or complex numbers.
  explicit ConstantBytes(mlir::ElementsAttr constant);

  /// Whether `data` is a single element, which stands for all of them.
  bool isSplat() const { return isSplat_; }
  llvm::ArrayRef<char> data() const { return copy_.empty() ? view_ : llvm::ArrayRef(copy_); }

  /// Writes every element, also of a splat. `destination` has the size of the whole tensor.
  void copyTo(llvm::MutableArrayRef<char> destination) const;

private:
  llvm::ArrayRef<char> view_;
  std::vector<char> copy_;
  bool isSplat_ = false;
};

/// Zeroed and aligned memory, to fill through `getMutableData` and give to `makeConstant`.
/// Large blobs go back to the system as soon as they are freed.
mlir::AsmResourceBlob allocateBlob(size_t sizeBytes);

/// The constant that takes over `bytes`, which hold all of its elements or, for a splat, one.
/// Elements that are all equal give a splat.
mlir::ElementsAttr makeConstant(mlir::RankedTensorType type, mlir::AsmResourceBlob bytes);

/// The same from a copy of `bytes`.
mlir::ElementsAttr copyConstant(mlir::RankedTensorType type, llvm::ArrayRef<char> bytes);

/// The same bytes under another shape or element type. Blobs are not copied. The tensors must have
/// the same size in bytes, and for a splat the same size of element.
mlir::ElementsAttr retypeConstant(mlir::ElementsAttr constant, mlir::RankedTensorType type);

/// A DenseElementsAttr, for reading values one by one. It copies a blob for the context's lifetime.
mlir::DenseElementsAttr inlineConstant(mlir::ElementsAttr constant);

/// Frees the blob of `constant`, if it has one. Constants of other types may share that blob, and
/// none of them may be read again, unless `makeConstant` is given the same bytes.
void releaseBlob(mlir::ElementsAttr constant);

/// Frees every blob of the context that no op under `roots` names.
void releaseUnusedBlobs(llvm::ArrayRef<mlir::Operation *> roots);

} // namespace tegula
