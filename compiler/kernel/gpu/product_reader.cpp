#include "compiler/kernel/gpu/product_reader.h"

#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// Whether all that changes along `dimension` of `tensor` is stored in whole panels of `width`.
bool isInPanels(Value tensor, unsigned dimension, int64_t width) {
  std::optional<Decoder> decoder = decoderOf(tensor);
  if (!decoder)
    return false;
  AffineExpr column = getAffineDimExpr(dimension, tensor.getContext());
  return llvm::all_of(decoder->generic.getDpsInputOperands(), [&](OpOperand *input) {
    AffineMap map = decoder->generic.getMatchingIndexingMap(input);
    if (!map.isFunctionOfDim(dimension))
      return true;
    if (map.getResults().back() == column % width)
      return decoder->generic.getShape(input).back() == width;
    std::optional<unsigned> same = map.getResultPosition(column);
    return same && isInPanels(input->get(), *same, width);
  });
}

} // namespace

ProductReader::ProductReader(Emitter &emitter, const Product &product)
    : emitter_(emitter), space_(emitter.space()), product_(product),
      depth_(tegula::product(space_, product.depthSizes)),
      decoder_(decoderOf(withoutReshapes(product.right.operand->get()))),
      batch_(space_.counter(product.batches)) {
  if (!decoder_)
    return;
  bool isReshaped = decoder_->generic.getResult(0) != product.right.operand->get();
  pick_ = matchPick(decoder_->generic.getResult(0));
  if (pick_) {
    decoder_ = decoderOf(pick_->stack());
    expert_ = space_.counter(space_.constant(tensorType(pick_->stack()).getDimSize(0)));
  }

  auto loops = llvm::filter_to_vector(
      product.right.loops, [&](unsigned loop) { return staticExtent(product.generic, loop) != 1; });
  std::optional<unsigned> dimension =
      loops.size() == 1 ? dimensionAlong(*product.right.operand, loops.front()) : std::nullopt;
  if (decoder_ && dimension && !isReshaped &&
      isInPanels(decoder_->generic.getResult(0), *dimension, decoder_->encoding.panelColumns))
    paddedLoop_ = loops.front();
}

void ProductReader::enter(Index batch) {
  batch_ = batch;
  if (!pick_)
    return;
  Index zero = space_.constant(0);
  Position position = positionBehindReshapes(product_.right, loopsAt(zero, zero, zero));
  expert_ =
      space_.counter(space_.constant(tensorType(pick_->stack()).getDimSize(0)),
                     emitter_.generator().bodyValue(pick_->generic, position, pick_->expert()));
}

bool ProductReader::comesIn(int64_t count) const {
  return mod(product_.columns, count).is(0) ||
         (paddedLoop_ && decoder_->encoding.panelColumns % count == 0);
}

Position ProductReader::runOfColumns(Index first, int64_t count) const {
  int64_t together = count;
  while (!comesIn(together))
    together /= 2;
  Position columns;
  for (int64_t skipped = 0; skipped < count; skipped += together) {
    Index run = counterBelow(emitter_.builder(), floorDiv(first + skipped, together),
                             ceilDiv(product_.columns, together));
    for (int64_t next = 0; next < together; ++next)
      columns.push_back(run * together + next);
  }
  return columns;
}

Position ProductReader::loopsAt(Index row, Index column, Index step) const {
  Position loops = product_.loopsAt(batch_, row, column,
                                    delinearize(bounded(step, depth_), product_.depthSizes));
  if (paddedLoop_)
    loops[*paddedLoop_] = column;
  return loops;
}

Position ProductReader::positionBehindReshapes(const Contraction::Side &side,
                                               ArrayRef<Index> loops) const {
  Value matrix = side.operand->get();
  Position position = operandPosition(space_, *side.operand, loops);
  Value behind = withoutReshapes(matrix);
  return behind == matrix ? position : reshapePosition(space_, position, matrix, behind);
}

Position ProductReader::positionInDecoder(Index column, Index step) const {
  Position position =
      positionBehindReshapes(product_.right, loopsAt(space_.constant(0), column, step));
  if (pick_)
    position.front() = expert_;
  return position;
}

void ProductReader::findLeft(AccessFinder &finder, Index row, Index step) const {
  OpOperand &left = *product_.left.operand;
  finder.read(left.get(), operandPosition(space_, left, loopsAt(row, space_.constant(0), step)));
}

void ProductReader::findRight(AccessFinder &finder, Index column, Index step) const {
  if (decoder_)
    return finder.read(decoder_->generic->getResult(0), positionInDecoder(column, step));
  OpOperand &right = *product_.right.operand;
  finder.read(right.get(),
              operandPosition(space_, right, loopsAt(space_.constant(0), column, step)));
}

Value ProductReader::left(Index row, Index step) const {
  return emitter_.generator().bodyValue(product_.generic, loopsAt(row, space_.constant(0), step),
                                        product_.left.factor);
}

Value ProductReader::right(Index column, Index step) const {
  ElementGenerator &generator = emitter_.generator();
  VectorBuilder::Scope scope(emitter_.builder());
  if (pick_ && decoder_)
    generator.bind(pick_->generic->getResult(0),
                   generator.element(pick_->stack(), positionInDecoder(column, step)));
  return generator.bodyValue(product_.generic, loopsAt(space_.constant(0), column, step),
                             product_.right.factor);
}

Value ProductReader::inLeft(Value wanted, Index row, Index step) const {
  auto generic = withoutReshapes(product_.left.operand->get()).getDefiningOp<linalg::GenericOp>();
  Position position = positionBehindReshapes(product_.left, loopsAt(row, space_.constant(0), step));
  return emitter_.generator().bodyValue(generic, position, wanted);
}

Value ProductReader::inDecoder(Value wanted, Index column, Index step) const {
  return emitter_.generator().bodyValue(decoder_->generic, positionInDecoder(column, step), wanted);
}

Value ProductReader::multiplyAdd(Value left, Value right, Value sum) const {
  VectorBuilder &builder = emitter_.builder();
  if (sum.getType().isInteger())
    return arith::AddIOp::create(builder, sum, arith::MulIOp::create(builder, left, right));
  if (emitter_.machine().hasFusedMultiplyAdd)
    return math::FmaOp::create(builder, left, right, sum);

  // The driver may fuse these two, and no others.
  constexpr auto kMayFuse = arith::FastMathFlags::contract;
  Value product = arith::MulFOp::create(builder, left, right, kMayFuse);
  return arith::AddFOp::create(builder, sum, product, kMayFuse);
}

Values ProductReader::addStep(ArrayRef<Index> rows, ArrayRef<Index> columns, Index step,
                              ValueRange sums) const {
  Values weights = llvm::map_to_vector(columns, [&](Index column) { return right(column, step); });
  Values after;
  for (Index row : rows) {
    Value factor = left(row, step);
    for (Value weight : weights)
      after.push_back(multiplyAdd(factor, weight, sums[after.size()]));
  }
  return after;
}

Index counterBelow(VectorBuilder &builder, Index index, Index limit) {
  Index clamped = min(index, limit - 1);
  return clamped.constant() ? clamped : builder.space().counter(limit, builder.valueOf(clamped));
}

} // namespace tegula::gpu
