#include "compiler/graph/parallel/samples.h"

#include <llvm/ADT/APSInt.h>
#include <llvm/ADT/StringSwitch.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/Matchers.h>

#include <cmath>

using namespace mlir;

namespace tegula::parallel {
namespace {

using Number = std::complex<double>;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

unsigned widthOf(Type type) {
  return type.isIndex() ? IndexType::kInternalStorageBitWidth : type.getIntOrFloatBitWidth();
}

Sample zeroOf(Type type) {
  return {type, APInt(type.isIntOrIndex() ? widthOf(type) : 1, 0), 0};
}

double toDouble(APFloat number) {
  bool isInexact = false;
  number.convert(APFloat::IEEEdouble(), APFloat::rmNearestTiesToEven, &isInexact);
  return number.convertToDouble();
}

APInt bitsOf(const Sample &sample) {
  auto type = dyn_cast<FloatType>(sample.type);
  if (!type)
    return sample.bits;
  APFloat number(std::isnan(sample.number.real()) ? kNan : sample.number.real());
  bool isInexact = false;
  number.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven, &isInexact);
  return number.bitcastToAPInt();
}

std::optional<Number> computeReal(StringRef name, double x, double y, double z) {
  bool isUnordered = std::isunordered(x, y);
  return llvm::StringSwitch<std::optional<Number>>(name)
      .Cases({"extf", "truncf"}, x)
      .Case("negf", -x)
      .Case("addf", x + y)
      .Case("subf", x - y)
      .Case("mulf", x * y)
      .Case("divf", x / y)
      .Case("remf", std::fmod(x, y))
      .Case("fma", x * y + z)
      .Case("maximumf", isUnordered ? kNan : std::max(x, y))
      .Case("minimumf", isUnordered ? kNan : std::min(x, y))
      .Case("maxnumf", std::fmax(x, y))
      .Case("minnumf", std::fmin(x, y))
      .Case("absf", std::abs(x))
      .Case("copysign", std::copysign(x, y))
      .Case("floor", std::floor(x))
      .Case("ceil", std::ceil(x))
      .Case("sqrt", std::sqrt(x))
      .Case("rsqrt", 1 / std::sqrt(x))
      .Case("exp", std::exp(x))
      .Case("exp2", std::exp2(x))
      .Case("expm1", std::expm1(x))
      .Case("log", std::log(x))
      .Case("log2", std::log2(x))
      .Case("log1p", std::log1p(x))
      .Case("powf", std::pow(x, y))
      .Case("tanh", std::tanh(x))
      .Default(std::nullopt);
}

std::optional<Number> computeComplex(StringRef name, Number x, Number y) {
  return llvm::StringSwitch<std::optional<Number>>(name)
      .Case("create", Number(x.real(), y.real()))
      .Case("re", x.real())
      .Case("im", x.imag())
      .Case("neg", -x)
      .Case("conj", std::conj(x))
      .Case("add", x + y)
      .Case("sub", x - y)
      .Case("mul", x * y)
      .Case("div", x / y)
      .Case("abs", std::abs(x))
      .Case("exp", std::exp(x))
      .Default(std::nullopt);
}

/// By the op's own folder, on a copy, which folding may change.
std::optional<Sample> computeInteger(Operation *op, ArrayRef<Sample> operands) {
  SmallVector<Attribute> constants =
      llvm::map_to_vector(operands, [](const Sample &each) -> Attribute {
        return IntegerAttr::get(each.type, each.bits);
      });
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<OpFoldResult> folded;
  if (failed(copy->fold(constants, folded)) || folded.size() != 1)
    return std::nullopt;
  if (auto integer = dyn_cast_if_present<IntegerAttr>(dyn_cast<Attribute>(folded.front())))
    return sampleOf(integer, integer.getType());
  for (auto [operand, sample] : llvm::zip_equal(op->getOperands(), operands))
    if (folded.front() == OpFoldResult(operand))
      return sample;
  return std::nullopt;
}

std::optional<Sample> compute(Operation *op, ArrayRef<Sample> operands) {
  Sample result = zeroOf(op->getResult(0).getType());
  auto numberAt = [&](size_t at) { return at < operands.size() ? operands[at].number : 0; };
  auto truth = [&](bool holds) { return Sample{result.type, APInt(1, holds ? 1 : 0), 0}; };
  if (Attribute constant; matchPattern(op, m_Constant(&constant)))
    return sampleOf(constant, result.type);
  if (isa<arith::SelectOp>(op))
    return operands[operands[0].bits.isOne() ? 1 : 2];
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return truth(arith::applyCmpPredicate(compare.getPredicate(), APFloat(numberAt(0).real()),
                                          APFloat(numberAt(1).real())));
  if (isa<complex::EqualOp, complex::NotEqualOp>(op))
    return truth((numberAt(0) == numberAt(1)) == isa<complex::EqualOp>(op));
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return Sample{result.type, APInt(), operands[0].bits.roundToDouble(isa<arith::SIToFPOp>(op))};
  if (isa<arith::BitcastOp>(op)) {
    result.bits = bitsOf(operands[0]);
    if (auto type = dyn_cast<FloatType>(result.type))
      result.number = toDouble(APFloat(type.getFloatSemantics(), result.bits));
    return result;
  }

  if (result.type.isIntOrIndex()) {
    bool takesIntegers =
        llvm::all_of(operands, [](const Sample &each) { return each.type.isIntOrIndex(); });
    return takesIntegers ? computeInteger(op, operands) : std::nullopt;
  }
  StringRef name = op->getName().stripDialect();
  std::optional<Number> number =
      isa<complex::ComplexDialect>(op->getDialect())
          ? computeComplex(name, numberAt(0), numberAt(1))
          : computeReal(name, numberAt(0).real(), numberAt(1).real(), numberAt(2).real());
  return number ? std::optional(Sample{result.type, APInt(), *number}) : std::nullopt;
}

} // namespace

