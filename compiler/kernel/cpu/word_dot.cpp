#include "compiler/kernel/cpu/word_dot.h"

#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/index/index_maps.h"

#include <llvm/IR/ConstantRange.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <array>

using namespace mlir;

namespace tegula::cpu {
namespace {

using enum Part;
using enum DotInstruction::Form;
using llvm::ConstantRange;

/// The best first. A vector size of 0 stands for any.
constexpr auto kInstructions = std::to_array<DotInstruction>({
    {"i8mm", 16, Signed8, Signed8, Matrix, "llvm.aarch64.neon.smmla"},
    {"i8mm", 16, Unsigned8, Unsigned8, Matrix, "llvm.aarch64.neon.ummla"},
    {"i8mm", 16, Unsigned8, Signed8, Matrix, "llvm.aarch64.neon.usmmla"},
    {"dotprod", 16, Signed8, Signed8, Lanes, "llvm.aarch64.neon.sdot"},
    {"dotprod", 16, Unsigned8, Unsigned8, Lanes, "llvm.aarch64.neon.udot"},
    {"i8mm", 16, Unsigned8, Signed8, Lanes, "llvm.aarch64.neon.usdot"},
    {"bf16", 16, BFloat16, BFloat16, Matrix, "llvm.aarch64.neon.bfmmla"},
    {"bf16", 16, BFloat16, BFloat16, Lanes, "llvm.aarch64.neon.bfdot"},
    {"fp16fml", 16, Float16, Float16, Halves, "llvm.aarch64.neon.fmlal"},
    {"avx512vnni", 64, Unsigned8, Signed8, Lanes, "llvm.x86.avx512.vpdpbusd.512"},
    {"avxvnni", 32, Unsigned8, Signed8, Lanes, "llvm.x86.avx512.vpdpbusd.256"},
    {"avx512bf16", 64, BFloat16, BFloat16, Lanes, "llvm.x86.avx512bf16.dpbf16ps.512"},
    {"sse4.1", 0, Signed16, Signed16, Generic, ""},
});

/// With fewer rows the time goes to fetching the right matrix, which is then best read as it lies.
constexpr int64_t kFewestRowsToPackFor = 8;
/// Enough to get past a zero point, a conversion and a few views.
constexpr int kLongestSearch = 8;

bool isFloat(Part part) {
  return part == BFloat16 || part == Float16;
}

/// The scalar or the tensor whose elements those of `value` are, or null.
Value sourceOf(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto generic = dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp());
    OpOperand *operand = generic ? generic.getMatchingOpOperand(argument) : nullptr;
    return operand && generic.isDpsInput(operand) ? operand->get() : nullptr;
  }

  Operation *op = value.getDefiningOp();
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return hasIndexMaps(op) ? op->getOperand(0) : nullptr;
  unsigned number = cast<OpResult>(value).getResultNumber();
  return isReduction(op) ? nullptr : generic.getBody()->getTerminator()->getOperand(number);
}

/// What an integer, or any element of a tensor, can be.
ConstantRange rangeOf(Value value, int budget = kLongestSearch) {
  unsigned width = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return {number};
  if (Value source = sourceOf(value); source && budget > 0)
    return rangeOf(source, budget - 1);

  Operation *op = value.getDefiningOp();
  auto operand = [&](unsigned number) {
    return rangeOf(op->getOperand(number), std::max(budget - 1, 0));
  };
  if (isa_and_present<arith::ExtSIOp>(op))
    return operand(0).signExtend(width);
  if (isa_and_present<arith::ExtUIOp>(op))
    return operand(0).zeroExtend(width);
  if (budget > 0 && isa_and_present<arith::AddIOp, arith::SubIOp>(op))
    return isa<arith::AddIOp>(op) ? operand(0).add(operand(1)) : operand(0).sub(operand(1));
  if (APInt shift; isa_and_present<arith::ShRSIOp, arith::ShRUIOp>(op) &&
                   matchPattern(op->getOperand(1), m_ConstantInt(&shift)) && shift.ult(width)) {
    ConstantRange any = ConstantRange::getFull(width);
    return isa<arith::ShRSIOp>(op) ? any.ashr(shift) : any.lshr(shift);
  }
  return ConstantRange::getFull(width);
}

/// Whether `factor` is sure to lose nothing as a `part`.
bool fits(Value factor, Part part) {
  if (!isFloat(part)) {
    if (!factor.getType().isInteger(32))
      return false;
    ConstantRange range = rangeOf(factor);
    return part == Unsigned8 ? range.getActiveBits() <= 8
                             : range.getMinSignedBits() <= (part == Signed8 ? 8U : 16U);
  }

  if (!factor.getType().isF32())
    return false;
  while (Value source = sourceOf(factor))
    factor = source;
  auto extension = factor.getDefiningOp<arith::ExtFOp>();
  return extension && (part == BFloat16 ? extension.getIn().getType().isBF16()
                                        : extension.getIn().getType().isF16());
}

