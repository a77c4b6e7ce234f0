// A grouped product (weights/grouped.h) of many rows, on NVIDIA's integer tensor cores.
//
// One `tg.mma_bytes` multiplies a *unit* of 32 steps, and its sums are then scaled and added to
// floats. It does not care which step or column stands where, as long as all operands agree. So
// each four lanes take four neighbouring columns, one for each of four fragments, and each lane
// eight neighbouring steps. For codes of 4 bits that is 16 neighbouring bytes of a panel, so a warp
// has its weights in one load, and they never pass shared memory. A lane's sums are then those of
// eight neighbouring columns, whose scales are one load too.
//
// The activations do pass it, a slice of several units at a time. Those of 16 bits are split there
// into their upper and their lower bytes, which are multiplied one after the other.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/gpu/direct_products.h"
#include "compiler/kernel/gpu/group_factors.h"
#include "compiler/kernel/gpu/wide_loads.h"
#include "compiler/kernel/sum_loop.h"
#include "compiler/schedule/gpu/direct_products.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

using formula::Term;

constexpr int64_t kSliceUnits = GroupedSchedule::kSliceUnits;
constexpr int64_t kFragmentRows = 16;
constexpr int64_t kFragments = 4;
constexpr int64_t kPanelColumns = 32;
/// What a lane has of a unit's steps, and of a panel's sums.
constexpr int64_t kOwnSteps = 8;
constexpr int64_t kOwnColumns = 8;
/// A thread stages half a unit of a row at a time, which is the shortest group.
constexpr int64_t kHalfSteps = kUnitSteps / 2;
constexpr int64_t kWordsInHalf = kHalfSteps / kStepsInWord;

/// From this float on, the next 2^22 to either side are the whole numbers. So a sum that starts
/// from its bits becomes a float by a subtraction, which is four times as fast as a conversion.
constexpr int32_t kBiasBits = 0x4b400000;
constexpr double kBias = 12582912;

/// So many words for each half of each row and unit of a slice. A row more after each unit sends
/// the threads that store one row to different banks.
struct Staged {
  Buffer buffer;
  int64_t rows = 0;
  int64_t words = 0;

  int64_t size() const { return kSliceUnits * (rows + 1) * 2 * words; }
  Index offsetOf(Index unit, Index row, Index word) const {
    return (unit * (rows + 1) + row) * (2 * words) + word;
  }
};

class GroupedProduct {
public:
  GroupedProduct(ProductReader &reader, const GroupFactors &groups, GroupedSchedule schedule)
      : reader_(reader), groups_(groups), emitter_(reader.emitter()), builder_(emitter_.builder()),
        space_(emitter_.space()), schedule_(schedule), epilogue_(emitter_.placeOps()),
        workgroup_(emitter_, GroupedSchedule::kWarps * kWarpThreads),
        units_(floorDiv(reader.depth(), kUnitSteps)),
        quad_(floorDiv(mod(workgroup_.thread(), kWarpThreads), 4)),
        inQuad_(mod(workgroup_.thread(), 4)),
        panel_(mod(floorDiv(workgroup_.thread(), kWarpThreads), schedule.panels)),
        part_(floorDiv(workgroup_.thread(), kWarpThreads * schedule.panels)) {}

  void emit() {
    const Product &product = reader_.product();
    int64_t columns = schedule_.panels * kPanelColumns;
    PartialSums partial{{}, schedule_.depthParts(), schedule_.rows, columns, columns + 4};
    partial.buffer = workgroup_.pooled(builder_.getF32Type(), 0, partial.size());
    takeSharedMemory();

    Position grid{product.batches, ceilDiv(product.columns, columns),
                  ceilDiv(product.rows, schedule_.rows)};
    emitter_.forEachTile(grid, [&](Position tile) {
      reader_.enter(tile[0]);
      firstRow_ = tile[2] * schedule_.rows;
      takeColumns(tile[1] * schedule_.panels + panel_);
      Values sums = sumSlices();
      for (int64_t place = 0; place < std::ssize(sums); ++place) {
        Index column = panel_ * kPanelColumns + inQuad_ * kOwnColumns + place % kOwnColumns;
        builder_.store(partial.buffer, partial.offsetOf(part_, ownRow(place / kOwnColumns), column),
                       sums[place]);
      }
      partial.finish(workgroup_, product, epilogue_, {tile[0], firstRow_, tile[1] * columns});
    });
  }

private:
  void takeSharedMemory() {
    int64_t used = 0;
    auto take = [&](int64_t words) {
      Staged staged{{}, schedule_.rows, words};
      staged.buffer = workgroup_.pooled(builder_.getI32Type(), used * kBankBytes, staged.size());
      used += staged.size();
      return staged;
    };
    factors_ = take(2);
    bytes_.push_back(take(kWordsInHalf));
    if (groups_.hasWideActivations())
      bytes_.push_back(take(kWordsInHalf));
  }

