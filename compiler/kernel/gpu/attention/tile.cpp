#include "compiler/kernel/gpu/attention/tile.h"

#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"
#include "compiler/kernel/gpu/slices.h"
#include "compiler/kernel/gpu/wide_loads.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/Matchers.h>

#include <cmath>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// Dividing takes a GPU longer than all else that is done to a score. In bf16 the result is the
/// same.
void multiplyByInverse(arith::DivFOp division) {
  APFloat divisor(0.0);
  if (!matchPattern(division.getRhs(), m_ConstantFloat(&divisor)))
    return;
  double inverse = 1 / divisor.convertToDouble();
  if (!std::isnormal(static_cast<float>(inverse)))
    return;

  formula::Builder builder(division.getLoc(), OpBuilder(division));
  formula::Term score(builder, division.getLhs());
  Type wide = score.bitWidth() < 32 ? builder.getF32Type() : score.type();
  division.replaceAllUsesWith(convert(convert(score, wide) * inverse, score.type()).value());
  division.erase();
}

/// Whether each so many neighbouring batches multiply the same right matrix.
bool sharesRight(Emitter &emitter, const Product &product, int64_t group) {
  IndexSpace &space = emitter.space();
  Index member = space.counter(space.constant(group));
  Index batch = space.counter(floorDiv(product.batches, group)) * group + member;
  Position loops =
      product.loopsAt(batch, space.counter(product.rows), space.counter(product.columns),
                      space.counters(product.depthSizes));
  AccessFinder finder(emitter.generator());
  finder.read(product.right.operand->get(), operandPosition(space, *product.right.operand, loops));
  return llvm::none_of(finder.accesses(),
                       [&](const Access &access) { return access.offset.dependsOn(member); });
}

/// Makes one batch of them, with all of their rows.
void joinBatches(Product &product, int64_t group) {
  product.loopsAt = [group, rows = product.rows, loopsAt = product.loopsAt](
                        Index batch, Index row, Index column, ArrayRef<Index> depth) {
    row = bounded(row, rows * group);
    return loopsAt(batch * group + floorDiv(row, rows), mod(row, rows), column, depth);
  };
  product.batches = floorDiv(product.batches, group);
  product.rows = product.rows * group;
}

} // namespace

SoftmaxKernel::SoftmaxKernel(Emitter &emitter)
    : AttentionKernel(emitter), softmax_(findSoftmax(attention_, Roundings::LeftOut)) {
  if (!softmax_)
    return;
  masking_ = findMasking(attention_, softmax_, Roundings::LeftOut);
  for (Operation *op : llvm::make_first_range(attention_.rows.places()))
    op->walk([&](arith::DivFOp division) {
      OpOperand *operand = operandOf(division.getLhs());
      if (operand && attention_.rows.placeOf(operand->get()))
        multiplyByInverse(division);
    });

  // Programs often repeat the keys and values of a group for each of its heads.
  int64_t queries = first_.rows.constant().value_or(0);
  for (int64_t group = queries == 0 ? 1 : kFewQueries / queries; group > 1; --group) {
    if (mod(first_.batches, group).is(0) && sharesRight(emitter, first_, group) &&
        sharesRight(emitter, second_, group)) {
      joinBatches(first_, group);
      joinBatches(second_, group);
      break;
    }
  }
}

FloatType SoftmaxKernel::type() const {
  return cast<FloatType>(attention_.weights.factor.getType());
}

int64_t SoftmaxKernel::depth() const {
  return product(space_, first_.depthSizes).constant().value_or(0);
}

int64_t SoftmaxKernel::columns() const {
  return second_.columns.constant().value_or(0);
}

Factors SoftmaxKernel::queriesAndKeys(Index batch) const {
  return factorsOf(emitter_, first_, batch, space_.constant(0), space_.constant(depth()));
}

Matrix SoftmaxKernel::values(Index batch) const {
  return factorsOf(emitter_, second_, batch, space_.constant(0), keyCount()).right;
}

Position SoftmaxKernel::maskLoops(Index batch, Index query, Index key) const {
  return attention_.rows.loopsAt(masking_.value_or(Masking()).generic,
                                 first_.positionAt(batch, query, space_.constant(0)),
                                 delinearize(key, attention_.rows.innerSizes()));
}

