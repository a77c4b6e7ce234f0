// Kernels in which a team of threads shares each reduction: those over rows, as in a softmax or a
// norm, those down columns, and the products of a matrix and a vector.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/analysis/sums.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/team.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

/// Gives each position among `sizes` to a team. `body` also learns whether its position is its own.
void forEachTeam(Emitter &emitter, ArrayRef<Index> sizes, Index length, bool isAlongRows,
                 function_ref<void(Team &, Position, Value isOwn)> body) {
  Index count = product(emitter.space(), sizes);
  TeamSchedule schedule = emitter.follow(
      scheduleTeams(emitter.machine(), count.constant(), length.constant(), isAlongRows));
  Workgroup workgroup(emitter, schedule.members * schedule.teams);
  Team team(workgroup, schedule);

  emitter.forEachTile({ceilDiv(count, schedule.teams)}, [&](Position tile) {
    Index number = tile[0] * schedule.teams + team.number();
    body(team, delinearize(clampBelow(number, count), sizes), workgroup.isBelow(number, count));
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
  size_t dimension = placement.outer().rend() - last - 1;
  Position outer(placement.outer());
  outer[dimension] = anyVectorIn(placement.outerSizes()[dimension], kNeighbours);

  Value seed = emitter.seed()->getResult(0);
  AccessFinder finder(emitter.generator());
  finder.skip(cast<linalg::GenericOp>(emitter.seed()).getDpsInits().front());
  finder.read(seed, emitter.positionAt(placement, seed, outer));
  return finder.hasContiguousLoad(emitter.space().lane(kNeighbours));
}

} // namespace

void emitRow(Emitter &emitter) {
  Placement placement = emitter.placeOps(reductionLoops(cast<linalg::GenericOp>(emitter.seed())));
  Index length = product(emitter.space(), placement.innerSizes());

  auto emitOneRow = [&](Team &team, const Position &outer, Value isOwn) {
    Row row(emitter, placement, outer);
    auto store = [&](unsigned result, ArrayRef<Index> inner) {
      emitter.storeResult(result, row.positionOf(emitter.results()[result], inner));
    };

    for (const RowPass &pass : planRowPasses(placement, emitter.results())) {
      auto visit = [&](Index column, Values &totals) {
        Position inner = delinearize(column, placement.innerSizes());
        row.step(pass, inner, totals);
        emitter.builder().when(isOwn, [&] {
          for (unsigned result : pass.results)
            store(result, inner);
        });
      };
      team.finish(row, pass, team.loop(length, row.start(pass), pass.sums(), visit));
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
  if (!generic || !matchReducer(generic))
    return false;
  SmallVector<unsigned> reduced = reductionLoops(generic);
  Position sizes = pick(loopSizes(emitter.space(), generic), reduced);
  Index length = product(emitter.space(), sizes);
  if (!needsTeam(length.constant()))
    return false;

  Placement placement = emitter.placeOps();
  Value seed = generic.getResult(0);
  Totals code(emitter.generator(), generic);

  auto reduceOne = [&](Team &team, const Position &outer, Value isOwn) {
    Position position = emitter.positionAt(placement, seed, outer);
    Position loops = loopsOfResult(cast<OpResult>(seed), position);
    SmallVector<Type> sums = findSums(generic.getRegionOutputArgs());
    Values own = team.loop(length, code.start(), sums, [&](Index step, Values &totals) {
      assign(loops, reduced, delinearize(step, sizes));
      totals = code.step(totals, loops);
    });

    Values totals = team.merge(code, own);
    team.once(isOwn, [&] {
      code.finish(totals, position);
      emitter.storeResults(placement, outer);
    });
  };
  forEachTeam(emitter, placement.outerSizes(), length, !liesAcrossResults(emitter, placement),
              reduceOne);
  return true;
}

} // namespace tegula::gpu
