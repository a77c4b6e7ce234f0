#include "runtime/module/verify_program.h"

#include "format/bytecode.h"
#include "format/preamble.h"

#include <algorithm>

namespace tegula::runtime {
namespace {

using format::Instruction;
using format::Opcode;
using format::OperandKind;

bool fits(std::span<const uint32_t> list, const format::HostCallT &call) {
  std::vector<uint32_t> flags;
  for (const auto *tensors : {&call.arguments, &call.results}) {
    for (const auto &tensor : *tensors) {
      flags.push_back(format::kBufferFlag);
      flags.resize(flags.size() + std::ranges::count(tensor->shape, format::kDynamicSize));
    }
  }
  return std::ranges::equal(list, flags, {},
                            [](uint32_t item) { return item & format::kBufferFlag; });
}

class ProgramVerifier {
public:
  ProgramVerifier(const format::ModuleT &module, const format::VariantT &variant, size_t function)
      : module_(module), variant_(variant), signature_(*module.signatures[function]),
        program_(*variant.programs[function]), startsInstruction_(program_.code.size()) {}

  Status verify() {
    // Each register takes memory at run time, and one that the code never names has no use.
    if (program_.buffer_count > program_.code.size())
      return badInput("it has more buffer registers than code");

    std::vector<Instruction> instructions = format::decode(program_.code);
    size_t end = instructions.empty() ? 0 : instructions.back().next;
    if (instructions.empty() || end != program_.code.size())
      return badInput("there is no valid instruction at word ", end);

    for (const Instruction &instruction : instructions)
      startsInstruction_[instruction.position] = true;
    for (const Instruction &instruction : instructions)
      if (Status status = check(instruction); !status.ok())
        return status.at(concat(instruction.info->name, " at word ", instruction.position));

    Opcode last = instructions.back().info->opcode;
    if (last != Opcode::Return && last != Opcode::Jump && last != Opcode::Branch)
      return badInput("control runs off the end of the code");
    return {};
  }

private:
  Status check(const Instruction &instruction) const {
    std::span<const uint32_t> operands = instruction.operands;
    for (size_t index = 0; index < operands.size(); ++index)
      if (!isValid(instruction.info->operands[index], operands[index]))
        return badInput("operand ", index, " is out of range");
    for (uint32_t item : instruction.list)
      if (!isValid(instruction.info->list, item))
        return badInput("an item of its list is out of range");

    if (instruction.info->opcode == Opcode::Dimension &&
        operands[2] >= signature_.arguments[operands[1]]->shape.size())
      return badInput("the argument has no axis ", operands[2]);

    if (instruction.info->opcode == Opcode::Result) {
      size_t dynamicCount =
          std::ranges::count(signature_.results[operands[1]]->shape, format::kDynamicSize);
      if (instruction.list.size() != dynamicCount)
        return badInput("expected ", counted(dynamicCount, "size"), ", found ",
                        instruction.list.size());
    }

    if (instruction.info->opcode == Opcode::CallHost &&
        !fits(instruction.list, *variant_.host_calls[operands[0]]))
      return badInput("expected a buffer and its dynamic sizes for each tensor");
    return {};
  }

  [[nodiscard]] bool isValid(OperandKind kind, uint32_t word) const {
    switch (kind) {
    case OperandKind::None:
      return false;
    case OperandKind::Scalar:
      return word < program_.scalars.size();
    case OperandKind::Buffer:
      return word < program_.buffer_count;
    case OperandKind::Register:
      return word & format::kBufferFlag ? isValid(OperandKind::Buffer, word - format::kBufferFlag)
                                        : isValid(OperandKind::Scalar, word);
    case OperandKind::Target:
      return word < startsInstruction_.size() && startsInstruction_[word];
    case OperandKind::Bits:
      return word >= 1 && word <= 64;
    case OperandKind::Width:
      return std::has_single_bit(word) && word <= 8;
    case OperandKind::Axis:
      return word < format::kMaxRank;
    case OperandKind::Argument:
      return word < signature_.arguments.size();
    case OperandKind::Result:
      return word < signature_.results.size();
    case OperandKind::Blob:
      return word < module_.blobs.size();
    case OperandKind::State:
      return word < variant_.states.size();
    case OperandKind::Weight:
      return word < variant_.weights.size();
    case OperandKind::Kernel:
      return word < variant_.kernels.size();
    case OperandKind::Message:
      return word < program_.messages.size();
    case OperandKind::HostCall:
      return word < variant_.host_calls.size();
    case OperandKind::Exchange:
      return word < variant_.exchanges.size();
    }
    return false;
  }

  const format::ModuleT &module_;
  const format::VariantT &variant_;
  const format::SignatureT &signature_;
  const format::ProgramT &program_;
  std::vector<bool> startsInstruction_;
};

} // namespace

Status verifyProgram(const format::ModuleT &module, const format::VariantT &variant,
                     size_t function) {
  return ProgramVerifier(module, variant, function).verify();
}

} // namespace tegula::runtime
