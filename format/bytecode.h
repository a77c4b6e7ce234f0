// The host bytecode: the program that checks sizes, finds memory and launches kernels.
//
// The machine has two register files. A scalar register holds a 64-bit integer, and starts each
// call with the value that the program lists for it. A buffer register holds a range of bytes in
// some storage, and starts empty. Allocated storage is counted by the buffer registers that point
// into it: it is freed when the last one is released or overwritten, or when the call ends.
//
// An instruction is a 32-bit opcode and a 32-bit word for each operand. If the opcode takes a list,
// its length and its items follow. One table describes the operands, and drives the assembler, the
// verifier and the disassembler. Sizes and offsets are in bytes.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace tegula::format {

/// The numbers are stored in modules, so new opcodes go at the end. `s` is a scalar register, `b` a
/// buffer register, and the register that an instruction sets comes first.
enum class Opcode : uint8_t {
  /// Ends the call. Every result must have had its `Result`.
  Return,
  /// (target)
  Jump,
  /// (s condition, target if not zero, target if zero)
  Branch,
  /// (s condition, message, s...) ends the call as bad input if the condition is zero. In the
  /// message, `{0}` stands for the first item of the list.
  Check,

  /// (s, s)
  Move,
  /// (s, s condition, s if not zero, s if zero)
  Select,
  /// (s, s, bits) extends the low 1 to 64 bits. Narrower integers are computed in 64 bits.
  SignExtend,
  ZeroExtend,

  /// (s, s, s) These wrap and never trap: x / 0 is -1, x % 0 is x, INT64_MIN / -1 is INT64_MIN, and
  /// a shift by 64 or more, taken as unsigned, shifts every bit out.
  Add,
  Subtract,
  Multiply,
  DivideSigned,
  DivideUnsigned,
  RemainderSigned,
  RemainderUnsigned,
  MinSigned,
  MinUnsigned,
  MaxSigned,
  MaxUnsigned,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRightSigned,
  ShiftRightUnsigned,

  /// (s, s, s) gives 0 or 1.
  Equal,
  NotEqual,
  LessSigned,
  LessUnsigned,
  LessEqualSigned,
  LessEqualUnsigned,

  /// (s, s, s) ends the call as bad input if an operand is negative or the result overflows.
  MultiplySizes,

  /// (s, argument, axis) gives one size of an argument's shape.
  Dimension,
  /// (b, argument), read-only
  Argument,
  /// (b, blob), read-only
  Constant,
  /// (b, weight), read-only
  Weight,
  /// (b, state)
  State,
  /// (b, s offset, s size) gives a part of the arena.
  Arena,
  /// (b, s size) gives new storage of undefined content.
  Allocate,
  /// (b, result, s...) gives the memory of a result, from its dynamic sizes. It runs once a call
  /// for each result.
  Result,
  /// (b, b) shares the storage.
  MoveBuffer,
  /// (b) makes the register empty.
  Release,

  /// (s, b, s offset, width) reads 1, 2, 4 or 8 bytes and extends them with zeros.
  Load,
  /// (b to, b from, s size) The two may overlap.
  Copy,
  /// (b, s size, s value, width) repeats the value's low 1, 2, 4 or 8 bytes.
  Fill,
  /// (kernel, s tiles, s scratch size for each worker, s or b...) runs a kernel to its end.
  Launch,
  /// (host call, s or b...) runs a function of the host to its end. The list has, for each argument
  /// and then each result, its buffer followed by its dynamic sizes.
  CallHost,
  /// (exchange, b sent, b received, s size of a piece) Until its `FinishExchange`, the first buffer
  /// is only read and the second is left alone. Every process starts exchanges in the same order.
  StartExchange,
  /// (exchange) waits until all of it is sent and received.
  FinishExchange,
};

enum class OperandKind : uint8_t {
  /// For an opcode that takes no list.
  None,
  Scalar,
  Buffer,
  /// A scalar register, or a buffer register plus `kBufferFlag`.
  Register,
  /// The position of an instruction in the code, in words.
  Target,
  /// Numbers that stand for themselves.
  Bits,
  Width,
  Axis,
  /// Indices into the tables of the signature, the module, the variant and the program.
  Argument,
  Result,
  Blob,
  State,
  Kernel,
  Message,
  Weight,
  HostCall,
  Exchange,
};

constexpr uint32_t kBufferFlag = uint32_t{1} << 31;

struct OpcodeInfo {
  Opcode opcode;
  std::string_view name;
  std::span<const OperandKind> operands;
  /// The kind of the items of its list, if it takes one.
  OperandKind list = OperandKind::None;
};

/// Indexed by opcode.
std::span<const OpcodeInfo> allOpcodes();
const OpcodeInfo &infoOf(Opcode opcode);

struct Instruction {
  const OpcodeInfo *info;
  std::span<const uint32_t> operands;
  std::span<const uint32_t> list;
  /// In words from the start of the code: its own place, and that of the next.
  size_t position;
  size_t next;
};

/// Up to the end of the code, or to an instruction that is unknown or runs past that.
std::vector<Instruction> decode(std::span<const uint32_t> code);

} // namespace tegula::format
