#include "compiler/backend/host_arithmetic.h"

#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

#include <array>

using namespace mlir;

namespace tegula {
namespace {

using format::Opcode;
using enum format::Opcode;
using Registers = SmallVector<uint32_t, 2>;

constexpr unsigned kRegisterBits = 64;

struct BinaryRule {
  StringLiteral name;
  Opcode opcode;
  bool isSigned = false;
  /// Whether the result can have bits above the width of its type.
  bool mayRunOver = false;
};

constexpr auto kBinaryRules = std::to_array<BinaryRule>({
    {"arith.addi", Add, false, true},
    {"arith.subi", Subtract, false, true},
    {"arith.muli", Multiply, false, true},
    {"arith.divsi", DivideSigned, true, true},
    {"arith.divui", DivideUnsigned, false, true},
    {"arith.remsi", RemainderSigned, true, true},
    {"arith.remui", RemainderUnsigned},
    {"arith.minsi", MinSigned, true, true},
    {"arith.minui", MinUnsigned},
    {"arith.maxsi", MaxSigned, true, true},
    {"arith.maxui", MaxUnsigned},
    {"arith.andi", And},
    {"arith.ori", Or},
    {"arith.xori", Xor},
    {"arith.shli", ShiftLeft, false, true},
    {"arith.shrsi", ShiftRightSigned, true, true},
    {"arith.shrui", ShiftRightUnsigned},
});

struct ComparisonRule {
  Opcode opcode;
  bool isSigned = false;
  bool swapsOperands = false;
};

/// In the order of `arith::CmpIPredicate`.
constexpr auto kComparisonRules = std::to_array<ComparisonRule>({
    {Equal},
    {NotEqual},
    {LessSigned, true},
    {LessEqualSigned, true},
    {LessSigned, true, true},
    {LessEqualSigned, true, true},
    {LessUnsigned},
    {LessEqualUnsigned},
    {LessUnsigned, false, true},
    {LessEqualUnsigned, false, true},
});

class Encoder {
public:
  /// `bits` is the width of the operands.
  Encoder(format::Assembler &assembler, unsigned bits) : assembler_(assembler), bits_(bits) {}

  std::optional<Registers> encodeUnary(Operation *op, uint32_t operand) {
    unsigned resultBits = registerBitsOf(op->getResult(0).getType());
    if (isa<arith::ExtSIOp, arith::IndexCastOp>(op))
      return Registers{cut(widen(operand), resultBits)};
    if (isa<arith::ExtUIOp, arith::IndexCastUIOp, arith::TruncIOp, arith::BitcastOp>(op))
      return Registers{resultBits < bits_ ? cut(operand, resultBits) : operand};
    return std::nullopt;
  }

  std::optional<Registers> encodeBinary(Operation *op, uint32_t left, uint32_t right) {
    for (const BinaryRule &rule : kBinaryRules) {
      if (rule.name != op->getName().getStringRef())
        continue;
      uint32_t result = apply(rule.opcode, left, right, rule.isSigned);
      return Registers{rule.mayRunOver ? cut(result, bits_) : result};
    }

    if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
      const ComparisonRule &rule = kComparisonRules[static_cast<size_t>(compare.getPredicate())];
      if (rule.swapsOperands)
        std::swap(left, right);
      return Registers{apply(rule.opcode, left, right, rule.isSigned)};
    }
    if (isa<arith::CeilDivUIOp>(op)) {
      uint32_t isInexact = isNonzero(apply(RemainderUnsigned, left, right));
      return Registers{cut(apply(Add, apply(DivideUnsigned, left, right), isInexact), bits_)};
    }
    if (isa<arith::CeilDivSIOp, arith::FloorDivSIOp>(op))
      return Registers{divideAndRound(left, right, isa<arith::CeilDivSIOp>(op))};
    if (isa<arith::AddUIExtendedOp>(op)) {
      uint32_t sum = cut(apply(Add, left, right), bits_);
      return Registers{sum, apply(LessUnsigned, sum, left)};
    }
    if (isa<arith::MulUIExtendedOp, arith::MulSIExtendedOp>(op))
      return multiplyExtended(left, right, isa<arith::MulSIExtendedOp>(op));
    return std::nullopt;
  }

private:
  /// `last` is a register, or a number of bits.
  uint32_t emit(Opcode opcode, uint32_t first, uint32_t last) {
    uint32_t result = assembler_.newScalar();
    assembler_.emit(opcode, {result, first, last});
    return result;
  }

  uint32_t widen(uint32_t value) {
    return bits_ < kRegisterBits ? emit(SignExtend, value, bits_) : value;
  }

  uint32_t cut(uint32_t value, unsigned bits) {
    return bits < kRegisterBits ? emit(ZeroExtend, value, bits) : value;
  }

