#include "compiler/backend/spirv/arithmetic.h"

#include <llvm/ADT/StringMap.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>

#include <array>

using namespace mlir;

namespace tegula::spirv {
namespace {

using spv::Op;

constexpr uint32_t kPairBits = 128;

/// An integer of `bits`, in a register of 32 or 64. Here even an i1 is one.
struct Integer {
  Id id;
  uint32_t bits;

  uint32_t registerBits() const { return bits <= 32 ? 32 : 64; }
};

struct IntegerRule {
  Op opcode;
  /// Whether the operands need their signs in the upper bits of the register.
  bool isSigned = false;
  /// For a minimum or a maximum, `opcode` says when the first operand is the answer.
  bool selects = false;
};

const llvm::StringMap<IntegerRule> &integerRules() {
  static const llvm::StringMap<IntegerRule> kRules = {
      {"arith.addi", {Op::OpIAdd}},
      {"arith.subi", {Op::OpISub}},
      {"arith.muli", {Op::OpIMul}},
      {"arith.divui", {Op::OpUDiv}},
      {"arith.remui", {Op::OpUMod}},
      {"arith.divsi", {Op::OpSDiv, true}},
      {"arith.andi", {Op::OpBitwiseAnd}},
      {"arith.ori", {Op::OpBitwiseOr}},
      {"arith.xori", {Op::OpBitwiseXor}},
      {"arith.shli", {Op::OpShiftLeftLogical}},
      {"arith.shrui", {Op::OpShiftRightLogical}},
      {"arith.shrsi", {Op::OpShiftRightArithmetic, true}},
      {"arith.minui", {Op::OpULessThan, false, true}},
      {"arith.maxui", {Op::OpUGreaterThan, false, true}},
      {"arith.minsi", {Op::OpSLessThan, true, true}},
      {"arith.maxsi", {Op::OpSGreaterThan, true, true}},
  };
  return kRules;
}

// In the order of arith's predicates.
constexpr auto kIntegerComparisons =
    std::to_array({Op::OpIEqual, Op::OpINotEqual, Op::OpSLessThan, Op::OpSLessThanEqual,
                   Op::OpSGreaterThan, Op::OpSGreaterThanEqual, Op::OpULessThan,
                   Op::OpULessThanEqual, Op::OpUGreaterThan, Op::OpUGreaterThanEqual});
constexpr auto kFloatComparisons = std::to_array(
    {Op::OpConstantFalse, Op::OpFOrdEqual, Op::OpFOrdGreaterThan, Op::OpFOrdGreaterThanEqual,
     Op::OpFOrdLessThan, Op::OpFOrdLessThanEqual, Op::OpFOrdNotEqual, Op::OpOrdered,
     Op::OpFUnordEqual, Op::OpFUnordGreaterThan, Op::OpFUnordGreaterThanEqual, Op::OpFUnordLessThan,
     Op::OpFUnordLessThanEqual, Op::OpFUnordNotEqual, Op::OpUnordered, Op::OpConstantTrue});

/// Integer arithmetic that keeps the upper bits of a register zero.
class Integers {
public:
  explicit Integers(Writer &writer) : writer_(writer) {}

  Id typeOf(Integer x) { return writer_.integerType(x.registerBits()); }
  Id like(Integer x, uint64_t number) { return writer_.integer(x.registerBits(), number); }
  Integer apply(Op opcode, Integer x, Id y) {
    return {writer_.compute(opcode, typeOf(x), {x.id, y}), x.bits};
  }
  Id compare(Op opcode, Id x, Id y) { return writer_.compute(opcode, writer_.boolType(), {x, y}); }
  Integer select(Id condition, Integer x, Id y) {
    return {writer_.compute(Op::OpSelect, typeOf(x), {condition, x.id, y}), x.bits};
  }

  Integer from(Id value, Type type) {
    uint32_t bits = bitsOf(type);
    if (isa<FloatType>(type))
      return {writer_.compute(Op::OpBitcast, writer_.integerType(bits), value), bits};
    if (bits == 1)
      return select(value, {writer_.integer(32, 1), 1}, writer_.integer(32, 0));
    return {value, bits};
  }

