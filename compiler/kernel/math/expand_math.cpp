#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/multiply_add.h"
#include "compiler/kernel/math/functions.h"
#include "compiler/kernel/math/math.h"
#include "compiler/kernel/math/narrow_floats.h"

#include <llvm/ADT/StringMap.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

using formula::isNarrowFloat;
using formula::Term;
using formula::Terms;

/// On an op whose function its kernel uses too often to write it out each time.
constexpr StringLiteral kFrequentAttr = "tg.frequent";

/// The results of an op, given its operands.
using Expansion = Terms (*)(const Terms &);

template <Term (*function)(Term)>
Terms unary(const Terms &x) {
  return {function(x[0])};
}

template <Term (*function)(Term, Term)>
Terms binary(const Terms &x) {
  return {function(x[0], x[1])};
}

/// The operand that is a constant other than NaN and -0, as that of a ReLU or a clamp is.
std::optional<size_t> plainBoundOf(const Terms &x) {
  for (size_t number : {1, 0})
    if (APFloat bound(0.0); matchPattern(x[number].value(), m_ConstantFloat(&bound)) &&
                            !bound.isNaN() && !bound.isNegZero())
      return number;
  return std::nullopt;
}

/// x86's own instructions give their second operand for a NaN and for two zeros. Between them, the
/// two orders of the operands have all the bits of the right answer. LLVM takes twice as long.
Terms minimumOnX86(const Terms &x) {
  if (std::optional<size_t> bound = plainBoundOf(x))
    return {atMost(x[1 - *bound], x[*bound])};
  return {fromBits(toBits(atMost(x[0], x[1])) | toBits(atMost(x[1], x[0])))};
}

Terms maximumOnX86(const Terms &x) {
  if (std::optional<size_t> bound = plainBoundOf(x)) {
    // Adding +0 turns -0 into +0, and changes nothing else.
    bool isZero = matchPattern(x[*bound].value(), m_PosZeroFloat());
    return {atLeast(isZero ? x[1 - *bound] + 0.0 : x[1 - *bound], x[*bound])};
  }
  Term one = toBits(atLeast(x[0], x[1]));
  Term other = toBits(atLeast(x[1], x[0]));
  return {fromBits((one | other) ^ ((one ^ other) & toBits(constantLike(x[0], -0.0))))};
}

/// The same instructions as LLVM's, but for numbers that came from f16 it would call a library.
template <Term (*bound)(Term, formula::Operand)>
Terms ignoringNaN(const Terms &x) {
  return {select(isNaN(x[0]), x[1], bound(x[0], x[1]))};
}

Terms clampPassingNaN(const Terms &x) {
  return {x[0].apply<arith::MaximumFOp>(x[1]).apply<arith::MinimumFOp>(x[2])};
}

/// The functions that take a dozen instructions or more.
Expansion longExpansionOf(Operation *op) {
  static const llvm::StringMap<Expansion> kExpansions = {
      {"arith.remf", binary<formula::fmod>},
      {"math.acos", unary<formula::acos>},
      {"math.acosh", unary<formula::acosh>},
      {"math.asin", unary<formula::asin>},
      {"math.asinh", unary<formula::asinh>},
      {"math.atan", unary<formula::atan>},
      {"math.atan2", binary<formula::atan2>},
      {"math.atanh", unary<formula::atanh>},
      {"math.cbrt", unary<formula::cbrt>},
      {"math.cos", unary<formula::cos>},
      {"math.cosh", unary<formula::cosh>},
      {"math.erf", unary<formula::erf>},
      {"math.erfc", unary<formula::erfc>},
      {"math.exp", unary<formula::exp>},
      {"math.exp2", unary<formula::exp2>},
      {"math.expm1", unary<formula::expm1>},
      {"math.fpowi", binary<formula::floatToIntegerPower>},
      {"math.ipowi", binary<formula::integerPower>},
      {"math.log", unary<formula::log>},
      {"math.log10", unary<formula::log10>},
      {"math.log1p", unary<formula::log1p>},
      {"math.log2", unary<formula::log2>},
      {"math.powf", binary<formula::pow>},
      {"math.sin", unary<formula::sin>},
      {"math.sincos", [](const Terms &x) { return Terms{sin(x[0]), cos(x[0])}; }},
      {"math.sinh", unary<formula::sinh>},
      {"math.tan", unary<formula::tan>},
      {"math.tanh", unary<formula::tanh>},
  };
  return kExpansions.lookup(op->getName().getStringRef());
}

