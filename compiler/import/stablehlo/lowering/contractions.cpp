// Dots, einsums and ragged dots.

#include "compiler/import/stablehlo/lowering/compressed_factors.h"

#include <llvm/ADT/StringExtras.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// What becomes of the dimensions of one operand of a dot.
struct Side {
  Tensor tensor;
  Dimensions batch;
  Dimensions contracted;
};

/// The result has the batch dimensions, then the others of the left, then those of the right.
Tensor dot(GraphBuilder &builder, const Side &left, const Side &right, Type element) {
  Shape loops = builder.unify(pick(left.tensor.shape, left.batch),
                              pick(right.tensor.shape, right.batch), "the batches");
  Shape summed = builder.unify(pick(left.tensor.shape, left.contracted),
                               pick(right.tensor.shape, right.contracted), "the contracted parts");
  int64_t rank =
      left.tensor.rank() + right.tensor.rank() - std::ssize(loops) - (2 * std::ssize(summed));

  SmallVector<Read> reads;
  for (const Side *side : {&left, &right}) {
    Dimensions paired = side->batch;
    llvm::append_range(paired, side->contracted);
    if (!requireDimensions(builder, paired, side->tensor.rank(),
                           "the batching and contracting dimensions"))
      return left.tensor;

    Dimensions loopOf(side->tensor.rank());
    for (auto [number, dimension] : llvm::enumerate(side->batch))
      loopOf[dimension] = static_cast<int64_t>(number);
    for (auto [number, dimension] : llvm::enumerate(side->contracted))
      loopOf[dimension] = rank + static_cast<int64_t>(number);
    for (int64_t dimension : dimensionsBelow(side->tensor.rank(), paired)) {
      loopOf[dimension] = std::ssize(loops);
      loops.push_back(side->tensor.shape[dimension]);
    }
    reads.push_back(readAlong(side->tensor, loopOf));
  }
  llvm::append_range(loops, summed);
  return contract(builder, loops, reads, dimensionsBelow(rank), element);
}

Side readSide(const Attributes &fields, const std::string &prefix, const Tensor &tensor) {
  return {tensor, fields.dimensions(prefix + "_batching_dimensions", tensor.rank()),
          fields.dimensions(prefix + "_contracting_dimensions", tensor.rank())};
}

/// A precision or an algorithm only permits less accuracy, unless it asks for sums in f64.
Tensors lowerDotGeneral(const SourceOp &op) {
  Type element = op.resultElements[0];
  auto sums =
      dyn_cast_if_present<TypeAttr>(op.attributes.fields("algorithm").get("accumulation_type"));
  bool sumsInF64 = sums && sums.getValue().isF64() && hasKind(element, kFloat);

  bool isScaled = op.attributes.get("block_scaling_config") != nullptr;
  op.require(op.operands.size() == 2 || isScaled || op.attributes.get("sparsity_config"),
             "expected 2 operands, got " + Twine(op.operands.size()));
  Attributes fields = op.attributes.fields("dot_dimension_numbers");
  Side left = readSide(fields, "lhs", expandedFactor(op, 0));
  Side right = readSide(fields, "rhs", expandedFactor(op, 1));
  if (op.builder.hasFailed())
    return {};

  // Scales may make floats of the factors, whatever the result is.
  Type summed = sumsInF64 ? sums.getValue() : element;
  for (Type factor : {left.tensor.element, right.tensor.element})
    if (isScaled && hasKind(summed, kBits) && hasKind(factor, kFloat))
      summed = widenedType(factor);
  return {convert(op.builder, dot(op.builder, left, right, summed), element)};
}

Tensors lowerDot(const SourceOp &op) {
  const Tensor &left = op.operands[0];
  const Tensor &right = op.operands[1];
  if (!op.require(left.rank() > 0 && right.rank() > 0, "expected vectors or matrices"))
    return {};
  return {dot(op.builder, {left, {}, {left.rank() - 1}}, {right, {}, {0}}, op.resultElements[0])};
}

/// Each letter is a loop. With one operand, the other is the number 1.
Tensors lowerEinsum(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  StringRef formula = op.attributes.string("einsum_config");
  auto [inputs, output] = formula.split("->");
  SmallVector<StringRef> terms;
  inputs.split(terms, ',');
  if (terms.size() > op.operands.size() && terms.front().empty())
    terms.erase(terms.begin());

  std::string letters = output.trim().str();
  Dimensions kept = dimensionsBelow(std::ssize(letters));
  SmallVector<std::optional<Size>> sizes(letters.size());
  SmallVector<Read> reads;
  for (auto [term, operand] : llvm::zip(terms, op.operands)) {
    if (!op.requireRank(operand, std::ssize(term.trim()), "an operand"))
      return {};
    Dimensions loopOf;
    for (auto [letter, size] : llvm::zip(term.trim(), operand.shape)) {
      op.require(llvm::isAlpha(letter), "only letters are supported in '" + formula + "'");
      if (letters.find(letter) == std::string::npos)
        letters.push_back(letter);
      sizes.resize(letters.size());
      loopOf.push_back(static_cast<int64_t>(letters.find(letter)));
      std::optional<Size> &known = sizes[loopOf.back()];
      known = builder.unify(known.value_or(size), size, "the sizes of '" + Twine(letter) + "'");
    }
    reads.push_back(readAlong(operand, loopOf));
  }
  if (!op.require(formula.contains("->") && terms.size() == op.operands.size() &&
                      llvm::all_of(sizes, [](auto size) { return size.has_value(); }),
                  "'" + formula + "' does not fit the operands"))
    return {};

  if (reads.size() == 1)
    reads.push_back(readInOrder(filled(builder, {}, op.operands[0].element, 1)));
  Shape loops = llvm::map_to_vector<4>(sizes, [](auto size) { return size.value_or(0); });
  return {contract(builder, loops, reads, kept, op.resultElements[0])};
}

