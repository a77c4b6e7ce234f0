// The vmvx bytecode: kernels for machines that have no native back end or no executable memory.
//
// An interpreter pays for each instruction that it dispatches, so an instruction here works on many
// *lanes* of one type, and a whole block of a matrix product is a single instruction. A scalar is a
// register of one lane, which keeps the opcodes few. Those that the host bytecode has too mean the
// same here, in each lane.
//
// A kernel is a header, its constants and its code, all in 32-bit words. A call has a *frame* of
// bytes, and a register is an offset into it. The frame starts with the launch's arguments,
// then the first tile, the end tile and the address of the scratch (kernel_abi.h), 8 bytes each,
// then a copy of the constants. The rest is undefined. The register that an instruction sets is
// either one that it reads, of the same size, or apart from them all.
//
// An instruction is a head, which has its opcode, type and number of lanes, and a word for each
// operand. One table describes them, and drives the assembler, the verifier, the disassembler and
// the interpreter.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace tegula::format::vmvx {

/// The `architecture` of a variant whose code is bytecode.
constexpr std::string_view kArchitecture = "vmvx";

struct KernelHeader {
  /// The number of arguments that each launch passes.
  uint32_t argumentCount;
  /// At most `kKernelStackBytes`.
  uint32_t frameBytes;
  uint32_t constantWords;
  uint32_t codeWords;

  [[nodiscard]] constexpr uint64_t constantsOffsetBytes() const {
    return (uint64_t{argumentCount} + 3) * sizeof(uint64_t);
  }
};

enum class Type : uint8_t { I8, I16, I32, I64, F32, F64 };

constexpr auto kTypeNames =
    std::to_array<std::string_view>({"i8", "i16", "i32", "i64", "f32", "f64"});

constexpr bool isFloat(Type type) {
  return type >= Type::F32;
}

constexpr uint32_t sizeBytesOf(Type type) {
  return 1U << (static_cast<uint32_t>(type) - (isFloat(type) ? 2 : 0));
}

/// The numbers are stored in modules, so new opcodes go at the end. The register that an
/// instruction sets comes first. A flag is a byte that is 0 or 1. Floats count as signed.
enum class Opcode : uint8_t {
  Return,
  /// (target)
  Jump,
  /// (flag, target if 1, target if 0)
  Branch,

  /// (lanes, lanes)
  Move,
  /// (lanes, scalar)
  Broadcast,
  /// (lanes, flags, lanes where 1, lanes where 0)
  Select,
  /// (lanes, lanes, picks) gives each lane the one that it picks, or else the last.
  Shuffle,

  /// (lanes, address, offset) Offsets count elements.
  Load,
  /// (lanes, address, offset, flags) gives zeros where a flag is 0, and reads nothing there.
  LoadMasked,
  /// (lanes, address, offsets, flags)
  Gather,
  /// As the three above, and they read their first operand. Of two lanes, the later is stored last.
  Store,
  StoreMasked,
  Scatter,

  /// (lanes, lanes, lanes) Integers wrap and never trap. The minimum and the maximum of floats are
  /// NaN if either is, and put -0 before 0.
  Add,
  Subtract,
  Multiply,
  /// The upper half of the unsigned product.
  MultiplyHigh,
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

  /// (flags, lanes, lanes) Of these only `NotEqual` holds for a NaN.
  Equal,
  NotEqual,
  LessSigned,
  LessUnsigned,
  LessEqualSigned,
  LessEqualUnsigned,

  /// (lanes, lanes)
  CountLeadingZeros,
  CountOnes,
  SquareRoot,
  Floor,
  RoundEven,

  /// (lanes, lanes of the type that follows, type) Integers are extended or cut. A float is rounded
  /// to the nearest float, or toward zero to the nearest integer there is, and NaN gives 0.
  ConvertSigned,
  ConvertUnsigned,

  /// (sums, row stride, left, row stride, step stride, right, step stride, rows, columns, steps)
  /// adds left times right to the sums. The three are addresses, and strides count elements.
  /// Multiply-adds may be fused.
  MultiplyMatrices,
};

enum class OperandKind : uint8_t {
  /// Registers: of the instruction's type, of flags, of i64, of i16, and of another type.
  Lanes,
  Scalar,
  Flags,
  Flag,
  Int64s,
  Int64,
  Picks,
  OtherLanes,
  /// The number of the `Type` of the operand before it.
  OtherType,
  /// The signed distance in words from this instruction to another.
  Target,
};

enum class Types : uint8_t { None, Integers, Floats, All };

struct OpcodeInfo {
  Opcode opcode;
  std::string_view name;
  /// An opcode that only moves bits takes floats as the integers of their size.
  Types types;
  std::span<const OperandKind> operands;

  [[nodiscard]] constexpr bool takes(Type type) const {
    if (types == Types::None)
      return type == Type::I8;
    return types == Types::All || isFloat(type) == (types == Types::Floats);
  }
};