Expansion expansionOf(Operation *op, const Machine &machine) {
  if (isa<arith::MinimumFOp, arith::MaximumFOp>(op) && machine.has("sse4.1"))
    return isa<arith::MinimumFOp>(op) ? minimumOnX86 : maximumOnX86;
  if (isa<math::TanhOp>(op) && machine.device == Device::Cuda &&
      !op->getResult(0).getType().isF64())
    return unary<formula::tanhByReciprocal>;
  if (op->hasAttr(kMayFlushAttr))
    return unary<formula::expOrZeroIfDenormal>;
  if (isa<arith::MinNumFOp, arith::MaxNumFOp>(op) && machine.has("sse4.1"))
    return isa<arith::MinNumFOp>(op) ? ignoringNaN<formula::atMost> : ignoringNaN<formula::atLeast>;
  if (op->hasAttr(kRoundsOnceAttr) && (!machine.hasFusedMultiplyAdd || machine.isInterpreted))
    return [](const Terms &x) { return Terms{unroundedMultiplyAdd(x[0], x[1], x[2])}; };
  static const llvm::StringMap<Expansion> kExpansions = {
      {"math.clampf", clampPassingNaN},
      {"math.fma", [](const Terms &x) { return Terms{multiplyAdd(x[0], x[1], x[2])}; }},
      {"math.isfinite", unary<formula::isFinite>},
      {"math.isinf", unary<formula::isInfinite>},
      {"math.isnan", unary<formula::isNaN>},
      {"math.round", unary<formula::roundHalfAway>},
      {"math.rsqrt", unary<formula::rsqrt>},
      {"vector.fma", [](const Terms &x) { return Terms{multiplyAdd(x[0], x[1], x[2])}; }},
  };
  Expansion expansion = kExpansions.lookup(op->getName().getStringRef());
  return expansion ? expansion : longExpansionOf(op);
}

/// Whether `op` reads floats as numbers, as opposed to moving their bits.
bool computes(Operation *op) {
  if (isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op))
    return false;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
         isa<vector::FMAOp, vector::ReductionOp>(op);
}

bool hasType(Operation *op, function_ref<bool(Type)> matches) {
  return llvm::any_of(op->getOperandTypes(), matches) ||
         llvm::any_of(op->getResultTypes(), matches);
}

LogicalResult checkSupported(Operation *op) {
  auto isTooWide = [](Type type) {
    auto element = dyn_cast<FloatType>(getElementTypeOrSelf(type));
    return element && element.getWidth() > 64;
  };
  if (hasType(op, isTooWide))
    return op->emitError("floats of more than 64 bits are not supported");
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return op->emitOpError("is not supported");

  auto truncation = dyn_cast<arith::TruncFOp>(op);
  if (truncation && truncation.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
                        arith::RoundingMode::to_nearest_even)
    return op->emitError("only rounding to the nearest even number is supported");
  return success();
}

/// The results of `op`, given operands that are at least f32 where they are floats.
Terms compute(formula::Builder &builder, Operation *op, const Terms &operands,
              const Machine &machine) {
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return operands;

  // What is normal depends on the type that the number had.
  if (isa<math::IsNormalOp>(op)) {
    Term original(builder, op->getOperand(0));
    double smallest = APFloat::getSmallestNormalized(original.semantics()).convertToDouble();
    return {isFinite(operands[0]) & (abs(operands[0]) >= smallest)};
  }

  if (op->hasAttr(kFrequentAttr))
    return callRoutine(op->getName().getStringRef(), formula::Frequency::Usual, operands,
                       longExpansionOf(op));
  if (Expansion expansion = expansionOf(op, machine))
    return expansion(operands);

  Operation *clone = builder.clone(*op);
  for (auto [index, operand] : llvm::enumerate(operands))
    clone->setOperand(index, operand.value());

  Term result(builder, clone->getResult(0));
  if (isNarrowFloat(result.type()))
    result.value().setType(result.typeWith(builder.getF32Type()));
  return {result};
}

