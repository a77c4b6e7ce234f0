#include "compiler/kernel/gpu/neighbours.h"

#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/wide_loads.h"

#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::gpu {

NeighbourFacts neighbourFacts(Emitter &emitter, Value given) {
  NeighbourFacts facts;
  auto addTensor = [&](Value tensor) {
    int64_t bytes = elementSizeBytes(getElementTypeOrSelf(tensor));
    facts.narrowestBytes = std::min(facts.narrowestBytes, bytes);
    facts.widestBytes = std::max(facts.widestBytes, bytes);
  };
  llvm::for_each(emitter.results(), addTensor);

  SetVector<Value> tensors(emitter.results().begin(), emitter.results().end());
  SmallPtrSet<Operation *, 16> ops;
  for (size_t next = 0; next < tensors.size(); ++next) {
    Operation *op = tensors[next].getDefiningOp();
    if (!op)
      addTensor(tensors[next]);
    if (!op || tensors[next] == given || !ops.insert(op).second)
      continue;
    op->walk([&](Operation *inner) {
      facts.ops += inner->getParentOp() == op && !inner->hasTrait<OpTrait::IsTerminator>() ? 1 : 0;
      facts.branches |= isa<RegionBranchOpInterface>(inner);
    });
    facts.costlyOps += costOf(op) == Cost::Costly ? 1 : 0;
    facts.branches |= isReduction(op);
    for (Value operand : op->getOperands())
      if (isa<RankedTensorType>(operand.getType()))
        tensors.insert(operand);
  }
  return facts;
}

bool areAlignedRuns(const AccessFinder &finder, int64_t lanes) {
  return llvm::all_of(finder.accesses(), [&](const Access &access) {
    Index offset = exposeLanes(access.offset);
    Index first = offset - offset.space().lane(lanes);
    return !offset.isVarying() ||
           (!first.isVarying() && (!access.buffer.memref || mod(first, lanes).is(0)));
  });
}

void storeNeighbours(Emitter &emitter, const Placement &placement, ArrayRef<Position> outers,
                     ValueRange seeds) {
  ElementGenerator &generator = emitter.generator();
  Value seed = emitter.seed()->getResult(0);
  AccessFinder finder(generator);
  if (!seeds.empty())
    finder.skip(seed);
  for (const Position &outer : outers)
    for (Value result : emitter.results())
      finder.read(result, emitter.positionAt(placement, result, outer));
  loadAhead(generator, finder);

  SmallVector<std::pair<Access, Value>> stores;
  for (auto [neighbour, outer] : llvm::enumerate(outers)) {
    if (!seeds.empty())
      generator.bind(seed, seeds[neighbour]);
    for (auto [number, result] : llvm::enumerate(emitter.results())) {
      Position position = emitter.positionAt(placement, result, outer);
      Access target{emitter.resultBuffer(number), generator.offsetOf(result, position)};
      stores.emplace_back(target, generator.element(result, position));
    }
  }
  for (auto [target, element] : stores)
    emitter.builder().store(target.buffer, target.offset, element);
}

} // namespace tegula::gpu
