// Matmuls and convolutions. Both operands are copied into blocks of doubles, by tables of offsets.
// The three things that a `Sum` adds up are then a product of matrices each.
#include "compiler/verify/reference/matrix_product.h"
#include "compiler/verify/reference/parallel.h"
#include "compiler/verify/reference/tensor_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::reference {
namespace {

constexpr int64_t kRowsInBlock = 64 * kRowsTogether;
constexpr int64_t kColumnsInBlock = 16 * kPanelColumns;

/// A double holds a sum of products of such integers exactly, and a block stays of a bearable size.
constexpr unsigned kWidestInteger = 16;
constexpr int64_t kMostDepth = int64_t{1} << 18;

struct Factor {
  Tensor tensor;
  Offsets offsets;
  bool isUnsigned;
};

/// An operand's element, under conversions that keep its value.
std::optional<Factor> matchFactor(linalg::GenericOp generic, Value value, const Scope &scope) {
  bool isUnsigned = false;
  while (Operation *op = value.getDefiningOp()) {
    bool isNarrowed =
        isa<FloatType>(value.getType()) && value.getType().getIntOrFloatBitWidth() < 32;
    if (isNarrowed || isUnsigned ||
        !isa<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp, arith::SIToFPOp, arith::UIToFPOp>(op))
      return std::nullopt;
    isUnsigned = isa<arith::ExtUIOp, arith::UIToFPOp>(op);
    value = op->getOperand(0);
  }

  auto argument = cast<BlockArgument>(value);
  if (argument.getOwner() != generic.getBody() ||
      argument.getArgNumber() >= generic.getNumDpsInputs())
    return std::nullopt;
  OpOperand *operand = generic.getMatchingOpOperand(argument);
  const auto *tensor = std::get_if<Tensor>(&scope.at(operand->get()));
  if (!tensor || (tensor->element().isInteger() && tensor->element().bits() > kWidestInteger))
    return std::nullopt;
  Offsets offsets(generic.getMatchingIndexingMap(operand), tensor->shape());
  return offsets.isLinear() ? std::optional(Factor{*tensor, offsets, isUnsigned}) : std::nullopt;
}

/// Part of an operand. `errors` and `reaches`, the largest magnitudes, are as `summand` gives them.
struct Block {
  std::vector<double> values;
  std::vector<double> magnitudes;
  std::vector<double> errors;
  std::vector<double> reaches;

  void resize(int64_t size, const Factor &own, const Factor &other) {
    values.resize(size);
    magnitudes.resize(size);
    errors.resize(own.tensor.isExact() ? 0 : size);
    reaches.resize(other.tensor.isExact() ? 0 : size);
  }

  void fill(int64_t place, const Factor &factor, int64_t offset, ErrorModel model) {
    Number number = factor.tensor.load(offset);
    const Element &element = factor.tensor.element();
    if (factor.isUnsigned)
      number = Number::ofReal(static_cast<double>(element.unsignedOf(number.integer)),
                              unsignedError(element, number));
    else if (element.isInteger())
      number.real = static_cast<double>(number.integer);

    values[place] = number.real;
    magnitudes[place] = std::abs(number.real);
    if (!errors.empty())
      errors[place] = summand(model, number.error);
    if (!reaches.empty())
      reaches[place] = summand(model, std::abs(number.real) + number.error);
  }
};

/// For each position of some loops, what it adds to the offsets of the three tensors.
struct Step {
  int64_t left = 0;
  int64_t right = 0;
  int64_t result = 0;
};
using Axis = std::vector<Step>;

/// What a thread has copied of the operands.
struct Workspace {
  Block left;
  Block right;
  /// The number of the block of rows in `left`, counted through the batches.
  int64_t rowBlock = -1;
};

class Multiplier {
public:
  Multiplier(Factor left, Factor right, linalg::GenericOp generic, const Shape &sizes,
             const Scope &scope)
      : left_(std::move(left)), right_(std::move(right)),
        initial_(scope.tensor(generic.getDpsInits().front())),
        result_(initial_.element(), initial_.shape()), model_(scope.model()) {
    Offsets result(generic.getIndexingMapsArray().back(), initial_.shape());
    batches_ = {{left_.offsets.base(), right_.offsets.base(), 0}};
    for (auto [loop, kind] : llvm::enumerate(generic.getIteratorTypesArray())) {
      Step step{left_.offsets.stride(loop), right_.offsets.stride(loop), result.stride(loop)};
      extend(kind == utils::IteratorType::reduction ? depth_ : parallelAxisOf(step), sizes[loop],
             step);
    }
  }

  Tensor run() {
    int64_t count = std::ssize(batches_) * rowBlocks() * columnBlocks();
    int64_t copied =
        std::min(std::ssize(rows_), kRowsInBlock) + std::min(std::ssize(columns_), kColumnsInBlock);
    shareAmongWorkers(count, copied * std::ssize(depth_), [&] {
      return [this, workspace = Workspace()](int64_t begin, int64_t end) mutable {
        for (int64_t block = begin; block < end; ++block)
          computeBlock(block / columnBlocks(), block % columnBlocks(), workspace);
      };
    });
    return result_;
  }

private:
  Axis &parallelAxisOf(const Step &step) {
    if (step.right == 0)
      return rows_;
    return step.left == 0 ? columns_ : batches_;
  }

