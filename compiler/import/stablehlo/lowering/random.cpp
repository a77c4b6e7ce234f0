// Counter-based random generators: Threefry and Philox, from Salmon and others, "Parallel random
// numbers: as easy as 1, 2, 3".
//
// Each block of bits is a keyed hash of a counter, so every element is computed alone. Which
// counter and which word of its block an element gets is XLA's choice, matched bit for bit.
#include "compiler/import/builder/random.h"

#include "compiler/import/stablehlo/lowering/translator.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Scalar toWord(GraphBuilder &builder, Size index) {
  return toUnsigned(builder.scalar(index), 64);
}

/// Threefry-2x32, with 20 rounds.
Halves threefry(const Halves &key, Halves block) {
  constexpr unsigned kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  Scalar keys[] = {key[0], key[1], key[0] ^ key[1] ^ key[0].bits(0x1BD11BDA)};
  block = {block[0] + keys[0], block[1] + keys[1]};
  for (unsigned group = 1; group <= 5; ++group) {
    for (unsigned rotation : kRotations[(group - 1) % 2]) {
      block[0] = block[0] + block[1];
      Scalar raised = block[1] << rotation;
      block[1] = block[0] ^ (raised | (block[1] >> (32 - rotation)));
    }
    block = {block[0] + keys[group % 3], block[1] + keys[(group + 1) % 3] + key[0].bits(group)};
  }
  return block;
}

/// Adds to a counter of two words.
Halves advance(Scalar low, Scalar high, Scalar steps) {
  Scalar sum = low + steps;
  return {sum, high + convert(sum < low, high.type)};
}

class Generator {
public:
  Generator(GraphBuilder &builder, const Tensor &state, const Shape &shape, Type element)
      : builder_(builder), state_(state), shape_(shape), element_(element),
        isWide_(bitWidth(element) == 64) {}

  /// A 32-bit result takes its two words from neighbours along one dimension: the first of even
  /// size, or else the first of the largest.
  Tensors runThreefry() const {
    Size along = 1;
    Size inner = 1;
    Size outer = 1;
    Scalar hasEven = builder_.boolean(false);
    for (auto [dimension, size] : llvm::enumerate(shape_)) {
      Scalar isEven = builder_.equal(size % 2, 0);
      Scalar isChosen =
          select(hasEven, builder_.boolean(false), isEven | builder_.less(along, size));
      hasEven = hasEven | isEven;
      along = select(isChosen, size, along);
      outer = select(isChosen, product(ArrayRef(shape_).take_front(dimension)), outer);
      inner = select(isChosen, product(ArrayRef(shape_).drop_front(dimension + 1)), inner);
    }
    Size pairs = divideRoundingUp(along, 2);

    Tensor bits = generateBits({outer, along, inner}, [&](const Sizes &at) {
      Size number = isWide_ ? linearize(at, {outer, along, inner})
                            : linearize({at[0], at[1] / 2, at[2]}, {outer, pairs, inner});
      Halves key = splitWord(word(0));
      Halves block = threefry(key, splitWord(word(1) + toWord(builder_, number)));
      return isWide_ ? joinHalves(block) : select(builder_.equal(at[1] % 2, 0), block[0], block[1]);
    });
    Size blocks = isWide_ ? product(shape_) : outer * pairs * inner;
    return {nextState([&]() -> Scalars {
              return {word(0), word(1) + toWord(builder_, blocks), word(2)};
            }),
            bits};
  }

  /// A state of two words has its key as the counter's high word.
  Tensors runPhilox() const {
    int64_t perBlock = isWide_ ? 2 : 4;
    Size count = product(shape_);
    Tensor bits = generateBits({count}, [&](const Sizes &at) {
      auto [low, high] = advance(word(1), word(2), toWord(builder_, at[0] / perBlock));
      auto [first, second] = philox(word(0), low, high);
      Scalar chosen = select(builder_.less(at[0] % perBlock, perBlock / 2), first, second);
      if (isWide_)
        return chosen;
      Halves halves = splitWord(chosen);
      return select(builder_.equal(at[0] % 2, 0), halves[0], halves[1]);
    });
    Size blocks = divideRoundingUp(count, perBlock);
    return {nextState([&]() -> Scalars {
              auto [low, high] = advance(word(1), word(2), toWord(builder_, blocks));
              return {word(0), low, high};
            }),
            bits};
  }

private:
  Scalar word(int64_t number) const {
    return toUnsigned(extract(builder_, state_, Size(state_.shape[0].is(number) ? 0 : number)), 64);
  }

