// Kernels around a sum of products. contraction_schedule.h shows the loop nest.
//
// The microkernel takes both matrices from the element generator, so it reads packed weights,
// strided views and narrow types alike, where they are. Only a matrix whose addresses would slow
// the innermost loop is first copied to scratch, a block at a time.
#include "compiler/ir/index_maps.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/shapes.h"
#include "compiler/kernel/accesses.h"
#include "compiler/kernel/contraction_schedule.h"
#include "compiler/kernel/emitter.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

using Span = VectorBuilder::Span;
using Values = VectorBuilder::Values;

constexpr int64_t kCacheLineBytes = 64;

/// Some vectors of columns, side by side.
struct Strip {
  /// The first column, counted within the block.
  Index first;
  int64_t vectors = 0;
  /// For the last vector. Null if it is full.
  Value mask;
};

class ContractionEmitter {
public:
  explicit ContractionEmitter(Emitter &emitter)
      : emitter_(emitter), builder_(emitter.builder()), generator_(emitter.generator()),
        space_(emitter.space()), generic_(cast<linalg::GenericOp>(emitter.seed())),
        contraction_(*matchContraction(generic_)), placement_(emitter.placeOps(/*hasRows=*/false)),
        sumType_(getElementTypeOrSelf(generic_.getResult(0))),
        loopSizes_(loopSizes(space_, generic_)) {}

  void emit() {
    Index batches = extentOf(contraction_.batchLoops);
    Index rows = extentOf(contraction_.rows.loops);
    Index columns = extentOf(contraction_.columns.loops);
    Index depth = extentOf(contraction_.depthLoops);
    schedule_ = scheduleContraction(emitter_.target(),
                                    {batches.constant(), rows.constant(), columns.constant(),
                                     depth.constant(), elementSizeBytes(sumType_)});
    builder_.setWidth(schedule_.registers.lanes);
    allocateScratch(batches, rows, columns, depth);

    Position grid{batches, ceilDiv(rows, schedule_.blockRows),
                  ceilDiv(columns, schedule_.blockColumns)};
    emitter_.forEachTile(grid, [&](Position tile) {
      batch_ = tile[0];
      rows_ = blockOf(rows, schedule_.blockRows, tile[1]);
      columns_ = blockOf(columns, schedule_.blockColumns, tile[2]);

      // Even an empty depth takes one round, which zeroes the sums.
      depthBlocks_ = max(ceilDiv(depth, schedule_.blockDepth), 1);
      builder_.loop(depthBlocks_, [&](Index block) {
        depthBlock_ = block;
        depth_ = blockOf(depth, schedule_.blockDepth, block);
        multiplyBlocks();
      });
      emitEpilogue();
    });
  }

private:
  Index extentOf(ArrayRef<unsigned> loops) { return product(space_, pick(loopSizes_, loops)); }

  /// The generic's loops for one product. A null index is one that the caller does not depend on.
  Position loopsAt(Index batch, Index row, Index column, Index depth) {
    Position loops(loopSizes_.size(), space_.constant(0));
    auto spreadOver = [&](ArrayRef<unsigned> group, Index index) {
      if (index)
        assign(loops, group, delinearize(bounded(index, extentOf(group)), pick(loopSizes_, group)));
    };
    spreadOver(contraction_.batchLoops, batch);
    spreadOver(contraction_.rows.loops, row);
    spreadOver(contraction_.columns.loops, column);
    spreadOver(contraction_.depthLoops, depth);
    return loops;
  }

  AccessFinder accessesOf(const Contraction::Side &side, ArrayRef<Index> loops) {
    AccessFinder finder(generator_);
    finder.read(side.operand->get(), operandPosition(space_, *side.operand, loops));
    return finder;
  }

  void allocateScratch(Index batches, Index rows, Index columns, Index depth) {
    const RegisterTile &registers = schedule_.registers;
    auto scratch = [&](int64_t count) {
      return emitter_.scratch(sumType_, space_.constant(count));
    };
    sums_ = scratch(schedule_.blockRows * schedule_.blockColumns);

    Index step = space_.counter(depth);
    Index column =
        space_.counter(ceilDiv(columns, registers.lanes)) * registers.lanes + builder_.lane();
    Position loops = loopsAt(space_.counter(batches), space_.counter(rows), column, step);
    AccessFinder left = accessesOf(contraction_.rows, loops);
    AccessFinder right = accessesOf(contraction_.columns, loops);

    // Converting the rows would be scalar work in the innermost loop.
    auto isPlain = [&](const Access &access) { return access.buffer.element == sumType_; };
    if (!left.areLinear(step) || !llvm::all_of(left.accesses(), isPlain))
      packedRows_ = scratch(schedule_.blockRows * schedule_.blockDepth);

    // A strip that is used again must be dense, or it takes more of the cache than its size.
    bool isDirect = right.areLinear(step) && right.areContiguous(builder_.lane());
    bool isReused = rows.constant().value_or(INT64_MAX) > 2 * registers.rows;
    if (isDirect && isReused) {
      Index stride = right.accesses().size() == 1 && right.accesses().front().buffer.memref
                         ? right.accesses().front().offset.strideAlong(step)
                         : Index();
      isDirect = stride && stride.constant().value_or(INT64_MAX) <= registers.columns();
      prefetchesStrips_ = isDirect;
    }
    if (!isDirect)
      packedStrip_ = scratch(schedule_.blockDepth * registers.columns());
  }

