#include "compiler/weights/grouped.h"

#include "compiler/weights/decoder_body.h"

#include <llvm/ADT/APSInt.h>
#include <llvm/Support/Endian.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <numeric>

using namespace mlir;

namespace tegula {
namespace {

using formula::Term;

constexpr int64_t kLongestGroup = 32;
constexpr int64_t kShortestGroup = 16;

/// Whether `value` is computed from any of `sources`.
bool comesFrom(Value value, ArrayRef<Value> sources) {
  llvm::SetVector<Value> found;
  found.insert(value);
  for (size_t next = 0; next < found.size(); ++next) {
    if (llvm::is_contained(sources, found[next]))
      return true;
    if (Operation *op = found[next].getDefiningOp())
      found.insert_range(op->getOperands());
  }
  return false;
}

/// Whether adding or subtracting `integer` and another such cannot wrap around.
bool hasRoom(Value integer) {
  unsigned width = integer.getType().getIntOrFloatBitWidth();
  while (isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(integer.getDefiningOp()))
    integer = integer.getDefiningOp()->getOperand(0);
  return integer.getType().getIntOrFloatBitWidth() + 2 <= width;
}

/// The ops from a number that only the codes make to the weight.
struct Chain {
  Value number;
  /// The operand by which each is reached, the weight's first.
  SmallVector<OpOperand *> links;
};

std::optional<Chain> findChain(Value weight, ArrayRef<Value> stepwise, ArrayRef<Value> shared) {
  Chain chain{weight, {}};
  while (comesFrom(chain.number, shared) || chain.number.getDefiningOp<arith::MulFOp>()) {
    Operation *op = chain.number.getDefiningOp();
    bool isLinear = isa_and_present<arith::MulFOp, arith::AddFOp, arith::SubFOp, arith::SIToFPOp,
                                    arith::ExtSIOp>(op) ||
                    (isa_and_present<arith::AddIOp, arith::SubIOp>(op) &&
                     llvm::all_of(op->getOperands(), hasRoom));
    if (!isLinear || !(chain.number.getType().isF32() || chain.number.getType().isInteger()))
      return std::nullopt;

    SmallVector<OpOperand *> changing;
    for (OpOperand &operand : op->getOpOperands())
      if (comesFrom(operand.get(), stepwise))
        changing.push_back(&operand);
    if (changing.size() != 1)
      return std::nullopt;
    chain.links.push_back(changing.front());
    chain.number = changing.front()->get();
  }
  return chain;
}

/// Null if some op does not fold.
Attribute evaluate(Value value, DenseMap<Value, Attribute> &known) {
  Attribute result = known.lookup(value);
  Operation *op = value.getDefiningOp();
  if (result || !op || matchPattern(value, m_Constant(&result)))
    return result;

  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands())
    if (!operands.emplace_back(evaluate(operand, known)))
      return nullptr;
  // Folding may change the op instead, and then it is worth another try.
  SmallVector<OpFoldResult> folded;
  if (op->getNumResults() != 1 || failed(op->fold(operands, folded)))
    return nullptr;
  if (folded.empty())
    return evaluate(value, known);
  auto same = dyn_cast<Value>(folded.front());
  result = same ? evaluate(same, known) : cast<Attribute>(folded.front());
  return known[value] = result;
}

std::optional<int64_t> wholeNumberIn(Attribute constant) {
  llvm::APSInt whole(16, /*isUnsigned=*/false);
  bool isExact = false;
  if (auto number = dyn_cast_if_present<FloatAttr>(constant)) {
    number.getValue().convertToInteger(whole, APFloat::rmTowardZero, &isExact);
    return isExact || number.getValue().isZero() ? std::optional(whole.getExtValue())
                                                 : std::nullopt;
  }
  auto number = dyn_cast_if_present<IntegerAttr>(constant);
  if (!number || !number.getValue().isSignedIntN(16))
    return std::nullopt;
  return number.getValue().getSExtValue();
}

/// Fills in the rest of `codes`, whose planes have these `elements`.
bool tryAllCodes(Value number, ArrayRef<Value> elements, WholeCodes &codes) {
  int64_t count = int64_t{1} << codes.bits();
  for (int64_t bits = 0; bits < count; ++bits) {
    DenseMap<Value, Attribute> known;
    int64_t rest = bits;
    for (auto [element, width] : llvm::zip_equal(elements, codes.planeBits)) {
      known[element] = IntegerAttr::get(element.getType(), APInt(64, rest).trunc(width));
      rest >>= width;
    }
    std::optional<int64_t> whole = wholeNumberIn(evaluate(number, known));
    if (!whole)
      return false;
    codes.table.push_back(*whole);
  }

  codes.zero = -*llvm::min_element(codes.table);
  for (int64_t &entry : codes.table)
    entry += codes.zero;
  codes.largest = *llvm::max_element(codes.table);

  int64_t flip = codes.table.front();
  if (flip < count &&
      llvm::all_of(
          llvm::seq(count), [&](int64_t bits) { return codes.table[bits] == (bits ^ flip); })) {
    codes.flip = flip;
    codes.table.clear();
  }
  return codes.table.size() <= std::tuple_size_v<CodeTable> && codes.largest <= UINT8_MAX;
}

} // namespace

