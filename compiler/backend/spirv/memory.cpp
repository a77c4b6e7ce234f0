#include "compiler/backend/spirv/memory.h"

#include "compiler/backend/spirv/arithmetic.h"

namespace tegula::spirv {
namespace {

using spv::Op;
using spv::StorageClass;

Id vectorOf(Writer &writer, Id type, uint32_t count) {
  return count == 1 ? type : writer.type(Op::OpTypeVector, {type, count});
}

/// A GPU's load adds 32 bits to an address by itself.
Id addressOf(Writer &writer, const Buffer &buffer, Offset offset) {
  uint32_t bits = offset.isNear ? 32 : 64;
  Id bytes = writer.compute(Op::OpIMul, writer.integerType(bits),
                            {offset.id, writer.integer(bits, bitsOf(buffer.element) / 8)});
  if (offset.isNear)
    bytes = writer.compute(Op::OpUConvert, writer.integerType(64), bytes);
  return writer.compute(Op::OpIAdd, writer.integerType(64), {buffer.start, bytes});
}

/// One access of `count` elements, as a vector of *parts*. Narrow elements share words if they can.
class Transfer {
public:
  Transfer(Writer &writer, const Buffer &buffer, uint32_t count)
      : writer_(writer), buffer_(buffer), word_(writer.integerType(32)), count_(count),
        bits_(buffer.isShared ? 8 * sharedBytesOf(buffer.element) : bitsOf(buffer.element)),
        inEachPart_(bits_ < 32 && count > 1 ? 32 / bits_ : 1),
        part_(isOneNarrow() ? writer.integerType(bits_) : registerTypeOf(writer, buffer.element)),
        whole_(vectorOf(writer, part_, count / inEachPart_)) {}

  Ids load(Offset offset) {
    Ids operands{pointerTo(offset)};
    operands.append(accessOperands(writer_, buffer_, sizeBytes()));
    Id whole = writer_.compute(Op::OpLoad, whole_, operands);
    if (isOneNarrow())
      return {writer_.compute(Op::OpUConvert, word_, whole)};

    Ids elements;
    for (uint32_t number = 0; number < count_ / inEachPart_; ++number) {
      Id part =
          whole_ == part_ ? whole : writer_.compute(Op::OpCompositeExtract, part_, {whole, number});
      for (uint32_t within = 0; within < inEachPart_; ++within)
        elements.push_back(inEachPart_ == 1 ? part : fieldOf(part, within));
    }
    return elements;
  }

  void store(Offset offset, Words elements) {
    Ids parts;
    for (uint32_t first = 0; first < count_; first += inEachPart_)
      parts.push_back(isOneNarrow() ? writer_.compute(Op::OpUConvert, part_, elements)
                                    : joinFields(elements.slice(first, inEachPart_)));
    Id whole =
        whole_ == part_ ? parts[0] : writer_.compute(Op::OpCompositeConstruct, whole_, parts);
    Ids operands{pointerTo(offset), whole};
    operands.append(accessOperands(writer_, buffer_, sizeBytes()));
    writer_.emit(Op::OpStore, operands);
  }

private:
  bool isOneNarrow() const { return bits_ < 32 && count_ == 1; }
  uint32_t sizeBytes() const { return count_ * bits_ / 8; }
  Id apply(Op opcode, Id word, uint32_t number) {
    return writer_.compute(opcode, word_, {word, writer_.integer(32, number)});
  }

  Id fieldOf(Id word, uint32_t number) {
    return apply(Op::OpBitwiseAnd, apply(Op::OpShiftRightLogical, word, number * bits_),
                 (1U << bits_) - 1);
  }

  Id joinFields(Words fields) {
    Id word = fields.front();
    for (uint32_t number = 1; number < fields.size(); ++number)
      word = writer_.compute(Op::OpBitwiseOr, word_,
                             {word, apply(Op::OpShiftLeftLogical, fields[number], number * bits_)});
    return word;
  }

  Id pointerTo(Offset offset) {
    if (!buffer_.isShared)
      return pointerAt(addressOf(writer_, buffer_, offset));

    Ids path{buffer_.start, offset.id};
    if (buffer_.isInChunks) {
      path.back() = apply(Op::OpUDiv, offset.id, kChunkWords);
      if (count_ == 1)
        path.push_back(apply(Op::OpUMod, offset.id, kChunkWords));
    }
    return writer_.compute(Op::OpAccessChain, writer_.pointerType(StorageClass::Workgroup, whole_),
                           path);
  }

