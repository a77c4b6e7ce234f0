// A product of a few rows and a matrix, which is read once.
//
// In each turn a thread takes a few steps of a few columns. It asks for all of their weights first,
// in wide loads, and then multiplies them with every row. A scale that the steps share multiplies
// their sum. At the end the threads that had the same columns add up their sums, in a fixed order.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/views.h"
#include "compiler/kernel/gpu/direct_products.h"
#include "compiler/kernel/gpu/group_factors.h"
#include "compiler/kernel/gpu/wide_loads.h"
#include "compiler/kernel/gpu/words.h"
#include "compiler/kernel/sum_loop.h"
#include "compiler/schedule/gpu/direct_products.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

using formula::Term;

Product transposed(Product product) {
  std::swap(product.left, product.right);
  std::swap(product.rows, product.columns);
  product.loopsAt = [loopsAt = product.loopsAt](Index batch, Index row, Index column,
                                                ArrayRef<Index> depth) {
    return loopsAt(batch, /*row=*/column, /*column=*/row, depth);
  };
  return product;
}

/// Parts that cross from one run of the innermost dimension to the next would have no even
/// addresses.
int64_t depthDivisorOf(const ProductReader &reader) {
  Index innermost = reader.depth();
  for (Index size : reader.product().depthSizes)
    if (!size.is(1))
      innermost = size;
  Index cut = llvm::isPowerOf2_64(innermost.constant().value_or(0)) ? reader.depth() : innermost;
  int64_t divisor = kUnitSteps;
  while (!mod(cut, divisor).is(0))
    divisor /= 2;
  return divisor;
}

/// The most neighbours in a dimension of `size` that come in one load from each buffer.
int64_t neighboursInLoad(Emitter &emitter, Index size, function_ref<bool(int64_t)> divides,
                         function_ref<void(AccessFinder &, Index)> find) {
  for (int64_t count = kWidestLoadBytes; count > 1; count /= 2) {
    if (!divides(count))
      continue;
    AccessFinder finder(emitter.generator());
    Index first = emitter.space().counter(ceilDiv(size, count)) * count;
    for (int64_t next = 0; next < count; ++next)
      find(finder, first + next);
    SmallVector<Stretch> stretches = findStretches(finder.accesses());
    auto isWhole = [&](const Stretch &stretch) { return stretch.count == count; };
    if (!stretches.empty() && llvm::all_of(stretches, isWhole))
      return count;
  }
  return 1;
}

ThinFacts thinFacts(const ProductReader &reader) {
  Emitter &emitter = reader.emitter();
  const Product &product = reader.product();
  ThinFacts facts{.batches = product.batches.constant(),
                  .rows = product.rows.constant(),
                  .columns = product.columns.constant(),
                  .depth = reader.depth().constant(),
                  .sumBytes = elementSizeBytes(reader.sumType()),
                  .depthDivisor = depthDivisorOf(reader),
                  .isGrouped = GroupFactors::of(reader).has_value(),
                  .hasByteFactors = byteFactorsOf(product).has_value()};
  Position any = emitter.space().counters({product.columns, reader.depth()});
  facts.columnsInLoad = neighboursInLoad(
      emitter, product.columns, [&](int64_t count) { return reader.comesIn(count); },
      [&](AccessFinder &finder, Index column) { reader.findRight(finder, column, any[1]); });

  if (facts.columnsInLoad > 1)
    facts.stepsInLoad = reader.decoder() ? reader.decoder()->encoding.codesInBundle : 1;
  else
    facts.stepsInLoad = neighboursInLoad(
        emitter, reader.depth(), [&](int64_t count) { return count <= facts.depthDivisor; },
        [&](AccessFinder &finder, Index step) { reader.findRight(finder, any[0], step); });
  facts.stepsInLoad = static_cast<int64_t>(llvm::bit_floor<uint64_t>(facts.stepsInLoad));
  return facts;
}

class ThinProduct {
public:
  ThinProduct(ProductReader &reader, ThinSchedule schedule)
      : reader_(reader), emitter_(reader.emitter()), builder_(emitter_.builder()),
        space_(emitter_.space()), schedule_(schedule), epilogue_(emitter_.placeOps()),
        workgroup_(emitter_, schedule.threads()) {
    auto [members, teams, isAlongRows] = schedule.teams;
    Index thread = workgroup_.thread();
    team_ = isAlongRows ? floorDiv(thread, members) : mod(thread, teams);
    member_ = isAlongRows ? mod(thread, members) : floorDiv(thread, teams);
    for (int64_t row = 0; row < schedule.rows; ++row)
      rows_.push_back(space_.constant(row));
  }

  void emit() {
    const Product &product = reader_.product();
    int64_t parts = schedule_.teams.members / schedule_.shufflingMembers(emitter_.machine());
    PartialSums partial{{}, parts, schedule_.rows, schedule_.columns(), schedule_.columns()};
    partial.buffer = workgroup_.shared(reader_.sumType(), partial.size());

    Position grid{product.batches, ceilDiv(product.columns, schedule_.columns())};
    emitter_.forEachTile(grid, [&](Position tile) {
      reader_.enter(tile[0]);
      columns_ = reader_.runOfColumns(tile[1] * schedule_.columns() + team_ * schedule_.ownColumns,
                                      schedule_.ownColumns);
      store(partial, sumOwnSteps());
      partial.finish(workgroup_, product, epilogue_,
                     {tile[0], space_.constant(0), tile[1] * schedule_.columns()});
    });
  }

private:
  Values zeros() const {
    return Values(rows_.size() * columns_.size(), builder_.zero(reader_.sumType()));
  }