  /// Drops what has spilled into the upper bits.
  Id to(Integer x, Type type) {
    if (isa<FloatType>(type))
      return writer_.compute(Op::OpBitcast, registerTypeOf(writer_, type), x.id);
    if (x.bits != x.registerBits())
      x = apply(Op::OpBitwiseAnd, x, like(x, llvm::maskTrailingOnes<uint64_t>(x.bits)));
    return x.bits == 1 ? compare(Op::OpINotEqual, x.id, like(x, 0)) : x.id;
  }

  Integer withSign(Integer x) {
    if (x.bits == x.registerBits())
      return x;
    Id spare = like(x, x.registerBits() - x.bits);
    return apply(Op::OpShiftRightArithmetic, apply(Op::OpShiftLeftLogical, x, spare), spare);
  }

  Integer resize(Integer x, uint32_t bits, bool isSigned) {
    Integer resized{isSigned ? withSign(x).id : x.id, bits};
    if (resized.registerBits() == x.registerBits())
      return resized;
    resized.id = writer_.compute(Op::OpUConvert, typeOf(resized), resized.id);
    if (!isSigned || resized.registerBits() == 32)
      return resized;

    // Mesa 22 compares the result of an OpSConvert wrongly with a constant.
    Id sign = like(resized, uint64_t{1} << 31);
    return apply(Op::OpISub, apply(Op::OpBitwiseXor, resized, sign), sign);
  }

  /// The instructions that count bits take only 32.
  std::pair<Id, Id> halvesOf(Integer x) {
    if (x.registerBits() == 32)
      return {x.id, writer_.integer(32, 0)};
    Id low = resize(x, 32, false).id;
    return {low, resize(apply(Op::OpShiftRightLogical, x, like(x, 32)), 32, false).id};
  }

  Integer countOnes(Integer x) {
    auto [low, high] = halvesOf(x);
    Integer ofLow{writer_.compute(Op::OpBitCount, writer_.integerType(32), low), 32};
    Id ofHigh = writer_.compute(Op::OpBitCount, writer_.integerType(32), high);
    return resize(apply(Op::OpIAdd, ofLow, ofHigh), x.bits, false);
  }

  /// The highest bit of zero is number -1.
  Integer countLeadingZeros(Integer x) {
    auto [low, high] = halvesOf(x);
    auto highestBit = [&](Id half) {
      return Integer{writer_.extended(GLSLstd450FindUMsb, writer_.integerType(32), half), 32};
    };
    Integer inHigh = apply(Op::OpIAdd, highestBit(high), writer_.integer(32, 32));
    Id hasHigh = compare(Op::OpINotEqual, high, writer_.integer(32, 0));
    Integer highest = select(hasHigh, inHigh, highestBit(low).id);
    return resize(apply(Op::OpISub, {writer_.integer(32, x.bits - 1), 32}, highest.id), x.bits,
                  false);
  }

private:
  Writer &writer_;
};

class OpEncoder {
public:
  OpEncoder(Writer &writer, Operation *op, ArrayRef<Id> operands)
      : writer_(writer), integers_(writer), op_(op), operands_(operands),
        type_(op->getResult(0).getType()) {}

  /// Zero if there is no encoding.
  Id encode() {
    if (auto constant = dyn_cast<arith::ConstantOp>(op_))
      return encodeConstant(constant.getValue());
    if (isa<arith::SelectOp>(op_))
      return compute(Op::OpSelect, operands_);
    if (bitsOf(type_) == kPairBits || bitsOf(operandType()) == kPairBits)
      return encodeOnPairs();
    if (Id converted = encodeConversion())
      return converted;
    if (auto compare = dyn_cast<arith::CmpFOp>(op_))
      return compareFloats(kFloatComparisons[wordOf(compare.getPredicate())]);
    return isa<FloatType>(type_) ? encodeOnFloats() : encodeOnIntegers();
  }

  /// The low and the high half of a product.
  SmallVector<Id, 2> multiplyExtended(bool isSigned) {
    auto [x, y] = twoIntegers(isSigned);
    if (x.bits <= 32) {
      Integer wide = integers_.apply(Op::OpIMul, integers_.resize({x.id, 32}, 64, isSigned),
                                     integers_.resize({y.id, 32}, 64, isSigned).id);
      Integer high = integers_.apply(Op::OpShiftRightLogical, wide, integers_.like(wide, x.bits));
      return {give(integers_.resize(wide, x.bits, false)),
              give(integers_.resize(high, x.bits, false))};
    }
    Id half = integers_.typeOf(x);
    Id both = writer_.compute(isSigned ? Op::OpSMulExtended : Op::OpUMulExtended,
                              writer_.type(Op::OpTypeStruct, {half, half}), {x.id, y.id});
    Integer low{compute(Op::OpCompositeExtract, {both, 0}), x.bits};
    Integer high{compute(Op::OpCompositeExtract, {both, 1}), x.bits};
    if (x.bits < 64) {
      Integer spilled = integers_.apply(Op::OpShiftRightLogical, low, integers_.like(low, x.bits));
      high = integers_.apply(Op::OpShiftLeftLogical, high, integers_.like(high, 64 - x.bits));
      high = integers_.apply(Op::OpBitwiseOr, high, spilled.id);
    }
    return {give(low), give(high)};
  }

