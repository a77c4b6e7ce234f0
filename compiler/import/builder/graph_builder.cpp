#include "compiler/import/builder/graph_builder.h"

#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/ops.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/Support/SaveAndRestore.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include <utility>

using namespace mlir;

namespace tegula::building {
namespace {

std::string fillIn(std::string message, ArrayRef<Size> values) {
  for (auto [number, value] : llvm::enumerate(values)) {
    std::string field = "{" + std::to_string(number) + "}";
    std::string text = value.isConstant() ? std::to_string(value.constant()) : "?";
    for (size_t at = message.find(field); at != std::string::npos; at = message.find(field, at))
      message.replace(at, field.size(), text);
  }
  return message;
}

} // namespace

bool GraphBuilder::require(bool condition, const Twine &message) {
  if (!condition && !hasFailed_) {
    InFlightDiagnostic error = badInput(getLoc());
    error << subject_ << ": " << message.str();
    if (avoided_ && avoided_->message != message.str())
      error << "; before that, a branch or loop was found unable to run: " << avoided_->subject
            << ": " << avoided_->message;
    hasFailed_ = true;
  }
  return !hasFailed_;
}

void GraphBuilder::check(Scalar condition, const Twine &message, ArrayRef<Size> values) {
  std::optional<bool> truth = condition.truth();
  if (truth == true)
    return;
  if (truth == false) {
    if (attempt_ && !std::exchange(hasFailed_, true))
      *attempt_ = {getLoc(), subject_, fillIn(message.str(), values)};
    require(false, fillIn(message.str(), values));
    return;
  }
  auto operands = llvm::map_to_vector(values, [&](Size value) { return valueOf(value); });
  tg::CheckOp::create(*this, condition.value, getStringAttr(subject_ + ": " + message), operands);
}

std::optional<FailedCheck> GraphBuilder::attempt(function_ref<void()> build) {
  std::optional<FailedCheck> failure;
  llvm::SaveAndRestore innermost(attempt_, &failure);
  build();
  if (failure)
    hasFailed_ = false;
  return failure;
}

void GraphBuilder::checkAvoided(Scalar isAvoided, const FailedCheck &failure) {
  Location location = getLoc();
  llvm::SaveAndRestore subject(subject_, failure.subject);
  setLoc(failure.location);
  check(isAvoided, failure.message);
  avoided_ = failure;
  setLoc(location);
}

void GraphBuilder::checkAtLeast(Size size, int64_t lowest, const Twine &what) {
  if (!size.isConstant() || size.constant() < lowest)
    check(lessOrEqual(lowest, size), what + " must be at least " + Twine(lowest) + ", got {0}",
          {size});
}

Size GraphBuilder::unify(Size left, Size right, const Twine &what) {
  left = resolve(left);
  right = resolve(right);
  if (left.isSameAs(right))
    return left;
  check(equal(left, right), what + " must agree, got {0} and {1}", {left, right});
  assumeEqual(left, right);
  return resolve(left);
}

Shape GraphBuilder::unify(ArrayRef<Size> left, ArrayRef<Size> right, const Twine &what) {
  Shape shape(left);
  if (!require(left.size() == right.size(), "the ranks of " + what + " must agree, got " +
                                                Twine(left.size()) + " and " + Twine(right.size())))
    return shape;
  for (auto [dimension, size] : llvm::enumerate(shape))
    size = unify(size, right[dimension], "dimension " + Twine(dimension) + " of " + what);
  return shape;
}

void GraphBuilder::assumeEqual(Size left, Size right) {
  left = resolve(left);
  right = resolve(right);
  if (right.precedes(left))
    std::swap(left, right);
  if (!right.isConstant() && !right.isSameAs(left))
    equals_.insert(right.value(), left);
}

Size GraphBuilder::resolve(Size index) {
  while (!index.isConstant() && equals_.count(index.value()) != 0)
    index = equals_.lookup(index.value());
  return index;
}

Scalar GraphBuilder::constant(Type element, double number) {
  if (hasKind(element, kComplex))
    return makeComplex(constant(partType(element), number), constant(partType(element), 0));
  if (hasKind(element, kFloat))
    return scalar(arith::ConstantOp::create(*this, getFloatAttr(element, number)));
  return integer(element, APInt(64, static_cast<int64_t>(number), /*isSigned=*/true));
}

Scalar GraphBuilder::integer(Type element, const APInt &pattern) {
  IntegerAttr number = getIntegerAttr(storageType(element), pattern.sextOrTrunc(bitWidth(element)));
  return {this, arith::ConstantOp::create(*this, number), element};
}

Value GraphBuilder::valueOf(Size index) {
  if (!index.isConstant())
    return index.value();
  IntegerAttr number = getIndexAttr(index.constant());
  auto make = [&] { return Size(*this, arith::ConstantOp::create(*this, number)); };
  return once({number.getAsOpaquePointer(), nullptr, nullptr}, make).value();
}

Scalar GraphBuilder::equal(Size left, Size right) {
  if (left.isSameAs(right) || (left.isConstant() && right.isConstant()))
    return boolean(left.isSameAs(right));
  return building::equal(scalar(left), scalar(right));
}

Scalar GraphBuilder::less(Size left, Size right) {
  if (left.isSameAs(right) || (left.isConstant() && right.isConstant()))
    return boolean(left.constant() < right.constant());
  return scalar(left) < scalar(right);
}

Scalar GraphBuilder::lessOrEqual(Size left, Size right) {
  if (left.is(0) && right.isTensorSize())
    return boolean(true);
  if (left.isSameAs(right) || (left.isConstant() && right.isConstant()))
    return boolean(left.constant() <= right.constant());
  return scalar(left) <= scalar(right);
}

Scalar GraphBuilder::isWithin(Size position, Size size) {
  if (position.isConstant() && size.isConstant())
    return boolean(position.constant() >= 0 && position.constant() < size.constant());
  Value first = valueOf(position);
  return scalar(arith::CmpIOp::create(*this, arith::CmpIPredicate::ult, first, valueOf(size)));
}

Scalars GraphBuilder::branch(Scalar condition, function_ref<Scalars()> ifTrue,
                             function_ref<Scalars()> ifFalse) {
  if (std::optional<bool> truth = condition.truth())
    return *truth ? ifTrue() : ifFalse();

  OperationState state(getLoc(), scf::IfOp::getOperationName(), condition.value, {});
  Scalars results;
  for (function_ref<Scalars()> side : {ifTrue, ifFalse}) {
    inBlock(state.addRegion()->emplaceBlock(), [&] {
      results = side();
      scf::YieldOp::create(*this, valuesOf(results));
    });
  }
  for (Scalar result : results)
    state.addTypes(result.value.getType());

  Operation *op = OpBuilder::create(state);
  for (auto [result, value] : llvm::zip(results, op->getResults()))
    result.value = value;
  return results;
}

void GraphBuilder::inBlock(Block &block, function_ref<void()> fill) {
  InsertionGuard guard(*this);
  llvm::ScopedHashTableScope<Key, Size> madeHere(made_);
  llvm::ScopedHashTableScope<Value, Size> equalHere(equals_);
  Location location = getLoc();
  StringRef subject = subject_;

  setInsertionPointToEnd(&block);
  fill();

  setLoc(location);
  subject_ = subject;
}

void GraphBuilder::adopt(Block &block) {
  getInsertionBlock()->getOperations().splice(getInsertionPoint(), block.getOperations());
}

Size GraphBuilder::once(const Key &key, function_ref<Size()> make) {
  if (made_.count(key) == 0)
    made_.insert(key, make());
  return made_.lookup(key);
}

void removeUnusedOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        removeUnusedOps(inner);
  }
}

std::string spell(Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text;
}

LogicalResult reportUnsupported(Operation *root,
                                function_ref<std::string(Operation *)> unsupportedName) {
  llvm::MapVector<StringAttr, SmallVector<Operation *, 1>> unsupported;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (std::string name = unsupportedName(op); !name.empty())
      unsupported[StringAttr::get(op->getContext(), name)].push_back(op);
  });

  for (auto &[name, uses] : unsupported) {
    InFlightDiagnostic error = badInput(uses.front()->getLoc());
    error << "unsupported " << name.getValue();
    if (uses.size() > 1)
      error << " (here and in " << uses.size() - 1
            << (uses.size() > 2 ? " more places)" : " more place)");
  }
  return success(unsupported.empty());
}

} // namespace tegula::building