Term unsignedOf(Term code) {
  return code.with(
      arith::ExtUIOp::create(code.builder(), code.builder().getI32Type(), code.value()));
}

Term joinPlanes(Term low, Term high) {
  Term lower = unsignedOf(low);
  return lower | (unsignedOf(high) << low.bitWidth());
}

Term lookUpCode(Term code, const CodeTable &table) {
  Term index = unsignedOf(code);
  auto quarter = [&](size_t number) {
    return constantLike(
        index, llvm::support::endian::read<int32_t, llvm::endianness::little>(&table[4 * number]));
  };
  Term isOdd = (index & 4) != 0;
  Term lower = select(isOdd, quarter(1), quarter(0));
  Term upper = select(isOdd, quarter(3), quarter(2));
  Term entries = select(index < 8, lower, upper);
  return (entries << (((index & 3) ^ 3) << 3)) >> 24;
}

std::optional<GroupedWeights> findGroups(const Dequantization &found) {
  Value weights = found.nodes.back().tensor;
  int64_t depth = found.shape()[found.depth];
  GroupedWeights grouped{std::gcd(found.groupSteps, kLongestGroup), {}};
  if (grouped.groupSteps < kShortestGroup || depth % kLongestGroup != 0 ||
      depth == grouped.groupSteps || !getElementTypeOrSelf(weights).isF32())
    return std::nullopt;

  Block scratch;
  auto builder = ImplicitLocOpBuilder(weights.getLoc(), weights.getContext());
  builder.setInsertionPointToEnd(&scratch);
  DecoderBody body(builder, found);
  SmallVector<Value> shared;
  SmallVector<std::pair<int64_t, Value>> planes;
  for (auto [number, node] : llvm::enumerate(found.nodes)) {
    if (!node.isLeaf())
      continue;
    Value element = scratch.addArgument(getElementTypeOrSelf(node.tensor), weights.getLoc());
    body.addLeaf(number, element);
    if (node.period > 1)
      shared.push_back(element);
    else if (element.getType().isInteger() &&
             llvm::isPowerOf2_32(element.getType().getIntOrFloatBitWidth()))
      planes.emplace_back(number, element);
    else
      return std::nullopt;
  }

  auto bitsOf = [](const auto &plane) { return plane.second.getType().getIntOrFloatBitWidth(); };
  std::ranges::sort(planes, {}, [&](const auto &plane) {
    return std::pair(8 - int64_t{bitsOf(plane)}, plane.first);
  });
  for (const auto &plane : planes) {
    grouped.codes.planes.push_back(plane.first);
    grouped.codes.planeBits.push_back(bitsOf(plane));
  }
  if (planes.empty() || grouped.codes.bits() > 8)
    return std::nullopt;

  auto stepwise = llvm::to_vector(llvm::make_second_range(planes));
  std::optional<Chain> chain = findChain(body.elementOf(found.nodes.size() - 1), stepwise, shared);
  if (!chain || !tryAllCodes(chain->number, stepwise, grouped.codes))
    return std::nullopt;
  return grouped;
}

Value writeAsGrouped(ImplicitLocOpBuilder &position, Value weight, ArrayRef<Value> stepwise,
                     ArrayRef<Value> shared) {
  formula::Builder builder(position.getLoc(), position);
  auto asFloat = [&](Value value) { return convert(Term(builder, value), builder.getF32Type()); };
  Chain chain = *findChain(weight, stepwise, shared);
  Term number = asFloat(chain.number);
  Term scale = constantLike(number, 1);
  std::optional<Term> offset;

  for (OpOperand *link : llvm::reverse(chain.links)) {
    Operation *op = link->getOwner();
    if (op->getNumOperands() == 1)
      continue;
    Term other = asFloat(op->getOperand(1 - link->getOperandNumber()));
    if (isa<arith::MulFOp>(op)) {
      scale = scale * other;
      offset = offset ? std::optional(*offset * other) : std::nullopt;
    } else if (isa<arith::AddFOp, arith::AddIOp>(op)) {
      offset = offset ? *offset + other : other;
    } else if (link->getOperandNumber() == 0) {
      offset = offset ? *offset - other : -other;
    } else {
      scale = -scale;
      offset = offset ? other - *offset : other;
    }
  }
  Term scaled = scale * number;
  return (offset ? scaled + *offset : scaled).value();
}

} // namespace tegula
