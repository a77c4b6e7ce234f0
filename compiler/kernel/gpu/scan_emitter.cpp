// Kernels that scan.
//
// In general a thread walks a whole line, since the combiner need not be associative. Where it is,
// a team takes the line, a stretch at a time in shared memory. Each member scans a few neighbouring
// items. Their totals are scanned by combining at distances that double, and each item then takes
// the total of the members before its own. The earlier operand always stays on the left.
#include "compiler/ir/analysis/sums.h"
#include "compiler/ir/dialect/lines.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/team.h"
#include "compiler/kernel/lines.h"
#include "compiler/kernel/region_evaluator.h"
#include "compiler/kernel/sum_loop.h"
#include "compiler/schedule/gpu/lines.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

Block::BlockArgListType totalsOf(tg::ScanOp scan) {
  return scan.getCombiner().getArguments().take_front(scan.getNumResults());
}

class ScanEmitter {
public:
  ScanEmitter(Emitter &emitter, const Lines &lines, ScanSchedule schedule)
      : emitter_(emitter), builder_(emitter.builder()), scan_(cast<tg::ScanOp>(emitter.seed())),
        lines_(lines), items_(schedule.items), shape_(schedule.teams),
        workgroup_(emitter, shape_.members * shape_.teams), team_(workgroup_, shape_),
        sums_(findSums(totalsOf(scan_))), stretches_(builder_, sums_) {}

  void emit() {
    for (Value total : totalsOf(scan_)) {
      stretch_.push_back(workgroup_.shared(total.getType(), workgroup_.threads() * items_));
      totals_.push_back(workgroup_.shared(total.getType(), workgroup_.threads() * 2));
    }
    Index count = lines_.outer() * lines_.inner();
    int64_t roundings = items_ + doublings();

    emitter_.forEachTile({ceilDiv(count, shape_.teams)}, [&](Position tile) {
      Index number = tile[0] * shape_.teams + team_.number();
      line_ = delinearize(clampBelow(number, count), {lines_.outer(), lines_.inner()});
      isOwn_ = workgroup_.isBelow(number, count);
      stretches_.run(ceilDiv(lines_.length(), shape_.members * items_), roundings, noTotals(),
                     [&](Index stretch, ValueRange before) { return scan(stretch, before); });
    });
  }

private:
  /// Gives the totals up to the end of the stretch.
  Values scan(Index stretch, ValueRange before) {
    Index first = stretch * (shape_.members * items_);
    loadItems(first);
    Index place = scanTotals(scanItems(stretch, before));
    storeItems(first, place);
    return load(totals_, place + slotOf(constant(shape_.members - 1), 1));
  }

  /// What lies past the end of the line repeats its last element, and changes nothing before it.
  void loadItems(Index first) {
    SmallVector<Values> loaded(items_);
    for (auto [round, elements] : llvm::enumerate(loaded)) {
      Index step = clampBelow(first + itemAt(constant(round)), lines_.length());
      for (Value input : scan_.getInputs())
        elements.push_back(emitter_.generator().element(input, positionAt(step)));
    }
    workgroup_.barrier();
    for (auto [round, elements] : llvm::enumerate(loaded))
      store(stretch_, slotOf(itemAt(constant(round)), items_), elements);
    workgroup_.barrier();
  }

  /// Scans this member's items where they are, and gives their total.
  Values scanItems(Index stretch, ValueRange before) {
    auto slotAt = [&](Index item) { return slotOf(team_.member() * items_ + item, items_); };
    Values own = load(stretch_, slotAt(constant(0)));
    if (!stretch.is(0)) {
      Value continues = arith::AndIOp::create(builder_, builder_.isLess(constant(0), stretch),
                                              builder_.isLess(team_.member(), constant(1)));
      own = combineIf(continues, [&] { return Values(before); }, own);
      store(stretch_, slotAt(constant(0)), own);
    }
    return builder_.loop(constant(items_ - 1), own, [&](Index item, ValueRange total) {
      Values next = combine(total, load(stretch_, slotAt(item + 1)));
      store(stretch_, slotAt(item + 1), next);
      return next;
    });
  }

  /// Gives where the scanned totals start. Steps take turns with two places, so that one barrier
  /// is enough for each.
  Index scanTotals(Values own) {
    auto publish = [&](Index step, ValueRange totals) {
      Index place = mod(step, 2) * workgroup_.threads();
      store(totals_, place + workgroup_.thread(), totals);
      workgroup_.barrier();
      return place;
    };
    own = builder_.loop(constant(doublings()), own, [&](Index step, ValueRange totals) {
      Index place = publish(step, totals);
      Value distance =
          arith::ShLIOp::create(builder_, builder_.valueOf(constant(1)), builder_.valueOf(step));
      Index earlier = team_.member() - builder_.indexOf(distance);
      auto loadEarlier = [&] { return load(totals_, place + slotOf(earlier, 1)); };
      return combineIf(builder_.isLess(constant(-1), earlier), loadEarlier, totals);
    });
    return publish(constant(doublings()), own);
  }