Sample sampleOf(Attribute constant, Type type) {
  Sample sample = zeroOf(type);
  auto partOf = [](Attribute part) { return toDouble(cast<FloatAttr>(part).getValue()); };
  if (auto integer = dyn_cast<IntegerAttr>(constant))
    sample.bits = integer.getValue();
  else if (auto parts = dyn_cast<ArrayAttr>(constant))
    sample.number = {partOf(parts[0]), partOf(parts[1])};
  else
    sample.number = partOf(constant);
  return sample;
}

bool areAlike(const Sample &one, const Sample &other) {
  // Far above the rounding of doubles, and far below what a body does on purpose.
  constexpr double kTolerance = 1e-9;
  if (one.type.isIntOrIndex())
    return one.bits == other.bits;
  auto isNan = [](Number x) { return std::isunordered(x.real(), x.imag()); };
  double size = 1 + std::min(std::abs(one.number), std::abs(other.number));
  return one.number == other.number || (isNan(one.number) && isNan(other.number)) ||
         std::abs(one.number - other.number) < kTolerance * size;
}

/// No two floats cancel, since the weights that a mean divides by never do.
Sampler::Sampler(Block &body)
    : body_(body), floats_{0, 1, 2, 0.375, -0.83, 1.77, -2.59, 3.21, -7.43},
      integers_{0, 1, 2, 3, 6, -1, -2, -7, 101} {
  body.walk([&](Operation *op) {
    for (Value operand : op->getOperands()) {
      if (APInt integer; matchPattern(operand, m_ConstantInt(&integer)))
        integers_.push_back(integer.sextOrTrunc(64).getSExtValue());
      else if (APFloat number(0.0); matchPattern(operand, m_ConstantFloat(&number)))
        if (number.isFiniteNonZero())
          floats_.append({toDouble(number) * 0.61, toDouble(number) * -1.19, toDouble(number)});
    }
  });
}

Sample Sampler::draw(Type type, bool mayBeNan) {
  constexpr size_t kOddsOfNan = 6;
  Sample sample = zeroOf(type);
  auto drawFloat = [&] { return floats_[drawBelow(floats_.size())]; };
  if (type.isIntOrIndex()) {
    auto integer = static_cast<uint64_t>(integers_[drawBelow(integers_.size())]);
    sample.bits = APInt(64, integer).sextOrTrunc(widthOf(type));
  } else if (isa<ComplexType>(type)) {
    sample.number.real(drawFloat());
    sample.number.imag(drawFloat());
  } else {
    sample.number = mayBeNan && drawBelow(kOddsOfNan) == 0 ? kNan : drawFloat();
  }
  return sample;
}

Samples Sampler::run(ArrayRef<Sample> arguments) {
  for (auto [argument, sample] : llvm::zip_equal(body_.getArguments(), arguments))
    values_[argument] = sample;
  return runBlock(body_);
}

Samples Sampler::runBlock(Block &block) {
  for (Operation &op : block.without_terminator()) {
    Samples operands = lookUp(op.getOperands());
    Samples results;
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && op.getNumResults() > 0)
      results = runBlock(operands[0].bits.isOne() ? *branch.thenBlock() : *branch.elseBlock());
    else if (op.getNumResults() == 1 && op.getNumRegions() == 0 && !hasFailed_)
      if (std::optional<Sample> result = compute(&op, operands))
        results.push_back(*result);
    hasFailed_ |= results.size() != op.getNumResults();
    for (auto [result, sample] : llvm::zip(op.getResults(), results))
      values_[result] = sample;
  }
  return lookUp(block.getTerminator()->getOperands());
}

Samples Sampler::lookUp(ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) {
    if (auto found = values_.find(value); found != values_.end())
      return found->second;
    Attribute constant;
    if (!isa<ShapedType>(value.getType()) && matchPattern(value, m_Constant(&constant)))
      return sampleOf(constant, value.getType());
    hasFailed_ = true;
    return zeroOf(value.getType());
  });
}

} // namespace tegula::parallel