  /// The `number`-th run of `count` columns. One past the last repeats that.
  Position runOfColumns(Index number, int64_t count) {
    Index all = reader_.product().columns;
    int64_t together = count;
    while (!reader_.comesIn(together))
      together /= 2;
    Position columns;
    for (int64_t run = 0; run < count / together; ++run) {
      Index own = counterBelow(builder_, number * (count / together) + run, ceilDiv(all, together));
      for (int64_t next = 0; next < together; ++next)
        columns.push_back(own * together + next);
    }
    return columns;
  }

  void takeColumns(Index panel) {
    factorColumns_ = runOfColumns(panel * (kPanelColumns / kFragments) + quad_, kFragments);
    sumColumns_ = runOfColumns(panel * (kPanelColumns / kOwnColumns) + inQuad_, kOwnColumns);
  }

  int64_t ownRows() const { return schedule_.rows / 8; }
  Index ownRow(int64_t number) const { return quad_ + number * 8; }
  Index rowAt(Index own) { return counterBelow(builder_, firstRow_ + own, reader_.product().rows); }

  /// Gives a lane's sums, in row-major order. All loads of a slice are under way before the threads
  /// wait for each other.
  Values sumSlices() {
    int64_t turns = kSliceUnits / schedule_.depthParts();
    auto addSlice = [&](Index slice, ValueRange before) {
      auto placeOf = [&](int64_t turn) { return part_ + turn * schedule_.depthParts(); };
      auto weights = llvm::map_to_vector<4>(llvm::seq(turns), [&](int64_t turn) {
        return loadWeights(counterBelow(builder_, slice * kSliceUnits + placeOf(turn), units_));
      });
      stageActivations(slice);
      workgroup_.barrier();

      Values totals(before);
      for (int64_t turn = 0; turn < turns; ++turn)
        totals =
            workgroup_.ifBelow(slice * kSliceUnits + placeOf(turn), units_, totals, [&](Index) {
              return addUnit(weights[turn], placeOf(turn), totals);
            });
      workgroup_.barrier();
      return totals;
    };
    Values zeros(ownRows() * kOwnColumns, builder_.zero(builder_.getF32Type()));
    SmallVector<Type> types(zeros.size(), builder_.getF32Type());
    int64_t terms = turns * kUnitSteps / groups_.groupSteps();
    return SumLoop(builder_, types, kProductBlockTerms)
        .run(ceilDiv(units_, kSliceUnits), terms, zeros, addSlice);
  }

  /// Gives the unit's first step. The generator then has the codes and the scales.
  Index loadWeights(Index unit) {
    Index first = unit * kUnitSteps;
    linalg::GenericOp decoder = reader_.decoder().value_or(Decoder()).generic;
    AccessFinder finder(emitter_.generator());
    for (OpOperand *input : decoder.getDpsInputOperands()) {
      auto find = [&](ArrayRef<Index> columns, Index step) {
        for (Index column : columns)
          finder.read(input->get(),
                      operandPosition(space_, *input, reader_.positionInDecoder(column, step)));
      };
      bool isPlane = groups_.isPlane(input->getOperandNumber());
      for (int64_t step = 0; isPlane && step < kOwnSteps; step += kStepsInWord)
        find(factorColumns_, first + inQuad_ * kOwnSteps + step);
      for (int64_t step = 0; !isPlane && step < kUnitSteps; step += groups_.groupSteps())
        find(sumColumns_, first + step);
    }
    loadAhead(emitter_.generator(), finder);
    return first;
  }

