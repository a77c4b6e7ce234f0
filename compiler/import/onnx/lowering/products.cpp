// Products of matrices, and determinants.
#include "compiler/import/builder/linear_algebra/factorizations.h"
#include "compiler/import/onnx/lowering/operations.h"

#include <llvm/ADT/StringExtras.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// A tensor with a letter for each dimension.
struct Term {
  Tensor tensor;
  std::string letters;

  Size size(char letter) const { return tensor.shape[letters.find(letter)]; }
  bool has(char letter) const { return StringRef(letters).contains(letter); }
};

/// Where the other term has a size for a letter that this one repeats, this one loses the letter.
void dropRepeated(GraphBuilder &builder, Term &term, const Term &other, StringRef mayRepeat) {
  for (int64_t axis = term.tensor.rank() - 1; axis >= 0; --axis) {
    char letter = term.letters[axis];
    if (!mayRepeat.contains(letter) || !other.has(letter) || other.size(letter).is(1))
      continue;
    Size size = term.tensor.shape[axis];
    if (size.is(1)) {
      term.tensor = squeeze(builder, term.tensor, axis);
      term.letters.erase(axis, 1);
    } else {
      Size common = broadcastShapes(builder, size, other.size(letter))[0];
      term.tensor = broadcastTo(builder, term.tensor, withSize(term.tensor.shape, axis, common));
    }
  }
}

Term multiply(GraphBuilder &builder, Term left, Term right, const std::string &output,
              StringRef mayRepeat) {
  dropRepeated(builder, left, right, mayRepeat);
  dropRepeated(builder, right, left, mayRepeat);
  return {sumOfProducts(builder, left.letters + "," + right.letters + "->" + output, left.tensor,
                        right.tensor),
          output};
}

/// The last `count` of the letters that stand for an ellipsis or a batch. They are not ASCII.
std::string batchLetters(int64_t count) {
  std::string letters;
  for (int64_t number = count - 1; number >= 0; --number)
    letters.push_back(static_cast<char>(0x80 + number));
  return letters;
}

Tensor swapLastAxes(GraphBuilder &builder, const Tensor &tensor) {
  return tensor.rank() < 2 ? tensor
                           : moveAxis(builder, tensor, tensor.rank() - 1, tensor.rank() - 2);
}

Tensor transposedProduct(Node &node) {
  GraphBuilder &builder = node.builder;
  Tensor left = node.flag("transA") ? swapLastAxes(builder, node[0]) : node[0];
  Tensor right = node.flag("transB") ? swapLastAxes(builder, node[1]) : node[1];
  return scaled(builder, matmul(builder, left, right), node.number("alpha", 1));
}

Tensors lowerGemm(Node &node) {
  Tensor product = transposedProduct(node);
  double weight = node.number("beta", 1);
  if (!node.has(2) || weight == 0)
    return {product};
  return {plus(node.builder, product, scaled(node.builder, node[2], weight))};
}

Tensors lowerFusedMatMul(Node &node) {
  node.require(!node.flag("transBatchA") && !node.flag("transBatchB"),
               "transposing the batch is not supported");
  return {transposedProduct(node)};
}

/// Spells out the ellipsis of one side of an equation as `count` letters.
std::string expandEllipsis(Node &node, StringRef part, int64_t count) {
  auto [before, after] = part.split("...");
  node.require(llvm::all_of(before, llvm::isAlpha) && llvm::all_of(after, llvm::isAlpha),
               "expected letters and at most one ellipsis, got '" + part + "'");
  return before.str() + batchLetters(part.contains("...") ? count : 0) + after.str();
}

