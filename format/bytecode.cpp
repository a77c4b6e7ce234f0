#include "format/bytecode.h"

#include <array>
#include <optional>

namespace tegula::format {
namespace {

using enum OperandKind;

template <OperandKind... kinds>
constexpr std::array<OperandKind, sizeof...(kinds)> kOperands = {kinds...};

constexpr auto kBinary = kOperands<Scalar, Scalar, Scalar>;

/// In the order of the enumeration.
constexpr auto kOpcodes = std::to_array<OpcodeInfo>({
    {Opcode::Return, "return", {}},
    {Opcode::Jump, "jump", kOperands<Target>},
    {Opcode::Branch, "branch", kOperands<Scalar, Target, Target>},
    {Opcode::Check, "check", kOperands<Scalar, Message>, Scalar},
    {Opcode::Move, "move", kOperands<Scalar, Scalar>},
    {Opcode::Select, "select", kOperands<Scalar, Scalar, Scalar, Scalar>},
    {Opcode::SignExtend, "sign_extend", kOperands<Scalar, Scalar, Bits>},
    {Opcode::ZeroExtend, "zero_extend", kOperands<Scalar, Scalar, Bits>},
    {Opcode::Add, "add", kBinary},
    {Opcode::Subtract, "subtract", kBinary},
    {Opcode::Multiply, "multiply", kBinary},
    {Opcode::DivideSigned, "divide_signed", kBinary},
    {Opcode::DivideUnsigned, "divide_unsigned", kBinary},
    {Opcode::RemainderSigned, "remainder_signed", kBinary},
    {Opcode::RemainderUnsigned, "remainder_unsigned", kBinary},
    {Opcode::MinSigned, "min_signed", kBinary},
    {Opcode::MinUnsigned, "min_unsigned", kBinary},
    {Opcode::MaxSigned, "max_signed", kBinary},
    {Opcode::MaxUnsigned, "max_unsigned", kBinary},
    {Opcode::And, "and", kBinary},
    {Opcode::Or, "or", kBinary},
    {Opcode::Xor, "xor", kBinary},
    {Opcode::ShiftLeft, "shift_left", kBinary},
    {Opcode::ShiftRightSigned, "shift_right_signed", kBinary},
    {Opcode::ShiftRightUnsigned, "shift_right_unsigned", kBinary},
    {Opcode::Equal, "equal", kBinary},
    {Opcode::NotEqual, "not_equal", kBinary},
    {Opcode::LessSigned, "less_signed", kBinary},
    {Opcode::LessUnsigned, "less_unsigned", kBinary},
    {Opcode::LessEqualSigned, "less_equal_signed", kBinary},
    {Opcode::LessEqualUnsigned, "less_equal_unsigned", kBinary},
    {Opcode::MultiplySizes, "multiply_sizes", kBinary},
    {Opcode::Dimension, "dimension", kOperands<Scalar, Argument, Axis>},
    {Opcode::Argument, "argument", kOperands<Buffer, Argument>},
    {Opcode::Constant, "constant", kOperands<Buffer, Blob>},
    {Opcode::Weight, "weight", kOperands<Buffer, Weight>},
    {Opcode::State, "state", kOperands<Buffer, State>},
    {Opcode::Arena, "arena", kOperands<Buffer, Scalar, Scalar>},
    {Opcode::Allocate, "allocate", kOperands<Buffer, Scalar>},
    {Opcode::Result, "result", kOperands<Buffer, Result>, Scalar},
    {Opcode::MoveBuffer, "move_buffer", kOperands<Buffer, Buffer>},
    {Opcode::Release, "release", kOperands<Buffer>},
    {Opcode::Load, "load", kOperands<Scalar, Buffer, Scalar, Width>},
    {Opcode::Copy, "copy", kOperands<Buffer, Buffer, Scalar>},
    {Opcode::Fill, "fill", kOperands<Buffer, Scalar, Scalar, Width>},
    {Opcode::Launch, "launch", kOperands<Kernel, Scalar, Scalar>, Register},
    {Opcode::CallHost, "call_host", kOperands<HostCall>, Register},
    {Opcode::StartExchange, "start_exchange", kOperands<Exchange, Buffer, Buffer, Scalar>},
    {Opcode::FinishExchange, "finish_exchange", kOperands<Exchange>},
});

constexpr bool isInOrder() {
  for (size_t index = 0; index < kOpcodes.size(); ++index)
    if (static_cast<size_t>(kOpcodes[index].opcode) != index)
      return false;
  return true;
}
static_assert(isInOrder());

std::optional<Instruction> decodeAt(std::span<const uint32_t> code, size_t position) {
  if (position >= code.size() || code[position] >= kOpcodes.size())
    return std::nullopt;
  const OpcodeInfo &info = kOpcodes[code[position]];

  size_t next = position + 1 + info.operands.size();
  if (next > code.size())
    return std::nullopt;
  std::span operands = code.subspan(position + 1, info.operands.size());
  if (info.list == None)
    return Instruction{&info, operands, {}, position, next};

  if (next == code.size() || code[next] > code.size() - next - 1)
    return std::nullopt;
  std::span list = code.subspan(next + 1, code[next]);
  return Instruction{&info, operands, list, position, next + 1 + list.size()};
}

} // namespace

std::span<const OpcodeInfo> allOpcodes() {
  return kOpcodes;
}

const OpcodeInfo &infoOf(Opcode opcode) {
  return kOpcodes[static_cast<size_t>(opcode)];
}

std::vector<Instruction> decode(std::span<const uint32_t> code) {
  std::vector<Instruction> instructions;
  for (auto next = decodeAt(code, 0); next; next = decodeAt(code, next->next))
    instructions.push_back(*next);
  return instructions;
}

} // namespace tegula::format