Position SoftmaxKernel::logitPosition(Index batch, Index query, Index key) const {
  return emitter_.positionAt(attention_.rows, softmax_.value_or(Softmax()).logits,
                             first_.positionAt(batch, query, space_.constant(0)),
                             delinearize(key, attention_.rows.innerSizes()));
}

void SoftmaxKernel::findLogit(AccessFinder &finder, Index batch, Index query, Index key) const {
  finder.skip(attention_.scores->getResult(0));
  finder.read(linalg::GenericOp(attention_.scores).getDpsInits().front(),
              first_.positionAt(batch, query, key));
  finder.read(softmax_.value_or(Softmax()).logits, logitPosition(batch, query, key));
}

int64_t SoftmaxKernel::loadsByKey() const {
  Position any = space_.counters({first_.batches, first_.rows, keyCount()});
  AccessFinder finder(generator_);
  findLogit(finder, any[0], any[1], any[2]);
  return llvm::count_if(finder.accesses(), [&](const Access &access) {
    return access.buffer.memref && access.offset.dependsOn(any[2]);
  });
}

Value SoftmaxKernel::logitOf(Value sum, Index batch, Index query, Index key, bool isShown) const {
  VectorBuilder::Scope scope(builder_);
  generator_.bind(attention_.scores->getResult(0),
                  sum ? first_.withInitial(generator_, first_.positionAt(batch, query, key), sum)
                      : builder_.zero(type()));
  if (Masking mask = masking_.value_or(Masking()); mask.condition && (isShown || !sum)) {
    auto select = yieldedFor(mask.generic.getResult(0)).getDefiningOp<arith::SelectOp>();
    Value chosen = isShown == mask.showsWhen ? select.getTrueValue() : select.getFalseValue();
    generator_.bind(mask.generic.getResult(0),
                    generator_.bodyValue(mask.generic, maskLoops(batch, query, key), chosen));
  }

  Value logit =
      generator_.element(softmax_.value_or(Softmax()).logits, logitPosition(batch, query, key));
  Formulas formulas(builder_);
  return convert(formulas(logit), type()).value();
}

/// As a plain counter, the block is known to start within the keys.
Index AttentionTile::firstKeyOf(BlockRange range, Index turn) const {
  Value block = workgroup.builder().valueOf(range.first + turn);
  return turn.space().counter(blockCount(), block) * schedule.keys;
}

Values AttentionTile::logitsOf(ValueRange sums, Index row, Index firstKey, Index column,
                               BlockKind kind) const {
  Index keys = kernel.keyCount();
  bool isWhole = kind != BlockKind::Any || mod(keys, schedule.keys).is(0);
  int64_t length = std::ssize(sums);
  // The last key must not cut a run.
  if (length > 1 && !mod(keys, length).is(0)) {
    Values logits = logitsOf(sums.take_front(length / 2), row, firstKey, column, kind);
    logits.append(logitsOf(sums.drop_front(length / 2), row, firstKey, column + length / 2, kind));
    return logits;
  }

  VectorBuilder &builder = workgroup.builder();
  VectorBuilder::Scope scope(builder);
  Formulas formulas(builder);
  Index run = floorDiv(firstKey + column, length);
  Value isWithin;
  if (!isWhole) {
    // Runs past the end repeat the last one.
    formula::Term left = formulas(countFrom(builder, floorDiv(column, length),
                                            floorDiv(keys - firstKey, length), schedule.keys));
    run = run + builder.indexOf(arith::IndexCastOp::create(formulas, formulas.getIndexType(),
                                                           atMost(left - 1, 0).value()));
    isWithin = (left > 0).value();
  }
  Index first = bounded(run, floorDiv(keys, length)) * length;

  AccessFinder finder(kernel.emitter().generator());
  for (int64_t next = 0; next < length; ++next)
    kernel.findLogit(finder, batch, queryOf(row), first + next);
  loadAhead(kernel.emitter().generator(), finder);

  Values logits;
  for (int64_t next = 0; next < length; ++next) {
    formula::Term logit = formulas(
        kernel.logitOf(sums[next], batch, queryOf(row), first + next, kind == BlockKind::Shown));
    logits.push_back(
        (isWhole ? logit : select(formulas(isWithin), logit, -formula::kInfinity)).value());
  }
  return logits;
}

formula::Term Formulas::number(Type type, double value) {
  return {*this, arith::ConstantOp::create(*this, getFloatAttr(type, value))};
}

} // namespace tegula::gpu
