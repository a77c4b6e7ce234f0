// The two linear algebra ops of StableHLO, and the calls of LAPACK and cuSOLVER that JAX exports.
//
// The two libraries differ mainly in how they spell their options: LAPACK with letters, cuSOLVER
// with flags. One rule serves both.
#include "compiler/import/builder/linear_algebra/factorizations.h"
#include "compiler/import/stablehlo/lowering/rules.h"

#include <cmath>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using namespace linear_algebra;

/// Turns an op's operands into stacks, with one batch dimension and at least the precision of f32,
/// and stacks back into its results.
class Stacks {
public:
  explicit Stacks(const SourceOp &op) : op_(op), builder_(op.builder) {}

  /// Operand `number`, whose last `rank` dimensions are not batch dimensions. Requires the batch
  /// and the element type of the first. Once the builder has failed, the result is not a stack.
  Tensor operand(unsigned number, int64_t rank = 2, Kinds kinds = kInexact) {
    const Tensor &tensor = op_.operands[number];
    if (!op_.requireKind(tensor, kinds, "an operand") ||
        !op_.requireSameElement(op_.operands[0], tensor) ||
        !op_.require(tensor.rank() >= rank, "expected an operand of rank " + Twine(rank) +
                                                " or more, got " + Twine(tensor.rank())))
      return tensor;

    ArrayRef<Size> batch = ArrayRef(tensor.shape).drop_back(rank);
    if (number == 0)
      batch_.assign(batch.begin(), batch.end());
    builder_.unify(batch_, batch, "the operands' batches");

    Shape shape = {product(batch_)};
    llvm::append_range(shape, ArrayRef(tensor.shape).take_back(rank));
    return convert(builder_, reshape(builder_, tensor, shape), widenedType(tensor.element));
  }

  Tensor squareOperand() {
    Tensor matrices = operand(0);
    if (builder_.hasFailed())
      return matrices;
    Size size = builder_.unify(rowsOf(matrices), columnsOf(matrices), "a square matrix's sizes");
    return reshape(builder_, matrices, {countOf(matrices), size, size});
  }

  Tensor result(const Tensor &stack) const {
    Shape shape = batch_;
    llvm::append_range(shape, llvm::drop_begin(stack.shape));
    Type given = op_.operands[0].element;
    bool wasWidened = stack.element == widenedType(given);
    return reshape(builder_, wasWidened ? convert(builder_, stack, given) : stack, shape);
  }

  /// A result that the options of a call leave without meaning.
  Tensor unusedResult(unsigned number) const {
    return filled(builder_, op_.declaredShape(number), op_.resultElements[number], 0);
  }

private:
  const SourceOp &op_;
  GraphBuilder &builder_;
  Shape batch_;
};

/// The options of a library call. The libraries read memory column by column, so a call means what
/// its name says only if the program asks for that layout.
class Options {
public:
  explicit Options(const SourceOp &op)
      : op_(op),
        fields_(op.attributes.fields(
            op.attributes.get("mhlo.backend_config") ? "mhlo.backend_config" : "backend_config")) {
    auto layouts = dyn_cast_if_present<ArrayAttr>(op.attributes.get("operand_layouts"));
    auto layout =
        layouts && !layouts.empty() ? dyn_cast<DenseIntElementsAttr>(layouts[0]) : nullptr;
    int64_t fastest = op.operands[0].rank() - (flag("transposed") ? 1 : 2);
    op.require(layout && !layout.empty() && (*layout.begin()).trySExtValue() == fastest,
               "'operand_layouts' must give the matrices the library's column-major layout");
  }

  bool has(StringRef name) const { return static_cast<bool>(fields_.get(name)); }
  bool flag(StringRef name) const { return fields_.flag(name); }

  char letter(StringRef name, StringRef allowed) const {
    int64_t code = fields_.integer(name);
    op_.require(llvm::is_contained(allowed, code),
                "'" + name + "' must be one of the letters " + allowed);
    return static_cast<char>(code);
  }

  bool isLower() const { return has("lower") ? flag("lower") : letter("uplo", "LU") == 'L'; }

private:
  const SourceOp &op_;
  Attributes fields_;
};

Cholesky factorTriangle(GraphBuilder &builder, const Tensor &matrices, bool isLower) {
  if (!isLower)
    return factorCholesky(builder, matrices);
  Cholesky upper = factorCholesky(builder, adjoint(builder, matrices));
  return {adjoint(builder, upper.factor), upper.status};
}

