// Kernels that scan.
//
// In general a thread walks a whole line, since the combiner need not be associative. Where it is
// one op that is, and the lines are long and few, a workgroup takes each. It scans a stretch at a
// time in shared memory, by combining at distances that double.
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/lines.h"
#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// The combiner's one op, if it may be applied in any order.
Operation *associativeCombiner(tg::ScanOp scan) {
  Block::BlockArgListType arguments = scan.getCombiner().getArguments();
  std::optional<Reducer> reducer = matchReducer(arguments.take_front(scan.getNumResults()));
  // In a narrow float, another order of the roundings would show.
  auto number = dyn_cast<FloatType>(arguments[0].getType());
  bool isPlain = reducer && scan.getNumResults() == 1 && reducer->terms[0] == arguments[1];
  return isPlain && (!number || number.getWidth() >= 32) ? reducer->combiners[0] : nullptr;
}

void emitSharedScan(Emitter &emitter, LineSchedule schedule, tg::ScanOp scan, const Lines &lines,
                    Operation *combiner) {
  VectorBuilder &builder = emitter.builder();
  Index length = lines.length();
  Type type = combiner->getResult(0).getType();
  Workgroup workgroup(emitter, schedule.threads);
  Index thread = workgroup.thread();
  Buffer stretch = workgroup.exchange(type);

  bool isSum = isa<arith::AddFOp>(combiner);
  SumLoop stretches(builder, isSum ? type : Type());

  auto publish = [&](Value own) {
    workgroup.barrier();
    builder.store(stretch, thread, own);
    workgroup.barrier();
  };
  auto joinUnless = [&](Value isAlone, Value earlier, Value own) -> Value {
    Value joined = builder.apply(combiner, {earlier, own}).front();
    return arith::SelectOp::create(builder, isAlone, own, joined);
  };

  emitter.forEachTile({lines.outer(), lines.inner()}, [&](Position line) {
    auto positionAt = [&](Index step) {
      return lines.position(line[0], bounded(scan.getReverse() ? length - step - 1 : step, length),
                            line[1]);
    };
    auto scanStretch = [&](Index number, ValueRange before) {
      Index step = number * workgroup.threads() + thread;
      Value own =
          emitter.generator().element(scan.getInputs()[0], positionAt(clampBelow(step, length)));
      for (int64_t distance = 1; distance < workgroup.threads(); distance *= 2) {
        publish(own);
        own = joinUnless(workgroup.isBelow(thread, emitter.space().constant(distance)),
                         builder.load(stretch, max(thread - distance, 0)), own);
      }
      own = joinUnless(workgroup.isBelow(number, emitter.space().constant(1)), before[0], own);

      workgroup.ifBelow(step, length, [&](Index inside) {
        storeSeedResult(emitter, 0, positionAt(inside), [&] { return stretches.whole(0, own); });
      });
      publish(own);
      return Values{builder.load(stretch, emitter.space().constant(workgroup.threads() - 1))};
    };
    Value none = isSum ? arith::ConstantOp::create(builder, builder.getFloatAttr(type, -0.0))
                       : builder.zero(type);
    stretches.run(ceilDiv(length, workgroup.threads()), 1, none, scanStretch);
  });
}

} // namespace

void emitScan(Emitter &emitter) {
  auto scan = cast<tg::ScanOp>(emitter.seed());
  Lines lines(emitter.space(), scan.getInputs().front(), scan.getDimension());
  std::optional<LineSchedule> schedule =
      scheduleScan(emitter.machine(), lines.length().constant(), lines.inner().constant());
  if (Operation *combiner = associativeCombiner(scan); combiner && schedule)
    return emitSharedScan(emitter, emitter.follow(*schedule), scan, lines, combiner);

  forEachElement(emitter, {lines.outer(), lines.inner()}, [&](ArrayRef<Index> line) {
    emitter.builder().whenAny(lines.length(), {}, [&] {
      scanLine(emitter, lines, line[0], line[1]);
      return Values();
    });
  });
}

} // namespace tegula::gpu
