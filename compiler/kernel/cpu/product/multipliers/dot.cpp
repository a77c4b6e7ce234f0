#include "compiler/kernel/cpu/product/multipliers/dot.h"

#include "compiler/ir/dialect/kernel_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::cpu {

Type DotMultiplier::elementType() const {
  return builder_.getIntegerType(instruction_.bundleBits());
}

Value DotMultiplier::read(const Contraction::Side &side, const Position &loops) {
  if (&side == &block_.product.right && block_.plan.areBundlesStored)
    return readStored(loops);

  Position moved = loops;
  Index &step = moved[block_.plan.bundledLoop];
  bool variesAcross =
      llvm::count_if(loops, std::mem_fn(&Index::isVarying)) > (step.isVarying() ? 1 : 0);
  return readBundle(step, variesAcross, [&](Index later) {
    step = later;
    return FactorReader::read(side, moved);
  });
}

/// What is given has not been rounded yet.
Value DotMultiplier::readGiven(Index step, function_ref<Value(Index)> elementAt) {
  return readBundle(step * instruction_.steps(), /*variesAcross=*/false, [&](Index later) -> Value {
    Value element = elementAt(later);
    if (instruction_.first != FactorType::BFloat16)
      return element;
    auto rounded =
        arith::TruncFOp::create(builder_, shapedLike(element, builder_.getBF16Type()), element);
    rounded.setFastmath(arith::FastMathFlags::contract);
    return arith::ExtFOp::create(builder_, element.getType(), rounded.getResult());
  });
}

/// Takes weights from under their decoder, which would only take their bundles apart.
Value DotMultiplier::readStored(const Position &loops) {
  const ProductPlan &plan = block_.plan;
  Decoder decoder = plan.decoder.value_or(Decoder());
  int64_t codeBits = decoder.encoding.codeBits;
  int64_t steps = instruction_.steps();
  Value bundles = builder_.spread(block_.emitter.generator().bodyValue(
      decoder.generic, plan.positionInDecoder(loops), decoder.generic.getBody()->getArgument(0)));

  if (decoder.encoding.codesInBundle > steps) {
    Index bits = mod(loops[plan.bundledLoop], decoder.encoding.codesInBundle) * codeBits;
    Value shift = builder_.createOrFold<arith::IndexCastOp>(getElementTypeOrSelf(bundles),
                                                            builder_.valueOf(bits));
    bundles = arith::ShRUIOp::create(builder_, bundles, builder_.spread(shift));
    bundles = arith::TruncIOp::create(
        builder_, shapedLike(bundles, builder_.getIntegerType(steps * codeBits)), bundles);
  }
  if (codeBits == instruction_.factorBits())
    return bundles;

  Value codes = recast(bundles, builder_.getIntegerType(codeBits));
  Type wide = shapedLike(codes, builder_.getIntegerType(instruction_.factorBits()));
  bool isUnsigned =
      llvm::is_contained(typesThatHold(block_.product.right.factor), FactorType::Unsigned8);
  return recast(isUnsigned ? Value(arith::ExtUIOp::create(builder_, wide, codes))
                           : Value(arith::ExtSIOp::create(builder_, wide, codes)),
                elementType());
}

/// `variesAcross` says whether the lanes differ in anything but their depth.
Value DotMultiplier::readBundle(Index first, bool variesAcross, FactorAt factorAt) {
  int64_t steps = instruction_.steps();
  if (!variesAcross && !first.isVarying()) {
    VectorBuilder::Unmasked oneBundle(builder_);
    return vector::ExtractOp::create(builder_, readAlongDepth(first, 1, factorAt), 0);
  }
  if (Index start = exposeLanes(first) - builder_.lane() * steps;
      !variesAcross && !start.isVarying())
    return readAlongDepth(start, builder_.width(), factorAt);

  Index size = block_.plan.bundledSize;
  return join(llvm::map_to_vector(llvm::seq(steps), [&](int64_t later) {
    if (later == 0 || !block_.plan.isRagged())
      return narrow(factorAt(first + later));
    Value bits = narrow(factorAt(bounded(min(first + later, size - 1), size)));
    return orZero(builder_.valueOf(size - first - later), builder_.spread(bits));
  }));
}

