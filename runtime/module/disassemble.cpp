#include "runtime/module/disassemble.h"

#include "format/bytecode.h"
#include "runtime/base/text.h"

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

class Disassembler {
public:
  Disassembler(const format::VariantT &variant, size_t function)
      : variant_(variant), program_(*variant.programs[function]),
        instructions_(format::decode(program_.code)), isVariable_(program_.scalars.size()) {
    for (const Instruction &instruction : instructions_)
      if (setsScalar(*instruction.info))
        isVariable_[instruction.operands[0]] = true;
  }

  [[nodiscard]] std::string text() const {
    constexpr size_t kPositionColumns = 6;
    std::string text;
    for (const Instruction &instruction : instructions_)
      text += concat(rightAligned(concat(instruction.position), kPositionColumns), "  ",
                     line(instruction), "\n");
    return text;
  }

private:
  [[nodiscard]] std::string line(const Instruction &instruction) const {
    const format::OpcodeInfo &info = *instruction.info;
    std::string text(info.name);
    for (size_t index = 0; index < info.operands.size(); ++index)
      text +=
          (index == 0 ? " " : ", ") + operand(info.operands[index], instruction.operands[index]);

    for (size_t index = 0; index < instruction.list.size(); ++index)
      text += (index == 0 ? " (" : ", ") + operand(info.list, instruction.list[index]);
    return instruction.list.empty() ? text : text + ")";
  }

  [[nodiscard]] std::string operand(OperandKind kind, uint32_t word) const {
    switch (kind) {
    case OperandKind::Scalar:
      return isVariable_[word] ? concat("s", word) : concat(program_.scalars[word]);
    case OperandKind::Buffer:
      return concat("b", word);
    case OperandKind::Register:
      return word & format::kBufferFlag ? operand(OperandKind::Buffer, word - format::kBufferFlag)
                                        : operand(OperandKind::Scalar, word);
    case OperandKind::Target:
      return concat("^", word);
    case OperandKind::State:
      return "@" + variant_.states[word]->name;
    case OperandKind::Kernel:
      return "@" + variant_.kernels[word]->name;
    case OperandKind::Message:
      return concat('"', program_.messages[word], '"');
    default:
      return concat("#", word);
    }
  }

  const format::VariantT &variant_;
  const format::ProgramT &program_;
  std::vector<Instruction> instructions_;
  std::vector<bool> isVariable_;
};

} // namespace

std::string disassemble(const format::VariantT &variant, size_t function) {
  return Disassembler(variant, function).text();
}

size_t countLaunches(const format::ProgramT &program) {
  return std::ranges::count_if(format::decode(program.code), [](const Instruction &instruction) {
    return instruction.info->opcode == Opcode::Launch;
  });
}

} // namespace tegula::runtime