  /// Runs `body` from the first step of each of this thread's turns.
  Values forEachTurn(VectorBuilder::LoopBody body) {
    Index turns = floorDiv(reader_.depth(), schedule_.ownSteps);
    int64_t members = schedule_.teams.members;
    Values start = zeros();
    SmallVector<Type> sums(start.size(), dyn_cast<FloatType>(reader_.sumType()));
    auto takeTurn = [&](Index round, ValueRange before) {
      return workgroup_.ifBelow(round * members + member_, turns, before, [&](Index turn) {
        return body(space_.counter(turns, builder_.valueOf(turn)) * schedule_.ownSteps, before);
      });
    };
    return SumLoop(builder_, sums, kProductBlockTerms)
        .run(ceilDiv(turns, members), schedule_.ownSteps, start, takeTurn);
  }

  Values sumOwnSteps() {
    std::optional<GroupFactors> groups =
        schedule_.isGrouped ? GroupFactors::of(reader_) : std::nullopt;
    Values sums = forEachTurn([&](Index first, ValueRange before) {
      loadWeights(first);
      if (groups)
        return addGroups(*groups, first, before);
      if (std::optional<ByteFactors> bytes = byteFactorsOf(reader_.product());
          bytes && schedule_.multipliesBytes)
        return addBytes(*bytes, first, before);
      return sharesScales() ? addScaled(first, before) : addPlain(first, before);
    });
    return !groups && sharesScales() ? repeatUnlessFinite(sums) : sums;
  }

  /// A sum may have overflowed before it was scaled. So this scales each weight, in a small loop.
  Values repeatUnlessFinite(Values sums) {
    formula::Builder formulas(builder_.getLoc(), builder_);
    Term areFinite = isFinite(Term(formulas, sums.front()));
    for (Value sum : llvm::drop_begin(sums))
      areFinite = areFinite & isFinite(Term(formulas, sum));

    auto stepByStep = [&](Index first, ValueRange before) {
      return builder_.loop(space_.constant(schedule_.ownSteps), before,
                           [&](Index step, ValueRange running) {
                             return reader_.addStep(rows_, columns_, first + step, running);
                           });
    };
    return builder_.branch(
        areFinite.value(), [&] { return sums; }, [&] { return forEachTurn(stepByStep); });
  }

  void loadWeights(Index first) {
    AccessFinder finder(emitter_.generator());
    for (int64_t step = 0; step < schedule_.ownSteps; ++step)
      for (Index column : columns_)
        reader_.findRight(finder, column, first + step);
    loadAhead(emitter_.generator(), finder);
  }

  void loadActivations(ArrayRef<Index> rows, Index first, int64_t count) {
    AccessFinder finder(emitter_.generator());
    for (Index row : rows)
      for (int64_t step = 0; step < count; ++step)
        reader_.findLeft(finder, row, first + step);
    loadAhead(emitter_.generator(), finder);
  }

  /// Runs `body` for each step of a turn. Activations come a few at a time, which saves registers.
  void forEachStep(Index first, function_ref<void(int64_t)> body) {
    constexpr int64_t kStepsAtOnce = 8;
    for (int64_t step = 0; step < schedule_.ownSteps; ++step) {
      if (step % kStepsAtOnce == 0)
        loadActivations(rows_, first + step, std::min(kStepsAtOnce, schedule_.ownSteps));
      body(step);
    }
  }

  Values addPlain(Index first, Values totals) {
    forEachStep(first, [&](int64_t step) {
      totals = reader_.addStep(rows_, columns_, first + step, totals);
    });
    return totals;
  }

  Values addBytes(ByteFactors signs, Index first, Values totals) {
    loadActivations(rows_, first, schedule_.ownSteps);
    for (int64_t step = 0; step < schedule_.ownSteps; step += kBytesInWord) {
      auto wordOf = [&](auto factor, Index line) {
        return joinBytes(builder_, llvm::map_to_vector(llvm::seq(kBytesInWord), [&](int64_t next) {
                           return (reader_.*factor)(line, first + step + next);
                         }));
      };
      Values weights = llvm::map_to_vector(
          columns_, [&](Index column) { return wordOf(&ProductReader::right, column); });
      Value *total = totals.begin();
      for (Index row : rows_) {
        Value codes = wordOf(&ProductReader::left, row);
        for (Value word : weights) {
          *total = tg::DotBytesOp::create(builder_, *total, codes, nullptr, word,
                                          signs.isLeftUnsigned, signs.isRightUnsigned);
          ++total;
        }
      }
    }
    return totals;
  }

