// A grouped product (weights/grouped.h) of many rows, on NVIDIA's integer tensor cores.
//
// One `tg.mma_bytes` multiplies a *unit* of 32 steps, and its sums are then scaled and added to
// floats. Its left factor is 16 columns of weights here, and its right one 8 rows. It does not care
// which step or column stands where, as long as all operands agree. So each four lanes take four
// neighbouring columns, for two instructions, and each lane eight neighbouring steps. For codes of
// 4 bits that is 16 neighbouring bytes of a panel, so a warp has its weights in one load, and they
// never pass shared memory. A lane's sums are of the same four columns.
//
// The activations do pass it, a slice of several units at a time. Those of 16 bits are split there
// into their upper and their lower bytes, which are multiplied one after the other.
#include "compiler/ir/dialect/kernel_ops.h"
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
constexpr int64_t kPanelColumns = 32;
/// The rows of one instruction. A lane has two of them.
constexpr int64_t kBandRows = 8;
constexpr int64_t kOwnSteps = 8;
constexpr int64_t kOwnColumns = 4;
constexpr int64_t kSumsInBand = 2 * kOwnColumns;
/// A thread stages half a unit of a row at a time, which is the shortest group.
constexpr int64_t kHalfSteps = kUnitSteps / 2;
constexpr int64_t kHalvesInSlice = 2 * kSliceUnits;
constexpr int64_t kWordsInUnit = kUnitSteps / kStepsInWord;

/// From this float on, the next 2^22 to either side are the whole numbers. So a sum that starts
/// from its bits becomes a float by a subtraction, which is four times as fast as a conversion.
constexpr int32_t kBiasBits = 0x4b400000;
constexpr double kBias = 12582912;

/// The activations of a slice, in shared memory. A little room after each unit or half sends the
/// threads that store one row to different banks.
struct Slice {
  Slice(Workgroup &workgroup, int64_t rowCount, int64_t planeCount) : rows(rowCount) {
    int64_t used = 0;
    auto take = [&](int64_t count) {
      used += count;
      return workgroup.pooled(workgroup.builder().getI32Type(), (used - count) * kBankBytes, count);
    };
    while (std::ssize(planes) < planeCount)
      planes.push_back(take(kSliceUnits * (rows + 1) * kWordsInUnit));
    scales = take(kHalvesInSlice * (rows + 2));
    corrections = take(kHalvesInSlice * (rows + 2));
  }

  Index inPlane(Index unit, Index row, Index word) const {
    return (unit * (rows + 1) + row) * kWordsInUnit + word;
  }
  /// In the scales and the corrections.
  Index ofGroup(Index half, Index row) const { return half * (rows + 2) + row; }

  int64_t rows;
  /// The bytes, or the upper and the lower ones.
  SmallVector<Buffer, 2> planes;
  Buffer scales;
  Buffer corrections;
};

class GroupedProduct {
public:
  GroupedProduct(ProductReader &reader, const GroupFactors &groups, GroupedSchedule schedule)
      : reader_(reader), groups_(groups), emitter_(reader.emitter()), builder_(emitter_.builder()),
        space_(emitter_.space()), schedule_(schedule), epilogue_(emitter_.placeOps()),
        workgroup_(emitter_, GroupedSchedule::kWarps * kWarpThreads),
        slice_(workgroup_, schedule.rows, groups.hasWideActivations() ? 2 : 1),
        units_(floorDiv(reader.depth(), kUnitSteps)),
        quad_(floorDiv(mod(workgroup_.thread(), kWarpThreads), 4)),
        inQuad_(mod(workgroup_.thread(), 4)),
        panel_(mod(floorDiv(workgroup_.thread(), kWarpThreads), schedule.panels)),
        part_(floorDiv(workgroup_.thread(), kWarpThreads * schedule.panels)) {}

  void emit() {
    const Product &product = reader_.product();
    int64_t columns = schedule_.panels * kPanelColumns;
    PartialSums partial{{}, schedule_.depthParts(), schedule_.rows, columns, columns + kOwnColumns};
    partial.buffer = workgroup_.pooled(builder_.getF32Type(), 0, partial.size());

    Position grid{product.batches, ceilDiv(product.columns, columns),
                  ceilDiv(product.rows, schedule_.rows)};
    emitter_.forEachTile(grid, [&](Position tile) {
      reader_.enter(tile[0]);
      firstRow_ = tile[2] * schedule_.rows;
      Index firstColumn = panel_ * kPanelColumns + quad_ * kOwnColumns;
      columns_ = reader_.runOfColumns(tile[1] * columns + firstColumn, kOwnColumns);

      Values sums = sumSlices();
      for (int64_t place = 0; place < std::ssize(sums); ++place) {
        Index row = inQuad_ * 2 + place / kSumsInBand * kBandRows + place / kOwnColumns % 2;
        builder_.store(partial.buffer,
                       partial.offsetOf(part_, row, firstColumn + place % kOwnColumns),
                       sums[place]);
      }
      partial.finish(workgroup_, product, epilogue_, {tile[0], firstRow_, tile[1] * columns});
    });
  }

private:
  /// What a lane has of one group.
  struct Weights {
    /// The left factors of two instructions.
    std::array<Values, 2> words;
    SmallVector<GroupFactors::OfWeights, kOwnColumns> ofColumns;
  };

