// Buffers in SPIR-V.
//
// One in the device's memory is a 64-bit address, so it has no binding and no limit on its size.
// One in shared memory is an array of the types that registers have.
#pragma once

#include "compiler/backend/spirv/writer.h"

#include <mlir/IR/Types.h>

namespace tegula::spirv {

/// The words of a *chunk*: 16 aligned bytes.
constexpr uint32_t kChunkWords = 4;

struct Buffer {
  /// An address, or the variable of a shared array.
  Id start = 0;
  mlir::Type element;
  bool isShared = false;
  /// Whether other threads change it, so that no cache may keep it past a barrier.
  bool isVolatile = false;
  /// Whether nothing changes it during the launch, so that a load may move, and use any cache.
  bool isReadOnly = false;
  /// Whether it is a shared array of i32 that is declared as chunks, and so aligned as those.
  bool isInChunks = false;
};

/// It counts elements.
struct Offset {
  Id id = 0;
  /// Whether it has 32 bits, which also hold it in bytes. Otherwise it has 64. In shared memory
  /// it must be near.
  bool isNear = false;
};

Buffer declareShared(Writer &writer, mlir::Type element, uint32_t count, bool isInChunks);
uint32_t sharedBytesOf(mlir::Type element);

/// More than one element must be 4, 8 or 16 bytes, at a multiple of that.
Ids load(Writer &writer, const Buffer &buffer, Offset offset, uint32_t count = 1);
/// 1, 2 or 4 integers of 32 bits, whatever the elements are, likewise aligned.
Ids loadWords(Writer &writer, const Buffer &buffer, Offset offset, uint32_t count);
void store(Writer &writer, const Buffer &buffer, Offset offset, Words values);

Id pointerToChunk(Writer &writer, const Buffer &buffer, Id chunk);
/// The memory operands that end a load or a store of that many bytes.
Ids accessOperands(Writer &writer, const Buffer &buffer, uint32_t sizeBytes);

} // namespace tegula::spirv