  bool sharesScales() const {
    const std::optional<Decoder> &decoder = reader_.decoder();
    return decoder && decoder->encoding.scaleOperand &&
           isa<BlockArgument>(reader_.product().right.factor);
  }

  Values addScaled(Index first, Values totals) {
    const Decoder decoder = reader_.decoder().value_or(Decoder());
    auto groupOf = [&](int64_t step) {
      Position group = reader_.positionInDecoder(columns_.front(), first + step);
      for (auto [dimension, index] : llvm::enumerate(group))
        if (!llvm::is_contained(decoder.encoding.groupDimensions, dimension))
          index = Index();
      return group;
    };
    auto forEachSum = [&](Value wanted, Index step, function_ref<void(size_t, Index, Value)> body) {
      for (auto [across, column] : llvm::enumerate(columns_)) {
        Value ofColumn = reader_.inDecoder(wanted, column, step);
        for (auto [down, row] : llvm::enumerate(rows_))
          body(down * columns_.size() + across, row, ofColumn);
      }
    };

    Values sums = zeros();
    forEachStep(first, [&](int64_t step) {
      forEachSum(decoder.unscaled, first + step, [&](size_t place, Index row, Value weight) {
        sums[place] = reader_.multiplyAdd(reader_.left(row, first + step), weight, sums[place]);
      });
      if (step + 1 < schedule_.ownSteps && groupOf(step + 1) == groupOf(step))
        return;
      forEachSum(decoder.scale, first + step, [&](size_t place, Index, Value scale) {
        totals[place] = reader_.multiplyAdd(sums[place], scale, totals[place]);
      });
      sums = zeros();
    });
    return totals;
  }

  Values addGroups(const GroupFactors &groups, Index first, Values totals) {
    for (int64_t begin = 0; begin < schedule_.ownSteps; begin += groups.groupSteps())
      addGroup(groups, first + begin, totals);
    return totals;
  }

  void addGroup(const GroupFactors &groups, Index first, Values &totals) {
    int64_t words = groups.groupSteps() / kStepsInWord;
    SmallVector<Values> weights;
    SmallVector<GroupFactors::OfWeights> ofColumns;
    for (Index column : columns_) {
      ofColumns.push_back(groups.ofWeights(column, first));
      weights.push_back(llvm::map_to_vector(llvm::seq(words), [&](int64_t word) {
        return groups.weights(column, first + word * kStepsInWord);
      }));
    }

    Value *total = totals.begin();
    for (Index row : rows_) {
      loadActivations(row, first, groups.groupSteps());
      GroupFactors::OfActivations ofRow = groups.ofActivations(row, first);
      Values sums(columns_.size(),
                  groups.hasOffsets() ? builder_.zero(builder_.getI32Type()) : ofRow.correction);
      for (int64_t word = 0; word < words; ++word) {
        Values codes = groups.activations(row, first + word * kStepsInWord);
        for (auto [sum, ofColumn] : llvm::zip_equal(sums, weights))
          sum = groups.addProducts(codes, ofColumn[word], sum);
      }
      for (auto [sum, ofColumn] : llvm::zip_equal(sums, ofColumns)) {
        Value real = arith::SIToFPOp::create(builder_, builder_.getF32Type(), sum);
        *total = groups.addGroup(real, ofRow, ofColumn, *total);
        ++total;
      }
    }
  }

  /// The members in one subgroup merge their sums, and the first of them stores those.
  void store(const PartialSums &partial, Values sums) {
    int64_t shuffling = schedule_.shufflingMembers(emitter_.machine());
    int64_t nearest = schedule_.teams.isAlongRows ? 1 : schedule_.teams.teams;
    formula::Builder formulas(builder_.getLoc(), builder_);
    for (int64_t distance = nearest; distance < nearest * shuffling; distance *= 2)
      for (Value &sum : sums)
        sum = (Term(formulas, sum) + Term(formulas, workgroup_.shuffle(sum, distance))).value();

    workgroup_.ifBelow(mod(member_, shuffling), space_.constant(1), [&](Index) {
      int64_t count = schedule_.ownColumns;
      for (int64_t place = 0; place < std::ssize(sums); ++place) {
        Index offset = partial.offsetOf(floorDiv(member_, shuffling), rows_[place / count],
                                        team_ * count + place % count);
        builder_.store(partial.buffer, offset, sums[place]);
      }
    });
  }

  ProductReader &reader_;
  Emitter &emitter_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  ThinSchedule schedule_;
  Placement epilogue_;
  Workgroup workgroup_;
  Index team_;
  Index member_;
  Position rows_;
  Position columns_;
};

} // namespace

bool emitThinProduct(Emitter &emitter, const Product &product) {
  bool isTall = product.columns.constant().value_or(INT64_MAX) <
                    product.rows.constant().value_or(INT64_MAX) &&
                !decoderOf(withoutReshapes(product.right.operand->get()));
  Product wide = isTall ? transposed(product) : product;
  ProductReader reader(emitter, wide);
  std::optional<ThinSchedule> schedule = scheduleThin(emitter.machine(), thinFacts(reader));
  if (schedule)
    ThinProduct(reader, emitter.follow(*schedule)).emit();
  return schedule.has_value();
}

} // namespace tegula::gpu
