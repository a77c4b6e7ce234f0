// An interpreter has the register tile in its runtime. One `tg.tile_matmul` does all rows of a
// strip, and takes its matrices by their strides.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/kernel/cpu/product/multiplier.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

class BytecodeTile : public Multiplier {
public:
  using Multiplier::Multiplier;

  void multiply(const Strip &strip, LeftSource &left, RightSource &right) override {
    ScratchMatrix sums = block_.sums;
    builder_.loop(block_.space.constant(1) - min(block_.depthBlock, 1), [&](Index) {
      builder_.loop(block_.rows.count, [&](Index row) {
        builder_.store(sums.buffer, row * sums.rowStride + strip.first + builder_.lane(),
                       builder_.zero(elementType()));
      });
    });

    builder_.loop(block_.runs.count, [&](Index run) {
      StridedMatrix rows = left.inMemory(run);
      StridedMatrix columns = right.inMemory(strip, run);
      Values operands;
      auto add = [&](Buffer buffer, ArrayRef<Index> indices) {
        operands.push_back(buffer.memref);
        for (Index index : indices)
          operands.push_back(builder_.valueOf(index));
      };
      add(sums.buffer, {strip.first, sums.rowStride});
      add(rows.first.buffer, {rows.first.offset, rows.strides.across, rows.strides.step});
      add(columns.first.buffer,
          {columns.first.offset, columns.strides.step, block_.rows.count,
           min(block_.columns.count - strip.first, builder_.width()), block_.steps.count});
      tg::TileMatmulOp::create(builder_, TypeRange(), operands);
    });
  }
};

} // namespace

std::unique_ptr<Multiplier> makeBytecodeTile(ProductBlock &block) {
  return std::make_unique<BytecodeTile>(block);
}

} // namespace tegula::cpu