  Tensor generateBits(ArrayRef<Size> shape, function_ref<Scalar(const Sizes &)> bitsAt) const {
    Tensor bits = generate(builder_, shape, [&](const Sizes &at) {
      return bitcast(toUnsigned(bitsAt(at), bitWidth(element_)), element_);
    });
    return reshape(builder_, bits, shape_);
  }

  Tensor nextState(function_ref<Scalars()> makeWords) const {
    return generate(builder_, state_.shape, [&](const Sizes &at) {
      Scalars words = makeWords();
      Scalar counter = select(builder_.equal(at[0], 1), words[1], words[2]);
      return convert(select(builder_.equal(at[0], 0), words[0], counter), state_.element);
    });
  }

  GraphBuilder &builder_;
  const Tensor &state_;
  const Shape &shape_;
  Type element_;
  bool isWide_;
};

/// The dynamic op has the shape as a second operand.
Tensors lowerBitGenerator(const SourceOp &op) {
  Shape shape = op.operands.size() == 2 ? op.sizesIn(1) : op.declaredShape(1);
  const Tensor &state = op.operands[0];
  StringRef algorithm = op.attributes.string("rng_algorithm");
  op.require(llvm::is_contained<StringRef>({"DEFAULT", "PHILOX", "THREE_FRY"}, algorithm),
             "unknown algorithm '" + algorithm + "'");
  op.require(hasKind(op.resultElements[1], Kinds(kBits | kFloat)), "expected a real result");
  if (!op.require(state.rank() == 1 && (state.shape[0].is(2) || state.shape[0].is(3)) &&
                      state.element.isInteger(64),
                  "the state must be two or three 64-bit integers"))
    return {};
  Generator generator(op.builder, state, shape, op.resultElements[1]);
  return algorithm == "THREE_FRY" ? generator.runThreefry() : generator.runPhilox();
}

/// The hash alone, on two words of key and two of data, as an export for a GPU calls it.
Tensors lowerThreefryCall(const SourceOp &op) {
  for (const Tensor &operand : op.operands)
    op.require(operand.element.isUnsignedInteger(32), "expected operands of type ui32");
  Shape shape = op.commonShape(op.operands);
  if (op.builder.hasFailed())
    return {};
  return mapMany(op.builder, shape, llvm::map_to_vector(op.operands, readInOrder),
                 [](ArrayRef<Scalar> read) -> Scalars {
                   Halves block = threefry({read[0], read[1]}, {read[2], read[3]});
                   return {block[0], block[1]};
                 });
}

/// The op has no state among its operands. Its key is its own, and its counter the session's.
Tensors lowerRng(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  StringRef distribution = op.attributes.string("rng_distribution");
  bool isNormal = distribution == "NORMAL";
  Shape shape = op.sizesIn(2);
  op.require(isNormal || distribution == "UNIFORM", "unknown distribution '" + distribution + "'");
  op.requireKind(op.operands[0], isNormal ? kFloat : Kinds(kBits | kFloat), "a parameter");
  op.requireRank(op.operands[0], 0, "a parameter");
  op.requireRank(op.operands[1], 0, "a parameter");
  if (!op.requireSameElement(op.operands[0], op.operands[1]))
    return {};

  return {
      drawTensor(builder, op.translator.symbols(), shape, std::nullopt, [&](const Halves &block) {
        Scalar first = onlyElement(builder, op.operands[0]);
        Scalar second = onlyElement(builder, op.operands[1]);
        return isNormal ? drawNormal(block, first, second) : drawUniform(block, first, second);
      })};
}

} // namespace

void addRandomRules(RuleTable &table) {
  table.add({
      {"stablehlo.rng", lowerRng, 3},
      {"stablehlo.rng_bit_generator", lowerBitGenerator, 1, Computes, 2},
      {"@stablehlo.dynamic_rng_bit_generator", lowerBitGenerator, 2, Computes, 2},
      {"@cu_threefry2x32_ffi", lowerThreefryCall, 4, Computes, 2},
      {"@hip_threefry2x32_ffi", lowerThreefryCall, 4, Computes, 2},
      {"@oneapi_threefry2x32_ffi", lowerThreefryCall, 4, Computes, 2},
  });
}

} // namespace tegula::stablehlo
