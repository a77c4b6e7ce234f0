#include "compiler/ir/dialect/formula.h"
#include "compiler/kernel/gpu/direct_products.h"
#include "compiler/kernel/gpu/tile_product.h"

using namespace mlir;

namespace tegula::gpu {

void PartialSums::finish(Workgroup &workgroup, const Product &product, const Placement &epilogue,
                         ArrayRef<Index> corner) const {
  VectorBuilder &builder = workgroup.builder();
  IndexSpace &space = builder.space();
  workgroup.barrier();
  workgroup.forEach(space.constant(rows * columns), [&](Index number) {
    Index row = floorDiv(number, columns);
    Index column = mod(number, columns);
    formula::Builder formulas(builder.getLoc(), builder);
    auto partAt = [&](int64_t part) {
      return formula::Term(formulas,
                           builder.load(buffer, offsetOf(space.constant(part), row, column)));
    };
    formula::Term sum = partAt(0);
    for (int64_t part = 1; part < parts; ++part)
      sum = sum + partAt(part);
    finishSum(workgroup, product, epilogue, corner[0], corner[1] + row, corner[2] + column,
              sum.value());
  });
}

} // namespace tegula::gpu