  /// Gives a lane's sums, in row-major order. All loads of a slice are under way before the threads
  /// wait for each other.
  Values sumSlices() {
    int64_t turns = kSliceUnits / schedule_.depthParts();
    auto addSlice = [&](Index slice, ValueRange before) {
      auto placeOf = [&](int64_t turn) { return part_ + turn * schedule_.depthParts(); };
      auto firstSteps = llvm::map_to_vector<4>(llvm::seq(turns), [&](int64_t turn) {
        return loadWeights(counterBelow(builder_, slice * kSliceUnits + placeOf(turn), units_));
      });
      stageActivations(slice);
      workgroup_.barrier();

      Values totals(before);
      for (int64_t turn = 0; turn < turns; ++turn) {
        auto add = [&](Index) { return addUnit(firstSteps[turn], placeOf(turn), totals); };
        totals = workgroup_.ifBelow(slice * kSliceUnits + placeOf(turn), units_, totals, add);
      }
      workgroup_.barrier();
      return totals;
    };
    Values zeros(schedule_.rows / kBandRows * kSumsInBand, builder_.zero(builder_.getF32Type()));
    SmallVector<Type> types(zeros.size(), builder_.getF32Type());
    int64_t terms = turns * kUnitSteps / groups_.groupSteps();
    return SumLoop(builder_, types, kProductBlockTerms)
        .run(ceilDiv(units_, kSliceUnits), terms, zeros, addSlice);
  }

  /// Gives the unit's first step. The generator then has the codes and the scales.
  Index loadWeights(Index unit) {
    Index first = unit * kUnitSteps;
    AccessFinder finder(emitter_.generator());
    for (Index column : columns_) {
      for (int64_t step = 0; step < kOwnSteps; step += kStepsInWord)
        groups_.findCodes(finder, column, first + inQuad_ * kOwnSteps + step);
      for (int64_t step = 0; step < kUnitSteps; step += groups_.groupSteps())
        groups_.findScales(finder, column, first + step);
    }
    loadAhead(emitter_.generator(), finder);
    return first;
  }

  void stageActivations(Index slice) {
    Index unit = floorDiv(mod(workgroup_.thread(), kHalvesInSlice), 2);
    Index half = mod(workgroup_.thread(), 2);
    Index first =
        counterBelow(builder_, slice * kSliceUnits + unit, units_) * kUnitSteps + half * kHalfSteps;

    Position places;
    Position rows;
    AccessFinder finder(emitter_.generator());
    for (int64_t row = 0; row < schedule_.rows; row += workgroup_.threads() / kHalvesInSlice) {
      places.push_back(floorDiv(workgroup_.thread(), kHalvesInSlice) + row);
      rows.push_back(counterBelow(builder_, firstRow_ + places.back(), reader_.product().rows));
      for (int64_t step = 0; step < kHalfSteps; ++step)
        reader_.findLeft(finder, rows.back(), first + step);
    }
    loadAhead(emitter_.generator(), finder);

    for (auto [place, row] : llvm::zip_equal(places, rows)) {
      for (int64_t step = 0; step < kHalfSteps; step += kStepsInWord) {
        Index offset =
            slice_.inPlane(unit, place, floorDiv(half * kHalfSteps + step, kStepsInWord));
        for (auto [plane, bytes] : llvm::zip_equal(slice_.planes, bytesOf(row, first + step)))
          builder_.store(plane, offset, bytes);
      }
      auto [scale, correction] = groups_.ofActivations(row, first);
      if (usesBias() && !groups_.hasOffsets())
        correction = arith::AddIOp::create(builder_, correction, word(kBiasBits));
      Index offset = slice_.ofGroup(unit * 2 + half, place);
      builder_.store(slice_.scales, offset, recast(scale, builder_.getI32Type()));
      builder_.store(slice_.corrections, offset, recast(correction, builder_.getI32Type()));
    }
  }

  /// Of four steps, a word for each plane.
  Values bytesOf(Index row, Index step) {
    Values words = groups_.activations(row, step);
    if (!groups_.hasWideActivations())
      return words;
    return {tg::PermuteBytesOp::create(builder_, words[0], words[1], word(0x7531)),
            tg::PermuteBytesOp::create(builder_, words[0], words[1], word(0x6420))};
  }

  /// Where a unit has two groups, the lanes that hold the other one multiply zeros.
  Weights weightsOf(Index first, int64_t group) {
    Value isOwn = arith::CmpIOp::create(
        builder_, arith::CmpIPredicate::eq, builder_.valueOf(space_.constant(group)),
        builder_.valueOf(floorDiv(inQuad_ * kOwnSteps, groups_.groupSteps())));
    Weights weights;
    for (int64_t step = 0; step < kOwnSteps; step += kStepsInWord) {
      for (auto [number, column] : llvm::enumerate(columns_)) {
        Value bytes = groups_.weights(column, first + inQuad_ * kOwnSteps + step);
        weights.words[number / 2].push_back(
            arith::SelectOp::create(builder_, isOwn, bytes, word(0)));
      }
    }
    for (Index column : columns_)
      weights.ofColumns.push_back(groups_.ofWeights(column, first + group * groups_.groupSteps()));
    return weights;
  }

