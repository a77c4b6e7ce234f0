// How a BlockProduct reads its two matrices, and copies them to scratch where it must.
#include "compiler/kernel/cpu/block_product.h"

using namespace mlir;

namespace tegula::cpu {

Index BlockProduct::lanesOf(int64_t vector) {
  return builder_.lane() + vector * builder_.width();
}

Index BlockProduct::placeOf(Depth depth) const {
  return depth.run * schedule_.blockSteps + exposeLanes(depth.step);
}

Value BlockProduct::read(const Contraction::Side &side, Index row, Index column, Depth depth) {
  Position loops = loopsAt(batch_, rows_.begin + row, columns_.begin + column,
                           runs_.begin + depth.run, steps_.begin + depth.step);
  if (!dot_)
    return emitter_.generator().bodyValue(product_.generic, loops, side.factor);

  Value words = readWord(emitter_.generator(), *dot_, product_.generic, side, loops);
  if (smallest_.memref)
    noteSmallest(words);
  return words;
}

Value BlockProduct::readColumns(const Strip &strip, int64_t vector, Depth depth) {
  VectorBuilder::Scope masked(builder_, vector + 1 == strip.vectors ? strip.mask : nullptr);
  Value columns = read(product_.right, space_.constant(0), strip.first + lanesOf(vector), depth);
  return dot_ ? arrangeRightWords(builder_, *dot_, columns) : columns;
}

Value BlockProduct::leftElement(Index row, Depth depth) {
  if (givenLeft_.rowStride)
    return builder_.load(givenLeft_.buffer, row * givenLeft_.rowStride + steps_.begin + depth.step);
  if (packedRows_.rowStride)
    return builder_.load(packedRows_.buffer,
                         row * packedRows_.rowStride + placeOf(depth) * packedRows_.stepStride);
  return read(product_.left, row, space_.constant(0), depth);
}

Value BlockProduct::rightVector(const Strip &strip, int64_t vector, Depth depth) {
  if (unscaled_)
    return decodedPart(unscaled_, strip, vector, depth);
  if (!packedStrip_.memref)
    return readColumns(strip, vector, depth);
  return builder_.load(packedStrip_,
                       placeOf(depth) * schedule_.registers.columns() + lanesOf(vector));
}

void BlockProduct::packRows() {
  auto copy = [&](Index row, Depth depth) {
    Index place = row * packedRows_.rowStride + placeOf(depth) * packedRows_.stepStride;
    builder_.store(packedRows_.buffer, place, read(product_.left, row, space_.constant(0), depth));
  };

  builder_.loop(runs_.count, [&](Index run) {
    if (packedRows_.stepStride == 1 || multipliesSquares()) {
      builder_.loop(rows_.count, [&](Index row) {
        builder_.vectorLoop(steps_, [&](Index step) { copy(row, {run, step - steps_.begin}); });
      });
      return;
    }
    builder_.loop(steps_.count, [&](Index step) {
      builder_.vectorLoop({space_.constant(0), rows_.count, rows_.count},
                          [&](Index row) { copy(row, {run, step}); });
    });
  });
}

void BlockProduct::packStrip(const Strip &strip) {
  auto copy = [&](Depth depth) {
    Index first = placeOf(depth) * schedule_.registers.columns();
    for (int64_t vector = 0; vector < strip.vectors; ++vector)
      builder_.store(packedStrip_, first + lanesOf(vector), readColumns(strip, vector, depth));
  };

  int64_t unroll = stepsPerWord() ? schedule_.stepUnroll : 1;
  builder_.loop(runs_.count, [&](Index run) {
    builder_.loop(floorDiv(steps_.count, unroll), [&](Index round) {
      for (int64_t step = 0; step < unroll; ++step)
        copy({run, round * unroll + step});
    });
  });
}

BlockProduct::Values BlockProduct::readSquare(const Strip &strip, Index firstColumn, Depth depth) {
  Values square;
  for (int64_t lane = 0; lane < builder_.width(); ++lane) {
    Index column = strip.first + firstColumn + lane;
    if (strip.mask)
      column = min(column, columns_.count - 1);
    square.push_back(read(product_.right, space_.constant(0), column, depth));
  }
  return square;
}

/// For a matrix that lies along the depth: loads a square of it that way, and turns it in
/// registers.
void BlockProduct::transposeStrip(const Strip &strip) {
  int64_t lanes = builder_.width();
  auto transposeSquare = [&](Index firstColumn, Depth depth) {
    Values square = readSquare(strip, firstColumn, depth);

    // Steps past the end of the block land in room that the schedule leaves.
    VectorBuilder::Unmasked wholeVectors(builder_);
    Index firstPlace = placeOf(depth) - builder_.lane();
    for (auto [step, vector] : llvm::enumerate(builder_.transpose(square))) {
      Index place = (firstPlace + static_cast<int64_t>(step)) * schedule_.registers.columns();
      builder_.store(packedStrip_, place + firstColumn + builder_.lane(),
                     dot_ ? arrangeRightWords(builder_, *dot_, vector) : vector);
    }
  };

  builder_.loop(space_.constant(strip.vectors), [&](Index vector) {
    builder_.loop(runs_.count, [&](Index run) {
      builder_.vectorLoop(
          steps_, [&](Index step) { transposeSquare(vector * lanes, {run, step - steps_.begin}); });
    });
  });
}

} // namespace tegula::cpu
