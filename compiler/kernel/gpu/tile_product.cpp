#include "compiler/kernel/gpu/tile_product.h"

#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"
#include "compiler/kernel/gpu/neighbours.h"
#include "compiler/kernel/gpu/words.h"
#include "compiler/kernel/sum_loop.h"
#include "compiler/weights/encoding.h"
#include "compiler/weights/picks.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// Follows an element back through the ops that only move it.
Access addressOf(const ElementGenerator &generator, Value tensor, Position position) {
  IndexSpace &space = generator.builder().space();
  while (!generator.bufferOf(tensor).memref) {
    OpOperand *source = viewedOperand(tensor);
    if (!source)
      return {};
    position = operandPosition(space, *source, loopsOfResult(cast<OpResult>(tensor), position));
    tensor = source->get();
  }
  return {generator.bufferOf(tensor), generator.offsetOf(tensor, position)};
}

/// Unless some load runs along the lines, it is best to follow the depth.
bool liesAlongDepth(Emitter &emitter, Value tensor, Index lines, Index depth,
                    function_ref<Position(Index line, Index step)> positionAt) {
  constexpr int64_t kNeighbours = 4;
  IndexSpace &space = emitter.space();
  auto hasContiguousLoad = [&](Index line, Index step) {
    AccessFinder finder(emitter.generator());
    finder.read(tensor, positionAt(line, step));
    return finder.hasContiguousLoad(space.lane(kNeighbours));
  };
  return hasContiguousLoad(space.counter(lines), anyVectorIn(depth, kNeighbours)) ||
         !hasContiguousLoad(anyVectorIn(lines, kNeighbours), space.counter(depth));
}

void findBundles(Emitter &emitter, Value tensor, Matrix &matrix,
                 const std::function<Position(Index line, Index step)> &positionAt) {
  std::optional<Decoder> decoder = decoderOf(withoutReshapes(tensor));
  std::optional<Pick> pick = decoder ? matchPick(withoutReshapes(tensor)) : std::nullopt;
  if (pick)
    decoder = decoderOf(pick->stack());
  if (!decoder)
    return;
  matrix.stepsInWord = decoder->encoding.codesInBundle;
  if (decoder->generic.getResult(0) != tensor || !decoder->encoding.isBare ||
      decoder->encoding.codeBits != 8)
    return;
  matrix.bundle = [=, &emitter, bundles = &decoder->generic->getOpOperand(0)](Index line,
                                                                              Index step) {
    return addressOf(emitter.generator(), bundles->get(),
                     operandPosition(emitter.space(), *bundles, positionAt(line, step)));
  };
}

Matrix matrixOf(Emitter &emitter, const Product &product, bool isLeft, Index batch,
                Index firstStep) {
  IndexSpace &space = emitter.space();
  const Contraction::Side &side = isLeft ? product.left : product.right;
  Index depth = tegula::product(space, product.depthSizes);
  auto loopsAt = [=, &product, &space](Index line, Index step) {
    Position steps = delinearize(bounded(step, depth), product.depthSizes);
    Index other = space.constant(0);
    return product.loopsAt(batch, isLeft ? line : other, isLeft ? other : line, steps);
  };
  auto positionAt = [=, &side, &space](Index line, Index step) {
    return operandPosition(space, *side.operand, loopsAt(line, step));
  };

  Matrix matrix;
  matrix.lines = isLeft ? product.rows : product.columns;
  matrix.element = [=, &emitter, &product, &side](Index line, Index step) {
    return emitter.generator().bodyValue(product.generic, loopsAt(line, firstStep + step),
                                         side.factor);
  };
  matrix.address = [=, &emitter, &side](Index line, Index step) {
    return addressOf(emitter.generator(), side.operand->get(), positionAt(line, firstStep + step));
  };
  matrix.isAlongDepth =
      liesAlongDepth(emitter, side.operand->get(), matrix.lines, depth, positionAt);
  findBundles(emitter, side.operand->get(), matrix,
              [=](Index line, Index step) { return positionAt(line, firstStep + step); });
  return matrix;
}

Type storedType(const Contraction::Side &side) {
  return getElementTypeOrSelf(side.operand->get());
}

} // namespace

BlockFacts blockFacts(const Product &product) {
  Type sum = product.left.factor.getType();
  Type left = storedType(product.left);
  bool areHalves = (left.isF16() || left.isBF16()) && left == storedType(product.right);
  Multiplier onTensorCores = areHalves ? Multiplier::Half : Multiplier::Tf32;
  Multiplier ofOtherSums = byteFactorsOf(product) ? Multiplier::Bytes : Multiplier::Scalar;
  return {product.batches.constant(),
          product.rows.constant(),
          product.columns.constant(),
          elementSizeBytes(sum),
          sum.isF32() ? onTensorCores : ofOtherSums,
          tegula::product(product.rows.space(), product.depthSizes).constant(),
          /*neighbours=*/1,
          left.isF16()};
}

Factors factorsOf(Emitter &emitter, const Product &product, Index batch, Index firstStep,
                  Index depth) {
  return {matrixOf(emitter, product, /*isLeft=*/true, batch, firstStep),
          matrixOf(emitter, product, /*isLeft=*/false, batch, firstStep), depth};
}

