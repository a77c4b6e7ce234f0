#include "compiler/import/linalg/rewriter.h"

#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/IRMapping.h>

using namespace mlir;

namespace tegula::linalg_input {
namespace {

SmallVector<Value> dynamicOnly(RankedTensorType type, ArrayRef<Term> sizes) {
  SmallVector<Value> dynamic;
  for (auto [dimension, size] : llvm::enumerate(sizes))
    if (type.isDynamicDim(dimension))
      dynamic.push_back(size.value());
  return dynamic;
}

} // namespace

Term Rewriter::index(int64_t constant) {
  return term(arith::ConstantIndexOp::create(*this, constant));
}

Term Rewriter::truth(bool constant) {
  return term(arith::ConstantOp::create(*this, getBoolAttr(constant)));
}

Term Rewriter::zero(Type element) {
  if (auto complex = dyn_cast<ComplexType>(element)) {
    Value part = zero(complex.getElementType()).value();
    return term(complex::CreateOp::create(*this, complex, part, part));
  }
  return term(arith::ConstantOp::create(*this, getZeroAttr(element)));
}

Term Rewriter::index(OpFoldResult value) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return index(*constant);
  auto integer = cast<Value>(value);
  return term(integer.getType().isIndex()
                  ? integer
                  : createOrFold<arith::IndexCastOp>(getIndexType(), integer));
}

Terms Rewriter::indices(ArrayRef<OpFoldResult> values) {
  return llvm::map_to_vector<4>(values, [&](OpFoldResult value) { return index(value); });
}

Terms Rewriter::sizes(Value tensor) {
  return indices(sizesOf(*this, tensor));
}

Terms Rewriter::elements(Value tensor) {
  Terms elements;
  for (int64_t position = 0; position < tensorType(tensor).getDimSize(0); ++position)
    elements.push_back(index(createOrFold<tensor::ExtractOp>(tensor, index(position).value())));
  return elements;
}

Term Rewriter::product(ArrayRef<Term> factors) {
  Value product = index(1).value();
  for (Term factor : factors)
    product = createOrFold<arith::MulIOp>(product, factor.value());
  return term(product);
}

Term Rewriter::isWithin(Term position, Term size) {
  return (position >= 0) & (position < size);
}

void Rewriter::check(Term condition, const Twine &message, ArrayRef<Term> values) {
  tg::CheckOp::create(*this, condition.value(),
                      (op_->getName().getStringRef() + ": " + message).str(), valuesOf(values));
}

void Rewriter::checkEqual(Term expected, Term found, const Twine &what) {
  if (!isEqualConstantIntOrValue(expected.value(), found.value()))
    check(expected == found, "expected " + what + " to be {0}, got {1}", {expected, found});
}

Value Rewriter::empty(Type type, ArrayRef<Term> sizes) {
  return tensor::EmptyOp::create(*this, type, dynamicOnly(cast<RankedTensorType>(type), sizes));
}

Value Rewriter::reshape(Value tensor, Type type, ArrayRef<Term> sizes) {
  return tg::ReshapeOp::create(*this, type, tensor,
                               dynamicOnly(cast<RankedTensorType>(type), sizes));
}

Value Rewriter::loops(ValueRange inputs, Value initial, ArrayRef<AffineMap> maps, Body body) {
  SmallVector<utils::IteratorType> kinds;
  for (unsigned loop = 0; loop < maps.back().getNumDims(); ++loop)
    kinds.push_back(maps.back().isFunctionOfDim(loop) ? utils::IteratorType::parallel
                                                      : utils::IteratorType::reduction);

  auto fill = [&](OpBuilder &inner, Location, ValueRange elements) {
    InsertionGuard guard(*this);
    setInsertionPointToEnd(inner.getInsertionBlock());
    linalg::YieldOp::create(*this, body(elements));
  };
  return linalg::GenericOp::create(*this, initial.getType(), inputs, initial, maps, kinds, fill)
      .getResult(0);
}