  /// Whether no sum of a group, of products of at most 127 and 255, gets too far from the bias.
  bool usesBias() const {
    return !groups_.hasWideActivations() && std::abs(groups_.zero()) <= UINT8_MAX;
  }

  void stageActivations(Index slice) {
    constexpr int64_t kHalves = 2 * kSliceUnits;
    Index place = floorDiv(mod(workgroup_.thread(), kHalves), 2);
    Index half = mod(workgroup_.thread(), 2);
    Index first = counterBelow(builder_, slice * kSliceUnits + place, units_) * kUnitSteps +
                  half * kHalfSteps;

    Position staged;
    Position rows;
    AccessFinder finder(emitter_.generator());
    for (int64_t row = 0; row < schedule_.rows; row += workgroup_.threads() / kHalves) {
      staged.push_back(floorDiv(workgroup_.thread(), kHalves) + row);
      rows.push_back(rowAt(staged.back()));
      for (int64_t step = 0; step < kHalfSteps; ++step)
        reader_.findLeft(finder, rows.back(), first + step);
    }
    loadAhead(emitter_.generator(), finder);

    auto ofRows = llvm::map_to_vector(rows, [&](Index row) { return factorsOf(row, first); });
    for (auto [own, row, factors] : llvm::zip_equal(staged, rows, ofRows)) {
      for (int64_t word = 0; word < kWordsInHalf; ++word)
        for (auto [plane, bytes] :
             llvm::zip_equal(bytes_, bytesOf(row, first + word * kStepsInWord)))
          builder_.store(plane.buffer, plane.offsetOf(place, own, half * kWordsInHalf + word),
                         bytes);
      for (int64_t word = 0; word < factors_.words; ++word)
        builder_.store(factors_.buffer, factors_.offsetOf(place, own, half * factors_.words + word),
                       factors[word]);
    }
  }

  Value recast(Value value, Type type) {
    return builder_.createOrFold<arith::BitcastOp>(type, value);
  }
  Value word(int32_t bits) { return arith::ConstantIntOp::create(builder_, bits, 32); }

  Values factorsOf(Index row, Index step) {
    auto [scale, correction] = groups_.ofActivations(row, step);
    if (usesBias() && !groups_.hasOffsets())
      correction = arith::AddIOp::create(builder_, correction, word(kBiasBits));
    return {recast(scale, builder_.getI32Type()), recast(correction, builder_.getI32Type())};
  }

  /// Of four steps: their bytes, or their upper and their lower bytes.
  Values bytesOf(Index row, Index step) {
    Values words = groups_.activations(row, step);
    if (!groups_.hasWideActivations())
      return words;
    return {tg::PermuteBytesOp::create(builder_, words[0], words[1], word(0x7531)),
            tg::PermuteBytesOp::create(builder_, words[0], words[1], word(0x6420))};
  }

  /// Where a unit has two groups, the lanes that hold the other one multiply zeros.
  SmallVector<Values> weightsOf(Index first, int64_t group) {
    Value isOwn = arith::CmpIOp::create(
        builder_, arith::CmpIPredicate::eq, builder_.valueOf(space_.constant(group)),
        builder_.valueOf(floorDiv(inQuad_ * kOwnSteps, groups_.groupSteps())));
    SmallVector<Values> fragments;
    for (Index column : factorColumns_) {
      Values &words = fragments.emplace_back();
      for (int64_t step = 0; step < kOwnSteps; step += kStepsInWord) {
        Value bytes = groups_.weights(column, first + inQuad_ * kOwnSteps + step);
        words.push_back(arith::SelectOp::create(builder_, isOwn, bytes, word(0)));
      }
    }
    return fragments;
  }

  Values addUnit(Index first, Index place, Values totals) {
    for (int64_t group = 0; group < kUnitSteps / groups_.groupSteps(); ++group) {
      SmallVector<Values> weights = weightsOf(first, group);
      auto ofColumns = llvm::map_to_vector(sumColumns_, [&](Index column) {
        return groups_.ofWeights(column, first + group * groups_.groupSteps());
      });
      for (int64_t down = 0; down < schedule_.rows / kFragmentRows; ++down)
        addFragments({place, group, down}, weights, ofColumns,
                     MutableArrayRef(totals).slice(down * 2 * kOwnColumns, 2 * kOwnColumns));
    }
    return totals;
  }

