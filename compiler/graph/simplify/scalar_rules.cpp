#include "compiler/graph/simplify/rules.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula {
namespace {

/// How many ops of one size's expression are rewritten. It bounds the work on a shared expression.
constexpr int kMostOpsInSize = 32;

/// Upstream folds complex arithmetic by identities that rounding breaks, and its constants of the
/// smallest floats overflow otherwise than ours.
bool hasExactFolder(Operation *op) {
  if (isa<complex::CreateOp, complex::ReOp, complex::ImOp>(op))
    return true;

  auto isOrdinary = [](Type type) {
    return type.isIntOrIndex() || (isa<FloatType>(type) && type.getIntOrFloatBitWidth() >= 16);
  };
  return isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
         !isa<arith::ConstantOp>(op) && llvm::all_of(op->getOperandTypes(), isOrdinary) &&
         llvm::all_of(op->getResultTypes(), isOrdinary);
}

bool fold(Operation *op, Sweep &sweep) {
  SmallVector<OpFoldResult, 2> folded;
  if (failed(op->fold(folded)))
    return false;
  if (folded.empty())
    return true;

  auto isUsable = [](OpFoldResult result) {
    return isa<Value>(result) || isa<IntegerAttr, FloatAttr>(cast<Attribute>(result));
  };
  if (!llvm::all_of(folded, isUsable))
    return false;

  SmallVector<Value, 2> values;
  for (OpFoldResult result : folded) {
    auto constant = dyn_cast<Attribute>(result);
    values.push_back(constant
                         ? arith::ConstantOp::create(sweep, op->getLoc(), cast<TypedAttr>(constant))
                         : cast<Value>(result));
  }
  return sweep.replace(op, values);
}

bool isUsedAsSize(Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    auto slice = dyn_cast<tensor::ExtractSliceOp>(user);
    return isa<tensor::EmptyOp, tg::ReshapeOp>(user) ||
           (slice && llvm::is_contained(slice.getSizes(), value));
  });
}

bool isWideInteger(Type type) {
  return type.isIndex() || type.isInteger(32) || type.isInteger(64);
}

/// Whether `op` gives, as long as nothing overflows, what it would on indices.
bool commutesWithWidening(Operation *op) {
  return isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::IndexCastOp,
                         arith::ExtSIOp, arith::TruncIOp>(op) &&
         isWideInteger(op->getOperand(0).getType()) && isWideInteger(op->getResult(0).getType());
}

Value widen(Value size, int &budget, Sweep &sweep) {
  if (size.getType().isIndex())
    return size;

  Operation *op = size.getDefiningOp();
  if (!commutesWithWidening(op) || budget-- <= 0)
    return arith::IndexCastOp::create(sweep, size.getLoc(), sweep.getIndexType(), size);

  SmallVector<Value, 2> operands;
  for (Value operand : op->getOperands())
    operands.push_back(widen(operand, budget, sweep));
  if (operands.size() == 1)
    return operands.front();
  return sweep.create(op->getLoc(), op->getName().getIdentifier(), operands, sweep.getIndexType())
      ->getResult(0);
}

/// Exporters compute sizes in i32, and mean that arithmetic never to wrap. Done on indices it shows
/// which sizes are the same and which are products, and it goes on being right past 2^31.
bool widenSize(arith::IndexCastOp cast, Sweep &sweep) {
  Operation *source = cast.getIn().getDefiningOp();
  if (!cast.getType().isIndex() || !commutesWithWidening(source))
    return false;

  Value original = source->getOperand(0);
  bool isRoundTrip = isa<arith::IndexCastOp>(source) && (cast.getIn().getType().isInteger(64) ||
                                                         original.getDefiningOp<tensor::DimOp>());
  if (!isRoundTrip && !isUsedAsSize(cast))
    return false;

  int budget = kMostOpsInSize;
  return sweep.replace(cast, widen(cast.getIn(), budget, sweep));
}

std::string messageOf(tg::CheckOp check) {
  std::string message = check.getMessage().str();
  for (auto [number, value] : llvm::enumerate(check.getValues())) {
    std::string field = "{" + std::to_string(number) + "}";
    std::optional<int64_t> constant = getConstantIntValue(value);
    for (size_t at = message.find(field); at != std::string::npos; at = message.find(field, at))
      message.replace(at, field.size(), constant ? std::to_string(*constant) : "?");
  }
  return message;
}

} // namespace

bool copyHostConstants(Operation *op, Sweep &sweep) {
  bool hasChanged = false;
  for (OpOperand &operand : op->getOpOperands()) {
    auto constant = operand.get().getDefiningOp<arith::ConstantOp>();
    if (constant && !isa<ShapedType>(constant.getType()) &&
        !sweep.enclosingTensorOp()->isAncestor(constant)) {
      operand.set(sweep.clone(*constant)->getResult(0));
      hasChanged = true;
    }
  }
  return hasChanged;
}

bool simplifyScalar(Operation *op, Sweep &sweep) {
  if (!hasExactFolder(op))
    return false;
  if (fold(op, sweep))
    return true;
  auto cast = dyn_cast<arith::IndexCastOp>(op);
  return cast && widenSize(cast, sweep);
}

bool simplify(linalg::IndexOp op, Sweep &sweep) {
  auto generic = op->getParentOfType<linalg::GenericOp>();
  if (!generic || generic.getStaticLoopRanges()[op.getDim()] != 1)
    return false;
  return sweep.replace(op, arith::ConstantIndexOp::create(sweep, op.getLoc(), 0).getResult());
}

bool simplify(tg::CheckOp op, Sweep &sweep) {
  if (matchPattern(op.getCondition(), m_One()))
    return sweep.replace(op, {});

  if (matchPattern(op.getCondition(), m_Zero())) {
    // What follows relies on the check, and need not even be well typed once its sizes are known.
    sweep.skipRestOfBlock();
    if (isa<func::FuncOp>(op->getParentOp())) {
      badInput(op.getLoc()) << messageOf(op);
      sweep.fail();
    }
    return false;
  }

  auto comparison = op.getCondition().getDefiningOp<arith::CmpIOp>();
  if (comparison && comparison.getPredicate() == arith::CmpIPredicate::eq &&
      comparison.getLhs().getType().isIndex())
    sweep.assumeEqual(comparison.getLhs(), comparison.getRhs());
  return false;
}

} // namespace tegula
