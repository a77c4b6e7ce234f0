// Grouped products (weights/grouped.h). A run is one group. Its products are summed in integers,
// and each such sum is then scaled and added to a register of floats.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/kernel/cpu/product/group_source.h"
#include "compiler/kernel/cpu/product/multiplier.h"
#include "compiler/kernel/cpu/product/prefetcher.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

using Form = GroupDotInstruction::Form;
using formula::Term;

class GroupDot : public Multiplier {
public:
  explicit GroupDot(ProductBlock &block)
      : Multiplier(block), instruction_(groupDotInstructions()[block.schedule.groupDot]),
        rounded_(block.plan.rounded.value_or(RoundedGroups())), weights_(block) {}

  void multiply(const Strip &strip, LeftSource &, RightSource &) override {
    auto sumsOf = [&](ArrayRef<Index> rows, Prefetcher &prefetcher) {
      return sumTile(strip, rows, prefetcher);
    };
    auto manyRows = [&] {
      weights_.startStrip(strip, block_.schedule.unpacksGroups);
      forEachRegisterTile(block_, strip, sumsOf);
      return Values();
    };
    auto fewRows = [&] {
      int64_t height = block_.schedule.fewRowsHeight;
      weights_.startStrip(strip, /*unpacks=*/false);
      builder_.loop(ceilDiv(block_.rows.count, height), [&](Index tile) {
        multiplyRegisterTile(block_, strip, {tile, tile * height, height, true}, sumsOf);
      });
      return Values();
    };

    if (Index few = block_.space.constant(block_.schedule.fewRows); few.is(0))
      manyRows();
    else
      builder_.branch(builder_.isLess(few, block_.rows.size), manyRows, fewRows);
  }

private:
  Values sumTile(const Strip &strip, ArrayRef<Index> rows, Prefetcher &prefetcher) {
    Values zeros(rows.size() * strip.vectors, builder_.zero(builder_.vectorOf(elementType())));
    return builder_.loop(block_.runs.count, zeros, [&](Index group, ValueRange before) {
      if (weights_.isUnpacked())
        prefetcher.requestNextGroups(group);
      else
        prefetcher.requestGroups(group);
      return addScaled(strip, rows, group, sumGroup(strip, rows, group), before);
    });
  }

  Value activation(RoundedGroups::Operand operand, Index row, Depth depth) {
    Position loops = block_.loopsAt(row, block_.zero(), depth);
    return block_.emitter.generator().bodyValue(
        rounded_.generic, block_.plan.positionInDecoder(block_.product.left, loops),
        rounded_.generic.getBody()->getArgument(operand));
  }

  /// The codes that the weights' operand of that `number` meets, in every lane.
  Value codesOf(Index row, Index group, int64_t number) {
    Value codes;
    {
      VectorBuilder::Widened bundle(builder_, 1, rounded_.slots());
      codes = builder_.spread(activation(RoundedGroups::Codes, row,
                                         {group, builder_.lane() + number * rounded_.slots()}));
    }
    codes = vector::ExtractOp::create(builder_, recastLanes(builder_, codes, kBundleBits), 0);
    return recastLanes(builder_, builder_.spread(codes), instruction_.factorBits);
  }

  Value call(const GroupDotInstruction &instruction, unsigned resultBits, ValueRange operands) {
    auto type = VectorType::get({builder_.width() * kBundleBits / resultBits},
                                builder_.getIntegerType(resultBits));
    return tg::IntrinsicOp::create(builder_, type, instruction.intrinsic, instruction.feature,
                                   operands);
  }

  Value add(Value sums, Value products) {
    return sums ? addInOrder(builder_, sums, products, instruction_.feature) : products;
  }

  Value multiplyAdd(Value weights, Value codes, Value sum) {
    if (instruction_.form == Form::SumsPairs)
      return add(sum, call(instruction_, 16, {weights, codes}));
    if (instruction_.form == Form::SumsLane)
      return add(sum, call(instruction_, kBundleBits, {weights, codes}));
    return call(instruction_, kBundleBits, {sum, weights, codes});
  }