  SmallVector<Id, 2> addExtended() {
    Integer x = integer(0);
    Id sum = give(integers_.apply(Op::OpIAdd, x, integer(1).id));
    return {sum, integers_.compare(Op::OpULessThan, integers_.from(sum, type_).id, x.id)};
  }

private:
  Type operandType(unsigned number = 0) const { return op_->getOperand(number).getType(); }
  Integer integer(unsigned number) {
    return integers_.from(operands_[number], operandType(number));
  }
  Id give(Integer result) { return integers_.to(result, type_); }
  Id compute(Op opcode, Words operands) {
    return writer_.compute(opcode, registerTypeOf(writer_, type_), operands);
  }

  Id encodeConstant(TypedAttr value) {
    Id type = registerTypeOf(writer_, type_);
    APInt bits = isa<FloatAttr>(value) ? cast<FloatAttr>(value).getValue().bitcastToAPInt()
                                       : cast<IntegerAttr>(value).getValue();
    if (bits.getBitWidth() == 1)
      return writer_.constant(bits.isOne() ? Op::OpConstantTrue : Op::OpConstantFalse, type);
    if (bits.getBitWidth() != kPairBits)
      return writer_.constantBits(type, bits.getBitWidth() <= 32 ? 32 : 64, bits.getZExtValue());
    return writer_.constant(Op::OpConstantComposite, type,
                            {writer_.integer(64, bits.extractBitsAsZExtValue(64, 0)),
                             writer_.integer(64, bits.extractBitsAsZExtValue(64, 64))});
  }

  Id encodeOnPairs() {
    Id zero = writer_.integer(64, 0);
    auto half = [&](uint32_t which) {
      return writer_.compute(Op::OpCompositeExtract, writer_.integerType(64),
                             {operands_[0], which});
    };
    if (isa<arith::ExtUIOp>(op_))
      return compute(Op::OpCompositeConstruct, {integers_.resize(integer(0), 64, false).id, zero});
    if (isa<arith::TruncIOp>(op_))
      return give(integers_.resize({half(0), 64}, bitsOf(type_), false));
    if (isa<arith::OrIOp>(op_))
      return compute(Op::OpBitwiseOr, operands_);

    APInt amount;
    if (!isa<arith::ShLIOp, arith::ShRUIOp>(op_) ||
        !matchPattern(op_->getOperand(1), m_ConstantInt(&amount)) || amount != 64)
      return 0;
    return isa<arith::ShLIOp>(op_) ? compute(Op::OpCompositeConstruct, {zero, half(0)})
                                   : compute(Op::OpCompositeConstruct, {half(1), zero});
  }

  Id encodeConversion() {
    uint32_t bits = bitsOf(type_);
    if (isa<arith::BitcastOp>(op_))
      return give(integer(0));
    if (isa<arith::ExtUIOp, arith::TruncIOp, arith::IndexCastUIOp, arith::ExtSIOp,
            arith::IndexCastOp>(op_))
      return give(integers_.resize(integer(0), bits, isa<arith::ExtSIOp, arith::IndexCastOp>(op_)));
    if (isa<arith::ExtFOp, arith::TruncFOp>(op_))
      return compute(Op::OpFConvert, operands_);
    if (isa<arith::SIToFPOp>(op_))
      return compute(Op::OpConvertSToF, integers_.withSign(integer(0)).id);
    if (isa<arith::UIToFPOp>(op_))
      return compute(Op::OpConvertUToF, integer(0).id);
    if (!isa<arith::FPToSIOp, arith::FPToUIOp>(op_))
      return 0;

    Integer result{0, bits};
    result.id = writer_.compute(isa<arith::FPToSIOp>(op_) ? Op::OpConvertFToS : Op::OpConvertFToU,
                                integers_.typeOf(result), operands_);
    return give(result);
  }