/// Multiplies from left to right, and sums over each letter as soon as nothing later has it.
Tensors lowerEinsum(Node &node) {
  GraphBuilder &builder = node.builder;
  std::string equation = node.string("equation").str();
  llvm::erase(equation, ' ');
  auto [given, wanted] = StringRef(equation).split("->");
  SmallVector<StringRef> parts;
  given.split(parts, ',');
  node.require(parts.size() == node.inputs.size(), "expected a term for each input");

  SmallVector<Term> terms;
  std::string all;
  int64_t longest = 0;
  for (auto [part, input] : llvm::zip(parts, node.inputs)) {
    int64_t unnamed = input.rank() - llvm::count_if(part, llvm::isAlpha);
    terms.push_back({input, expandEllipsis(node, part, unnamed)});
    node.require(std::ssize(terms.back().letters) == input.rank(),
                 "'" + part + "' does not fit rank " + Twine(input.rank()));
    longest = std::max(longest, unnamed);
    all += terms.back().letters;
  }

  std::string output = expandEllipsis(node, wanted, longest);
  if (!StringRef(equation).contains("->")) {
    output = batchLetters(longest);
    for (char letter = 'A'; letter <= 'z'; ++letter)
      if (llvm::count(all, letter) == 1)
        output.push_back(letter);
  }
  for (char letter : output)
    node.require(llvm::count(output, letter) == 1 && llvm::is_contained(all, letter),
                 "each letter of the output must be in an input, and in the output once");
  if (node.hasFailed())
    return {};

  if (terms.size() == 1)
    terms.push_back({filled(builder, {}, node[0].element, 1), ""});
  Term result = terms[0];
  for (size_t next = 1; next + 1 < terms.size(); ++next) {
    std::string kept;
    for (char letter : result.letters + terms[next].letters) {
      auto hasIt = [&](const Term &term) { return term.has(letter); };
      if (!llvm::is_contained(kept, letter) &&
          (llvm::is_contained(output, letter) ||
           llvm::any_of(llvm::drop_begin(terms, next + 1), hasIt)))
        kept.push_back(letter);
    }
    result = multiply(builder, result, terms[next], kept, all);
  }
  return {multiply(builder, result, terms.back(), output, all).tensor};
}

/// The gather of each token's matrices is fused into the product, so they are never copied.
Tensors lowerGroupedMatMul(Node &node) {
  GraphBuilder &builder = node.builder;
  StringRef formula = node.flag("transB") ? "mk,msnk->msn" : "mk,mskn->msn";
  Tensor matrices = gather(builder, node[1], node[2], 0);
  if (node.hasFailed())
    return {};
  Tensor sums = sumOfProducts(builder, formula, node[0], matrices, widenedType(node[0].element));
  if (node.has(3))
    sums = plus(builder, sums, gather(builder, node[3], node[2], 0));
  return {convert(builder, sums, node[0].element)};
}

/// The product of the pivots, negated for each exchange of rows.
Tensors lowerDeterminant(Node &node) {
  using namespace linear_algebra;
  GraphBuilder &builder = node.builder;
  ArrayRef<Size> batch = ArrayRef(node[0].shape).drop_back(2);
  Size size =
      builder.unify(node[0].shape.back(), node[0].shape[batch.size()], "the matrix's sides");
  if (node.hasFailed())
    return {};

  LowerUpper factors = factorLowerUpper(
      builder, reshape(builder, widened(builder, node[0]), {product(batch), size, size}));
  Tensor pivots =
      apply(builder, {diagonalOf(builder, factors.factors), factors.pivots}, [&](Elements x) {
        return select(builder.equal(toIndex(x[1]), loopIndex(builder, 1)), x[0], -x[0]);
      });
  Tensor products = reshape(builder, reduceOver(builder, Reduction::Product, pivots, 1), batch);
  return {convert(builder, products, node[0].element)};
}

} // namespace

Tensor matmul(GraphBuilder &builder, const Tensor &left, const Tensor &right) {
  std::string rows = left.rank() > 1 ? "m" : "";
  std::string columns = right.rank() > 1 ? "n" : "";
  std::string batch = batchLetters(std::max(left.rank(), right.rank()) - 2);
  return multiply(builder, {left, batchLetters(left.rank() - 2) + rows + "k"},
                  {right, batchLetters(right.rank() - 2) + "k" + columns}, batch + rows + columns,
                  batch)
      .tensor;
}

constexpr Rules kProductRules = {
    {"Det", "f2+", lowerDeterminant},
    {"Einsum", "N*", lowerEinsum},
    {"Gemm", "N1+ N2 N?", lowerGemm},
    {"GroupedMatMul", "N2 N3 i2 N2?", lowerGroupedMatMul},
    {"MatMul", "N1+ N1+",
     [](Node &node) { return Tensors{matmul(node.builder, node[0], node[1])}; }},
    {"com.microsoft.FusedMatMul", "F1+ F1+", lowerFusedMatMul},
};

} // namespace tegula::onnx