int64_t lanesOf(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

Value integerLike(VectorBuilder &builder, Value model, int64_t number) {
  Value scalar = arith::ConstantIntOp::create(builder, getElementTypeOrSelf(model), number);
  return isVarying(model) ? builder.createOrFold<vector::BroadcastOp>(model.getType(), scalar)
                          : scalar;
}

/// The same bits, as a vector of `element`.
Value recast(VectorBuilder &builder, Value vector, Type element) {
  int64_t bits = lanesOf(vector) * getElementTypeOrSelf(vector).getIntOrFloatBitWidth();
  return builder.createOrFold<vector::BitCastOp>(
      VectorType::get({bits / element.getIntOrFloatBitWidth()}, element), vector);
}

/// `count` lanes of `vector`, from `first` on and `stride` apart.
Value pick(VectorBuilder &builder, Value vector, int64_t first, int64_t stride, int64_t count) {
  auto lanes =
      llvm::map_to_vector(llvm::seq(count), [&](int64_t lane) { return first + lane * stride; });
  return vector::ShuffleOp::create(builder, vector, vector, lanes);
}

/// The bits of a factor as a part, which undoes its extension.
Value toPart(VectorBuilder &builder, const WordDot &dot, Value factor) {
  Type bits = shapedLike(factor, builder.getIntegerType(dot.partBits()));
  if (dot.instruction.first == Float16)
    return arith::BitcastOp::create(
        builder, bits,
        arith::TruncFOp::create(builder, shapedLike(factor, builder.getF16Type()), factor));
  if (dot.instruction.first == BFloat16) {
    factor = arith::BitcastOp::create(builder, shapedLike(factor, builder.getI32Type()), factor);
    factor = arith::ShRUIOp::create(builder, factor, integerLike(builder, factor, dot.partBits()));
  }
  return arith::TruncIOp::create(builder, bits, factor);
}

/// Joins neighbours into integers of twice the width, until one is left. The first is lowest.
Value joinParts(VectorBuilder &builder, ArrayRef<Value> parts) {
  if (parts.size() == 1)
    return parts.front();
  Value low = joinParts(builder, parts.take_front(parts.size() / 2));
  Value high = joinParts(builder, parts.drop_front(parts.size() / 2));
  unsigned bits = getElementTypeOrSelf(low).getIntOrFloatBitWidth();
  Type joined = builder.getIntegerType(2 * bits);

  if (isVarying(low) || isVarying(high)) {
    SmallVector<int64_t> order;
    for (int64_t lane = 0; lane < builder.width(); ++lane)
      order.append({lane, builder.width() + lane});
    low = builder.spread(low);
    return recast(builder, vector::ShuffleOp::create(builder, low, builder.spread(high), order),
                  joined);
  }
  high = arith::ExtUIOp::create(builder, joined, high);
  high = arith::ShLIOp::create(builder, high, integerLike(builder, high, bits));
  return arith::OrIOp::create(builder, arith::ExtUIOp::create(builder, joined, low), high);
}

Value multiplyGenerically(VectorBuilder &builder, Value left, Value right, Value sums) {
  auto widen = [&](Value parts) -> Value {
    return arith::ExtSIOp::create(builder, shapedLike(parts, builder.getI32Type()), parts);
  };
  Value wideLeft = widen(left);
  Value products = arith::MulIOp::create(builder, wideLeft, widen(right));
  Value even = pick(builder, products, 0, 2, builder.width());
  Value both = arith::AddIOp::create(builder, even, pick(builder, products, 1, 2, builder.width()));
  return arith::AddIOp::create(builder, sums, both);
}

Type typeOf(Builder &builder, const WordDot &dot) {
  if (dot.instruction.first == BFloat16)
    return builder.getBF16Type();
  if (dot.instruction.first == Float16)
    return builder.getF16Type();
  return builder.getIntegerType(dot.partBits());
}

} // namespace

Value LeftFactor::spread(VectorBuilder &builder) const {
  return lane ? pick(builder, vector, *lane, 0, builder.width()) : vector;
}

int64_t WordDot::partBits() const {
  return instruction.first == Signed8 || instruction.first == Unsigned8 ? 8 : 16;
}

std::optional<WordDot> chooseWordDot(const Machine &machine, Value left, Value right,
                                     std::optional<int64_t> rows, Index depth) {
  for (const DotInstruction &instruction : kInstructions) {
    bool needsPacking = isFloat(instruction.first) || instruction.form == Matrix;
    if (!machine.has(instruction.feature) ||
        (instruction.vectorBytes != 0 && instruction.vectorBytes != machine.vectorBytes) ||
        (needsPacking && rows && *rows < kFewestRowsToPackFor) ||
        !mod(depth, WordDot{instruction}.steps()).is(0))
      continue;
    if (fits(left, instruction.first) && fits(right, instruction.second))
      return WordDot{instruction, false};
    if (fits(right, instruction.first) && fits(left, instruction.second))
      return WordDot{instruction, true};
  }
  return std::nullopt;
}