  Id encodeOnIntegers() {
    if (bitsOf(type_) == 1 && isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op_))
      return compute(isa<arith::AndIOp>(op_)  ? Op::OpLogicalAnd
                     : isa<arith::OrIOp>(op_) ? Op::OpLogicalOr
                                              : Op::OpLogicalNotEqual,
                     operands_);
    if (auto compare = dyn_cast<arith::CmpIOp>(op_)) {
      using enum arith::CmpIPredicate;
      bool isSigned = llvm::is_contained({slt, sle, sgt, sge}, compare.getPredicate());
      auto [x, y] = twoIntegers(isSigned);
      return integers_.compare(kIntegerComparisons[wordOf(compare.getPredicate())], x.id, y.id);
    }
    // Vulkan leaves a remainder of negative numbers undefined.
    if (isa<arith::RemSIOp>(op_)) {
      auto [x, y] = twoIntegers(/*isSigned=*/true);
      Integer whole = integers_.apply(Op::OpIMul, integers_.apply(Op::OpSDiv, x, y.id), y.id);
      return give(integers_.apply(Op::OpISub, x, whole.id));
    }

    auto rule = integerRules().find(op_->getName().getStringRef());
    if (rule == integerRules().end())
      return encodeOnOneInteger();
    auto [opcode, isSigned, selects] = rule->second;
    auto [x, y] = twoIntegers(isSigned);
    return give(selects ? integers_.select(integers_.compare(opcode, x.id, y.id), x, y.id)
                        : integers_.apply(opcode, x, y.id));
  }

  std::pair<Integer, Integer> twoIntegers(bool isSigned) {
    Integer x = isSigned ? integers_.withSign(integer(0)) : integer(0);
    return {x, isSigned ? integers_.withSign(integer(1)) : integer(1)};
  }

  Id encodeOnOneInteger() {
    Integer x = integer(0);
    if (isa<math::CtPopOp>(op_))
      return give(integers_.countOnes(x));
    if (isa<math::CountLeadingZerosOp>(op_))
      return give(integers_.countLeadingZeros(x));
    if (isa<math::AbsIOp>(op_))
      return give({writer_.extended(GLSLstd450SAbs, integers_.typeOf(x), integers_.withSign(x).id),
                   x.bits});
    if (!isa<math::CountTrailingZerosOp>(op_))
      return 0;

    // The bits below the lowest one that is set.
    Integer less = integers_.apply(Op::OpISub, x, integers_.like(x, 1));
    Id ones = integers_.like(x, llvm::maskTrailingOnes<uint64_t>(x.bits));
    Id clear = integers_.apply(Op::OpBitwiseXor, x, ones).id;
    return give(integers_.countOnes(integers_.apply(Op::OpBitwiseAnd, less, clear)));
  }

  Id isNaN(Id x) { return writer_.compute(Op::OpIsNan, writer_.boolType(), x); }

  Id compareFloats(Op opcode) {
    if (opcode == Op::OpConstantFalse || opcode == Op::OpConstantTrue)
      return writer_.constant(opcode, writer_.boolType());
    if (opcode != Op::OpOrdered && opcode != Op::OpUnordered)
      return compute(opcode, operands_);
    // Those two are not for shaders.
    Id either = compute(Op::OpLogicalOr, {isNaN(operands_[0]), isNaN(operands_[1])});
    return opcode == Op::OpUnordered ? either : compute(Op::OpLogicalNot, either);
  }

  /// The math library depends on each rounding, so a driver may fuse only what is marked.
  Id round(Op opcode) {
    Id result = compute(opcode, operands_);
    arith::FastMathFlagsAttr flags =
        cast<arith::ArithFastMathInterface>(op_).getFastMathFlagsAttr();
    if (!flags || !bitEnumContainsAll(flags.getValue(), arith::FastMathFlags::contract))
      writer_.decorate(result, spv::Decoration::NoContraction);
    return result;
  }