  /// Adds the products of `count` operands, from `first` on. Sums of pairs start as null.
  Values addProducts(const Strip &strip, ArrayRef<Index> rows, Index group, int64_t first,
                     int64_t count, Values sums) {
    for (int64_t number = first; number < first + count; ++number) {
      Values weights = llvm::map_to_vector(llvm::seq(strip.vectors), [&](int64_t vector) {
        return recastLanes(builder_, weights_.operand(strip, vector, group, number),
                           instruction_.factorBits);
      });
      for (size_t row = 0, place = 0; row < rows.size(); ++row) {
        Value codes = codesOf(rows[row], group, number);
        for (Value columns : weights) {
          sums[place] = multiplyAdd(columns, codes, sums[place]);
          ++place;
        }
      }
    }
    return sums;
  }

  /// The sums of a group, with the zero point of the weights taken off.
  Values sumGroup(const Strip &strip, ArrayRef<Index> rows, Index group) {
    formula::Builder formulas(builder_.getLoc(), builder_);
    Values sums;
    for (Index row : rows) {
      Value codes = builder_.spread(activation(RoundedGroups::Sums, row, {group, block_.zero()}));
      sums.append(strip.vectors, (Term(formulas, codes) * -weights_.zero()).value());
    }

    int64_t count = weights_.operandCount();
    if (instruction_.form != Form::SumsPairs)
      return addProducts(strip, rows, group, 0, count, sums);

    // Sums of 16 bits are widened before they can overflow.
    int64_t most = std::max<int64_t>(INT16_MAX / (2 * INT8_MAX * weights_.largest()), 1);
    const GroupDotInstruction &widening =
        groupDotInstructions()[chooseGroupDot(block_.emitter.machine(), 16, 1).value_or(0)];
    for (int64_t first = 0; first < count; first += most) {
      Values pairs = addProducts(strip, rows, group, first, std::min(most, count - first),
                                 Values(sums.size()));
      Value ones = constantLike(Term(formulas, pairs.front()), 1).value();
      for (auto [sum, pair] : llvm::zip_equal(sums, pairs))
        sum = add(sum, call(widening, kBundleBits, {pair, ones}));
    }
    return sums;
  }

  Values addScaled(const Strip &strip, ArrayRef<Index> rows, Index group, const Values &sums,
                   Values totals) {
    formula::Builder formulas(builder_.getLoc(), builder_,
                              block_.emitter.machine().hasFusedMultiplyAdd);
    auto asFloats = [&](Value value) {
      return convert(Term(formulas, builder_.spread(value)), builder_.getF32Type());
    };
    auto factors = llvm::map_to_vector(llvm::seq(strip.vectors), [&](int64_t vector) {
      return weights_.factors(strip, vector, group);
    });

    size_t place = 0;
    for (Index row : rows) {
      Term scale = asFloats(activation(RoundedGroups::Scales, row, {group, block_.zero()}));
      Term codes = asFloats(activation(RoundedGroups::Sums, row, {group, block_.zero()}));
      for (const GroupSource::Factors &columns : factors) {
        Term sum = asFloats(sums[place]) * scale.with(columns.scale);
        if (columns.offset)
          sum = formula::multiplyAdd(codes, scale.with(columns.offset), sum);
        totals[place] = formula::multiplyAdd(sum, scale, scale.with(totals[place])).value();
        ++place;
      }
    }
    return totals;
  }

  const GroupDotInstruction &instruction_;
  RoundedGroups rounded_;
  GroupSource weights_;
};

} // namespace

std::unique_ptr<Multiplier> makeGroupDot(ProductBlock &block) {
  return std::make_unique<GroupDot>(block);
}

} // namespace tegula::cpu
