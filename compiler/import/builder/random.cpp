#include "compiler/import/builder/random.h"

#include "compiler/import/builder/operations.h"
#include "compiler/ir/dialect/random_state.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <cmath>
#include <numbers>

using namespace mlir;

namespace tegula::building {
namespace {

/// A tensor that counts how often this point of the program has been passed.
Tensor countPasses(GraphBuilder &builder, SymbolTable &symbols, bool startsAtRandom) {
  auto type = RankedTensorType::get({}, builder.getI64Type());
  OpBuilder detached(builder.getContext());
  auto global = ml_program::GlobalOp::create(detached, builder.getLoc(), "rng_passes", type,
                                             /*is_mutable=*/true, builder.getZeroAttr(type),
                                             builder.getStringAttr("private"));
  if (startsAtRandom)
    global->setAttr(kRandomStateAttr, builder.getUnitAttr());
  auto name = FlatSymbolRefAttr::get(symbols.insert(global));

  Tensor passes = tensorOf(builder, ml_program::GlobalLoadOp::create(builder, type, name),
                           builder.getIntegerType(64, /*isSigned=*/false));
  Tensor next = map(builder, passes, [](Scalar count) { return count + count.bits(1); });
  ml_program::GlobalStoreOp::create(builder, name, next.value);
  return passes;
}

/// An f64 in [0, 1).
Scalar toFraction(Scalar word) {
  Scalar number = convert(word >> 11, word.builder->getF64Type());
  return number * number.constant(std::ldexp(1.0, -53));
}

} // namespace

Scalar toUnsigned(Scalar integer, unsigned width) {
  return convert(integer, integer.builder->getIntegerType(width, /*isSigned=*/false));
}

Halves splitWord(Scalar word) {
  return {toUnsigned(word, 32), toUnsigned(word >> 32, 32)};
}

Scalar joinHalves(const Halves &halves) {
  Scalar low = toUnsigned(halves[0], 64);
  return low | (toUnsigned(halves[1], 64) << 32);
}

Halves philox(Scalar keyWord, Scalar counterLow, Scalar counterHigh) {
  Halves key = splitWord(keyWord);
  Halves low = splitWord(counterLow);
  Halves high = splitWord(counterHigh);
  for (int round = 0; round < 10; ++round) {
    Halves first = splitWord(toUnsigned(low[0], 64) * keyWord.bits(0xD2511F53));
    Halves second = splitWord(toUnsigned(high[0], 64) * keyWord.bits(0xCD9E8D57));
    low = {second[1] ^ low[1] ^ key[0], second[0]};
    high = {first[1] ^ high[1] ^ key[1], first[0]};
    key = {key[0] + key[0].bits(0x9E3779B9), key[1] + key[1].bits(0xBB67AE85)};
  }
  return {joinHalves(low), joinHalves(high)};
}

Tensor drawTensor(GraphBuilder &builder, SymbolTable &symbols, ArrayRef<Size> shape,
                  std::optional<uint64_t> seed, function_ref<Scalar(const Halves &)> draw) {
  Tensor passes = countPasses(builder, symbols, /*startsAtRandom=*/!seed);
  uint64_t key = seed.value_or(builder.serialOf(passes.value));
  return generate(builder, shape, [&](const Sizes &at) {
    Scalar pass = extract(builder, passes);
    return draw(philox(pass.bits(key), toUnsigned(builder.scalar(linearize(at, shape)), 64), pass));
  });
}

Scalar drawFraction(const Halves &block) {
  return toFraction(block[0]);
}

Scalar drawUniform(const Halves &block, Scalar from, Scalar to) {
  if (from.is(kBits)) {
    Scalar start = toUnsigned(from, 64);
    return convert(start + block[0] % (toUnsigned(to, 64) - start), from.type);
  }
  Scalar fraction = drawFraction(block);
  Scalar start = convert(from, fraction.type);
  Scalar number = convert(start + fraction * (convert(to, fraction.type) - start), from.type);
  return select(number < to, number, from);
}

// Box and Muller's method.
Scalar drawNormal(const Halves &block, Scalar mean, Scalar deviation) {
  Scalar fraction = toFraction(block[0]);
  Scalar logarithm = compute<math::Log1pOp>(-fraction);
  Scalar radius = squareRoot(-logarithm - logarithm);
  Scalar angle = toFraction(block[1]) * (2 * std::numbers::pi);
  Scalar standard = radius * compute<math::CosOp>(angle);
  return mean + deviation * convert(standard, mean.type);
}

} // namespace tegula::building
