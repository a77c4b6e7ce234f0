#include "compiler/kernel/gpu/slices.h"

#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/warpgroup_ops.h"
#include "compiler/kernel/gpu/words.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/Matchers.h>

#include <numeric>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kChunksInBanks = 8;
/// A guess.
constexpr int64_t kElementsAtOnce = 8;

/// An element was of the factors' type before it was widened, so this is exact.
Value narrow(VectorBuilder &builder, Value element, Type factorType) {
  if (element.getType() == factorType)
    return element;
  if (auto widening = element.getDefiningOp<arith::ExtFOp>();
      widening && widening.getIn().getType() == factorType)
    return widening.getIn();
  return arith::TruncFOp::create(builder, factorType, element);
}

} // namespace

// A thread asks this for many places that differ by constants, in a loop where `size` changes. LLVM
// would keep each place in registers, or give it a counter of 64 bits. So the constant comes last,
// and a mask that changes nothing hides how the size moves.
Value countFrom(VectorBuilder &builder, Index place, Index size, int64_t most) {
  int64_t constant = 0;
  for (const Term &term : place.terms())
    constant += term.atoms.empty() ? term.coefficient : 0;

  formula::Builder formulas(builder.getLoc(), builder);
  auto narrowed = [&](Index index) {
    Value wide = builder.valueOf(index);
    return formula::Term(formulas,
                         arith::IndexCastOp::create(formulas, formulas.getI32Type(), wide));
  };
  formula::Term count = narrowed(min(size, most)) & (llvm::NextPowerOf2(most) - 1);
  return (count - narrowed(place - constant) - constant).value();
}

void rolledLoop(VectorBuilder &builder, Index count, function_ref<void(Index)> body) {
  builder.loop(count, body);
  if (auto loop = dyn_cast<scf::ForOp>(*std::prev(builder.getInsertionPoint())))
    loop->setAttr(kRolledAttr, builder.getUnitAttr());
}

int64_t SliceShape::sizeBytes(Type factorType) const {
  return stages * lines * depth * elementSizeBytes(factorType);
}

Slices::Slices(Workgroup &workgroup, Type factorType, SliceShape shape, bool isAlongDepth,
               int64_t offsetBytes)
    : workgroup_(workgroup), builder_(workgroup.builder()), factorType_(factorType), shape_(shape),
      isAlongDepth_(isAlongDepth), chunk_(kChunkBytes / elementSizeBytes(factorType)),
      runLength_(isAlongDepth ? shape.depth : shape.lines),
      buffer_(workgroup.pooled(factorType, offsetBytes, shape.stages * shape.lines * shape.depth)) {
}

/// Factors of 32 bits that lie along the lines are read one by one, from four runs and two chunks
/// at once.
bool Slices::isReadOneByOne() const {
  return elementSizeBytes(factorType_) == kBankBytes && !isAlongDepth_;
}

/// Runs start in the same bank after `period` of them. Chunks rotate within groups, each of which
/// fills the banks between two such starts.
Index Slices::offsetOf(Index turn, Index line, Index step) const {
  Index run = isAlongDepth_ ? line : step;
  Index along = isAlongDepth_ ? step : line;
  int64_t group = std::gcd(runLength_ / chunk_, kChunksInBanks);
  int64_t period = kChunksInBanks / group;
  Index rotation = floorDiv(run, period) * (isReadOneByOne() ? 2 : 1);
  Index chunk = floorDiv(along, chunk_);
  chunk = floorDiv(chunk, group) * group + mod(chunk + rotation, group);
  return mod(turn, shape_.stages) * (shape_.lines * shape_.depth) + run * runLength_ +
         chunk * chunk_ + mod(along, chunk_);
}

/// The line and the step of the element with that number in a slice. Runs are cut into parts whose
/// length is a power of two, so that all chunks of a thread are at fixed distances from its first.
std::pair<Index, Index> Slices::placeOf(Index element) const {
  int64_t part = runLength_ & -runLength_;
  int64_t runs = shape_.lines * shape_.depth / runLength_;
  std::pair place(mod(floorDiv(element, part), runs),
                  floorDiv(element, part * runs) * part + mod(element, part));
  return isAlongDepth_ ? place : std::pair(place.second, place.first);
}

