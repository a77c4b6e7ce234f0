#include "format/assembler.h"

#include <cassert>
#include <limits>

namespace tegula::format {

/// Not the position of any instruction, so the verifier refuses a label that was never placed.
constexpr uint32_t kUnplaced = std::numeric_limits<uint32_t>::max();

uint32_t Assembler::newScalar() {
  program_.scalars.push_back(0);
  return program_.scalars.size() - 1;
}

uint32_t Assembler::newBuffer() {
  return program_.buffer_count++;
}

uint32_t Assembler::constant(int64_t value) {
  auto [entry, isNew] = constants_.try_emplace(value, program_.scalars.size());
  if (isNew)
    program_.scalars.push_back(value);
  return entry->second;
}

uint32_t Assembler::message(const std::string &text) {
  auto [entry, isNew] = messages_.try_emplace(text, program_.messages.size());
  if (isNew)
    program_.messages.push_back(text);
  return entry->second;
}

uint32_t Assembler::newLabel() {
  labelPositions_.push_back(kUnplaced);
  return labelPositions_.size() - 1;
}

void Assembler::place(uint32_t label) {
  labelPositions_[label] = program_.code.size();
}

void Assembler::emit(Opcode opcode, std::initializer_list<uint32_t> operands,
                     std::span<const uint32_t> list) {
  const OpcodeInfo &info = infoOf(opcode);
  assert(operands.size() == info.operands.size());
  std::vector<uint32_t> &code = program_.code;

  code.push_back(static_cast<uint32_t>(opcode));
  for (size_t index = 0; index < info.operands.size(); ++index)
    if (info.operands[index] == OperandKind::Target)
      labelUses_.push_back(code.size() + index);
  code.insert(code.end(), operands);

  if (info.list != OperandKind::None) {
    code.push_back(list.size());
    code.insert(code.end(), list.begin(), list.end());
  }
}

std::unique_ptr<ProgramT> Assembler::finish() {
  for (size_t use : labelUses_)
    program_.code[use] = labelPositions_[program_.code[use]];
  return std::make_unique<ProgramT>(std::move(program_));
}

} // namespace tegula::format
