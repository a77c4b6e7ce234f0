// Kernels in which a team of threads shares each reduction: those over rows, as in a softmax or a
// norm, those down columns, and the products of a matrix and a vector.
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/analysis/sums.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/neighbours.h"
#include "compiler/kernel/gpu/team.h"
#include "compiler/kernel/gpu/wide_loads.h"
#include "compiler/schedule/gpu/rows.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

/// Adds the accesses for one column of a row.
using FindAccesses = function_ref<void(AccessFinder &, Index column)>;

/// Gives each position among `sizes` to a team. `body` also learns whether its position is its own.
void forEachTeam(Emitter &emitter, ArrayRef<Index> sizes, TeamSchedule schedule,
                 function_ref<void(Team &, Position, Value isOwn)> body) {
  Index count = product(emitter.space(), sizes);
  Workgroup workgroup(emitter, schedule.members * schedule.teams);
  Team team(workgroup, schedule);

  emitter.forEachTile({ceilDiv(count, schedule.teams)}, [&](Position tile) {
    Index number = tile[0] * schedule.teams + team.number();
    body(team, delinearize(clampBelow(number, count), sizes), workgroup.isBelow(number, count));
  });
}

void readTerms(AccessFinder &finder, IndexSpace &space, linalg::GenericOp reduction,
               ArrayRef<Index> loops) {
  reduction.walk([&](linalg::IndexOp index) { finder.add({{}, loops[index.getDim()]}); });
  for (OpOperand *operand : mappedOperands(reduction))
    if (reduction.isDpsInput(operand))
      finder.read(operand->get(), operandPosition(space, *operand, loops));
}

/// Of the work for one column. What follows from the totals alone is done once for a row.
NeighbourFacts factsOfColumn(Emitter &emitter, const Placement &placement) {
  NeighbourFacts facts;
  for (Operation &op : emitter.kernel().front()) {
    auto generic = dyn_cast<linalg::GenericOp>(op);
    const Placement::Place *place = generic ? placement.placeOf(op.getResult(0)) : nullptr;
    if (!generic || (place && !place->isWide && !isReduction(&op)))
      continue;
    facts.ops += std::ssize(generic.getBody()->getOperations()) - 1;
    facts.costlyOps += costOf(&op) == Cost::Costly ? 1 : 0;
    facts.branches |= (isReduction(&op) && (!place || place->isWide)) ||
                      anyOpIn(&op, llvm::IsaPred<RegionBranchOpInterface>);
  }
  return facts;
}

/// The most neighbours along a row whose accesses can all be merged.
int64_t neighboursAlong(Emitter &emitter, const Placement &placement, Index length,
                        FindAccesses findAccesses) {
  auto accessesOf = [&](Index column) {
    AccessFinder finder(emitter.generator());
    findAccesses(finder, column);
    return finder;
  };
  NeighbourFacts facts = factsOfColumn(emitter, placement);
  Index column = emitter.space().counter(length);
  AccessFinder all = accessesOf(column);
  for (auto [buffer, offset] : all.accesses()) {
    if (buffer.memref && offset.dependsOn(column)) {
      facts.narrowestBytes = std::min(facts.narrowestBytes, elementSizeBytes(buffer.element));
      facts.widestBytes = std::max(facts.widestBytes, elementSizeBytes(buffer.element));
    }
  }

  int64_t neighbours = mostNeighbours(facts);
  while (neighbours > 1 &&
         !(mod(length, neighbours).is(0) &&
           areAlignedRuns(accessesOf(anyVectorIn(length, neighbours)), neighbours)))
    neighbours /= 2;
  return neighbours;
}

