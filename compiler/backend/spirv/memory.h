// Buffers in SPIR-V.
//
// One in the device's memory is a 64-bit address, so it has no binding and no limit on its size.
// One in shared memory is an array of the types that registers have.
#pragma once

#include "compiler/backend/spirv/writer.h"

#include <mlir/IR/Types.h>

namespace tegula::spirv {

struct Buffer {
  /// An address, or the variable of a shared array.
  Id start = 0;
  mlir::Type element;
  bool isShared = false;
  /// Whether other threads change it, so that no cache may keep it past a barrier.
  bool isVolatile = false;
};

Buffer declareShared(Writer &writer, mlir::Type element, uint32_t count);
uint32_t sharedBytesOf(mlir::Type element);

/// `offset` is a 64-bit integer, and counts elements.
Id load(Writer &writer, const Buffer &buffer, Id offset);
/// 1, 2 or 4 integers of 32 bits, from an address that is a multiple of their size together.
llvm::SmallVector<Id> loadWords(Writer &writer, const Buffer &buffer, Id offset, uint32_t count);
void store(Writer &writer, const Buffer &buffer, Id offset, Id value);

} // namespace tegula::spirv
