#include "runtime/module/vmvx_code.h"

#include "format/kernel_abi.h"
#include "runtime/base/memory.h"
#include "runtime/base/text.h"

#include <algorithm>
#include <cstring>

namespace tegula::runtime {
namespace {

using namespace format::vmvx;

/// Up to the end of the code, or to the first word that starts no instruction.
std::vector<Instruction> instructionsOf(const Kernel &kernel) {
  std::vector<Instruction> instructions;
  for (auto next = decode(kernel.code, 0); next; next = decode(kernel.code, next->next))
    instructions.push_back(*next);
  return instructions;
}

/// The size of the register that is operand number `index`, or zero if that is no register.
uint64_t registerBytes(const Instruction &instruction, size_t index) {
  uint64_t lanes = instruction.head.lanes;
  switch (infoOf(instruction.head.opcode).operands[index]) {
  case OperandKind::Lanes:
    return lanes * sizeBytesOf(instruction.head.type);
  case OperandKind::Scalar:
    return sizeBytesOf(instruction.head.type);
  case OperandKind::Flags:
    return lanes;
  case OperandKind::Flag:
    return 1;
  case OperandKind::Int64s:
    return lanes * sizeof(uint64_t);
  case OperandKind::Int64:
    return sizeof(uint64_t);
  case OperandKind::Picks:
    return lanes * sizeof(uint16_t);
  case OperandKind::OtherLanes:
    // An unknown type is refused as an operand of its own.
    return lanes *
           sizeBytesOf(static_cast<Type>(instruction.operands[index + 1] % kTypeNames.size()));
  case OperandKind::OtherType:
  case OperandKind::Target:
    break;
  }
  return 0;
}

size_t targetOf(const Instruction &instruction, size_t index) {
  return instruction.position + static_cast<int32_t>(instruction.operands[index]);
}

bool isValid(const Kernel &kernel, std::span<const Instruction> instructions,
             const Instruction &instruction, size_t index) {
  OperandKind kind = infoOf(instruction.head.opcode).operands[index];
  if (kind == OperandKind::Target)
    return std::ranges::binary_search(instructions, targetOf(instruction, index), {},
                                      &Instruction::position);
  if (kind == OperandKind::OtherType)
    return instruction.operands[index] < kTypeNames.size();
  return fitsIn(instruction.operands[index], registerBytes(instruction, index),
                kernel.header.frameBytes);
}

/// A constant integer is shown as its value.
std::string operandAsText(const Kernel &kernel, const Instruction &instruction, size_t index) {
  OperandKind kind = infoOf(instruction.head.opcode).operands[index];
  uint32_t word = instruction.operands[index];
  if (kind == OperandKind::Target)
    return concat("^", targetOf(instruction, index));
  if (kind == OperandKind::OtherType)
    return std::string(kTypeNames[word]);

  Bytes constants = std::as_bytes(kernel.constants);
  uint64_t place = word - kernel.header.constantsOffsetBytes();
  uint64_t sizeBytes = registerBytes(instruction, index);
  bool isOneLane = kind == OperandKind::Scalar || kind == OperandKind::Int64 ||
                   (instruction.head.lanes == 1 && kind == OperandKind::Lanes);
  if (!isOneLane || isFloat(instruction.head.type) || !fitsIn(place, sizeBytes, constants.size()))
    return concat("%", word);
  int64_t value = 0;
  std::memcpy(&value, &constants[place], sizeBytes);
  return concat(value);
}

} // namespace

Status verifyVmvxKernel(Bytes image, uint64_t offsetBytes) {
  std::optional<Kernel> kernel = kernelAt(image, offsetBytes);
  if (!kernel)
    return badInput("it does not fit in the code");
  const KernelHeader &header = kernel->header;
  if (header.frameBytes > format::kKernelStackBytes ||
      !fitsIn(header.constantsOffsetBytes(), kernel->constants.size_bytes(), header.frameBytes))
    return badInput("its frame cannot be of ", counted(header.frameBytes, "byte"));

  std::vector<Instruction> instructions = instructionsOf(*kernel);
  size_t end = instructions.empty() ? 0 : instructions.back().next;
  if (instructions.empty() || end != kernel->code.size())
    return badInput("there is no valid instruction at word ", end);

  for (const Instruction &instruction : instructions)
    for (size_t index = 0; index < instruction.operands.size(); ++index)
      if (!isValid(*kernel, instructions, instruction, index))
        return badInput(infoOf(instruction.head.opcode).name, " at word ", instruction.position,
                        ": operand ", index, " is out of range");

  Opcode last = instructions.back().head.opcode;
  if (last != Opcode::Return && last != Opcode::Jump && last != Opcode::Branch)
    return badInput("control runs off the end of the code");
  return {};
}

std::string disassembleVmvxKernel(Bytes image, uint64_t offsetBytes) {
  constexpr size_t kPositionColumns = 6;
  Kernel kernel = kernelAt(image, offsetBytes).value_or(Kernel{});
  std::string text;
  for (const Instruction &instruction : instructionsOf(kernel)) {
    auto [opcode, type, lanes] = instruction.head;
    text += concat(rightAligned(concat(instruction.position), kPositionColumns), "  ",
                   infoOf(opcode).name);
    if (infoOf(opcode).types != Types::None)
      text +=
          concat(".", lanes == 1 ? "" : concat(lanes, "x"), kTypeNames[static_cast<size_t>(type)]);
    for (size_t index = 0; index < instruction.operands.size(); ++index)
      text += (index == 0 ? " " : ", ") + operandAsText(kernel, instruction, index);
    text += "\n";
  }
  return text;
}

} // namespace tegula::runtime