  /// A small batch, whose rows fit the first band, skips the others.
  Values addUnit(Index first, Index place, Values totals) {
    SmallVector<Weights, 2> weights;
    for (int64_t step = 0; step < kUnitSteps; step += groups_.groupSteps())
      weights.push_back(weightsOf(first, std::ssize(weights)));
    auto addBands = [&](int64_t begin, int64_t end, Values sums) {
      for (int64_t band = begin; band < end; ++band)
        for (int64_t group = 0; group < std::ssize(weights); ++group)
          addBand(weights[group], place, group, band * kBandRows,
                  MutableArrayRef(sums).slice(band * kSumsInBand, kSumsInBand));
      return sums;
    };

    totals = addBands(0, 1, totals);
    auto addOthers = [&](Index) { return addBands(1, schedule_.rows / kBandRows, totals); };
    Index rows = reader_.product().rows;
    return rows.constant() ? addOthers(rows)
                           : workgroup_.ifBelow(firstRow_ + kBandRows, rows, totals, addOthers);
  }

  void addBand(const Weights &weights, Index unit, int64_t group, int64_t firstRow,
               MutableArrayRef<Value> totals) {
    SmallVector<GroupFactors::OfActivations, 2> ofRows;
    Values starts(4);
    for (int64_t row = 0; row < 2; ++row) {
      Index offset = slice_.ofGroup(unit * 2 + group, inQuad_ * 2 + firstRow + row);
      Value scale = recast(builder_.load(slice_.scales, offset), builder_.getF32Type());
      Value correction = builder_.load(slice_.corrections, offset);
      ofRows.push_back({scale, recast(correction, builder_.getF32Type())});
      starts[row] = groups_.hasOffsets() ? word(usesBias() ? kBiasBits : 0) : correction;
      starts[row + 2] = starts[row];
    }
    SmallVector<Values, 2> planes;
    for (Buffer plane : slice_.planes) {
      Index offset = slice_.inPlane(unit, quad_ + firstRow, inQuad_ * 2);
      planes.push_back({builder_.load(plane, offset), builder_.load(plane, offset + 1)});
    }

    for (int64_t pair = 0; pair < 2; ++pair) {
      Values sums = multiply(weights.words[pair], planes, starts);
      for (int64_t number = 0; number < 4; ++number) {
        int64_t column = 2 * pair + number / 2;
        Value &total = totals[number % 2 * kOwnColumns + column];
        total = groups_.addGroup(asFloat(sums[number]), ofRows[number % 2],
                                 weights.ofColumns[column], total);
      }
    }
  }

  Values multiply(ValueRange weights, ArrayRef<Values> planes, ValueRange starts) {
    auto mma = [&](ValueRange bytes, bool areUnsigned, ValueRange sums) -> Values {
      return tg::MmaBytesOp::create(builder_, sums.getTypes(), weights, bytes, sums,
                                    /*left_unsigned=*/true, areUnsigned)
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

  /// Whether no sum of a group can get too far from the bias.
  bool usesBias() const {
    return !groups_.hasWideActivations() && std::abs(groups_.zero()) <= UINT8_MAX;
  }

  Value asFloat(Value sum) {
    formula::Builder formulas(builder_.getLoc(), builder_);
    Term whole(formulas, sum);
    return (usesBias() ? fromBits(whole) - kBias : convert(whole, builder_.getF32Type())).value();
  }

  Value recast(Value value, Type type) {
    return builder_.createOrFold<arith::BitcastOp>(type, value);
  }
  Value word(int32_t bits) { return arith::ConstantIntOp::create(builder_, bits, 32); }

  ProductReader &reader_;
  const GroupFactors &groups_;
  Emitter &emitter_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  GroupedSchedule schedule_;
  Placement epilogue_;
  Workgroup workgroup_;
  Slice slice_;
  Index units_;
  /// Of this lane's four in their warp, and of it among them.
  Index quad_;
  Index inQuad_;
  /// Of this warp's columns in the block, and of its share of the depth.
  Index panel_;
  Index part_;
  Index firstRow_;
  Position columns_;
};

} // namespace

bool emitGroupedProduct(Emitter &emitter, const Product &product) {
  ProductReader reader(emitter, product);
  std::optional<GroupFactors> groups = GroupFactors::of(reader);
  if (!groups)
    return false;
  int64_t instructions = kUnitSteps / groups->groupSteps() * (groups->hasWideActivations() ? 2 : 1);
  std::optional<GroupedSchedule> schedule =
      scheduleGrouped(emitter.machine(), {product.batches.constant(), product.rows.constant(),
                                          product.columns.constant(), instructions});
  if (schedule)
    GroupedProduct(reader, *groups, emitter.follow(*schedule)).emit();
  return schedule.has_value();
}

} // namespace tegula::gpu