/// Gives the columns of run number `run`, and does all their loads now.
Position loadRun(Emitter &emitter, Index run, Index length, int64_t neighbours,
                 FindAccesses findLoads) {
  if (neighbours == 1)
    return {run};

  run = emitter.space().counter(floorDiv(length, neighbours), emitter.builder().valueOf(run));
  Position columns;
  AccessFinder all(emitter.generator());
  for (int64_t neighbour = 0; neighbour < neighbours; ++neighbour)
    findLoads(all, columns.emplace_back(run * neighbours + neighbour));

  // The others belong to totals that are known by now.
  AccessFinder own(emitter.generator());
  for (const Access &access : all.accesses())
    if (access.offset.dependsOn(run))
      own.add(access);
  loadAhead(emitter.generator(), own);
  return columns;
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

class RowEmitter {
public:
  explicit RowEmitter(Emitter &emitter)
      : emitter_(emitter),
        placement_(emitter.placeOps(reductionLoops(cast<linalg::GenericOp>(emitter.seed())))),
        length_(product(emitter.space(), placement_.innerSizes())),
        passes_(planRowPasses(placement_, emitter.results())) {}

  void emit() {
    auto findAccesses = [&](AccessFinder &finder, Index column) {
      for (const RowPass &pass : passes_) {
        findLoads(finder, pass, placement_.outer(), column);
        for (unsigned result : pass.results)
          finder.add(storeOf(result, positionOf(result, placement_.outer(), column)));
      }
    };
    RowSchedule schedule = emitter_.follow(scheduleRows(
        emitter_.machine(), product(emitter_.space(), placement_.outerSizes()).constant(),
        length_.constant(), /*isAlongRows=*/true,
        neighboursAlong(emitter_, placement_, length_, findAccesses)));
    neighbours_ = schedule.neighbours;
    forEachTeam(emitter_, placement_.outerSizes(), schedule.teams,
                std::bind_front(&RowEmitter::emitRow, this));
  }

private:
  void emitRow(Team &team, const Position &outer, Value isOwn) {
    Row row(emitter_, placement_, outer);
    for (const RowPass &pass : passes_) {
      auto findOwn = [&](AccessFinder &finder, Index at) { findLoads(finder, pass, outer, at); };
      auto visit = [&](Index run, Values &totals) {
        SmallVector<std::pair<Access, Value>> stores;
        for (Index column : loadRun(emitter_, run, length_, neighbours_, findOwn)) {
          row.step(pass, delinearize(column, placement_.innerSizes()), totals);
          for (unsigned result : pass.results) {
            Position position = positionOf(result, outer, column);
            stores.emplace_back(storeOf(result, position),
                                emitter_.generator().element(emitter_.results()[result], position));
          }
        }
        emitter_.builder().when(isOwn, [&] {
          for (auto [target, element] : stores)
            emitter_.builder().store(target.buffer, target.offset, element);
        });
      };
      team.finish(row, pass,
                  team.loop(floorDiv(length_, neighbours_), row.start(pass), pass.sums(), visit,
                            neighbours_));
    }
    team.once(isOwn, [&] {
      for (auto [number, result] : llvm::enumerate(emitter_.results()))
        if (!placement_.placeOf(result)->isWide)
          emitter_.storeResult(number, row.positionOf(result));
    });
  }

  void findLoads(AccessFinder &finder, const RowPass &pass, ArrayRef<Index> outer, Index column) {
    Position inner = delinearize(column, placement_.innerSizes());
    for (linalg::GenericOp reduction : pass.reductions)
      readTerms(finder, emitter_.space(), reduction, placement_.loopsAt(reduction, outer, inner));
    for (unsigned result : pass.results)
      finder.read(emitter_.results()[result], positionOf(result, outer, column));
  }

  Position positionOf(unsigned result, ArrayRef<Index> outer, Index column) {
    return emitter_.positionAt(placement_, emitter_.results()[result], outer,
                               delinearize(column, placement_.innerSizes()));
  }

  Access storeOf(unsigned result, ArrayRef<Index> position) {
    return {emitter_.resultBuffer(result),
            emitter_.generator().offsetOf(emitter_.results()[result], position)};
  }

  Emitter &emitter_;
  Placement placement_;
  Index length_;
  std::vector<RowPass> passes_;
  int64_t neighbours_ = 1;
};

} // namespace

void emitRow(Emitter &emitter) {
  RowEmitter(emitter).emit();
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
  auto loopsAt = [&](ArrayRef<Index> outer, Index step) {
    Position loops =
        loopsOfResult(cast<OpResult>(seed), emitter.positionAt(placement, seed, outer));
    assign(loops, reduced, delinearize(step, sizes));
    return loops;
  };
  auto findLoadsAt = [&](ArrayRef<Index> outer) {
    return [&, outer](AccessFinder &finder, Index step) {
      readTerms(finder, emitter.space(), generic, loopsAt(outer, step));
    };
  };
  bool isAlongRows = !liesAcrossResults(emitter, placement);
  RowSchedule schedule = emitter.follow(scheduleRows(
      emitter.machine(), product(emitter.space(), placement.outerSizes()).constant(),
      length.constant(), isAlongRows,
      isAlongRows ? neighboursAlong(emitter, placement, length, findLoadsAt(placement.outer()))
                  : 1));

  Totals code(emitter.generator(), generic);
  auto reduceOne = [&](Team &team, const Position &outer, Value isOwn) {
    auto visit = [&](Index run, Values &totals) {
      for (Index step : loadRun(emitter, run, length, schedule.neighbours, findLoadsAt(outer)))
        totals = code.step(totals, loopsAt(outer, step));
    };
    Values own = team.loop(floorDiv(length, schedule.neighbours), code.start(),
                           findSums(generic.getRegionOutputArgs()), visit, schedule.neighbours);
    Values totals = team.merge(code, own);
    team.once(isOwn, [&] {
      code.finish(totals, emitter.positionAt(placement, seed, outer));
      emitter.storeResults(placement, outer);
    });
  };
  forEachTeam(emitter, placement.outerSizes(), schedule.teams, reduceOne);
  return true;
}

} // namespace tegula::gpu