  Id encodeOnFloats() {
    static const llvm::StringMap<Op> kRounding = {
        {"arith.addf", Op::OpFAdd}, {"arith.subf", Op::OpFSub}, {"arith.mulf", Op::OpFMul}};
    static const llvm::StringMap<GLSLstd450> kExtended = {{"math.ceil", GLSLstd450Ceil},
                                                          {"math.floor", GLSLstd450Floor},
                                                          {"math.roundeven", GLSLstd450RoundEven},
                                                          {"math.trunc", GLSLstd450Trunc}};
    StringRef name = op_->getName().getStringRef();
    if (kRounding.contains(name))
      return round(kRounding.at(name));
    if (kExtended.contains(name))
      return writer_.extended(kExtended.at(name), registerTypeOf(writer_, type_), operands_);
    if (isa<arith::MinimumFOp, arith::MaximumFOp, arith::MinNumFOp, arith::MaxNumFOp>(op_))
      return encodeExtremum();
    return isa<arith::NegFOp, math::AbsFOp, math::CopySignOp>(op_) ? encodeOnSign() : 0;
  }

  /// On the bits, so that a NaN or a denormal stays what it is.
  Id encodeOnSign() {
    Integer x = integer(0);
    uint64_t sign = uint64_t{1} << (x.bits - 1);
    if (isa<math::AbsFOp>(op_))
      return give(integers_.apply(Op::OpBitwiseAnd, x, integers_.like(x, sign - 1)));
    Id negated = give(integers_.apply(Op::OpBitwiseXor, x, integers_.like(x, sign)));
    if (isa<arith::NegFOp>(op_))
      return negated;

    // Masking the bits together would do, but with AVX-512 lavapipe 22 miscompiles a select of
    // that.
    Id difference = integers_.apply(Op::OpBitwiseXor, x, integer(1).id).id;
    Id signsDiffer = integers_.compare(Op::OpSLessThan, difference, integers_.like(x, 0));
    return compute(Op::OpSelect, {signsDiffer, negated, operands_[0]});
  }

  /// GLSL's own say nothing of NaNs and zeros. Equal numbers differ in the sign of a zero at most.
  Id encodeExtremum() {
    bool isMinimum = isa<arith::MinimumFOp, arith::MinNumFOp>(op_);
    bool passesNaN = isa<arith::MinimumFOp, arith::MaximumFOp>(op_);
    Id x = operands_[0];
    Id y = operands_[1];
    Id wins = integers_.compare(isMinimum ? Op::OpFOrdLessThan : Op::OpFOrdGreaterThan, x, y);
    wins = integers_.compare(Op::OpLogicalOr, wins, isNaN(passesNaN ? x : y));

    Integer bits = integer(0);
    Id ofEquals =
        give(integers_.apply(isMinimum ? Op::OpBitwiseOr : Op::OpBitwiseAnd, bits, integer(1).id));
    Id isEqual = integers_.compare(Op::OpFOrdEqual, x, y);
    return compute(Op::OpSelect, {isEqual, ofEquals, compute(Op::OpSelect, {wins, x, y})});
  }

  Writer &writer_;
  Integers integers_;
  Operation *op_;
  ArrayRef<Id> operands_;
  Type type_;
};

bool isScalar(Type type) {
  return type.isSignlessIntOrIndex() || type.isF32() || type.isF64();
}

} // namespace

uint32_t bitsOf(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

Id registerTypeOf(Writer &writer, Type type) {
  uint32_t bits = bitsOf(type);
  if (isa<FloatType>(type))
    return writer.floatType(bits);
  if (bits == kPairBits)
    return writer.type(Op::OpTypeVector, {writer.integerType(64), 2});
  return bits == 1 ? writer.boolType() : writer.integerType(bits <= 32 ? 32 : 64);
}

Id scalarFromArgument(Writer &writer, Id argument, Type type) {
  Integers integers(writer);
  return integers.to(integers.resize({argument, 64}, bitsOf(type), false), type);
}

SmallVector<Id, 2> encodeArithmetic(Writer &writer, Operation *op, ArrayRef<Id> operands) {
  if (!isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      !llvm::all_of(op->getOperandTypes(), isScalar) ||
      !llvm::all_of(op->getResultTypes(), isScalar))
    return {};

  OpEncoder encoder(writer, op, operands);
  if (isa<arith::MulUIExtendedOp, arith::MulSIExtendedOp>(op))
    return encoder.multiplyExtended(isa<arith::MulSIExtendedOp>(op));
  if (isa<arith::AddUIExtendedOp>(op))
    return encoder.addExtended();
  if (Id result = encoder.encode())
    return {result};
  return {};
}

} // namespace tegula::spirv