Value Rewriter::generate(Type type, ArrayRef<Term> sizes, Body body) {
  return loops({}, empty(type, sizes), getMultiDimIdentityMap(sizes.size()), [&](ValueRange) {
    SmallVector<Value> position;
    for (size_t loop = 0; loop < sizes.size(); ++loop)
      position.push_back(linalg::IndexOp::create(*this, loop));
    return body(position);
  });
}

Value Rewriter::single(Value scalar, int64_t rank) {
  auto type = RankedTensorType::get(SmallVector<int64_t>(rank, 1), scalar.getType());
  return generate(type, Terms(rank, index(1)), [&](ValueRange) { return scalar; });
}

Value Rewriter::branch(Term condition, function_ref<Value()> ifTrue,
                       function_ref<Value()> ifFalse) {
  auto yielding = [this](function_ref<Value()> compute) {
    return [this, compute](OpBuilder &inner, Location) {
      InsertionGuard guard(*this);
      setInsertionPointToEnd(inner.getInsertionBlock());
      scf::YieldOp::create(*this, compute());
    };
  };
  return scf::IfOp::create(*this, condition.value(), yielding(ifTrue), yielding(ifFalse))
      .getResult(0);
}

SmallVector<Value> Rewriter::evaluate(Block &block, ValueRange arguments) {
  IRMapping copies;
  copies.map(block.getArguments(), arguments);
  for (Operation &op : llvm::drop_end(block))
    clone(op, copies);
  return llvm::map_to_vector(block.back().getOperands(),
                             [&](Value yielded) { return copies.lookupOrDefault(yielded); });
}

LogicalResult Rewriter::replace(ValueRange results) {
  op_->replaceAllUsesWith(results);
  op_->erase();
  return success();
}

LogicalResult Rewriter::becomeStablehlo(StringRef name, ValueRange operands,
                                        ArrayRef<NamedAttribute> attributes) {
  OperationState state(getLoc(), name, operands, op_->getResultTypes(), attributes);
  return replace(OpBuilder::create(state)->getResults());
}

LogicalResult Rewriter::becomeLayer(StringRef name, ValueRange operands, NamedAttribute option) {
  return becomeStablehlo("stablehlo.custom_call", operands,
                         {{"call_target_name", getStringAttr(name)}, option});
}

InFlightDiagnostic Rewriter::refuse() {
  return badInput(op_->getLoc()) << op_->getName() << ": ";
}

SmallVector<Value> valuesOf(ArrayRef<Term> terms) {
  return llvm::map_to_vector(terms, [](Term term) { return term.value(); });
}

RankedTensorType tensorType(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

Type elementType(Value tensor) {
  return tensorType(tensor).getElementType();
}

LogicalResult rewriteEach(Operation *root, function_ref<bool(Operation *)> isWanted,
                          function_ref<LogicalResult(Rewriter &, Operation *)> rewrite) {
  SmallVector<Operation *> wanted;
  root->walk([&](Operation *op) {
    if (isWanted(op))
      wanted.push_back(op);
  });
  for (Operation *op : wanted) {
    Rewriter rewriter(op);
    if (failed(rewrite(rewriter, op)))
      return failure();
  }
  return success();
}

LogicalResult Rewrites::apply(Operation *root) const {
  auto isListed = [&](Operation *op) { return byName_.contains(op->getName().getStringRef()); };
  return rewriteEach(root, isListed, [&](Rewriter &rewriter, Operation *op) {
    return byName_.at(op->getName().getStringRef())(rewriter, op);
  });
}

bool isPerElement(Operation *op) {
  for (Operation *parent = op->getParentOp(); parent; parent = parent->getParentOp())
    if (isa<linalg::LinalgOp, tensor::GenerateOp, tensor::PadOp, tg::ScatterOp, tg::SortOp,
            tg::ScanOp>(parent) ||
        parent->getName().getDialectNamespace() == "tm_tensor")
      return true;
  return false;
}

} // namespace tegula::linalg_input