namespace table {

using enum Opcode;
using enum OperandKind;
using enum Types;

template <OperandKind... kinds>
inline constexpr std::array<OperandKind, sizeof...(kinds)> kOperands = {kinds...};

inline constexpr auto kUnary = kOperands<Lanes, Lanes>;
inline constexpr auto kBinary = kOperands<Lanes, Lanes, Lanes>;
inline constexpr auto kComparison = kOperands<Flags, Lanes, Lanes>;
inline constexpr auto kConversion = kOperands<Lanes, OtherLanes, OtherType>;

inline constexpr auto kOpcodes = std::to_array<OpcodeInfo>({
    {Return, "return", None, {}},
    {Jump, "jump", None, kOperands<Target>},
    {Branch, "branch", None, kOperands<Flag, Target, Target>},
    {Move, "move", Integers, kUnary},
    {Broadcast, "broadcast", Integers, kOperands<Lanes, Scalar>},
    {Select, "select", Integers, kOperands<Lanes, Flags, Lanes, Lanes>},
    {Shuffle, "shuffle", Integers, kOperands<Lanes, Lanes, Picks>},
    {Load, "load", Integers, kOperands<Lanes, Int64, Int64>},
    {LoadMasked, "load_masked", Integers, kOperands<Lanes, Int64, Int64, Flags>},
    {Gather, "gather", Integers, kOperands<Lanes, Int64, Int64s, Flags>},
    {Store, "store", Integers, kOperands<Lanes, Int64, Int64>},
    {StoreMasked, "store_masked", Integers, kOperands<Lanes, Int64, Int64, Flags>},
    {Scatter, "scatter", Integers, kOperands<Lanes, Int64, Int64s, Flags>},
    {Add, "add", All, kBinary},
    {Subtract, "subtract", All, kBinary},
    {Multiply, "multiply", All, kBinary},
    {MultiplyHigh, "multiply_high", Integers, kBinary},
    {DivideSigned, "divide_signed", All, kBinary},
    {DivideUnsigned, "divide_unsigned", Integers, kBinary},
    {RemainderSigned, "remainder_signed", Integers, kBinary},
    {RemainderUnsigned, "remainder_unsigned", Integers, kBinary},
    {MinSigned, "min_signed", All, kBinary},
    {MinUnsigned, "min_unsigned", Integers, kBinary},
    {MaxSigned, "max_signed", All, kBinary},
    {MaxUnsigned, "max_unsigned", Integers, kBinary},
    {And, "and", Integers, kBinary},
    {Or, "or", Integers, kBinary},
    {Xor, "xor", Integers, kBinary},
    {ShiftLeft, "shift_left", Integers, kBinary},
    {ShiftRightSigned, "shift_right_signed", Integers, kBinary},
    {ShiftRightUnsigned, "shift_right_unsigned", Integers, kBinary},
    {Equal, "equal", All, kComparison},
    {NotEqual, "not_equal", All, kComparison},
    {LessSigned, "less_signed", All, kComparison},
    {LessUnsigned, "less_unsigned", Integers, kComparison},
    {LessEqualSigned, "less_equal_signed", All, kComparison},
    {LessEqualUnsigned, "less_equal_unsigned", Integers, kComparison},
    {CountLeadingZeros, "count_leading_zeros", Integers, kUnary},
    {CountOnes, "count_ones", Integers, kUnary},
    {SquareRoot, "square_root", Floats, kUnary},
    {Floor, "floor", Floats, kUnary},
    {RoundEven, "round_even", Floats, kUnary},
    {ConvertSigned, "convert_signed", All, kConversion},
    {ConvertUnsigned, "convert_unsigned", All, kConversion},
    {MultiplyMatrices, "multiply_matrices", All,
     kOperands<Int64, Int64, Int64, Int64, Int64, Int64, Int64, Int64, Int64, Int64>},
});

} // namespace table

/// Indexed by opcode.
using table::kOpcodes;

constexpr const OpcodeInfo &infoOf(Opcode opcode) {
  return kOpcodes[static_cast<size_t>(opcode)];
}

/// The first word of an instruction.
struct Head {
  Opcode opcode;
  Type type = Type::I8;
  uint16_t lanes = 1;
};

static_assert(sizeof(Head) == sizeof(uint32_t) && sizeof(KernelHeader) == 4 * sizeof(uint32_t));

struct Instruction {
  Head head;
  std::span<const uint32_t> operands;
  /// In words from the start of the code: its own place, and that of the next.
  size_t position;
  size_t next;
};

/// The instruction at `position`, unless its head is of no instruction or it runs past the end.
std::optional<Instruction> decode(std::span<const uint32_t> code, size_t position);

struct Kernel {
  KernelHeader header;
  std::span<const uint32_t> constants;
  std::span<const uint32_t> code;
};

/// The kernel that starts at `offsetBytes` in a variant's code, unless it does not fit there.
std::optional<Kernel> kernelAt(std::span<const std::byte> image, uint64_t offsetBytes);

} // namespace tegula::format::vmvx
