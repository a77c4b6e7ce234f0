// Kernels that sort: a workgroup runs a bitonic network on each line.
//
// As on a CPU, only the keys and the original index of each element move: in shared memory if they
// fit, and otherwise in scratch. Ties go by that index, which makes the sort stable. In this form
// of the network every exchange puts the earlier element lower, so a line of any length sorts as if
// it were filled up with elements that never move.
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/line_sort.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

class SortEmitter {
public:
  explicit SortEmitter(Emitter &emitter)
      : emitter_(emitter), builder_(emitter.builder()), sort_(emitter),
        length_(sort_.lines().length()),
        schedule_(
            emitter.follow(scheduleSort(emitter.machine(), length_.constant(), entryBytes()))),
        workgroup_(emitter, schedule_.threads) {}

  void emit() {
    const Lines &lines = sort_.lines();
    bool isShared = !schedule_.usesScratch;
    for (Type type : sort_.columnTypes())
      columns_.push_back(isShared
                             ? workgroup_.shared(type, std::max<int64_t>(*length_.constant(), 1))
                             : emitter_.scratch(type, lines.outer() * lines.inner() * length_));
    Index rounds = sort_.countDoublings();

    emitter_.forEachTile({lines.outer(), lines.inner()}, [&](Position line) {
      first_ = (line[0] * lines.inner() + line[1]) * (isShared ? length_ * 0 : length_);
      workgroup_.forEach(length_, [&](Index along) { store(along, sort_.entryAt(line, along)); });
      workgroup_.barrier();

      Index pairs = floorDiv(sort_.powerOfTwo(rounds), 2);
      builder_.loop(rounds, [&](Index round) {
        builder_.loop(round + 1, [&](Index step) {
          workgroup_.forEach(pairs, [&](Index pair) { visitPair(round, step, pair); });
          workgroup_.barrier();
        });
      });
      workgroup_.forEach(length_, [&](Index along) {
        sort_.storeResults(line, along, builder_.load(columns_.back(), first_ + along));
      });
    });
  }

private:
  int64_t entryBytes() const {
    int64_t bytes = 0;
    for (Type type : sort_.columnTypes())
      bytes += sharedBytesOf(emitter_.machine(), type);
    return bytes;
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
  LineSchedule schedule_;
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