Tensors lowerCholesky(const SourceOp &op) {
  Stacks stacks(op);
  Tensor matrices = stacks.squareOperand();
  if (op.builder.hasFailed())
    return {};

  auto [factor, status] = factorTriangle(op.builder, matrices, op.attributes.flag("lower"));
  return {stacks.result(
      map(op.builder, factor.shape, {readInOrder(factor), perMatrix(status)},
          [](Elements x) { return select(isZero(x[1]), x[0], x[0].constant(NAN)); }))};
}

Tensors lowerPotrf(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  Stacks stacks(op);
  Tensor matrices = stacks.squareOperand();
  bool isLower = Options(op).isLower();
  if (builder.hasFailed())
    return {};

  // The libraries leave the other triangle as it was.
  auto [factor, status] = factorTriangle(builder, matrices, isLower);
  Tensor merged =
      map(builder, factor.shape, {readInOrder(factor), readInOrder(matrices)}, [&](Elements x) {
        Sizes at = loopIndices(builder, 3);
        return select(isLower ? builder.less(at[1], at[2]) : builder.less(at[2], at[1]), x[1],
                      x[0]);
      });
  return {stacks.result(merged), stacks.result(status)};
}

/// op(A) X = B or X op(A) = B, where `operation` is 'N' (none), 'T' (transpose) or 'C' (adjoint).
Tensors solve(const SourceOp &op, Triangle triangle, bool isOnLeft, char operation) {
  GraphBuilder &builder = op.builder;
  Stacks stacks(op);
  Tensor matrices = stacks.squareOperand();
  Tensor sides = stacks.operand(1);
  if (builder.hasFailed())
    return {};

  // X A = B is A^T X^T = B^T.
  if (!isOnLeft)
    sides = transposed(builder, sides);
  if (operation == 'C')
    matrices = conjugated(builder, matrices);
  if ((operation != 'N') == isOnLeft) {
    matrices = transposed(builder, matrices);
    triangle.isLower = !triangle.isLower;
  }

  Size size = builder.unify(rowsOf(matrices), rowsOf(sides), "the sizes of the system");
  if (builder.hasFailed())
    return {};
  matrices = reshape(builder, matrices, {countOf(sides), size, size});
  sides = reshape(builder, sides, {countOf(sides), size, columnsOf(sides)});

  Tensor solution = solveTriangular(builder, matrices, triangle, sides);
  return {stacks.result(isOnLeft ? solution : transposed(builder, solution))};
}

Tensors lowerTriangularSolve(const SourceOp &op) {
  char operation = llvm::StringSwitch<char>(op.attributes.string("transpose_a"))
                       .Case("NO_TRANSPOSE", 'N')
                       .Case("TRANSPOSE", 'T')
                       .Case("ADJOINT", 'C')
                       .Default(0);
  op.require(operation != 0, "'transpose_a' must be NO_TRANSPOSE, TRANSPOSE or ADJOINT");
  return solve(op, {op.attributes.flag("lower"), op.attributes.flag("unit_diagonal")},
               op.attributes.flag("left_side"), operation);
}

Tensors lowerTrsm(const SourceOp &op) {
  Options options(op);
  Triangle triangle = {options.isLower(), options.letter("diag", "NU") == 'U'};
  bool isOnLeft = options.letter("side", "LR") == 'L';
  Tensors solution = solve(op, triangle, isOnLeft, options.letter("trans_x", "NTC"));

  // Older versions of JAX also pass BLAS's factor alpha.
  if (op.operands.size() < 3 || !op.requireRank(op.operands[2], 0, "alpha") ||
      !op.requireSameElement(op.operands[0], op.operands[2]))
    return solution;
  return {map(op.builder, solution[0].shape,
              {readInOrder(solution[0]), readInOrder(op.operands[2])},
              [](Elements x) { return x[0] * x[1]; })};
}

Tensors lowerGetrf(const SourceOp &op) {
  Stacks stacks(op);
  Tensor matrices = stacks.operand(0);
  Options options(op);
  if (op.builder.hasFailed())
    return {};

  auto [factors, pivots, status] = factorLowerUpper(op.builder, matrices);
  Tensor fromOne = map(op.builder, pivots, [](Scalar x) { return x + x.constant(1); });
  return {stacks.result(factors), stacks.result(fromOne), stacks.result(status)};
}

Tensors lowerPivotsToPermutation(const SourceOp &op) {
  Stacks stacks(op);
  Tensor pivots = stacks.operand(0, 1, kSigned);
  Shape shape = op.declaredShape();
  if (!op.require(!shape.empty(), "the permutation must have a rank of 1 or more"))
    return {};

  op.builder.checkAtLeast(shape.back() - pivots.shape[1], 0, "the rows beyond the pivots");
  return {stacks.result(permutationOf(op.builder, pivots, shape.back()))};
}

