// Kernels in which a team of threads shares each reduction: those over rows, as in a softmax or a
// norm, those down columns, and the products of a matrix and a vector.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/analysis/sums.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/team_row.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// A thread does a shorter reduction by itself.
constexpr int64_t kShortestShared = 64;

/// Gives each position among `sizes` to a team. `body` also learns whether its position is its own.
void forEachTeam(Emitter &emitter, ArrayRef<Index> sizes, Index length, bool isAlongRows,
                 function_ref<void(Workgroup &, Team &, Position, Value isOwn)> body) {
  Index count = product(emitter.space(), sizes);
  TeamShape shape = chooseTeams(emitter.machine(), count, length, isAlongRows);
  Workgroup workgroup(emitter, shape.threads());
  Team team(workgroup, shape);

  emitter.forEachTile({ceilDiv(count, shape.teams)}, [&](Position tile) {
    Index number = tile[0] * shape.teams + team.number();
    body(workgroup, team, delinearize(clampBelow(number, count), sizes),
         workgroup.isBelow(number, count));
  });
}

/// Whether an input that differs between neighbouring results is contiguous along them. The others,
/// such as the vector that a matrix is multiplied with, come from a cache either way.
bool liesAcrossResults(Emitter &emitter, const Placement &placement) {
  const auto last = llvm::find_if(llvm::reverse(placement.outer()),
                                  [](Index variable) { return !variable.constant(); });
  if (last == placement.outer().rend())
    return false;

  // Packed weights are contiguous only within a panel, so this asks about a group of threads.
  constexpr int64_t kNeighbours = 8;
  IndexSpace &space = emitter.space();
  size_t dimension = placement.outer().rend() - last - 1;
  Index size = placement.outerSizes()[dimension];
  Position outer(placement.outer());
  Index lane = space.lane(kNeighbours);
  outer[dimension] = bounded(space.counter(ceilDiv(size, kNeighbours)) * kNeighbours + lane, size);

  Value seed = emitter.seed()->getResult(0);
  AccessFinder finder(emitter.generator());
  finder.skip(cast<linalg::GenericOp>(emitter.seed()).getDpsInits().front());
  finder.read(seed, emitter.positionAt(placement, seed, outer));
  return llvm::any_of(finder.accesses(), [&](const Access &access) {
    Index stride = exposeLanes(access.offset).strideAlong(lane);
    return access.buffer.memref && stride && stride.is(1);
  });
}

} // namespace

void emitRow(Emitter &emitter) {
  Placement placement = emitter.placeOps(reductionLoops(cast<linalg::GenericOp>(emitter.seed())));
  Index length = product(emitter.space(), placement.innerSizes());

  auto emitOneRow = [&](Workgroup &workgroup, Team &team, Position outer, Value isOwn) {
    TeamRow row(emitter, team, placement, std::move(outer));
    auto store = [&](unsigned result, ArrayRef<Index> inner) {
      emitter.storeResult(result, row.positionOf(emitter.results()[result], inner));
    };

    for (const RowPass &pass : planRowPasses(placement, emitter.results())) {
      auto visit = [&](Index column, Values &totals) {
        Position inner = delinearize(column, placement.innerSizes());
        row.accumulate(pass, inner, totals);
        workgroup.when(isOwn, [&] {
          for (unsigned result : pass.results)
            store(result, inner);
        });
      };
      row.finish(pass, team.loop(length, row.start(pass), pass.sums(), visit));
    }
    team.once(isOwn, [&] {
      for (auto [number, result] : llvm::enumerate(emitter.results()))
        if (!placement.placeOf(result)->isWide)
          store(number, {});
    });
  };
  forEachTeam(emitter, placement.outerSizes(), length, /*isAlongRows=*/true, emitOneRow);
}

bool emitSharedReduction(Emitter &emitter) {
  auto generic = dyn_cast<linalg::GenericOp>(emitter.seed());
  std::optional<Accumulation> accumulation = generic ? matchAccumulation(generic) : std::nullopt;
  if (!accumulation)
    return false;
  SmallVector<unsigned> reduced = reductionLoops(generic);
  Position sizes = pick(loopSizes(emitter.space(), generic), reduced);
  Index length = product(emitter.space(), sizes);
  if (length.constant().value_or(kShortestShared) < kShortestShared)
    return false;

  VectorBuilder &builder = emitter.builder();
  ElementGenerator &generator = emitter.generator();
  Placement placement = emitter.placeOps();
  Value seed = generic.getResult(0);
  auto join = [&](Value left, Value right) {
    return builder.apply(accumulation->combiner, {left, right}).front();
  };

  auto reduceOne = [&](Workgroup &, Team &team, const Position &outer, Value isOwn) {
    Position position = emitter.positionAt(placement, seed, outer);
    Position loops = loopsOfResult(cast<OpResult>(seed), position);
    Value identity = arith::ConstantOp::create(builder, accumulation->identity);
    SmallVector<Type> sums = findSums(generic.getRegionOutputArgs());
    Values partial = team.loop(length, identity, sums, [&](Index step, Values &totals) {
      assign(loops, reduced, delinearize(step, sizes));
      totals[0] = join(totals[0], generator.bodyValue(generic, loops, accumulation->term));
    });

    Value total = team.combine(accumulation->combiner, partial.front());
    team.once(isOwn, [&] {
      generator.bind(seed, join(generator.element(generic.getDpsInits().front(), position), total));
      emitter.storeResults(placement, outer);
    });
  };
  forEachTeam(emitter, placement.outerSizes(), length, !liesAcrossResults(emitter, placement),
              reduceOne);
  return true;
}

} // namespace tegula::gpu