/// The rounding of a factor that `--allow-bf16` has asked for, in one instruction. Like the one
/// that multiplies, that takes denormals as zeros. Null for any other op.
Value roundFactor(formula::Builder &builder, Operation *op, const Machine &machine) {
  constexpr int64_t kLanes = 16;
  auto rounding = dyn_cast<arith::TruncFOp>(op);
  auto type = rounding ? dyn_cast<VectorType>(rounding.getType()) : nullptr;
  if (!type || !machine.precision.allowsBf16 || !machine.has("avx512bf16") ||
      rounding.getFastmath() != arith::FastMathFlags::contract || !type.getElementType().isBF16() ||
      !getElementTypeOrSelf(rounding.getIn()).isF32())
    return nullptr;

  Value wide = rounding.getIn();
  auto from = [&](int64_t first) -> Value {
    return vector::ShuffleOp::create(builder, wide, wide,
                                     llvm::to_vector(llvm::seq(first, first + kLanes)));
  };
  if (type.getNumElements() == kLanes)
    return tg::IntrinsicOp::create(builder, type, "llvm.x86.avx512bf16.cvtneps2bf16.512",
                                   "avx512bf16", wide);
  if (type.getNumElements() == 2 * kLanes)
    return tg::IntrinsicOp::create(builder, type, "llvm.x86.avx512bf16.cvtne2ps2bf16.512",
                                   "avx512bf16", ValueRange{from(kLanes), from(0)});
  return nullptr;
}

/// Replaces one op, which may be on narrow floats, may lack an instruction, or both. `unrounded`
/// has the f32 that each f16 was made from, where a GPU does better to start from that.
void expand(Operation *op, const Machine &machine, DenseMap<Value, Value> &unrounded) {
  bool mayCall = !machine.isGpu() && !machine.isInterpreted;
  formula::Builder builder(op->getLoc(), OpBuilder(op), machine.hasFusedMultiplyAdd,
                           mayCall ? op->getParentOfType<ModuleOp>().getBody() : nullptr);
  if (Value rounded = roundFactor(builder, op, machine)) {
    op->getResult(0).replaceAllUsesWith(rounded);
    op->erase();
    return;
  }

  Terms operands;
  for (Value operand : op->getOperands()) {
    Term x(builder, operand);
    if (Value wide = unrounded.lookup(operand))
      x = roundAsHalf(x.with(wide));
    operands.push_back(isNarrowFloat(x.type()) ? widenToF32(x, machine) : x);
  }

  for (auto [result, x] :
       llvm::zip_equal(op->getResults(), compute(builder, op, operands, machine))) {
    Type element = getElementTypeOrSelf(result);
    Term converted = isNarrowFloat(element) ? roundToNarrow(x, cast<FloatType>(element), machine)
                                            : convert(x, element);
    if (machine.isGpu() && !machine.hasHalfConversion && element.isF16() && x.type().isF32())
      unrounded[converted.value()] = x.value();
    result.replaceAllUsesWith(converted.value());
  }
  op->erase();
}

} // namespace

void markFrequentFunctions(func::FuncOp kernel) {
  // A guess that keeps recurrent cells and rotary embeddings free of calls, which cost spills.
  constexpr size_t kMostWrittenOut = 8;

  DenseMap<OperationName, SmallVector<Operation *>> uses;
  kernel.walk([&](Operation *op) {
    if (longExpansionOf(op))
      uses[op->getName()].push_back(op);
  });
  for (const auto &[name, ops] : uses)
    if (ops.size() > kMostWrittenOut)
      for (Operation *op : ops)
        op->setDiscardableAttr(kFrequentAttr, UnitAttr::get(op->getContext()));
}

LogicalResult expandMath(func::FuncOp kernel, const Machine &machine) {
  SmallVector<Operation *> ops;
  kernel.walk([&](Operation *op) {
    if (computes(op))
      ops.push_back(op);
  });

  DenseMap<Value, Value> unrounded;
  for (Operation *op : ops) {
    if (failed(checkSupported(op)))
      return failure();
    if (hasType(op, isNarrowFloat) || expansionOf(op, machine) || isa<math::IsNormalOp>(op))
      expand(op, machine, unrounded);
  }

  formula::carryNarrowFloatsAsBits(kernel);
  return success();
}

} // namespace tegula