Index Slices::chunkCount() const {
  return builder_.space().constant(shape_.lines * shape_.depth / chunk_);
}

/// Where the chunk with that number starts, if that is within the matrix. The buffer is null unless
/// the chunk is contiguous, and as well aligned as its buffer.
Access Slices::sourceOf(const Part &part, Index chunk) const {
  auto [line, step] = placeOf(chunk * chunk_);
  Index lane = builder_.space().lane(chunk_);
  (isAlongDepth_ ? step : line) = (isAlongDepth_ ? step : line) + lane;
  Access source = part.matrix.address(part.firstLine + line, part.firstStep + step);
  if (!source.buffer.memref || source.buffer.element != factorType_)
    return {};

  Index offset = exposeLanes(source.offset);
  Index stride = offset.strideAlong(lane);
  if (!stride || !stride.is(1) || (offset - lane).isVarying() || !mod(offset - lane, chunk_).is(0))
    return {};
  return {source.buffer, offset - lane};
}

/// Of the chunk that starts there.
Value Slices::bytesWithin(const Part &part, Index line, Index step) const {
  formula::Builder formulas(builder_.getLoc(), builder_);
  formula::Term lines(formulas,
                      countFrom(builder_, line, part.matrix.lines - part.firstLine, shape_.lines));
  formula::Term steps(formulas,
                      countFrom(builder_, step, part.depth - part.firstStep, shape_.depth));
  auto [along, across] = isAlongDepth_ ? std::pair(steps, lines) : std::pair(lines, steps);

  bool cutsChunks = !mod(isAlongDepth_ ? part.depth : part.matrix.lines, chunk_).is(0);
  formula::Term elements = cutsChunks ? atMost(along, chunk_) : constantLike(along, chunk_);
  formula::Term bytes =
      select((across > 0) & (along > 0), elements * elementSizeBytes(factorType_), 0);
  return arith::IndexCastOp::create(formulas, formulas.getIndexType(), bytes.value());
}

void Slices::copyChunk(const Part &part, Index chunk, bool isWhole) {
  auto [line, step] = placeOf(chunk * chunk_);
  Value readBytes = isWhole ? nullptr : bytesWithin(part, line, step);
  Access source = sourceOf(part, chunk);
  Value to = builder_.valueOf(offsetOf(part.turn, line, step));
  tg::CopyAsyncOp::create(builder_, buffer_.memref, to, source.buffer.memref,
                          builder_.valueOf(source.offset), readBytes);
}

/// At an edge of the matrix, each copy is told how much there is to read.
void Slices::copyChunks(const Part &part) {
  auto copyAll = [&](bool isWhole) {
    for (int64_t first = 0; first < *chunkCount().constant(); first += workgroup_.threads())
      workgroup_.ifBelow(workgroup_.thread() + first, chunkCount(),
                         [&](Index chunk) { copyChunk(part, chunk, isWhole); });
    return Values();
  };
  auto isWithin = [&](Index first, int64_t count, Index size) -> Value {
    if (mod(first, count).is(0) && mod(size, count).is(0))
      return arith::ConstantOp::create(builder_, builder_.getBoolAttr(true));
    return workgroup_.isBelow(first + (count - 1), size);
  };

  Value hasLines = isWithin(part.firstLine, shape_.lines, part.matrix.lines);
  Value isWhole = builder_.createOrFold<arith::AndIOp>(
      hasLines, isWithin(part.firstStep, shape_.depth, part.depth));
  if (matchPattern(isWhole, m_One()))
    copyAll(true);
  else
    builder_.branch(isWhole, [&] { return copyAll(true); }, [&] { return copyAll(false); });
}