  uint32_t apply(Opcode opcode, uint32_t left, uint32_t right, bool isSigned = false) {
    if (isSigned) {
      left = widen(left);
      right = widen(right);
    }
    return emit(opcode, left, right);
  }

  uint32_t shift(Opcode opcode, uint32_t value, unsigned bits) {
    return apply(opcode, value, assembler_.constant(bits));
  }

  uint32_t isNonzero(uint32_t value) { return apply(NotEqual, value, assembler_.constant(0)); }

  /// Division rounds toward zero, which is one off for an inexact quotient on the other side.
  uint32_t divideAndRound(uint32_t left, uint32_t right, bool isUpward) {
    left = widen(left);
    right = widen(right);
    uint32_t zero = assembler_.constant(0);
    uint32_t signs = apply(Xor, left, right);
    uint32_t isOtherSide =
        isUpward ? apply(LessEqualSigned, zero, signs) : apply(LessSigned, signs, zero);
    uint32_t step = apply(And, isOtherSide, isNonzero(apply(RemainderSigned, left, right)));
    uint32_t quotient = apply(DivideSigned, left, right);
    return cut(apply(isUpward ? Add : Subtract, quotient, step), bits_);
  }

  /// The upper 64 bits of an unsigned product, by long multiplication with digits of 32 bits.
  uint32_t multiplyHigh(uint32_t left, uint32_t right) {
    constexpr unsigned kHalf = kRegisterBits / 2;
    auto upper = [&](uint32_t value) { return shift(ShiftRightUnsigned, value, kHalf); };
    uint32_t leftLow = cut(left, kHalf);
    uint32_t leftHigh = upper(left);
    uint32_t rightLow = cut(right, kHalf);
    uint32_t rightHigh = upper(right);

    uint32_t carry = upper(apply(Multiply, leftLow, rightLow));
    uint32_t first = apply(Add, apply(Multiply, leftHigh, rightLow), carry);
    uint32_t second = apply(Multiply, leftLow, rightHigh);
    second = apply(Add, second, cut(first, kHalf));

    uint32_t high = apply(Multiply, leftHigh, rightHigh);
    high = apply(Add, high, upper(first));
    return apply(Add, high, upper(second));
  }

  Registers multiplyExtended(uint32_t left, uint32_t right, bool isSigned) {
    // With one factor at the top of its register, the upper 64 bits of the product are its upper
    // half.
    uint32_t high = multiplyHigh(shift(ShiftLeft, left, kRegisterBits - bits_), right);

    // Read as unsigned, a negative factor is 2^bits too large, which adds the other one up here.
    if (isSigned) {
      for (auto [factor, other] : {std::pair(left, right), std::pair(right, left)}) {
        uint32_t isNegative = shift(ShiftRightUnsigned, factor, bits_ - 1);
        high = apply(Subtract, high, apply(Multiply, isNegative, other));
      }
    }
    return {cut(apply(Multiply, left, right), bits_), cut(high, bits_)};
  }

  format::Assembler &assembler_;
  unsigned bits_;
};

bool fitsRegister(Type type) {
  return type.isIntOrIndexOrFloat() && registerBitsOf(type) >= 1 &&
         registerBitsOf(type) <= kRegisterBits;
}

APInt bitsOf(Attribute constant) {
  if (auto integer = dyn_cast<IntegerAttr>(constant))
    return integer.getValue();
  return cast<FloatAttr>(constant).getValue().bitcastToAPInt();
}

} // namespace

unsigned registerBitsOf(Type type) {
  return type.isIndex() ? kRegisterBits : type.getIntOrFloatBitWidth();
}

FailureOr<Registers> encodeArithmetic(format::Assembler &assembler, Operation *op,
                                      ArrayRef<uint32_t> operands) {
  for (Type type : op->getResultTypes())
    if (!fitsRegister(type))
      return badInput(op->getLoc()) << "host code cannot hold a value of " << type;

  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return Registers{
        assembler.constant(static_cast<int64_t>(bitsOf(constant.getValue()).getZExtValue()))};
  if (isa<arith::SelectOp>(op)) {
    uint32_t result = assembler.newScalar();
    assembler.emit(Select, {result, operands[0], operands[1], operands[2]});
    return Registers{result};
  }

  Encoder encoder(assembler, registerBitsOf(op->getOperand(0).getType()));
  std::optional<Registers> results = operands.size() == 1
                                         ? encoder.encodeUnary(op, operands[0])
                                         : encoder.encodeBinary(op, operands[0], operands[1]);
  if (!results)
    return op->emitOpError("has no host instruction");
  return std::move(*results);
}

} // namespace tegula