Value readWord(ElementGenerator &generator, const WordDot &dot, linalg::GenericOp generic,
               const Contraction::Side &side, Position loops) {
  VectorBuilder &builder = generator.builder();
  Index step = loops[dot.loop];
  auto readAt = [&](Index index) {
    loops[dot.loop] = index;
    return toPart(builder, dot, generator.bodyValue(generic, loops, side.factor));
  };

  // Where the lanes run along the depth, one longer vector already holds the words in order.
  Index start = exposeLanes(step) - builder.lane() * dot.steps();
  if (!builder.mask() && !start.isVarying() &&
      llvm::count_if(loops, std::mem_fn(&Index::isVarying)) == 1) {
    int64_t lanes = builder.width();
    builder.setWidth(lanes * dot.steps());
    Value parts = builder.spread(readAt(start + builder.lane()));
    builder.setWidth(lanes);
    return recast(builder, parts, builder.getIntegerType(dot.wordBits()));
  }

  return joinParts(builder, llvm::map_to_vector(llvm::seq(dot.steps()),
                                                [&](int64_t part) { return readAt(step + part); }));
}

Value arrangeRightWords(VectorBuilder &builder, const WordDot &dot, Value words) {
  if (!dot.is(Halves))
    return words;
  Value parts = recast(builder, builder.spread(words), builder.getIntegerType(dot.partBits()));
  auto order = llvm::map_to_vector(llvm::seq(lanesOf(parts)), [&](int64_t lane) {
    return 2 * (lane % builder.width()) + lane / builder.width();
  });
  return recast(builder, vector::ShuffleOp::create(builder, parts, parts, order),
                builder.getI32Type());
}

Value multiplyWords(VectorBuilder &builder, const WordDot &dot, LeftFactor left, Value right,
                    Value sums) {
  auto asParts = [&](Value words) { return recast(builder, words, typeOf(builder, dot)); };
  auto call = [&](const Twine &suffix, Value first, Value second) {
    sums =
        tg::IntrinsicOp::create(builder, sums.getType(), (dot.instruction.intrinsic + suffix).str(),
                                dot.instruction.feature, ValueRange{sums, first, second});
    return sums;
  };

  int64_t lane = left.lane.value_or(0);
  if (dot.is(Halves)) {
    Value parts = asParts(left.vector);
    right = asParts(right);
    call("", right, pick(builder, parts, 2 * lane, 0, lanesOf(parts)));
    return call("2", right, pick(builder, parts, 2 * lane + 1, 0, lanesOf(parts)));
  }

  Value rows =
      asParts(dot.is(Matrix) ? pick(builder, left.vector, lane & 2, 1, 2) : left.spread(builder));
  Value columns = asParts(dot.is(Matrix) ? pick(builder, right, 2 * (lane & 1), 1, 2) : right);
  if (dot.is(Generic))
    return multiplyGenerically(builder, rows, columns, sums);

  // An instruction by lane takes the broadcast word as its last operand.
  bool isSymmetric = dot.is(Lanes) && dot.instruction.first == dot.instruction.second;
  return dot.swapsSides || isSymmetric ? call("", columns, rows) : call("", rows, columns);
}

void regroupSums(VectorBuilder &builder, const WordDot &dot, Value &upper, Value &lower,
                 bool makesSquares) {
  // With the sides swapped, a square comes out transposed.
  std::array<int64_t, 8> order = {0, 1, 4, 5, 2, 3, 6, 7};
  if (dot.swapsSides && makesSquares)
    order = {0, 4, 1, 5, 2, 6, 3, 7};
  else if (dot.swapsSides)
    order = {0, 2, 4, 6, 1, 3, 5, 7};

  Value first = vector::ShuffleOp::create(builder, upper, lower, ArrayRef(order).take_front(4));
  lower = vector::ShuffleOp::create(builder, upper, lower, ArrayRef(order).take_back(4));
  upper = first;
}

Value multiplyKeepingDenormals(VectorBuilder &builder, const WordDot &dot, Value left, Value right,
                               Value sums) {
  for (int64_t part = 0; part < dot.steps(); ++part) {
    auto widen = [&](Value words) -> Value {
      Value bits = arith::ShRUIOp::create(builder, words,
                                          integerLike(builder, words, part * dot.partBits()));
      if (dot.wordBits() > 32)
        bits = arith::TruncIOp::create(builder, builder.vectorOf(builder.getI32Type()), bits);
      bits = arith::ShLIOp::create(builder, bits, integerLike(builder, bits, dot.partBits()));
      return arith::BitcastOp::create(builder, sums.getType(), bits);
    };
    Value factor = widen(left);
    sums = vector::FMAOp::create(builder, factor, widen(right), sums);
  }
  return sums;
}

} // namespace tegula::cpu