void Slices::storeElements(const Part &part) {
  if (part.matrix.stepsInWord > 1 && isAlongDepth_)
    return forEachDecodedRun(workgroup_, part.matrix, part.depth,
                             {part.firstLine, part.firstStep, shape_.lines, shape_.depth, chunk_},
                             [&](Index line, Index step, ValueRange run) {
                               for (int64_t next = 0; next < chunk_; ++next)
                                 builder_.store(buffer_, offsetOf(part.turn, line, step + next),
                                                narrow(builder_, run[next], factorType_));
                             });

  // A thread asks for a few elements before it waits for the first. The addresses of all would take
  // registers that the sums need.
  Index count = chunkCount() * chunk_;
  int64_t threads = workgroup_.threads();
  int64_t rounds = llvm::divideCeilSigned(*count.constant(), threads);
  int64_t atOnce = std::gcd(rounds, kElementsAtOnce);
  rolledLoop(builder_, builder_.space().constant(rounds / atOnce), [&](Index group) {
    auto numberOf = [&](int64_t own) {
      return (group * atOnce + own) * threads + workgroup_.thread();
    };
    Values elements;
    for (int64_t own = 0; own < atOnce; ++own)
      elements.push_back(paddedElement(part, clampBelow(numberOf(own), count)));
    for (int64_t own = 0; own < atOnce; ++own)
      workgroup_.ifBelow(numberOf(own), count, [&](Index number) {
        auto [line, step] = placeOf(number);
        builder_.store(buffer_, offsetOf(part.turn, line, step), elements[own]);
      });
  });
}

Value Slices::paddedElement(const Part &part, Index number) const {
  auto [line, step] = placeOf(number);
  Index deep = part.firstStep + step;
  Value element = part.matrix.element(clampBelow(part.firstLine + line, part.matrix.lines),
                                      clampBelow(deep, part.depth));
  return builder_.createOrFold<arith::SelectOp>(workgroup_.isBelow(deep, part.depth),
                                                narrow(builder_, element, factorType_),
                                                builder_.zero(factorType_));
}

void Slices::bring(const Matrix &matrix, Index depth, Index firstLine, Index firstStep,
                   Index turn) {
  Part part{matrix, depth, firstLine, firstStep, turn};
  for (int64_t first = 0; first < *chunkCount().constant(); first += workgroup_.threads())
    if (!sourceOf(part, bounded(workgroup_.thread() + first, chunkCount())).buffer.memref)
      return storeElements(part);
  copyChunks(part);
}

Values Slices::loadLeft(Index turn, Index firstLine, Index step) const {
  return loadSquares(turn, firstLine, step, /*isRight=*/false, std::identity());
}

Values Slices::loadRight(Index turn, Index firstLine, Index step) const {
  return loadSquares(turn, firstLine, step, /*isRight=*/true, std::identity());
}

Values Slices::loadInterleavedRight(Index turn, Index firstLine, Index step) const {
  return loadSquares(turn, firstLine, step, /*isRight=*/true,
                     [](Index line) { return floorDiv(line, 2) + mod(line, 2) * 4; });
}

Values Slices::loadSquares(Index turn, Index firstLine, Index step, bool isRight,
                           function_ref<Index(Index)> lineOf) const {
  auto cornerOf = [&](Index square) {
    auto [down, deep] = std::pair(mod(square, 2), floorDiv(square, 2));
    if (isRight)
      std::swap(down, deep);
    return std::pair(firstLine + down * 8, step + deep * chunk_);
  };

  Index lane = mod(workgroup_.thread(), kWarpThreads);
  if (isReadOneByOne()) {
    Values registers;
    for (int64_t square = 0; square < 4; ++square) {
      auto [line, deep] = cornerOf(builder_.space().constant(square));
      Index place = offsetOf(turn, line + lineOf(floorDiv(lane, 4)), deep + mod(lane, 4));
      registers.push_back(
          arith::BitcastOp::create(builder_, builder_.getI32Type(), builder_.load(buffer_, place)));
    }
    return registers;
  }

  // Each thread names one run of one square.
  auto [line, deep] = cornerOf(floorDiv(lane, 8));
  if (isAlongDepth_)
    line = line + lineOf(mod(lane, 8));
  else
    deep = deep + mod(lane, 8);
  SmallVector<Type> types(4, builder_.getI32Type());
  Value offset = builder_.valueOf(offsetOf(turn, line, deep));
  return tg::LoadMatricesOp::create(builder_, types, buffer_.memref, offset, !isAlongDepth_)
      .getResults();
}

} // namespace tegula::gpu