  static void extend(Axis &axis, int64_t size, const Step &step) {
    Axis extended;
    for (const Step &outer : axis)
      for (int64_t count = 0; count < size; ++count)
        extended.push_back({outer.left + count * step.left, outer.right + count * step.right,
                            outer.result + count * step.result});
    axis = std::move(extended);
  }

  static int64_t paddedCount(ArrayRef<Step> steps, int64_t multiple) {
    return static_cast<int64_t>(llvm::alignTo(steps.size(), multiple));
  }

  int64_t rowBlocks() const { return llvm::divideCeilSigned(std::ssize(rows_), kRowsInBlock); }
  int64_t columnBlocks() const {
    return llvm::divideCeilSigned(std::ssize(columns_), kColumnsInBlock);
  }

  void computeBlock(int64_t rowBlock, int64_t columnBlock, Workspace &workspace) {
    const Step &batch = batches_[rowBlock / rowBlocks()];
    ArrayRef<Step> rows =
        ArrayRef(rows_).drop_front(rowBlock % rowBlocks() * kRowsInBlock).take_front(kRowsInBlock);
    ArrayRef<Step> columns =
        ArrayRef(columns_).drop_front(columnBlock * kColumnsInBlock).take_front(kColumnsInBlock);
    if (std::exchange(workspace.rowBlock, rowBlock) != rowBlock)
      packRows(batch, rows, workspace.left);
    packColumns(batch, columns, workspace.right);
    multiply(batch, rows, columns, workspace);
  }

  void packRows(const Step &batch, ArrayRef<Step> rows, Block &block) const {
    block.resize(paddedCount(rows, kRowsTogether) * std::ssize(depth_), left_, right_);
    int64_t place = 0;
    for (const Step &row : rows)
      for (const Step &step : depth_)
        block.fill(place++, left_, batch.left + row.left + step.left, model_);
  }

  void packColumns(const Step &batch, ArrayRef<Step> columns, Block &block) const {
    int64_t depth = std::ssize(depth_);
    block.resize(paddedCount(columns, kPanelColumns) * depth, right_, left_);
    for (int64_t first = 0; first < std::ssize(columns); first += kPanelColumns) {
      ArrayRef<Step> panel = columns.drop_front(first).take_front(kPanelColumns);
      for (int64_t step = 0; step < depth; ++step)
        for (int64_t column = 0; column < std::ssize(panel); ++column)
          block.fill(first * depth + step * kPanelColumns + column, right_,
                     batch.right + panel[column].right + depth_[step].right, model_);
    }
  }

  void multiply(const Step &batch, ArrayRef<Step> rows, ArrayRef<Step> columns,
                const Workspace &blocks) {
    int64_t rowCount = paddedCount(rows, kRowsTogether);
    int64_t columnCount = paddedCount(columns, kPanelColumns);
    std::vector<double> totals(rowCount * columnCount);
    std::vector<double> magnitudes(totals.size());
    std::vector<double> inherited(totals.size());
    auto add = [&](ArrayRef<double> left, ArrayRef<double> right, std::vector<double> &sums) {
      if (!left.empty() && !right.empty())
        addProducts(left.data(), right.data(), sums.data(), rowCount, columnCount,
                    std::ssize(depth_));
    };
    add(blocks.left.values, blocks.right.values, totals);
    add(blocks.left.magnitudes, blocks.right.magnitudes, magnitudes);
    add(blocks.left.errors, blocks.right.reaches, inherited);
    add(blocks.left.reaches, blocks.right.errors, inherited);

    const Element &element = result_.element();
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t column = 0; column < columns.size(); ++column) {
        size_t place = row * columnCount + column;
        Sum sum{element.isInteger() ? Number::ofInteger(static_cast<int64_t>(totals[place]))
                                    : Number::ofReal(totals[place]),
                magnitudes[place], inherited[place]};
        int64_t offset = batch.result + rows[row].result + columns[column].result;
        sum.add(initial_.load(offset), model_);
        result_.store(offset, sum.finish(element, std::ssize(depth_), model_));
      }
    }
  }

  Factor left_;
  Factor right_;
  Tensor initial_;
  Tensor result_;
  ErrorModel model_;
  Axis batches_;
  Axis rows_{1};
  Axis columns_{1};
  Axis depth_{1};
};

} // namespace

std::optional<Tensor> evaluateContraction(linalg::GenericOp generic, const Shape &sizes,
                                          const Scope &scope) {
  Value term = generic.getNumResults() == 1 ? summedTerm(generic, 0) : nullptr;
  Operation *product = term ? term.getDefiningOp() : nullptr;
  if (!isa_and_present<arith::MulFOp, arith::MulIOp>(product))
    return std::nullopt;

  SmallVector<unsigned> reductions;
  generic.getReductionDims(reductions);
  int64_t depth = Positions(sizes).countIn(reductions);
  Element element(term.getType());
  if (depth > kMostDepth || (!element.isInteger() && element.bits() < 32))
    return std::nullopt;

  std::optional<Factor> left = matchFactor(generic, product->getOperand(0), scope);
  std::optional<Factor> right = matchFactor(generic, product->getOperand(1), scope);
  if (!left || !right)
    return std::nullopt;
  return Multiplier(*left, *right, generic, sizes, scope).run();
}

} // namespace tegula::reference