/// One longer vector holds neighbouring bundles in order.
Value DotMultiplier::readAlongDepth(Index start, int64_t bundles, FactorAt factorAt) {
  int64_t steps = instruction_.steps();
  VectorBuilder::Widened wide(builder_, bundles, steps);
  Index size = block_.plan.bundledSize;
  auto readAll = [&] {
    return Values{builder_.spread(narrow(factorAt(bounded(start + builder_.lane(), size))))};
  };
  auto readSome = [&] {
    Value isInside = builder_.firstLanes(size - start);
    VectorBuilder::Scope inside(builder_, isInside);
    Value bits = readAll().front();
    return Values{arith::SelectOp::create(builder_, isInside, bits, builder_.zero(bits.getType()))};
  };
  Values bits =
      !block_.plan.isRagged()
          ? readAll()
          : builder_.branch(builder_.isLess(size - start, block_.space.constant(bundles * steps)),
                            readSome, readAll);
  return recast(bits.front(), elementType());
}

/// `bits` where `remaining` is positive.
Value DotMultiplier::orZero(Value remaining, Value bits) {
  Value isInside = arith::CmpIOp::create(builder_, arith::CmpIPredicate::sgt, remaining,
                                         builder_.zero(remaining.getType()));
  return arith::SelectOp::create(builder_, isInside, bits, builder_.zero(bits.getType()));
}

/// The bits of a factor, which undoes its extension.
Value DotMultiplier::narrow(Value factor) {
  Type bits = shapedLike(factor, builder_.getIntegerType(instruction_.factorBits()));
  if (instruction_.first == FactorType::Float16)
    return arith::BitcastOp::create(
        builder_, bits,
        arith::TruncFOp::create(builder_, shapedLike(factor, builder_.getF16Type()), factor));
  if (instruction_.first == FactorType::BFloat16) {
    factor = arith::BitcastOp::create(builder_, shapedLike(factor, builder_.getI32Type()), factor);
    factor =
        arith::ShRUIOp::create(builder_, factor, integerLike(factor, instruction_.factorBits()));
  }
  return arith::TruncIOp::create(builder_, bits, factor);
}

/// Joins neighbours into integers of twice the width, until one is left. The first is lowest.
Value DotMultiplier::join(ArrayRef<Value> factors) {
  if (factors.size() == 1)
    return factors.front();
  Value low = join(factors.take_front(factors.size() / 2));
  Value high = join(factors.drop_front(factors.size() / 2));
  unsigned bits = getElementTypeOrSelf(low).getIntOrFloatBitWidth();
  Type joined = builder_.getIntegerType(2 * bits);

  if (isVarying(low) || isVarying(high)) {
    SmallVector<int64_t> order;
    for (int64_t lane = 0; lane < builder_.width(); ++lane)
      order.append({lane, builder_.width() + lane});
    low = builder_.spread(low);
    return recast(vector::ShuffleOp::create(builder_, low, builder_.spread(high), order), joined);
  }
  high = arith::ExtUIOp::create(builder_, joined, high);
  high = arith::ShLIOp::create(builder_, high, integerLike(high, bits));
  return arith::OrIOp::create(builder_, arith::ExtUIOp::create(builder_, joined, low), high);
}

Value DotMultiplier::recast(Value vector, Type element) {
  return recastLanes(builder_, vector, element);
}

Value DotMultiplier::unbundle(Value bundles) {
  if (instruction_.first == FactorType::BFloat16)
    return recast(bundles, builder_.getBF16Type());
  if (instruction_.first == FactorType::Float16)
    return recast(bundles, builder_.getF16Type());
  return recast(bundles, builder_.getIntegerType(instruction_.factorBits()));
}

Value DotMultiplier::integerLike(Value model, int64_t number) {
  Value scalar = arith::ConstantIntOp::create(builder_, getElementTypeOrSelf(model), number);
  return isVarying(model) ? builder_.createOrFold<vector::BroadcastOp>(model.getType(), scalar)
                          : scalar;
}

Value DotMultiplier::call(Value sums, Value first, Value second, StringRef suffix) {
  return tg::IntrinsicOp::create(builder_, sums.getType(),
                                 std::string(instruction_.intrinsic) + suffix.str(),
                                 instruction_.feature, ValueRange{sums, first, second});
}

} // namespace tegula::cpu
