#include "compiler/kernel/cpu/block_product.h"

#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <numeric>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// With more rows, turning the right matrix once costs less than turning the sums of each row.
constexpr int64_t kMostRowsForDots = 4;

} // namespace

BlockProduct::BlockProduct(Emitter &emitter, Product product, std::optional<int64_t> wholeRows,
                           ScratchMatrix left)
    : emitter_(emitter), builder_(emitter.builder()), space_(emitter.space()),
      product_(std::move(product)), sumType_(getElementTypeOrSelf(product_.generic.getResult(0))),
      givenLeft_(left) {
  chooseWords(wholeRows ? wholeRows : product_.rows.constant());
  findRuns();
  schedule_ = scheduleContraction(emitter.machine(),
                                  {.batch = product_.batches.constant(),
                                   .rows = wholeRows ? wholeRows : product_.rows.constant(),
                                   .columns = product_.columns.constant(),
                                   .runs = runCount_.constant(),
                                   .runLength = runLength_.constant(),
                                   .sumBytes = elementSizeBytes(sumType_),
                                   .isPacked = !wholeRows && hasPlainPanels(),
                                   .rowStrideBytes = rowStrideBytes()});
  const RegisterTile &registers = schedule_.registers;
  builder_.setWidth(registers.lanes);

  sums_.rowStride = space_.constant(schedule_.blockColumns);
  if (wholeRows) {
    schedule_.blockRows = *wholeRows;
    sums_.rowStride = ceilDiv(product_.columns, registers.columns()) * registers.columns();
  }
  // A tile may overhang the block's last row.
  sums_.buffer =
      emitter.scratch(sumType_, sums_.rowStride * (schedule_.blockRows + registers.rows));
  if (usesTileMatmul())
    chooseTileMatmulLayouts();
  else
    chooseLayouts();
  planWeights();
  planBanking();
}

Position BlockProduct::loopsAt(Index batch, Index row, Index column, Index run, Index step) {
  ArrayRef<Index> sizes = product_.depthSizes;
  Position depth = delinearize(bounded(run, runCount_), sizes.take_front(firstStepDimension_));
  llvm::append_range(depth,
                     delinearize(bounded(step, runLength_), sizes.drop_front(firstStepDimension_)));
  return product_.loopsAt(batch, row, column, depth);
}

/// The accesses of one side, in any batch, row and run.
AccessFinder BlockProduct::probe(const Contraction::Side &side, Index column, Index step) {
  Position any = space_.counters({product_.batches, product_.rows, runCount_});
  return accessesOf(side, loopsAt(any[0], any[1], column, any[2], step));
}

/// Makes runs as long as the left matrix can be read in equal steps. If none can, it is packed.
void BlockProduct::findRuns() {
  ArrayRef<Index> sizes = product_.depthSizes;
  auto splitAt = [&](size_t dimension) {
    firstStepDimension_ = dimension;
    runCount_ = product(space_, sizes.take_front(dimension));
    runLength_ = product(space_, sizes.drop_front(dimension));
  };

  for (size_t dimension = 0; dimension < sizes.size() && !givenLeft_.rowStride; ++dimension) {
    splitAt(dimension);
    Index step = space_.counter(runLength_);
    if (!runLength_.is(1) && probe(product_.left, space_.constant(0), step).areLinear(step) &&
        decodesEvenly())
      return;
  }
  splitAt(0);
  while (!givenLeft_.rowStride && firstStepDimension_ + 1 < sizes.size() && !decodesEvenly())
    splitAt(firstStepDimension_ + 1);
}

/// Between the first two rows. Nothing if that is not known, or if the rows are converted first.
std::optional<int64_t> BlockProduct::rowStrideBytes() {
  int64_t bytes = elementSizeBytes(sumType_);
  if (givenLeft_.rowStride)
    return (givenLeft_.rowStride * bytes).constant();
  if (dot_ || product_.rows.constant().value_or(INT64_MAX) < 2)
    return std::nullopt;

  Position any = space_.counters({product_.batches, runCount_, runLength_});
  auto readRow = [&](int64_t row) {
    return accessesOf(product_.left,
                      loopsAt(any[0], space_.constant(row), space_.constant(0), any[1], any[2]));
  };
  AccessFinder first = readRow(0);
  AccessFinder second = readRow(1);
  if (first.accesses().size() != 1 || second.accesses().size() != 1 ||
      first.accesses().front().buffer.element != sumType_)
    return std::nullopt;
  return ((second.accesses().front().offset - first.accesses().front().offset) * bytes).constant();
}

