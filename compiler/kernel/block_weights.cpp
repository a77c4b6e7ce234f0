// What a BlockProduct does differently for packed weights that are narrow, or that are read once.
//
// With few rows, each weight is used for as many multiply-adds, so the time goes to fetching and
// decoding it. The fetch is started well ahead. A scale that holds for a whole run is applied to
// the run's sum, which leaves a conversion as all the decoding that a byte needs.
#include "compiler/ir/decoder.h"
#include "compiler/ir/index_maps.h"
#include "compiler/ir/shapes.h"
#include "compiler/kernel/block_product.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr int64_t kCacheLineBytes = 64;
/// Four steps through a panel of bytes take a cache line.
constexpr int64_t kStreamingUnroll = 4;
/// How far ahead each panel is requested. A guess: four panels then cover the latency of memory.
constexpr int64_t kLinesAhead = 16;
/// Fewer weights than this stay in the caches between calls.
constexpr int64_t kFewestStreamedWeights = int64_t{128} * 1024;

/// The view of packed weights that `side` reads, or null.
linalg::GenericOp viewOf(const Contraction::Side &side) {
  auto view = side.operand->get().getDefiningOp<linalg::GenericOp>();
  return view && view->hasAttr(kUnpackAttr) ? view : nullptr;
}

/// Whether `value`, in the body of `view`, is sure to be the same for every `step` in `loops`.
bool isSteady(const ElementGenerator &generator, linalg::GenericOp view, ArrayRef<Index> loops,
              Value value, Index step) {
  AccessFinder finder(generator);
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = sources[next];
    if (source.getParentBlock() != view.getBody())
      continue;
    if (auto argument = dyn_cast<BlockArgument>(source)) {
      OpOperand &operand = *view.getMatchingOpOperand(argument);
      finder.read(operand.get(), operandPosition(step.space(), operand, loops));
    } else if (source.getDefiningOp<linalg::IndexOp>()) {
      return false;
    } else {
      sources.insert_range(source.getDefiningOp()->getOperands());
    }
  }
  return llvm::none_of(finder.accesses(),
                       [&](const Access &access) { return access.offset.dependsOn(step); });
}

} // namespace

std::optional<int64_t> BlockProduct::stepsPerWord() const {
  linalg::GenericOp view = viewOf(product_.right);
  auto steps = view ? view->getAttrOfType<IntegerAttr>(kStepsPerWordAttr) : nullptr;
  if (!steps)
    return std::nullopt;
  return llvm::divideCeilSigned(steps.getInt(), pairedLoop_ ? 2 : 1);
}

bool BlockProduct::decodesEvenly() {
  std::optional<int64_t> steps = stepsPerWord();
  if (!steps)
    return true;
  Index word = space_.counter(floorDiv(runLength_, *steps));
  return probe(product_.right, space_.constant(0), word * *steps).areLinear(word);
}

void BlockProduct::planWeights() {
  linalg::GenericOp view = viewOf(product_.right);
  std::optional<int64_t> length = runLength_.constant();
  if (!view || !length || *length < 2)
    return;

  // The shifts that take a word apart are constants if its steps are unrolled.
  int64_t unroll = std::max(stepsPerWord().value_or(1), kStreamingUnroll);
  if (*length % unroll == 0 && schedule_.blockSteps % unroll == 0)
    schedule_.stepUnroll = unroll;
  if (packedStrip_.memref)
    return;

  Index weights = product_.batches * product_.columns * runCount_ * runLength_;
  streamsWeights_ = schedule_.blockRows <= 2 * schedule_.registers.rows &&
                    weights.constant().value_or(0) >= kFewestStreamedWeights;

  auto scaling = view.getBody()->getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
  if (!scaling || !isa<BlockArgument>(product_.right.factor))
    return;
  Position any = space_.counters({product_.batches, product_.columns, runCount_, runLength_});
  Position loops = operandPosition(space_, *product_.right.operand,
                                   loopsAt(any[0], space_.constant(0), any[1], any[2], any[3]));
  for (unsigned number : {0, 1}) {
    if (isSteady(emitter_.generator(), view, loops, scaling->getOperand(number), any[3])) {
      scale_ = scaling->getOperand(number);
      unscaled_ = scaling->getOperand(1 - number);
    }
  }
}

Value BlockProduct::decodedPart(Value part, const Strip &strip, int64_t vector, Depth depth) {
  VectorBuilder::Scope masked(builder_, vector + 1 == strip.vectors ? strip.mask : nullptr);
  Position loops = loopsAt(batch_, rows_.begin, columns_.begin + strip.first + lanesOf(vector),
                           runs_.begin + depth.run, steps_.begin + depth.step);
  return emitter_.generator().bodyValue(
      viewOf(product_.right), operandPosition(space_, *product_.right.operand, loops), part);
}

/// Requests what the steps from `depth` on will read a while later. After the end of a panel that
/// is the start of the next strip. What is read once a run is requested once a run.
void BlockProduct::prefetchWeights(const Strip &strip, Depth depth, bool isForRun) {
  if (!streamsWeights_ || (isForRun && runCount_.is(1)))
    return;

  int64_t unroll = schedule_.stepUnroll;
  Index round = space_.counter(floorDiv(runLength_, unroll));
  AccessFinder general = probe(product_.right, space_.constant(0), round * unroll);
  llvm::SmallDenseMap<Value, int64_t> roundBytes;
  int64_t mostBytes = 1;
  for (const Access &access : general.accesses()) {
    Index stride = access.offset.strideAlong(round);
    if (!access.buffer.memref || !stride)
      continue;
    int64_t bytes = stride.constant().value_or(0) * elementSizeBytes(access.buffer.element);
    roundBytes[access.buffer.memref] = bytes;
    mostBytes = std::max(mostBytes, bytes);
  }

  int64_t roundsAhead = llvm::divideCeilSigned(kLinesAhead * kCacheLineBytes, mostBytes);
  Index rounds = floorDiv(runLength_, unroll);
  Index now = (runs_.begin + depth.run) * rounds + floorDiv(steps_.begin + depth.step, unroll);
  Index later = now + min(runCount_ * rounds, roundsAhead);
  Index first = columns_.begin + strip.first +
                floorDiv(later, runCount_ * rounds) * schedule_.registers.columns();
  Position place = delinearize(mod(later, runCount_ * rounds), {runCount_, rounds});

  int64_t width = panelColumns(emitter_.target(), elementSizeBytes(sumType_), INT64_MAX);
  for (int64_t column = 0; column < strip.vectors * builder_.width(); column += width) {
    AccessFinder finder = accessesOf(
        product_.right, loopsAt(batch_, rows_.begin, first + column, place[0], place[1] * unroll));
    for (const Access &access : finder.accesses()) {
      int64_t bytes = roundBytes.lookup(access.buffer.memref);
      if (!access.buffer.memref || isForRun != (bytes == 0))
        continue;
      for (int64_t byte = 0; byte < std::max<int64_t>(bytes, 1); byte += kCacheLineBytes)
        builder_.prefetch(access.buffer,
                          access.offset + byte / elementSizeBytes(access.buffer.element));
    }
  }
}

} // namespace tegula
