#include "runtime/module/disassemble.h"

#include "format/bytecode.h"
#include "runtime/base/text.h"
#include "runtime/module/exchanges.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

using format::Instruction;
using format::Opcode;
using format::OperandKind;

bool setsScalar(const format::OpcodeInfo &info) {
  return !info.operands.empty() && info.operands[0] == OperandKind::Scalar &&
         info.opcode != Opcode::Branch && info.opcode != Opcode::Check;
}

std::string operandAsText(const format::VariantT &variant, const format::ProgramT &program,
                          const std::vector<bool> &isVariable, OperandKind kind, uint32_t word) {
  if (kind == OperandKind::Register) {
    kind = word & format::kBufferFlag ? OperandKind::Buffer : OperandKind::Scalar;
    word &= ~format::kBufferFlag;
  }

  switch (kind) {
  case OperandKind::Scalar:
    return isVariable[word] ? concat("s", word) : concat(program.scalars[word]);
  case OperandKind::Buffer:
    return concat("b", word);
  case OperandKind::Target:
    return concat("^", word);
  case OperandKind::State:
    return "@" + variant.states[word]->name;
  case OperandKind::Kernel:
    return "@" + variant.kernels[word]->name;
  case OperandKind::HostCall:
    return "@" + variant.host_calls[word]->function;
  case OperandKind::Exchange:
    return "@" + nameOfExchange(variant, word);
  case OperandKind::Message:
    return concat('"', program.messages[word], '"');
  default:
    return concat("#", word);
  }
}

} // namespace

std::string disassemble(const format::VariantT &variant, size_t function) {
  constexpr size_t kPositionColumns = 6;
  const format::ProgramT &program = *variant.programs[function];
  std::vector<Instruction> instructions = format::decode(program.code);
  std::vector<bool> isVariable(program.scalars.size());
  for (const Instruction &instruction : instructions)
    if (setsScalar(*instruction.info))
      isVariable[instruction.operands[0]] = true;
  auto operand = [&](OperandKind kind, uint32_t word) {
    return operandAsText(variant, program, isVariable, kind, word);
  };

  std::string text;
  for (const Instruction &instruction : instructions) {
    const format::OpcodeInfo &info = *instruction.info;
    text += concat(rightAligned(concat(instruction.position), kPositionColumns), "  ", info.name);
    for (size_t index = 0; index < info.operands.size(); ++index)
      text +=
          (index == 0 ? " " : ", ") + operand(info.operands[index], instruction.operands[index]);
    for (size_t index = 0; index < instruction.list.size(); ++index)
      text += (index == 0 ? " (" : ", ") + operand(info.list, instruction.list[index]);
    text += instruction.list.empty() ? "\n" : ")\n";
  }
  return text;
}

size_t countLaunches(const format::ProgramT &program) {
  return std::ranges::count_if(format::decode(program.code), [](const Instruction &instruction) {
    return instruction.info->opcode == Opcode::Launch;
  });
}

} // namespace tegula::runtime