  /// 16 rows of one group in shared memory.
  struct Rows {
    Index place;
    int64_t group;
    int64_t down;
  };

  /// A lane has two of the rows. Of their `totals`, each fragment has every fourth.
  void addFragments(Rows rows, ArrayRef<Values> weights,
                    ArrayRef<GroupFactors::OfWeights> ofColumns, MutableArrayRef<Value> totals) {
    auto read = [&](const Staged &staged, int64_t row, Index word) {
      return builder_.load(staged.buffer,
                           staged.offsetOf(rows.place, ownRow(2 * rows.down + row), word));
    };
    SmallVector<GroupFactors::OfActivations, 2> ofRows;
    Values starts;
    for (int64_t row = 0; row < 2; ++row) {
      Index own = space_.constant(rows.group * factors_.words);
      Value scale = recast(read(factors_, row, own), builder_.getF32Type());
      Value correction = read(factors_, row, own + 1);
      ofRows.push_back({scale, recast(correction, builder_.getF32Type())});
      starts.append(2, groups_.hasOffsets() ? word(usesBias() ? kBiasBits : 0) : correction);
    }
    SmallVector<Values, 2> planes;
    for (const Staged &plane : bytes_)
      planes.push_back(llvm::map_to_vector(llvm::seq(4), [&](int number) {
        return read(plane, number % 2, inQuad_ * 2 + number / 2);
      }));

    for (int64_t fragment = 0; fragment < kFragments; ++fragment) {
      Values sums = multiply(planes, weights[fragment], starts);
      for (int64_t number = 0; number < 4; ++number) {
        int64_t column = number % 2 * kFragments + fragment;
        Value &total = totals[number / 2 * kOwnColumns + column];
        total =
            groups_.addGroup(asFloat(sums[number]), ofRows[number / 2], ofColumns[column], total);
      }
    }
  }

  Values multiply(ArrayRef<Values> planes, ValueRange weights, ValueRange starts) {
    auto mma = [&](ValueRange bytes, bool areUnsigned, ValueRange sums) -> Values {
      return tg::MmaBytesOp::create(builder_, sums.getTypes(), bytes, weights, sums, areUnsigned,
                                    /*right_unsigned=*/true)
          .getResults();
    };
    if (planes.size() == 1)
      return mma(planes[0], false, starts);

    formula::Builder formulas(builder_.getLoc(), builder_);
    Values sums = mma(planes[0], false, Values(starts.size(), word(0)));
    for (auto [sum, start] : llvm::zip_equal(sums, starts))
      sum = ((Term(formulas, sum) << 8) + Term(formulas, start)).value();
    return mma(planes[1], true, sums);
  }

  Value asFloat(Value sum) {
    formula::Builder formulas(builder_.getLoc(), builder_);
    Term whole(formulas, sum);
    return (usesBias() ? fromBits(whole) - kBias : convert(whole, builder_.getF32Type())).value();
  }

  ProductReader &reader_;
  const GroupFactors &groups_;
  Emitter &emitter_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  GroupedSchedule schedule_;
  Placement epilogue_;
  Workgroup workgroup_;
  Index units_;
  /// Of this lane's four in their warp, and of it among them.
  Index quad_;
  Index inQuad_;
  /// Of this warp's columns in the block, and of its share of the depth.
  Index panel_;
  Index part_;

  /// The scale and the correction of each group, and the planes of the activations' bytes.
  Staged factors_;
  SmallVector<Staged, 2> bytes_;
  Index firstRow_;
  /// Those whose weights this lane gives, and those whose sums it gets.
  Position factorColumns_;
  Position sumColumns_;
};

} // namespace

bool emitGroupedProduct(Emitter &emitter, const Product &product) {
  ProductReader reader(emitter, product);
  std::optional<GroupFactors> groups = GroupFactors::of(reader);
  std::optional<GroupedSchedule> schedule =
      scheduleGrouped(emitter.machine(), product.batches.constant(), product.rows.constant(),
                      product.columns.constant());
  if (!groups || !schedule)
    return false;
  GroupedProduct(reader, *groups, emitter.follow(*schedule)).emit();
  return true;
}

} // namespace tegula::gpu
