#include "compiler/backend/vmvx/arithmetic.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <array>

using namespace mlir;

namespace tegula::vmvx {
namespace {

using enum Opcode;

constexpr unsigned kPartBits = 64;

/// An op that is one instruction.
struct Rule {
  StringLiteral name;
  Opcode opcode;
  bool isSigned = false;
  /// Whether the result can have bits above the width of its type.
  bool mayRunOver = false;
};

constexpr auto kRules = std::to_array<Rule>({
    {"arith.addf", Add},
    {"arith.subf", Subtract},
    {"arith.mulf", Multiply},
    {"arith.divf", DivideSigned},
    {"arith.minimumf", MinSigned},
    {"arith.maximumf", MaxSigned},
    {"math.sqrt", SquareRoot},
    {"math.floor", Floor},
    {"math.roundeven", RoundEven},
    {"math.ctpop", CountOnes},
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

struct Comparison {
  Opcode opcode;
  bool swapsOperands = false;
};

/// In the order of `arith::CmpIPredicate`.
constexpr auto kComparisons = std::to_array<Comparison>({
    {Equal},
    {NotEqual},
    {LessSigned},
    {LessEqualSigned},
    {LessSigned, true},
    {LessEqualSigned, true},
    {LessUnsigned},
    {LessEqualUnsigned},
    {LessUnsigned, true},
    {LessEqualUnsigned, true},
});

/// For values of one part.
class Encoder {
public:
  /// `bits` is the width of the first operand.
  Encoder(Assembler &assembler, unsigned bits) : assembler_(assembler), bits_(bits) {}

  Parts encode(Operation *op, SmallVector<Register, 2> inputs) {
    for (const Rule &rule : kRules) {
      if (rule.name != op->getName().getStringRef())
        continue;
      for (Register &input : inputs)
        input = rule.isSigned ? extend(input) : input;
      Register result = assembler_.apply(rule.opcode, inputs);
      return {rule.mayRunOver ? cut(result, bits_) : result};
    }

    if (isa<CastOpInterface>(op))
      return {convert(op, inputs[0])};
    if (isFloat(inputs[0].type))
      return encodeFloats(op, inputs.front(), inputs.back());
    return encodeIntegers(op, inputs.front(), inputs.back());
  }

private:
  Register apply(Opcode opcode, Register x) { return assembler_.apply(opcode, x); }
  Register apply(Opcode opcode, Register x, Register y) { return assembler_.apply(opcode, {x, y}); }
  Register apply(Opcode opcode, Register x, uint64_t bits) {
    return apply(opcode, x, assembler_.splat(x, bits));
  }

  unsigned spareBits(Register x) const { return 8 * x.laneBytes() - bits_; }
  uint64_t signBit() const { return uint64_t{1} << (bits_ - 1); }

  Register extend(Register x) {
    return spareBits(x) == 0 ? x : apply(Subtract, apply(Xor, x, signBit()), signBit());
  }

  Register cut(Register x, unsigned bits) {
    return bits == 8 * x.laneBytes() ? x : apply(And, x, llvm::maskTrailingOnes<uint64_t>(bits));
  }

  Register convert(Operation *op, Register x) {
    Type type = op->getResult(0).getType();
    if (isa<arith::BitcastOp>(op))
      return x.as(*laneTypeOf(type));

    bool isSigned = isa<arith::ExtSIOp, arith::IndexCastOp, arith::SIToFPOp, arith::FPToSIOp>(op);
    Register result = assembler_.convert(isSigned ? extend(x) : x, *laneTypeOf(type), isSigned);
    return isa<arith::ExtUIOp>(op) ? result : cut(result, bitsOf(type));
  }

  /// For an op of one operand, `y` is `x`.
  Parts encodeIntegers(Operation *op, Register x, Register y) {
    if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
      auto [opcode, swapsOperands] = kComparisons[static_cast<size_t>(compare.getPredicate())];
      if (opcode == LessSigned || opcode == LessEqualSigned) {
        x = extend(x);
        y = extend(y);
      }
      return {swapsOperands ? apply(opcode, y, x) : apply(opcode, x, y)};
    }
    if (isa<math::AbsIOp>(op)) {
      x = extend(x);
      return {cut(apply(MaxSigned, x, apply(Subtract, assembler_.splat(x, 0), x)), bits_)};
    }
    if (isa<math::CountLeadingZerosOp>(op))
      return {apply(Subtract, apply(CountLeadingZeros, x), spareBits(x))};
    if (isa<math::CountTrailingZerosOp>(op)) {
      Register lowestBit = apply(And, x, apply(Subtract, assembler_.splat(x, 0), x));
      return {apply(CountOnes, cut(apply(Subtract, lowestBit, 1), bits_))};
    }
    if (isa<arith::AddUIExtendedOp>(op)) {
      Register sum = cut(apply(Add, x, y), bits_);
      return {sum, apply(LessUnsigned, sum, x)};
    }
    if (isa<arith::MulUIExtendedOp, arith::MulSIExtendedOp>(op))
      return multiplyExtended(x, y, isa<arith::MulSIExtendedOp>(op));
    return {};
  }

  Parts multiplyExtended(Register x, Register y, bool isSigned) {
    // With one factor at the top of its lane, the upper lane of the product is the upper half.
    Register high = apply(MultiplyHigh, spareBits(x) ? apply(ShiftLeft, x, spareBits(x)) : x, y);

    // Read as unsigned, a negative factor is 2^bits too large, which adds the other one up here.
    if (isSigned) {
      for (auto [factor, other] : {std::pair(x, y), std::pair(y, x)}) {
        Register isNegative = apply(ShiftRightUnsigned, factor, bits_ - 1);
        high = apply(Subtract, high, apply(Multiply, isNegative, other));
      }
    }
    return {cut(apply(Multiply, x, y), bits_), cut(high, bits_)};
  }

  Register negate(Register x) { return apply(Xor, x, signBit()); }
  Register magnitude(Register x) { return apply(And, x, signBit() - 1); }
  Register withSignOf(Register unsignedValue, Register x) {
    return apply(Or, unsignedValue, apply(And, x, signBit()));
  }

  Parts encodeFloats(Operation *op, Register x, Register y) {
    if (auto compare = dyn_cast<arith::CmpFOp>(op))
      return {compareFloats(compare.getPredicate(), x, y)};
    if (isa<arith::NegFOp>(op))
      return {negate(x)};
    if (isa<math::AbsFOp>(op))
      return {magnitude(x)};
    if (isa<math::CopySignOp>(op))
      return {withSignOf(magnitude(x), y)};
    if (isa<math::CeilOp>(op))
      return {negate(apply(Floor, negate(x)))};
    if (isa<math::TruncOp>(op))
      return {withSignOf(apply(Floor, magnitude(x)), x)};
    if (isa<arith::MinNumFOp, arith::MaxNumFOp>(op)) {
      x = assembler_.apply(Select, {apply(Equal, x, x), x, y});
      y = assembler_.apply(Select, {apply(Equal, y, y), y, x});
      return {apply(isa<arith::MinNumFOp>(op) ? MinSigned : MaxSigned, x, y)};
    }
    return {};
  }

  Register compareFloats(arith::CmpFPredicate predicate, Register x, Register y) {
    using enum arith::CmpFPredicate;
    auto either = [&](Opcode opcode) {
      Register forward = apply(opcode, x, y);
      return apply(Or, forward, apply(opcode, y, x));
    };
    auto unless = [&](Register flags) { return apply(Xor, flags, 1); };
    Register flags{.lanes = x.lanes};

    // clang-format off
    switch (predicate) {
    case AlwaysFalse: return assembler_.splat(flags, 0);
    case AlwaysTrue:  return assembler_.splat(flags, 1);
    case OEQ:         return apply(Equal, x, y);
    case OLT:         return apply(LessSigned, x, y);
    case OLE:         return apply(LessEqualSigned, x, y);
    case OGT:         return apply(LessSigned, y, x);
    case OGE:         return apply(LessEqualSigned, y, x);
    case ONE:         return either(LessSigned);
    case ORD:         return either(LessEqualSigned);
    case UNE:         return apply(NotEqual, x, y);
    case UGE:         return unless(apply(LessSigned, x, y));
    case UGT:         return unless(apply(LessEqualSigned, x, y));
    case ULE:         return unless(apply(LessSigned, y, x));
    case ULT:         return unless(apply(LessEqualSigned, y, x));
    case UEQ:         return unless(either(LessSigned));
    case UNO:         return unless(either(LessEqualSigned));
    }
    // clang-format on
    llvm_unreachable("every predicate is handled above");
  }

  Assembler &assembler_;
  unsigned bits_;
};

Parts encodeWide(Assembler &assembler, Operation *op, ArrayRef<Parts> operands) {
  const Parts &x = operands.front();
  auto zeros = [&] { return assembler.splat(x[0], 0); };
  if (isa<arith::ExtUIOp>(op) && bitsOf(op->getOperand(0).getType()) == kPartBits)
    return {x[0], zeros()};
  if (isa<arith::TruncIOp>(op) && bitsOf(op->getResult(0).getType()) == kPartBits)
    return {x[0]};
  if (isa<arith::OrIOp>(op))
    return {assembler.apply(Or, {x[0], operands[1][0]}),
            assembler.apply(Or, {x[1], operands[1][1]})};

  APInt distance;
  if (isa<arith::ShLIOp, arith::ShRUIOp>(op) &&
      matchPattern(op->getOperand(1), m_ConstantInt(&distance)) && distance == kPartBits)
    return isa<arith::ShLIOp>(op) ? Parts{zeros(), x[0]} : Parts{x[1], zeros()};
  return {};
}

SmallVector<APInt> lanesOfConstant(TypedAttr constant) {
  if (auto integer = dyn_cast<IntegerAttr>(constant))
    return {integer.getValue()};
  if (auto number = dyn_cast<FloatAttr>(constant))
    return {number.getValue().bitcastToAPInt()};

  auto elements = cast<DenseElementsAttr>(constant);
  if (elements.isSplat())
    return lanesOfConstant(elements.getSplatValue<TypedAttr>());
  return llvm::map_to_vector(elements.getValues<TypedAttr>(),
                             [](TypedAttr lane) { return lanesOfConstant(lane).front(); });
}

} // namespace

unsigned bitsOf(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isIndex() ? kPartBits : element.getIntOrFloatBitWidth();
}

std::optional<LaneType> laneTypeOf(Type type) {
  if (isa<MemRefType>(type))
    return LaneType::I64;
  Type element = getElementTypeOrSelf(type);
  if (element.isF32() || element.isF64())
    return element.isF32() ? LaneType::F32 : LaneType::F64;
  if (!element.isIntOrIndex() || lanesOf(type) > UINT16_MAX / 2)
    return std::nullopt;

  for (LaneType candidate : {LaneType::I8, LaneType::I16, LaneType::I32, LaneType::I64})
    if (bitsOf(type) / partCountOf(type) <= 8 * sizeBytesOf(candidate))
      return candidate;
  return std::nullopt;
}

uint32_t lanesOf(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.getNumElements() : 1;
}

size_t partCountOf(Type type) {
  return !isa<MemRefType>(type) && getElementTypeOrSelf(type).isInteger(2 * kPartBits) ? 2 : 1;
}

Parts encodeConstant(Assembler &assembler, TypedAttr constant) {
  Register model{.type = *laneTypeOf(constant.getType()), .lanes = lanesOf(constant.getType())};
  SmallVector<APInt> lanes = lanesOfConstant(constant);

  Parts parts;
  for (unsigned part : llvm::seq<unsigned>(partCountOf(constant.getType()))) {
    auto bits = llvm::map_to_vector(lanes, [&](const APInt &lane) {
      return lane.zext(2 * kPartBits).extractBitsAsZExtValue(kPartBits, part * kPartBits);
    });
    parts.push_back(bits.size() == 1 ? assembler.splat(model, bits.front())
                                     : assembler.constant(model.type, bits));
  }
  return parts;
}

Parts encodeArithmetic(Assembler &assembler, Operation *op, ArrayRef<Parts> operands) {
  if (isa<arith::SelectOp>(op)) {
    Register flags = assembler.broadcast(operands[0][0], operands[1][0].lanes);
    Parts parts;
    for (auto [first, second] : llvm::zip_equal(operands[1], operands[2]))
      parts.push_back(assembler.apply(Select, {flags, first, second}));
    return parts;
  }

  if (operands.front().size() > 1 || partCountOf(op->getResult(0).getType()) > 1)
    return encodeWide(assembler, op, operands);
  auto inputs = llvm::map_to_vector<2>(operands, [](const Parts &parts) { return parts[0]; });
  return Encoder(assembler, bitsOf(op->getOperand(0).getType())).encode(op, inputs);
}

} // namespace tegula::vmvx