bool BlockProduct::liesAlongRows() {
  Position any = space_.counters({product_.batches, product_.rows, runCount_, runLength_});
  AccessFinder finder =
      accessesOf(product_.left, loopsAt(any[0], any[1], space_.constant(0), any[2], any[3]));
  return finder.areContiguous(any[1]) && !finder.areContiguous(any[3]);
}

void BlockProduct::chooseLayouts() {
  const RegisterTile &registers = schedule_.registers;
  int64_t blockDepth = schedule_.blockRuns * schedule_.blockSteps;
  auto anyVector = [&](Index size) {
    return space_.counter(ceilDiv(size, registers.lanes)) * registers.lanes + builder_.lane();
  };
  Index step = space_.counter(runLength_);

  if (!givenLeft_.rowStride) {
    // Converting the left matrix would be scalar work in the innermost loop.
    AccessFinder left = probe(product_.left, space_.constant(0), step);
    auto isPlain = [&](const Access &access) { return access.buffer.element == sumType_; };
    bool isReused = product_.columns.constant().value_or(INT64_MAX) > 2 * registers.columns();
    int64_t paddedRows =
        llvm::divideCeilSigned(schedule_.blockRows, registers.lanes) * registers.lanes;
    // A vector of rows may start at the last one.
    auto scratch = [&] {
      return emitter_.scratch(elementType_,
                              space_.constant(paddedRows * blockDepth + registers.lanes));
    };

    // One that lies along its rows would take a cache line for each step, and all from few sets.
    if (multipliesSquares() ||
        (isReused && schedule_.blockRows >= registers.lanes && liesAlongRows()))
      packedRows_ = {scratch(), space_.constant(1), paddedRows};
    else if (dot_ || !left.areLinear(step) || !llvm::all_of(left.accesses(), isPlain))
      packedRows_ = {scratch(), space_.constant(blockDepth)};
  }

  // A strip that is used again must be dense, or it takes more of the cache than its size.
  AccessFinder right = probe(product_.right, anyVector(product_.columns), step);
  bool isDirect = (stepsPerWord() ? decodesEvenly() : right.areLinear(step)) &&
                  right.areContiguous(builder_.lane());
  if (isDirect && schedule_.blockRows > 2 * registers.rows) {
    bool isOneMatrix = right.accesses().size() == 1 && right.accesses().front().buffer.memref;
    Index stride = isOneMatrix ? right.accesses().front().offset.strideAlong(step) : Index();
    bool isDense = stride && stride.constant().value_or(INT64_MAX) <= registers.columns();
    if (isOneMatrix)
      stripOrder_ = isDense ? StripOrder::Dense : StripOrder::ByStep;
    isDirect = isDense && right.accesses().front().buffer.element == sumType_;
  } else if (isDirect && stepsPerWord()) {
    stripOrder_ = StripOrder::Streamed;
  }
  if (isDirect && !smallest_.memref)
    return;

  transposesStrips_ = !right.areContiguous(builder_.lane()) &&
                      runLength_.constant().value_or(INT64_MAX) >= registers.lanes &&
                      probe(product_.right, space_.counter(product_.columns), anyVector(runLength_))
                          .areContiguous(builder_.lane());
  usesDots_ = transposesStrips_ && schedule_.blockRows <= kMostRowsForDots &&
              isa<FloatType>(elementType_) && !dot_ && !emitter_.machine().isInterpreted;
  if (usesDots_)
    return;

  packedStrip_ = emitter_.scratch(elementType_, space_.constant(blockDepth * registers.columns()));
  if (transposesStrips_ && schedule_.blockRows > 2 * registers.rows)
    stripOrder_ = StripOrder::ByColumn;
}

void BlockProduct::multiply(Index batch, Span rows, Span columns, const Placement *epilogue,
                            Index steps) {
  epilogue_ = epilogue;
  builder_.setWidth(schedule_.registers.lanes);
  batch_ = batch;
  rows_ = rows;
  columns_ = columns;
  if (smallest_.memref)
    forgetSmallest();

  Index length = steps ? steps : runLength_;

  // Even an empty depth takes one round, which zeroes the sums.
  depthGrid_ = {max(ceilDiv(runCount_, schedule_.blockRuns), 1),
                max(ceilDiv(length, schedule_.blockSteps), 1)};
  builder_.loop(product(space_, depthGrid_), [&](Index block) {
    depthBlock_ = block;
    Position place = delinearize(block, depthGrid_);
    runs_ = blockOf(runCount_, schedule_.blockRuns, place[0]);
    steps_ = blockOf(length, schedule_.blockSteps, place[1]);
    steps_.size = runLength_;
    multiplyBlocks();
    if (banked_.memref)
      bankIfDue();
  });
  if (banked_.memref)
    addBanked(product(space_, depthGrid_));
}

