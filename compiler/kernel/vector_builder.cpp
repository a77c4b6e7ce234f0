// Scopes, values and indices. Loops are in vector_loops.cpp, and accesses in vector_memory.cpp.
#include "compiler/kernel/vector_builder.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula {

VectorBuilder::Scope::Scope(VectorBuilder &builder, Value mask)
    : builder_(builder), outerScope_(builder.scope_), outerMask_(builder.mask_) {
  builder.scope_ = builder.isOpen_.size();
  builder.isOpen_.push_back(true);
  if (mask)
    builder.mask_ = outerMask_ ? arith::AndIOp::create(builder, outerMask_, mask) : mask;
}

VectorBuilder::Scope::~Scope() {
  builder_.isOpen_[builder_.scope_] = false;
  builder_.scope_ = outerScope_;
  builder_.mask_ = outerMask_;
}

VectorBuilder::Widened::Widened(VectorBuilder &builder, int64_t lanes, int64_t copies)
    : Scope(builder), widened_(builder), outerWidth_(builder.width_) {
  builder.width_ = lanes * copies;
  auto owners =
      llvm::map_to_vector(llvm::seq(builder.width_), [&](int64_t lane) { return lane / copies; });
  if (builder.mask_)
    builder.mask_ = vector::ShuffleOp::create(builder, builder.mask_, builder.mask_, owners);
}

VectorBuilder::VectorBuilder(Location location, IndexSpace &space, const IRMapping &variables)
    : ImplicitLocOpBuilder(location, location.getContext()), space_(space), variables_(variables) {}

VectorType VectorBuilder::vectorOf(Type scalar) const {
  return VectorType::get({width_}, scalar);
}

Value VectorBuilder::zero(Type type) {
  return arith::ConstantOp::create(*this, getZeroAttr(type));
}

Value VectorBuilder::spread(Value value) {
  if (isVarying(value) || width_ == 1)
    return value;
  return createOrFold<vector::BroadcastOp>(vectorOf(value.getType()), value);
}

Values VectorBuilder::apply(Operation *op, ValueRange operands) {
  bool varies = llvm::any_of(operands, isVarying);
  Values inputs(operands);
  if (varies)
    for (Value &input : inputs)
      input = spread(input);

  Operation *copy = op->cloneWithoutRegions();
  copy->setOperands(inputs);
  for (Value result : copy->getResults()) {
    Type scalar = registerType(result.getType());
    result.setType(varies ? vectorOf(scalar) : scalar);
  }
  return insert(copy)->getResults();
}

/// Of two rows that are `block` apart, swaps the off-diagonal blocks of each square of twice that
/// side.
std::pair<Value, Value> VectorBuilder::swapBlocks(Value first, Value second, int64_t block) {
  SmallVector<int64_t> upper;
  SmallVector<int64_t> lower;
  for (int64_t lane = 0; lane < width_; ++lane) {
    upper.push_back(lane & block ? width_ + lane - block : lane);
    lower.push_back(upper.back() + block);
  }
  return {vector::ShuffleOp::create(*this, first, second, upper),
          vector::ShuffleOp::create(*this, first, second, lower)};
}

Values VectorBuilder::transpose(ValueRange square) {
  Values rows = llvm::map_to_vector(square, [&](Value row) { return spread(row); });
  for (int64_t block = width_ / 2; block > 0; block /= 2)
    for (int64_t row = 0; row < width_; ++row)
      if (!(row & block))
        std::tie(rows[row], rows[row + block]) = swapBlocks(rows[row], rows[row + block], block);
  return rows;
}

/// A transpose that adds as it goes, so that each round has half as many rows.
Value VectorBuilder::sumLanes(ValueRange square) {
  Values rows = llvm::map_to_vector(square, [&](Value row) { return spread(row); });
  for (int64_t block = width_ / 2; block > 0; block /= 2) {
    for (int64_t row = 0; row < block; ++row) {
      auto [upper, lower] = swapBlocks(rows[row], rows[row + block], block);
      rows[row] = arith::AddFOp::create(*this, upper, lower);
    }
  }
  return rows.front();
}