  void multiplyBlocks() {
    if (packedRows_.memref)
      packRows();
    forEachStrip([&](const Strip &strip) {
      if (packedStrip_.memref)
        packStrip(strip);
      multiplyStrip(strip);
    });
  }

  void forEachStrip(function_ref<void(const Strip &)> body) {
    auto [rows, vectors, lanes] = schedule_.registers;
    int64_t width = schedule_.registers.columns();
    Index whole = floorDiv(columns_.count, width);
    builder_.loop(whole,
                  [&](Index strip) { body({strip * width, schedule_.registers.vectors, {}}); });

    // What is left at the edge of the matrix gets narrower tiles, not padding.
    Index rest = mod(columns_.count, width);
    std::optional<int64_t> edge = mod(columns_.size, width).constant();
    if (!edge) {
      builder_.loop(ceilDiv(rest, lanes), [&, lanes = lanes](Index vector) {
        body({whole * width + vector * lanes, 1, builder_.firstLanes(rest - vector * lanes)});
      });
    } else if (*edge > 0) {
      Value mask = *edge % lanes ? builder_.firstLanes(space_.constant(*edge % lanes)) : nullptr;
      Strip strip{whole * width, llvm::divideCeilSigned(*edge, lanes), mask};
      builder_.whenAny(rest, {}, [&] {
        body(strip);
        return Values();
      });
    }
  }

  /// Covers the block's rows with tiles of the full height and tiles that are one row shorter.
  void multiplyStrip(const Strip &strip) {
    int64_t height = schedule_.registers.rows;
    Index tiles = ceilDiv(rows_.count, height);
    bool isUneven = height > 1 && !mod(rows_.size, height).is(0);
    Index tall = isUneven ? max(rows_.count - tiles * (height - 1), 0) : tiles;

    builder_.loop(tall, [&](Index tile) {
      prefetchNextStrip(strip, tile);
      multiplyTile(strip, tile * height, height, /*mayOverhang=*/false);
    });
    builder_.loop(tiles - tall, [&](Index tile) {
      prefetchNextStrip(strip, tall + tile);
      bool mayOverhang = !(rows_.count - tall - tiles * (height - 1)).is(0);
      multiplyTile(strip, tall * height + tile * (height - 1), height - 1, mayOverhang);
    });
  }

  /// The microkernel. Rows that overhang the matrix repeat its last one, and are never read back.
  void multiplyTile(const Strip &strip, Index firstRow, int64_t height, bool mayOverhang) {
    Position rows;
    Position places;
    for (int64_t row = 0; row < height; ++row) {
      rows.push_back(mayOverhang ? min(firstRow + row, rows_.count - 1) : firstRow + row);
      for (int64_t vector = 0; vector < strip.vectors; ++vector)
        places.push_back((firstRow + row) * schedule_.blockColumns + strip.first + lanesOf(vector));
    }

    Values zeros(places.size(), builder_.zero(builder_.vectorOf(sumType_)));
    Values sums = builder_.whenAny(depthBlock_, zeros, [&] {
      return llvm::map_to_vector(places, [&](Index place) { return builder_.load(sums_, place); });
    });

    int64_t unroll = schedule_.depthUnroll;
    sums =
        builder_.loop(floorDiv(depth_.count, unroll), sums, [&](Index group, ValueRange carried) {
          Values next(carried);
          for (int64_t step = 0; step < unroll; ++step)
            multiplyStep(strip, rows, group * unroll + step, next);
          return next;
        });
    for (auto [place, sum] : llvm::zip_equal(places, sums))
      builder_.store(sums_, place, sum);
  }

  void multiplyStep(const Strip &strip, ArrayRef<Index> rows, Index step, Values &sums) {
    // The smaller side is held in registers while the other passes through one.
    Values columns(strip.vectors);
    Values broadcasts(rows.size());
    auto update = [&](size_t row, size_t vector) {
      if (!columns[vector])
        columns[vector] = builder_.spread(columnVector(strip, static_cast<int64_t>(vector), step));
      if (!broadcasts[row])
        broadcasts[row] = builder_.spread(rowElement(rows[row], step));
      Value &sum = sums[row * columns.size() + vector];
      sum = multiplyAdd(broadcasts[row], columns[vector], sum);
    };
    for (size_t number = 0; number < sums.size(); ++number) {
      if (rows.size() >= columns.size())
        update(number / columns.size(), number % columns.size());
      else
        update(number % rows.size(), number / rows.size());
    }
  }