void BlockProduct::multiplyBlocks() {
  if (packedRows_.rowStride)
    packRows();
  forEachStrip([&](const Strip &strip) {
    if (usesDots_)
      return multiplyByDots(strip);
    if (transposesStrips_)
      transposeStrip(strip);
    else if (packedStrip_.memref)
      packStrip(strip);
    if (usesTileMatmul())
      multiplyByTileMatmul(strip);
    else if (smallest_.memref)
      multiplyStripUnlessTiny(strip);
    else
      multiplyStrip(strip);
  });
}

void BlockProduct::forEachStrip(function_ref<void(const Strip &)> body) {
  int64_t lanes = schedule_.registers.lanes;
  int64_t width = schedule_.registers.columns();
  Index whole = floorDiv(columns_.count, width);
  builder_.loop(whole,
                [&](Index strip) { body({strip * width, schedule_.registers.vectors, {}}); });

  // What is left at the edge of the matrix gets narrower tiles, not padding.
  Index rest = mod(columns_.count, width);
  std::optional<int64_t> edge = mod(columns_.size, width).constant();
  if (!edge) {
    builder_.loop(ceilDiv(rest, lanes), [&](Index vector) {
      body({whole * width + vector * lanes, 1, builder_.firstLanes(rest - vector * lanes)});
    });
  } else if (*edge > 0) {
    Value mask = *edge % lanes ? builder_.firstLanes(space_.constant(*edge % lanes)) : nullptr;
    builder_.whenAny(rest, {}, [&] {
      body({whole * width, llvm::divideCeilSigned(*edge, lanes), mask});
      return Values();
    });
  }
}

/// Covers the block's rows with tiles of the full height and tiles that are one row shorter.
void BlockProduct::multiplyStrip(const Strip &strip) {
  int64_t height = schedule_.registers.rows;
  Index tiles = ceilDiv(rows_.count, height);
  bool isEven = mod(rows_.size, height).is(0) && schedule_.blockRows % height == 0;
  Index tall = isEven ? tiles : max(rows_.count - tiles * (height - 1), 0);

  // A tile that may overhang takes a register for the address of each row.
  auto covers = [&](int64_t rows) {
    return llvm::divideCeilSigned(rows, height) * (height - 1) <= rows;
  };
  std::optional<int64_t> size = rows_.size.constant();
  bool coversBothBlocks =
      size && covers(schedule_.blockRows) && covers(*size % schedule_.blockRows);

  auto runTile = [&](Index tile, Index firstRow, int64_t rows, bool mayOverhang) {
    aimPrefetches(strip, tile);
    prefetchEpilogue(strip, firstRow, rows);
    multiplyTile(strip, firstRow, rows, mayOverhang);
  };
  builder_.loop(tall, [&](Index tile) { runTile(tile, tile * height, height, false); });
  builder_.loop(tiles - tall, [&](Index tile) {
    bool mayOverhang = !coversBothBlocks && !(rows_.count - tall - tiles * (height - 1)).is(0);
    runTile(tall + tile, tall * height + tile * (height - 1), height - 1, mayOverhang);
  });
}

Value BlockProduct::element(Index row, Index column) {
  Index place = (row - rows_.begin) * sums_.rowStride + exposeLanes(column) - columns_.begin;
  Value sum = builder_.load(sums_.buffer, place);
  if (divisors_.memref)
    sum = arith::DivFOp::create(builder_, builder_.spread(sum),
                                builder_.spread(builder_.load(divisors_, row - rows_.begin)));
  return product_.withInitial(emitter_.generator(), position(row, column), sum);
}

void BlockProduct::finish() {
  int64_t width = emitter_.interleavedWidth(schedule_.registers.lanes, product_.columns);
  builder_.setWidth(std::gcd(width, schedule_.blockColumns));
  builder_.loop(rows_.count, [&](Index step) {
    Index row = rows_.begin + step;
    builder_.vectorLoop(columns_, [&](Index column) {
      emitter_.generator().bind(product_.generic.getResult(0), element(row, column));
      emitter_.storeResults(*epilogue_, position(row, column));
    });
  });
}

} // namespace tegula::cpu
