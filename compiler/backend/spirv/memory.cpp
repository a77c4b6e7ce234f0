#include "compiler/backend/spirv/memory.h"

#include "compiler/backend/spirv/arithmetic.h"

namespace tegula::spirv {
namespace {

using spv::Op;
using spv::StorageClass;

bool isNarrow(const Buffer &buffer) {
  return !buffer.isShared && bitsOf(buffer.element) < 32;
}

Id storedTypeOf(Writer &writer, const Buffer &buffer) {
  return isNarrow(buffer) ? writer.integerType(bitsOf(buffer.element))
                          : registerTypeOf(writer, buffer.element);
}

Id addressOf(Writer &writer, const Buffer &buffer, Id offset, Id pointee) {
  Id int64 = writer.integerType(64);
  Id bytes =
      writer.compute(Op::OpIMul, int64, {offset, writer.integer(64, bitsOf(buffer.element) / 8)});
  Id address = writer.compute(Op::OpIAdd, int64, {buffer.start, bytes});
  return writer.compute(Op::OpConvertUToPtr,
                        writer.pointerType(StorageClass::PhysicalStorageBuffer, pointee), address);
}

Id pointerTo(Writer &writer, const Buffer &buffer, Id offset) {
  Id stored = storedTypeOf(writer, buffer);
  if (buffer.isShared) {
    Id index = writer.compute(Op::OpUConvert, writer.integerType(32), offset);
    return writer.compute(Op::OpAccessChain, writer.pointerType(StorageClass::Workgroup, stored),
                          {buffer.start, index});
  }
  return addressOf(writer, buffer, offset, stored);
}

void addAccessOperands(const Buffer &buffer, llvm::SmallVector<uint32_t> &operands) {
  if (buffer.isShared)
    return;
  uint32_t mask = wordOf(spv::MemoryAccessMask::Aligned);
  if (buffer.isVolatile)
    mask |= wordOf(spv::MemoryAccessMask::Volatile);
  operands.append({mask, std::min(bitsOf(buffer.element), 64U) / 8});
}

} // namespace

Buffer declareShared(Writer &writer, mlir::Type element, uint32_t count) {
  Id array =
      writer.type(Op::OpTypeArray, {registerTypeOf(writer, element), writer.integer(32, count)});
  return {writer.variable(StorageClass::Workgroup, array), element, /*isShared=*/true};
}

uint32_t sharedBytesOf(mlir::Type element) {
  return std::max(bitsOf(element), 32U) / 8;
}

Id load(Writer &writer, const Buffer &buffer, Id offset) {
  llvm::SmallVector<uint32_t> operands{pointerTo(writer, buffer, offset)};
  addAccessOperands(buffer, operands);
  Id value = writer.compute(Op::OpLoad, storedTypeOf(writer, buffer), operands);
  return isNarrow(buffer) ? writer.compute(Op::OpUConvert, writer.integerType(32), value) : value;
}

llvm::SmallVector<Id> loadWords(Writer &writer, const Buffer &buffer, Id offset, uint32_t count) {
  Id word = writer.integerType(32);
  Id type = count == 1 ? word : writer.type(Op::OpTypeVector, {word, count});
  llvm::SmallVector<uint32_t> operands{addressOf(writer, buffer, offset, type)};
  addAccessOperands(buffer, operands);
  operands.back() = 4 * count;
  Id all = writer.compute(Op::OpLoad, type, operands);
  if (count == 1)
    return {all};

  llvm::SmallVector<Id> words;
  for (uint32_t number = 0; number < count; ++number)
    words.push_back(writer.compute(Op::OpCompositeExtract, word, {all, number}));
  return words;
}

void store(Writer &writer, const Buffer &buffer, Id offset, Id value) {
  if (isNarrow(buffer))
    value = writer.compute(Op::OpUConvert, storedTypeOf(writer, buffer), value);
  llvm::SmallVector<uint32_t> operands{pointerTo(writer, buffer, offset), value};
  addAccessOperands(buffer, operands);
  writer.emit(Op::OpStore, operands);
}

} // namespace tegula::spirv