  void storeItems(Index first, Index place) {
    auto storeItem = [&](Index item, Index step) {
      Index owner = floorDiv(item, items_);
      auto loadEarlier = [&] { return load(totals_, place + slotOf(owner - 1, 1)); };
      Values results = combineIf(builder_.isLess(constant(0), owner), loadEarlier,
                                 load(stretch_, slotOf(item, items_)));
      for (unsigned number = 0; number < results.size(); ++number)
        storeSeedResult(emitter_, number, positionAt(step),
                        [&] { return stretches_.whole(number, results[number]); });
    };
    builder_.when(isOwn_, [&] {
      builder_.loop(constant(items_), [&](Index round) {
        workgroup_.ifBelow(first + itemAt(round), lines_.length(),
                           [&](Index step) { storeItem(itemAt(round), step); });
      });
    });
  }

  /// Nothing is combined with these, but sums are added to them, and -0 changes no number.
  Values noTotals() {
    Values totals;
    for (auto [total, sum] : llvm::zip_equal(totalsOf(scan_), sums_)) {
      if (!sum) {
        totals.push_back(builder_.zero(registerType(total.getType())));
        continue;
      }
      auto complex = dyn_cast<ComplexType>(sum);
      Value zero = arith::ConstantOp::create(
          builder_, builder_.getFloatAttr(complex ? complex.getElementType() : sum, -0.0));
      totals.push_back(complex ? packComplex(builder_, zero, zero) : zero);
    }
    return totals;
  }

  Values combine(ValueRange earlier, ValueRange later) {
    Values arguments(earlier);
    llvm::append_range(arguments, later);
    return RegionEvaluator(emitter_.generator()).run(scan_.getCombiner().front(), arguments);
  }

  Values combineIf(Value condition, function_ref<Values()> earlier, ValueRange own) {
    return builder_.branch(
        condition, [&] { return combine(earlier(), own); }, [&] { return Values(own); });
  }

  /// In global memory, neighbouring members take neighbouring items.
  Index itemAt(Index round) const { return round * shape_.members + team_.member(); }

  /// In an array that has `each` elements for each thread.
  Index slotOf(Index inTeam, int64_t each) const {
    return shape_.isAlongRows ? team_.number() * (shape_.members * each) + inTeam
                              : inTeam * shape_.teams + team_.number();
  }

  Position positionAt(Index step) const {
    Index length = lines_.length();
    bool isReversed = tg::ScanOp(scan_).getReverse();
    return lines_.position(line_[0], bounded(isReversed ? length - step - 1 : step, length),
                           line_[1]);
  }

  Values load(ArrayRef<Buffer> columns, Index slot) {
    return llvm::map_to_vector(columns, [&](Buffer column) { return builder_.load(column, slot); });
  }

  void store(ArrayRef<Buffer> columns, Index slot, ValueRange values) {
    for (auto [column, value] : llvm::zip_equal(columns, values))
      builder_.store(column, slot, value);
  }

  int64_t doublings() const { return llvm::Log2_64(shape_.members); }
  Index constant(std::integral auto number) const {
    return emitter_.space().constant(static_cast<int64_t>(number));
  }

  Emitter &emitter_;
  VectorBuilder &builder_;
  tg::ScanOp scan_;
  const Lines &lines_;
  int64_t items_;
  TeamSchedule shape_;
  Workgroup workgroup_;
  Team team_;
  SmallVector<Type> sums_;
  SumLoop stretches_;
  /// In shared memory, with a column for each result.
  SmallVector<Buffer> stretch_;
  SmallVector<Buffer> totals_;
  /// The team's line, as an outer and an inner index. A team that has none repeats another's.
  Position line_;
  Value isOwn_;
};

} // namespace

void emitScan(Emitter &emitter) {
  auto scan = cast<tg::ScanOp>(emitter.seed());
  Lines lines(emitter.space(), scan.getInputs().front(), scan.getDimension());
  LineFacts facts{lines.length().constant(), (lines.outer() * lines.inner()).constant(),
                  lines.inner().constant(),
                  entryBytesOf(emitter.machine(), ValueRange(totalsOf(scan)).getTypes())};
  std::optional<ScanSchedule> schedule = scheduleScan(emitter.machine(), facts);
  if (schedule && scan->hasAttr(kAssociativeAttr))
    return ScanEmitter(emitter, lines, emitter.follow(*schedule)).emit();

  forEachElement(emitter, {lines.outer(), lines.inner()}, [&](ArrayRef<Index> line) {
    emitter.builder().whenAny(lines.length(), {}, [&] {
      scanLine(emitter, lines, line[0], line[1]);
      return Values();
    });
  });
}

} // namespace tegula::gpu