Value VectorBuilder::firstLanes(Index count) {
  // Lane numbers are compared at 32 bits, which takes half the registers.
  auto numbers = llvm::to_vector(llvm::seq(static_cast<int32_t>(width_)));
  Value lanes = arith::ConstantOp::create(*this, getI32VectorAttr(numbers));
  Value limit = createOrFold<arith::IndexCastOp>(getI32Type(), valueOf(count));
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, lanes, spread(limit));
}

Index VectorBuilder::indexOf(Value value) {
  if (std::optional<int64_t> number = getConstantIntValue(value))
    return space_.constant(*number);
  return space_.variable(value);
}

Value VectorBuilder::isLess(Index left, Index right) {
  Value first = valueOf(left);
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::slt, first, valueOf(right));
}

template <typename Op>
Value VectorBuilder::binary(Value left, Value right) {
  if (isVarying(left) || isVarying(right))
    return Op::create(*this, spread(left), spread(right));
  return Op::create(*this, left, right);
}

Value VectorBuilder::valueOf(Index index) {
  // Old atoms belong to outer loops. Summing them first lets their part move out of inner ones.
  SmallVector<Term> terms(index.terms());
  auto rank = [](const Term &term) {
    bool varies = llvm::any_of(term.atoms, [](const Atom *atom) { return atom->isVarying; });
    return std::tuple(varies, term.atoms.empty(), term.atoms.empty() ? 0 : term.atoms.back()->id);
  };
  llvm::sort(terms, [&](const Term &left, const Term &right) { return rank(left) < rank(right); });

  Value sum;
  for (const Term &term : terms) {
    Value next = valueOf(term);
    sum = sum ? binary<arith::AddIOp>(sum, next) : next;
  }
  return sum ? sum : zero(getIndexType());
}

Value VectorBuilder::valueOf(const Term &term) {
  Value product;
  if (term.coefficient != 1 || term.atoms.empty())
    product = arith::ConstantIndexOp::create(*this, term.coefficient);

  for (const Atom *atom : term.atoms) {
    CachedValue cached = atomValues_.lookup(atom);
    if (!cached.value || !isOpen(cached.scope)) {
      cached = {valueOf(*atom), scope_};
      atomValues_[atom] = cached;
    }
    product = product ? binary<arith::MulIOp>(product, cached.value) : cached.value;
  }
  return product;
}

Value VectorBuilder::valueOf(const Atom &atom) {
  switch (atom.kind) {
  case Atom::Kind::Variable:
    return variables_.lookupOrDefault(atom.value);
  case Atom::Kind::Lane: {
    auto numbers = llvm::to_vector(llvm::seq(width_));
    return arith::ConstantOp::create(*this,
                                     DenseIntElementsAttr::get(vectorOf(getIndexType()), numbers));
  }
  case Atom::Kind::Bounded:
    return valueOf(atom.left);
  case Atom::Kind::Minimum: {
    Value left = valueOf(atom.left);
    return binary<arith::MinSIOp>(left, valueOf(atom.right));
  }
  case Atom::Kind::Quotient:
  case Atom::Kind::Remainder:
    return divide(atom);
  }
  llvm_unreachable("every kind of atom is handled above");
}

Value VectorBuilder::divide(const Atom &atom) {
  bool wantsQuotient = atom.kind == Atom::Kind::Quotient;
  Value dividend = valueOf(atom.left);
  if (int64_t number = atom.right.constant().value_or(0); llvm::isPowerOf2_64(number))
    return wantsQuotient
               ? binary<arith::ShRSIOp>(dividend, valueOf(space_.constant(llvm::Log2_64(number))))
               : binary<arith::AndIOp>(dividend, valueOf(atom.right - 1));

  Value divisor = valueOf(atom.right);
  if (atom.left.isNonNegative())
    return wantsQuotient ? binary<arith::DivUIOp>(dividend, divisor)
                         : binary<arith::RemUIOp>(dividend, divisor);

  // For a negative a, floor(a / b) is ~(~a / b).
  Value sign = binary<arith::ShRSIOp>(dividend, valueOf(space_.constant(63)));
  Value magnitude = binary<arith::DivUIOp>(binary<arith::XOrIOp>(dividend, sign), divisor);
  Value quotient = binary<arith::XOrIOp>(magnitude, sign);
  if (wantsQuotient)
    return quotient;
  return binary<arith::SubIOp>(dividend, binary<arith::MulIOp>(quotient, divisor));
}

} // namespace tegula
