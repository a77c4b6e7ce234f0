// Kernels that sort: a workgroup runs a bitonic network on one line, or on several short ones.
//
// As on a CPU, only the keys and the original index of each element move: in shared memory if they
// fit, and otherwise in scratch. Ties go by that index, which makes the sort stable. In this form
// of the network every exchange puts the earlier element lower, so a line of any length sorts as if
// it were filled up with elements that never move.
#include "compiler/ir/dialect/lines.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/line_sort.h"
#include "compiler/schedule/gpu/lines.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

class SortEmitter {
public:
  explicit SortEmitter(Emitter &emitter)
      : emitter_(emitter), builder_(emitter.builder()), sort_(emitter),
        length_(sort_.lines().length()), count_(sort_.lines().outer() * sort_.lines().inner()),
        schedule_(emitter.follow(scheduleSort(emitter.machine(), facts(), longest()))),
        workgroup_(emitter, schedule_.threads) {}

  void emit() {
    for (Type type : columnTypes())
      columns_.push_back(schedule_.usesScratch
                             ? emitter_.scratch(type, count_ * length_)
                             : workgroup_.shared(type, schedule_.lines * estimate(longest())));
    Index rounds = sort_.countDoublings();
    Index pairs = floorDiv(sort_.powerOfTwo(rounds), 2);
    auto dimension = cast<tg::SortOp>(emitter_.seed()).getDimension();
    Index kept = Lines(emitter_.space(), emitter_.results().front(), dimension).length();

    emitter_.forEachTile({ceilDiv(count_, schedule_.lines)}, [&](Position tile) {
      forEachInLines(tile[0], length_, [&](const Position &line, Index along) {
        Values entry = sort_.entryAt(line, along);
        entry.back() = convertIndex(entry.back(), columns_.back().element);
        store(along, entry);
      });
      builder_.loop(rounds, [&](Index round) {
        builder_.loop(round + 1, [&](Index step) {
          workgroup_.barrier();
          forEachInLines(tile[0], pairs,
                         [&](const Position &, Index pair) { visitPair(round, step, pair); });
        });
      });
      workgroup_.barrier();
      forEachInLines(tile[0], kept, [&](const Position &line, Index along) {
        Value origin = builder_.load(columns_.back(), first_ + along);
        sort_.storeResults(line, along, convertIndex(origin, builder_.getIndexType()));
      });
    });
  }

private:
  StaticSize longest() const {
    auto bound = emitter_.seed()->getAttrOfType<IntegerAttr>(kLongestAttr);
    return bound && !length_.constant() ? bound.getInt() : length_.constant();
  }

  /// An original index takes 32 bits where that is enough.
  SmallVector<Type> columnTypes() const {
    SmallVector<Type> types = sort_.columnTypes();
    if (longest().value_or(INT64_MAX) <= INT32_MAX)
      types.back() = builder_.getI32Type();
    return types;
  }

  LineFacts facts() const {
    return {length_.constant(), count_.constant(), sort_.lines().inner().constant(),
            entryBytesOf(emitter_.machine(), columnTypes())};
  }

  Value convertIndex(Value index, Type type) {
    return index.getType() == type ? index : arith::IndexCastOp::create(builder_, type, index);
  }

  /// The threads take turns with the indices below `each`, in each line of the tile.
  void forEachInLines(Index tile, Index each, function_ref<void(const Position &, Index)> body) {
    Position sizes{emitter_.space().constant(schedule_.lines), each};
    workgroup_.forEach(each * schedule_.lines, [&](Index index) {
      Position own = delinearize(index, sizes);
      workgroup_.ifBelow(tile * schedule_.lines + own[0], count_, [&](Index line) {
        first_ = (schedule_.usesScratch ? line : own[0]) * length_;
        body(delinearize(line, {sort_.lines().outer(), sort_.lines().inner()}), own[1]);
      });
    });
  }

  /// The first step of a round pairs each element with its mirror image in a block of twice the
  /// size of the sorted runs. The others pair at distances that halve.
  void visitPair(Index round, Index step, Index pair) {
    IndexSpace &space = emitter_.space();
    Index distance = sort_.powerOfTwo(round - step);
    Value number = builder_.valueOf(pair);
    Index within = space.variable(
        arith::AndIOp::create(builder_, number, builder_.valueOf(distance - 1)), true);
    Index lower = pair * 2 - within;

    Value mirror = builder_.valueOf(lower + distance * 2 - 1 - within * 2);
    Value isFirst = workgroup_.isBelow(step, space.constant(1));
    Value upper =
        arith::SelectOp::create(builder_, isFirst, mirror, builder_.valueOf(lower + distance));
    workgroup_.ifBelow(space.variable(upper, true), length_,
                       [&](Index inside) { putInOrder(lower, inside); });
  }

  void putInOrder(Index lower, Index upper) {
    Values low = load(lower);
    Values high = load(upper);
    Value wasHighLater =
        arith::CmpIOp::create(builder_, arith::CmpIPredicate::slt, low.back(), high.back());
    auto choose = [&](ValueRange ifSo, ValueRange otherwise) {
      Values chosen;
      for (auto [one, other] : llvm::zip_equal(ifSo, otherwise))
        chosen.push_back(arith::SelectOp::create(builder_, wasHighLater, one, other));
      return chosen;
    };

    Values later = choose(high, low);
    Value overtakes = sort_.goesFirst(later, choose(low, high));
    Value swaps =
        arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq, overtakes, wasHighLater);
    builder_.when(swaps, [&] {
      store(lower, high);
      store(upper, low);
    });
  }

  Values load(Index along) {
    return llvm::map_to_vector(
        columns_, [&](Buffer column) { return builder_.load(column, first_ + along); });
  }

  void store(Index along, ValueRange entry) {
    for (auto [column, value] : llvm::zip_equal(columns_, entry))
      builder_.store(column, first_ + along, value);
  }

  Emitter &emitter_;
  VectorBuilder &builder_;
  LineSort sort_;
  Index length_;
  /// Of the lines.
  Index count_;
  SortSchedule schedule_;
  Workgroup workgroup_;
  SmallVector<Buffer> columns_;
  /// Where the current line starts in each column.
  Index first_;
};

} // namespace

void emitSort(Emitter &emitter) {
  SortEmitter(emitter).emit();
}

} // namespace tegula::gpu