Tensors lowerGeqrf(const SourceOp &op) {
  Stacks stacks(op);
  Tensor matrices = stacks.operand(0);
  Options options(op);
  if (op.builder.hasFailed())
    return {};

  auto [factors, taus] = factorOrthogonal(op.builder, matrices);
  return {stacks.result(factors), stacks.result(taus)};
}

Tensors lowerOrgqr(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  Stacks stacks(op);
  Tensor factors = stacks.operand(0);
  Tensor taus = stacks.operand(1, 1);
  Options options(op);
  if (builder.hasFailed())
    return {};

  Size most = minimum(rowsOf(factors), columnsOf(factors));
  builder.check(builder.lessOrEqual(taus.shape[1], most),
                "expected at most {0} reflections, got {1}", {most, taus.shape[1]});
  Tensor unreflected = identity(builder, factors.shape, factors.element);
  return {stacks.result(applyReflections(builder, {factors, taus}, unreflected))};
}

Tensors lowerSyevd(const SourceOp &op) {
  Stacks stacks(op);
  Tensor matrices = stacks.squareOperand();
  bool isLower = Options(op).isLower();
  if (op.builder.hasFailed())
    return {};

  auto [values, vectors, status] =
      findEigensystem(op.builder, isLower ? adjoint(op.builder, matrices) : matrices);
  return {stacks.result(vectors), stacks.result(values), stacks.result(status)};
}

Vectors wantedVectors(const Options &options) {
  if (options.has("mode")) {
    char mode = options.letter("mode", "ASN");
    return mode == 'A' ? Vectors::Full : mode == 'S' ? Vectors::Reduced : Vectors::None;
  }
  if (!options.flag("compute_uv"))
    return Vectors::None;
  return options.flag("full_matrices") ? Vectors::Full : Vectors::Reduced;
}

/// Some of cuSOLVER's routines return V itself, where all others return its adjoint.
template <bool returnsAdjoint>
Tensors lowerGesvd(const SourceOp &op) {
  Stacks stacks(op);
  Tensor matrices = stacks.operand(0);
  Options options(op);
  Vectors vectors = wantedVectors(options);
  if (op.builder.hasFailed())
    return {};

  auto [values, left, right, status] = findSingularSystem(op.builder, matrices, vectors);
  if (vectors == Vectors::None)
    return {op.operands[0], stacks.result(values), stacks.unusedResult(2), stacks.unusedResult(3),
            stacks.result(status)};

  if (returnsAdjoint)
    right = adjoint(op.builder, right);
  if (options.flag("transposed"))
    std::swap(left, right);
  return {op.operands[0], stacks.result(values), stacks.result(left), stacks.result(right),
          stacks.result(status)};
}

/// A routine's names are for real and for complex matrices, or empty where a library lacks it.
struct Routine {
  StringRef realName;
  StringRef complexName;
  StringRef gpuName;
  Tensors (*lower)(const SourceOp &);
  Count operands;
  Count results;
};

} // namespace

void addLinearAlgebraRules(RuleTable &table) {
  table.add({
      {"stablehlo.cholesky", lowerCholesky},
      {"stablehlo.triangular_solve", lowerTriangularSolve, 2},
      {"@cu_lu_pivots_to_permutation", lowerPivotsToPermutation},
      {"@hip_lu_pivots_to_permutation", lowerPivotsToPermutation},
  });

  const Routine routines[] = {
      {"potrf", "potrf", "potrf", lowerPotrf, 1, 2},
      {"trsm", "trsm", "", lowerTrsm, {2, 3}, 1},
      {"getrf", "getrf", "getrf", lowerGetrf, 1, 3},
      {"geqrf", "geqrf", "geqrf", lowerGeqrf, 1, 2},
      {"orgqr", "ungqr", "orgqr", lowerOrgqr, 2, 1},
      {"syevd", "heevd", "syevd", lowerSyevd, 1, 3},
      {"gesvd", "gesvd", "gesvd", lowerGesvd<true>, 1, 5},
      {"gesdd", "gesdd", "", lowerGesvd<true>, 1, 5},
      {"", "", "gesvdj", lowerGesvd<false>, 1, 5},
      {"", "", "gesvdp", lowerGesvd<false>, 1, 5},
  };
  for (const Routine &routine : routines) {
    auto add = [&](StringRef prefix, StringRef name) {
      if (!name.empty())
        table.add(Rule{("@" + prefix + name + "_ffi").str(), routine.lower, routine.operands,
                       Computes, routine.results});
    };
    add("lapack_s", routine.realName);
    add("lapack_d", routine.realName);
    add("lapack_c", routine.complexName);
    add("lapack_z", routine.complexName);
    for (StringRef library : {"cusolver_", "hipsolver_", "oneapisolver_"})
      add(library, routine.gpuName);
  }
}

} // namespace tegula::stablehlo