  Value multiplyAdd(Value left, Value right, Value sum) {
    if (sumType_.isInteger())
      return arith::AddIOp::create(builder_, sum, arith::MulIOp::create(builder_, left, right));
    if (emitter_.target().hasFusedMultiplyAdd)
      return vector::FMAOp::create(builder_, left, right, sum);
    return arith::AddFOp::create(builder_, sum, arith::MulFOp::create(builder_, left, right));
  }

  Index lanesOf(int64_t vector) { return builder_.lane() + vector * builder_.width(); }

  // Rows, columns and steps count within the current block.

  Value rowElement(Index row, Index step) {
    if (packedRows_.memref)
      return builder_.load(packedRows_, row * schedule_.blockDepth + step);
    return readRow(row, depth_.begin + step);
  }

  Value readRow(Index row, Index depth) {
    Position loops = loopsAt(batch_, rows_.begin + row, {}, depth);
    return generator_.bodyValue(generic_, loops, contraction_.rows.factor);
  }

  void packRows() {
    builder_.loop(rows_.count, [&](Index row) {
      builder_.vectorLoop(depth_, [&](Index depth) {
        Index place = row * schedule_.blockDepth + exposeLanes(depth) - depth_.begin;
        builder_.store(packedRows_, place, readRow(row, depth));
      });
    });
  }

  Index placeInStrip(int64_t vector, Index step) {
    return step * schedule_.registers.columns() + lanesOf(vector);
  }

  Value columnVector(const Strip &strip, int64_t vector, Index step) {
    if (packedStrip_.memref)
      return builder_.load(packedStrip_, placeInStrip(vector, step));
    return readColumns(strip, vector, step);
  }

  Value readColumns(const Strip &strip, int64_t vector, Index step) {
    VectorBuilder::Scope masked(builder_, vector + 1 == strip.vectors ? strip.mask : nullptr);
    Position loops =
        loopsAt(batch_, {}, columns_.begin + strip.first + lanesOf(vector), depth_.begin + step);
    return generator_.bodyValue(generic_, loops, contraction_.columns.factor);
  }

  void packStrip(const Strip &strip) {
    builder_.loop(depth_.count, [&](Index step) {
      for (int64_t vector = 0; vector < strip.vectors; ++vector)
        builder_.store(packedStrip_, placeInStrip(vector, step), readColumns(strip, vector, step));
    });
  }

  /// Weights come from main memory. Each tile of rows asks for its share of the next strip, which
  /// is then in level 2 when its turn comes.
  void prefetchNextStrip(const Strip &strip, Index rowTile) {
    if (!prefetchesStrips_ || getenv("NOPF"))
      return;
    int64_t width = schedule_.registers.columns();
    Index across = strip.first + width;
    Index block = depthBlock_ + floorDiv(across, schedule_.blockColumns);
    Index column = columns_.begin + floorDiv(block, depthBlocks_) * schedule_.blockColumns +
                   mod(across, schedule_.blockColumns);
    Index depth = mod(block, depthBlocks_) * schedule_.blockDepth;
    // Past the last strip this is no address of the matrix, which a prefetch does not mind.
    Access next =
        accessesOf(contraction_.columns, loopsAt(batch_, {}, column, depth)).accesses().front();

    int64_t lineElements = kCacheLineBytes / elementSizeBytes(next.buffer.element);
    int64_t rowTiles = schedule_.blockRows / schedule_.registers.rows;
    int64_t lines = llvm::divideCeilSigned(schedule_.blockDepth * width, lineElements * rowTiles);
    builder_.loop(space_.constant(lines), [&](Index line) {
      builder_.prefetch(next.buffer, next.offset + (rowTile * lines + line) * lineElements);
    });
  }

  /// Runs the fused ops on the block's sums, and stores the results in their final layout.
  void emitEpilogue() {
    auto result = cast<OpResult>(generic_.getResult(0));
    Operation *add = matchAccumulation(generic_)->combiner;
    builder_.loop(rows_.count, [&](Index row) {
      builder_.vectorLoop(columns_, [&](Index column) {
        Position outer =
            resultPosition(space_, result, loopsAt(batch_, rows_.begin + row, column, {}));
        Index place = row * schedule_.blockColumns + exposeLanes(column) - columns_.begin;
        Value initial = generator_.element(generic_.getDpsInits().front(), outer);
        generator_.bind(result,
                        builder_.apply(add, {initial, builder_.load(sums_, place)}).front());
        emitter_.storeResults(placement_, outer);
      });
    });
  }

  Emitter &emitter_;
  VectorBuilder &builder_;
  ElementGenerator &generator_;
  IndexSpace &space_;
  linalg::GenericOp generic_;
  Contraction contraction_;
  Placement placement_;
  Type sumType_;
  Position loopSizes_;
  ContractionSchedule schedule_;

  Buffer sums_;
  Buffer packedRows_;
  Buffer packedStrip_;
  bool prefetchesStrips_ = false;

  // The current block.
  Index batch_;
  Span rows_;
  Span columns_;
  Span depth_;
  Index depthBlock_;
  Index depthBlocks_;
};

} // namespace

void emitContraction(Emitter &emitter) {
  ContractionEmitter(emitter).emit();
}

} // namespace tegula
