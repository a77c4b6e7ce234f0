// A BlockProduct for an interpreter, which has the register tile in its runtime.
//
// One `tg.tile_matmul` does all rows of a strip. It takes matrices by their strides, so one that is
// plainly stored is read where it lies, and any other is first copied to scratch, as for a CPU.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/cpu/block_product.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

/// Whether each element of `tensor` is one of a buffer, under views that compute nothing.
bool isStored(const ElementGenerator &generator, Value tensor) {
  if (generator.bufferOf(tensor).memref)
    return true;
  Operation *op = tensor.getDefiningOp();
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return hasIndexMaps(op) && isStored(generator, op->getOperand(0));

  return generic.isSingleInputOutput() && !isReduction(generic) &&
         generic.getBody()->getTerminator()->getOperand(0) == generic.getBody()->getArgument(0) &&
         isa<RankedTensorType>(generic.getInputs().front().getType()) &&
         isStored(generator, generic.getInputs().front());
}

} // namespace

bool BlockProduct::usesTileMatmul() const {
  unsigned bits = sumType_.getIntOrFloatBitWidth();
  return emitter_.machine().isInterpreted && bits <= 64 && llvm::isPowerOf2_32(bits);
}

/// The first element of `side` at `loops`, if the side is plainly stored.
std::optional<Access> BlockProduct::storedAt(const Contraction::Side &side, ArrayRef<Index> loops) {
  if (!isa<BlockArgument>(side.factor) || !isStored(emitter_.generator(), side.operand->get()))
    return std::nullopt;
  AccessFinder finder = accessesOf(side, loops);
  return finder.accesses().size() == 1 ? std::optional(finder.accesses().front()) : std::nullopt;
}

void BlockProduct::chooseTileMatmulLayouts() {
  int64_t lanes = schedule_.registers.lanes;
  int64_t blockDepth = schedule_.blockRuns * schedule_.blockSteps;
  Position any = space_.counters({product_.batches, product_.rows, runCount_, runLength_});
  Index column = space_.counter(ceilDiv(product_.columns, lanes)) * lanes + builder_.lane();
  Position loops = loopsAt(any[0], any[1], column, any[2], any[3]);

  auto strideOf = [&](const Contraction::Side &side, Index variable) {
    std::optional<Access> access = storedAt(side, loops);
    Index stride = access ? exposeLanes(access->offset).strideAlong(variable) : Index();
    return stride && !stride.isVarying() && !dependsOnAny(stride, any) ? stride : Index();
  };

  if (!givenLeft_.rowStride) {
    strides_.leftRow = strideOf(product_.left, any[1]);
    strides_.leftStep = strideOf(product_.left, any[3]);
    if (!strides_.leftRow || !strides_.leftStep)
      packedRows_ = {emitter_.scratch(sumType_, space_.constant(schedule_.blockRows * blockDepth)),
                     space_.constant(blockDepth)};
  }

  strides_.rightStep = strideOf(product_.right, any[3]);
  Index columnStride = strideOf(product_.right, builder_.lane());
  if (!strides_.rightStep || !columnStride || !columnStride.is(1))
    packedStrip_ = emitter_.scratch(sumType_, space_.constant(blockDepth * lanes));
}

void BlockProduct::multiplyByTileMatmul(const Strip &strip) {
  int64_t lanes = schedule_.registers.lanes;
  Index zero = space_.constant(0);
  Index one = space_.constant(1);
  builder_.loop(one - min(depthBlock_, 1), [&](Index) {
    builder_.loop(rows_.count, [&](Index row) {
      builder_.store(sums_.buffer, row * sums_.rowStride + strip.first + builder_.lane(),
                     builder_.zero(sumType_));
    });
  });

  builder_.loop(runs_.count, [&](Index run) {
    Position loops =
        loopsAt(batch_, rows_.begin, columns_.begin + strip.first, runs_.begin + run, steps_.begin);
    Index place = placeOf({run, zero});
    Strides strides = strides_;

    Access left = {packedRows_.buffer, place};
    if (givenLeft_.rowStride) {
      left = {givenLeft_.buffer, steps_.begin};
      std::tie(strides.leftRow, strides.leftStep) = std::pair(givenLeft_.rowStride, one);
    } else if (packedRows_.rowStride) {
      std::tie(strides.leftRow, strides.leftStep) = std::pair(packedRows_.rowStride, one);
    } else {
      left = *storedAt(product_.left, loops);
    }

    Access right = {packedStrip_, place * lanes};
    if (packedStrip_.memref)
      strides.rightStep = space_.constant(lanes);
    else
      right = *storedAt(product_.right, loops);

    Values operands;
    auto add = [&](Buffer buffer, ArrayRef<Index> indices) {
      operands.push_back(buffer.memref);
      for (Index index : indices)
        operands.push_back(builder_.valueOf(index));
    };
    add(sums_.buffer, {strip.first, sums_.rowStride});
    add(left.buffer, {left.offset, strides.leftRow, strides.leftStep});
    add(right.buffer, {right.offset, strides.rightStep, rows_.count,
                       min(columns_.count - strip.first, lanes), steps_.count});
    tg::TileMatmulOp::create(builder_, TypeRange(), operands);
  });
}

} // namespace tegula::cpu