/// For each element of the left operand, the number of the group that its row belongs to, or the
/// number of groups if it lies past them all. Group sizes have the left's leading dimensions, or
/// none, and then one dimension of groups.
Tensor groupNumbers(const SourceOp &op, const Side &left, int64_t ragged, Dimensions &along) {
  GraphBuilder &builder = op.builder;
  const Tensor &sizes = op.operands[2];
  along = left.batch;
  bool isContracted = llvm::is_contained(left.contracted, ragged);
  Dimensions free = dimensionsBelow(left.tensor.rank(), left.batch);
  llvm::erase_if(free, [&](int64_t other) { return llvm::is_contained(left.contracted, other); });
  llvm::append_range(along, isContracted ? left.contracted : free);
  along.erase(llvm::find(along, ragged), along.end());
  if (sizes.rank() == 1)
    along.clear();
  Shape shape = builder.unify(pick(left.tensor.shape, along), ArrayRef(sizes.shape).drop_back(),
                              "the operand and its group sizes");
  if (builder.hasFailed())
    return sizes;

  // ends[g] is the sum of the sizes up to g, and a row's group is the number of ends before it.
  int64_t last = std::ssize(along);
  Type wide = builder.getI64Type();
  Dimensions kept = dimensionsBelow(last + 1);
  Dimensions summed = dimensionsBelow(last + 2, last);
  auto sum = [&](const Tensor &input, Size size, function_ref<Scalar(Scalar)> term) {
    Shape loops = shape;
    loops.append({size, sizes.shape.back()});
    return reduce(builder, loops, {readAlong(input, summed)},
                  {filled(builder, pick(loops, kept), wide, 0)}, kept,
                  [&](ArrayRef<Scalar> running, ArrayRef<Scalar> next) {
                    return Scalars{running[0] + term(convert(next[0], wide))};
                  })[0];
  };
  Tensor ends = sum(sizes, sizes.shape.back(), [&](Scalar size) {
    Size group = loopIndex(builder, last);
    return select(builder.lessOrEqual(loopIndex(builder, last + 1), group), size, size.bits(0));
  });
  along.push_back(ragged);
  return sum(ends, left.tensor.shape[ragged], [&](Scalar end) {
    return convert(builder.lessOrEqual(toIndex(end), loopIndex(builder, last)), wide);
  });
}

/// The left operand gains a dimension of groups, and is zero in each outside that group's rows. The
/// result either sums over the groups or keeps them.
Tensors lowerRaggedDot(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  Attributes fields = op.attributes.fields("ragged_dot_dimension_numbers");
  Side left = readSide(fields, "lhs", op.operands[0]);
  Side right = readSide(fields, "rhs", op.operands[1]);
  Dimensions ragged = fields.dimensions("lhs_ragged_dimensions", left.tensor.rank());
  Dimensions groups = fields.dimensions("rhs_group_dimensions", right.tensor.rank());
  if (!op.require(ragged.size() == 1 && op.operands[2].rank() > 0,
                  "expected one ragged dimension, and a vector of group sizes") ||
      !op.requireKind(op.operands[2], kInteger, "the group sizes"))
    return {};
  if (llvm::is_contained(left.batch, ragged[0]))
    return {dot(builder, left, right, op.resultElements[0])};

  Dimensions along;
  Tensor numbers = groupNumbers(op, left, ragged[0], along);
  if (builder.hasFailed())
    return {};
  Shape shape = left.tensor.shape;
  shape.insert(shape.begin(), op.operands[2].shape.back());
  for (Dimensions *dimensions : {&left.batch, &left.contracted, &along})
    for (int64_t &dimension : *dimensions)
      ++dimension;
  left.tensor = map(
      builder, shape,
      {readAlong(left.tensor, dimensionsBelow(std::ssize(shape), 0)), readAlong(numbers, along)},
      [&](ArrayRef<Scalar> read) {
        Scalar isInGroup = builder.equal(toIndex(read[1]), loopIndex(builder, 0));
        return select(isInGroup, read[0], read[0].constant(0));
      });

  if (!llvm::is_contained(left.contracted, ragged[0] + 1)) {
    left.contracted.push_back(0);
    llvm::append_range(right.contracted, groups);
    return {dot(builder, left, right, op.resultElements[0])};
  }
  Tensor result = dot(builder, left, right, op.resultElements[0]);
  if (builder.hasFailed())
    return {};
  Dimensions order = dimensionsBelow(result.rank(), std::ssize(left.batch));
  order.insert(order.begin(), std::ssize(left.batch));
  return {transpose(builder, result, order)};
}

} // namespace

void addContractionRules(RuleTable &table) {
  table.add({
      {"stablehlo.dot_general", lowerDotGeneral, atLeast(2)},
      {"stablehlo.dot", lowerDot, 2},
      {"stablehlo.einsum", lowerEinsum, 2},
      {"stablehlo.unary_einsum", lowerEinsum, 1},
      {"chlo.ragged_dot", lowerRaggedDot, 3},
  });
}

} // namespace tegula::stablehlo
