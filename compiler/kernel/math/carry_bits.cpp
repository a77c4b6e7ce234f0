#include "compiler/kernel/math/narrow_floats.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::formula {
namespace {

Type bitsType(Type narrow) {
  Type bits =
      IntegerType::get(narrow.getContext(), getElementTypeOrSelf(narrow).getIntOrFloatBitWidth());
  auto vector = dyn_cast<VectorType>(narrow);
  return vector ? vector.clone(bits) : bits;
}

/// Whether the op does the same to integers as to floats.
bool onlyMoves(Operation *op) {
  return isa_and_present<scf::SCFDialect>(op->getDialect()) ||
         isa<arith::SelectOp, arith::BitcastOp, vector::BitCastOp, vector::BroadcastOp,
             vector::DeinterleaveOp, vector::ExtractOp, vector::ExtractStridedSliceOp,
             vector::FromElementsOp, vector::InsertOp, vector::InsertStridedSliceOp,
             vector::InterleaveOp, vector::ShuffleOp, vector::ToElementsOp>(op);
}

SmallVector<Value> narrowValuesOf(Operation *op) {
  SmallVector<Value> values(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(values, region.getArguments());
  llvm::erase_if(values, [](Value value) { return !isNarrowFloat(value.getType()); });
  return values;
}

/// Puts bitcasts between an op that needs real floats and the ops around it.
void isolate(Operation *op) {
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands())
    if (Type type = operand.get().getType(); isNarrowFloat(type))
      operand.set(arith::BitcastOp::create(builder, op->getLoc(), type, operand.get()));

  for (Value value : narrowValuesOf(op)) {
    builder.setInsertionPointAfterValue(value);
    auto bits = arith::BitcastOp::create(builder, op->getLoc(), bitsType(value.getType()), value);
    value.replaceAllUsesExcept(bits, bits);
  }
}

void retypeConstant(arith::ConstantOp constant) {
  Type type = bitsType(constant.getType());
  if (auto elements = dyn_cast<DenseElementsAttr>(constant.getValue()))
    constant.setValueAttr(elements.bitcast(getElementTypeOrSelf(type)));
  else
    constant.setValueAttr(
        IntegerAttr::get(type, cast<FloatAttr>(constant.getValue()).getValue().bitcastToAPInt()));
  constant.getResult().setType(type);
}

} // namespace

void carryNarrowFloatsAsBits(func::FuncOp kernel) {
  SmallVector<Operation *> ops;
  kernel->walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });

  // Users come first, so that each still sees the float types of its operands.
  for (Operation *op : llvm::reverse(ops))
    if (!onlyMoves(op) && !isa<arith::ConstantOp>(op))
      isolate(op);

  for (Operation *op : ops) {
    auto constant = dyn_cast<arith::ConstantOp>(op);
    if (constant && isNarrowFloat(constant.getType()))
      retypeConstant(constant);
    if (onlyMoves(op))
      for (Value value : narrowValuesOf(op))
        value.setType(bitsType(value.getType()));
  }

  kernel.walk([](arith::BitcastOp bitcast) {
    if (bitcast.getType() != bitcast.getIn().getType())
      return;
    bitcast.replaceAllUsesWith(bitcast.getIn());
    bitcast.erase();
  });
}

} // namespace tegula::formula