  /// Only a member of a block can be declared not to be written.
  Id pointerAt(Id address) {
    auto pointerType = [&](Id pointee) {
      return writer_.pointerType(StorageClass::PhysicalStorageBuffer, pointee);
    };
    if (!buffer_.isReadOnly)
      return writer_.compute(Op::OpConvertUToPtr, pointerType(whole_), address);
    Id block =
        writer_.compute(Op::OpConvertUToPtr, pointerType(writer_.readOnlyBlock(whole_)), address);
    return writer_.compute(Op::OpAccessChain, pointerType(whole_), {block, writer_.integer(32, 0)});
  }

  Writer &writer_;
  const Buffer &buffer_;
  Id word_;
  uint32_t count_;
  /// Of an element in memory.
  uint32_t bits_;
  uint32_t inEachPart_;
  Id part_;
  Id whole_;
};

/// Of shared memory, only whole chunks are moved at once. A driver merges the rest.
bool goesOneByOne(const Buffer &buffer, size_t count) {
  return count > 1 && buffer.isShared && !(buffer.isInChunks && count == kChunkWords);
}

Offset later(Writer &writer, Offset offset, uint32_t count) {
  return {
      writer.compute(Op::OpIAdd, writer.integerType(32), {offset.id, writer.integer(32, count)}),
      /*isNear=*/true};
}

} // namespace

Buffer declareShared(Writer &writer, mlir::Type element, uint32_t count, bool isInChunks) {
  uint32_t together = isInChunks ? kChunkWords : 1;
  Id array =
      writer.type(Op::OpTypeArray, {vectorOf(writer, registerTypeOf(writer, element), together),
                                    writer.integer(32, count / together)});
  return {.start = writer.variable(StorageClass::Workgroup, array),
          .element = element,
          .isShared = true,
          .isInChunks = isInChunks};
}

uint32_t sharedBytesOf(mlir::Type element) {
  return std::max(bitsOf(element), 32U) / 8;
}

Ids load(Writer &writer, const Buffer &buffer, Offset offset, uint32_t count) {
  if (!goesOneByOne(buffer, count))
    return Transfer(writer, buffer, count).load(offset);
  Ids elements;
  for (uint32_t number = 0; number < count; ++number)
    elements.append(Transfer(writer, buffer, 1).load(later(writer, offset, number)));
  return elements;
}

Ids loadWords(Writer &writer, const Buffer &buffer, Offset offset, uint32_t count) {
  Buffer words = buffer;
  words.start = addressOf(writer, buffer, offset);
  words.element = mlir::IntegerType::get(buffer.element.getContext(), 32);
  return load(writer, words, {writer.integer(32, 0), /*isNear=*/true}, count);
}

void store(Writer &writer, const Buffer &buffer, Offset offset, Words values) {
  if (!goesOneByOne(buffer, values.size()))
    return Transfer(writer, buffer, values.size()).store(offset, values);
  for (auto [number, value] : llvm::enumerate(values))
    Transfer(writer, buffer, 1).store(later(writer, offset, number), value);
}

Id pointerToChunk(Writer &writer, const Buffer &buffer, Id chunk) {
  Id type = vectorOf(writer, writer.integerType(32), kChunkWords);
  return writer.compute(Op::OpAccessChain, writer.pointerType(StorageClass::Workgroup, type),
                        {buffer.start, chunk});
}

Ids accessOperands(Writer &writer, const Buffer &buffer, uint32_t sizeBytes) {
  using enum spv::MemoryAccessMask;
  Ids operands{wordOf(buffer.isVolatile ? Volatile : MaskNone)};
  if (!buffer.isShared) {
    operands[0] |= wordOf(Aligned);
    operands.push_back(sizeBytes);
  }
  // In Vulkan's memory model, a barrier orders only the accesses that say that they are shared.
  if (writer.needs(spv::Capability::VulkanMemoryModel) && (buffer.isShared || buffer.isVolatile))
    operands[0] |= wordOf(NonPrivatePointer);
  return operands[0] == wordOf(MaskNone) ? Ids() : operands;
}

} // namespace tegula::spirv