std::unique_ptr<TileProduct> TileProduct::create(Workgroup &workgroup, const Product &product,
                                                 BlockSchedule shape) {
  Type sum = product.left.factor.getType();
  if (shape.multiplier == Multiplier::Scalar)
    return makeScalarTiles(workgroup, sum, shape);
  if (shape.multiplier == Multiplier::Bytes)
    return makeByteTiles(workgroup, product, shape);
  if (shape.multiplier == Multiplier::Cooperative)
    return makeCooperativeTiles(workgroup, shape);
  Type factor = shape.multiplier == Multiplier::Half ? storedType(product.left) : sum;
  return makeTensorCoreTiles(workgroup, factor, shape);
}

Values TileProduct::zeros() const {
  return Values(shape_.rows * shape_.columns / workgroup_.threads(), builder_.zero(sumType_));
}

void TileProduct::forEachSum(ValueRange sums, Visit visit) {
  forEachRun(sums, [&](Index row, Index firstColumn, ValueRange run) {
    for (int64_t number = 0; number < std::ssize(run); ++number)
      visit(row, firstColumn + number, run[number]);
  });
}

Values TileProduct::forEachSlice(Index slices, int64_t terms, ValueRange sums,
                                 VectorBuilder::LoopBody body) {
  auto types = llvm::map_to_vector(sums.getTypes(),
                                   [](Type type) -> Type { return dyn_cast<FloatType>(type); });
  return SumLoop(builder_, types, kProductBlockTerms).run(slices, terms, sums, body);
}

/// A run that is either all inside or all outside is moved as one, so that its loads can be merged.
Values TileProduct::paddedRun(const Matrix &matrix, Index line, Index step, Index depth,
                              int64_t length) const {
  Index first = matrix.isAlongDepth ? step : line;
  Index size = matrix.isAlongDepth ? depth : matrix.lines;
  if (mod(size, length).is(0))
    first = clampBelow(floorDiv(first, length), floorDiv(size, length)) * length;

  Values elements;
  for (int64_t number = 0; number < length; ++number) {
    Index along = mod(size, length).is(0) ? first + number : clampBelow(first + number, size);
    Value element = matrix.isAlongDepth ? matrix.element(clampBelow(line, matrix.lines), along)
                                        : matrix.element(along, clampBelow(step, depth));
    Value isInside = workgroup_.isBelow(matrix.isAlongDepth ? step + number : step, depth);
    elements.push_back(
        builder_.createOrFold<arith::SelectOp>(isInside, element, builder_.zero(sumType_)));
  }
  return elements;
}

void finishSum(Workgroup &workgroup, const Product &product, const Placement &epilogue, Index batch,
               Index row, Index column, Value sum) {
  Emitter &emitter = workgroup.emitter();
  workgroup.ifBelow(row, product.rows, [&](Index ownRow) {
    workgroup.ifBelow(column, product.columns, [&](Index ownColumn) {
      Position position = product.positionAt(batch, ownRow, ownColumn);
      emitter.generator().bind(product.generic->getResult(0),
                               product.withInitial(emitter.generator(), position, sum));
      emitter.storeResults(epilogue, position);
    });
  });
}

int64_t neighboursOfEpilogue(Emitter &emitter, const Product &product, const Placement &epilogue) {
  IndexSpace &space = emitter.space();
  Value sums = product.generic->getResult(0);
  auto canMerge = [&](int64_t neighbours) {
    AccessFinder finder(emitter.generator());
    finder.skip(sums);
    emitter.findAccesses(finder, epilogue,
                         product.positionAt(space.counter(product.batches),
                                            space.counter(product.rows),
                                            anyVectorIn(product.columns, neighbours)));
    return mod(product.columns, neighbours).is(0) && areAlignedRuns(finder, neighbours);
  };
  int64_t neighbours = mostNeighbours(neighbourFacts(emitter, sums));
  while (neighbours > 1 && !canMerge(neighbours))
    neighbours /= 2;
  return neighbours;
}

void finishSums(Workgroup &workgroup, const Product &product, const Placement &epilogue,
                Index batch, Index row, Index firstColumn, ValueRange sums) {
  int64_t count = std::ssize(sums);
  if (count == 1)
    return finishSum(workgroup, product, epilogue, batch, row, firstColumn, sums.front());

  Emitter &emitter = workgroup.emitter();
  workgroup.ifBelow(row, product.rows, [&](Index ownRow) {
    workgroup.ifBelow(
        floorDiv(firstColumn, count), floorDiv(product.columns, count), [&](Index run) {
          SmallVector<Position> positions;
          Values elements;
          for (int64_t number = 0; number < count; ++number) {
            positions.push_back(product.positionAt(batch, ownRow, run * count + number));
            elements.push_back(
                product.withInitial(emitter.generator(), positions.back(), sums[number]));
          }
          storeNeighbours(emitter, epilogue, positions, elements);
        });
  });
}

} // namespace tegula::gpu
