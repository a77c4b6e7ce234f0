// Attention with a softmax, in one pass over the keys.
//
//     for each block of keys that the mask does not hide        (hidden_keys.h)
//       scores  = queries x keys                                (key_walk.h)
//       logits  = the program's own ops on each score: scale, cap, bias, mask
//       weights = exp(logit - largest so far)
//       totals += weights x values                              (running_totals.h)
//     result = mixture / sum
//
// As on a CPU, that first attempt takes two chances: it skips hidden keys, and it mixes with
// weights that are not divided yet. If a result is then not finite, or a skipped key may have
// counted, a second attempt takes all keys with weights too small to overflow, and stores the
// results again.
//
// Few queries make too few tiles, so their keys are cut into parts (ir/dialect/key_parts.h). One
// kernel makes the first attempt on each part. Another merges those, and makes the second attempt.
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/dialect/key_parts.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/attention/hidden_keys.h"
#include "compiler/kernel/gpu/attention/key_walk.h"
#include "compiler/kernel/gpu/attention/passes.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/warpgroups/attention_products.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <numeric>

using namespace mlir;

namespace tegula::gpu {
namespace {

using formula::Term;

/// A thread takes this many columns of a piece at once, which is one access to shared memory.
constexpr int64_t kMostRunColumns = 4;
/// The merging kernel asks for this many parts before it waits for the first. A guess.
constexpr int64_t kPartsAtOnce = 8;

/// After the mixture, in a row of the tensor where parts meet.
enum PartField : uint8_t { Largest, Sum, Ceiling };

/// Null if the keys are not cut into parts.
Value meetingOf(func::FuncOp kernel) {
  if (kernel->hasAttr(kWritesPartsAttr))
    return kernel.front().getTerminator()->getOperand(0);
  return kernel->hasAttr(kMergesPartsAttr) ? kernel.getArguments().back() : Value();
}

bool callsMath(const SoftmaxKernel &kernel) {
  Value logits = kernel.softmax().value_or(Softmax()).logits;
  auto callsFunction = [&](Operation *op) {
    return !logits.getDefiningOp()->isBeforeInBlock(op) && anyOpIn(op, [](Operation *inner) {
      return isa<math::MathDialect>(inner->getDialect()) && !isa<math::FmaOp>(inner);
    });
  };
  return llvm::any_of(llvm::make_first_range(kernel.attention().rows.places()), callsFunction);
}

SoftmaxFacts factsOf(const SoftmaxKernel &kernel, const std::optional<MaskBounds> &bounds) {
  IndexSpace &space = kernel.emitter().space();
  const Product &scoring = kernel.scoring();
  Index batch = space.counter(scoring.batches);
  Index key = space.counter(kernel.keyCount());
  Index zero = space.constant(0);

  SoftmaxFacts facts{blockFacts(scoring), blockFacts(kernel.mixing())};
  Buffer keys = kernel.queriesAndKeys(batch).right.address(key, zero).buffer;
  facts.isStored = keys.memref && kernel.values(batch).address(zero, key).buffer.memref;
  // What is computed mostly comes from something narrower.
  facts.keyBytes = keys.memref ? elementSizeBytes(keys.element) : 2;
  facts.isMappable = kernel.emitter().machine().hasWarpgroupProducts && canMapAttention(kernel);
  facts.logitLoads = kernel.loadsByKey();
  facts.callsMath = callsMath(kernel);
  if (bounds)
    facts.mask = bounds->facts();
  if (Value meeting = meetingOf(kernel.emitter().kernel()))
    facts.keyParts = tensorType(meeting).getDimSize(1);
  return facts;
}

class RunningSoftmax {
public:
  RunningSoftmax(const SoftmaxKernel &kernel, const std::optional<MaskBounds> &bounds,
                 const SoftmaxSchedule &schedule)
      : kernel_(kernel), bounds_(bounds), emitter_(kernel.emitter()), builder_(emitter_.builder()),
        space_(emitter_.space()), workgroup_(emitter_, schedule.threads),
        tile_{kernel, emitter_.follow(schedule), workgroup_}, totals_(workgroup_, kernel.type()),
        walk_((schedule.walk == Walk::Fragments ? makeFragmentWalk
               : schedule.walk == Walk::Teams   ? makeTeamWalk
                                                : makeBlockWalk)(tile_, totals_)) {}

  void emitWhole() {
    forEachTile(space_.constant(1), [&](Index) {
      ParkedSurvey first(workgroup_, survey(allBlocks()));
      Value yes = arith::ConstantOp::create(builder_, builder_.getBoolAttr(true));
      // Both attempts are rounds of one loop, so that they share their code.
      builder_.loop(space_.constant(2), yes, [&](Index round, ValueRange isNeeded) {
        auto run = [&] { return Values{attempt(first, round)}; };
        return builder_.branch(isNeeded.front(), run, [&] { return Values(isNeeded); });
      });
    });
  }

  /// Where there are too few keys for all parts, the last ones are empty.
  void emitPart() {
    const SoftmaxSchedule &schedule = tile_.schedule;
    Index blocks = tile_.blockCount();
    Index length = max(ceilDiv(blocks, schedule.keyParts), schedule.partBlocks);
    forEachTile(space_.constant(schedule.keyParts), [&](Index part) {
      Index first = asCount(builder_.valueOf(min(part * length, blocks)));
      Survey found = survey({first, asCount(builder_.valueOf(min(blocks - first, length)))});
      publish(walk_->take(found.visible, found.shown), found.ceiling, part);
    });
  }

  void emitMerging() {
    forEachTile(space_.constant(1), [&](Index) {
      Value ceiling = mergeParts();
      builder_.when(conclude([](int64_t) {}, ceiling), [&] {
        Survey all = takeAll(tile_, allBlocks());
        totals_.damp(bitsOfKeyCount());
        RunningRows rows = walk_->take(all.visible, all.shown);
        conclude([&](int64_t number) { walk_->leavePiece(rows, number); }, all.ceiling);
      });
    });
  }

private:
  using LeavePiece = function_ref<void(int64_t number)>;
  using VisitRun = function_ref<void(Index row, Index firstColumn, ValueRange mixtures, Values &)>;

  Index asCount(Value value) { return space_.variable(value, /*isNonNegative=*/true); }
  BlockRange allBlocks() const { return {space_.constant(0), tile_.blockCount()}; }

  /// Under a causal mask the last queries take longest, so they go first.
  void forEachTile(Index parts, function_ref<void(Index part)> body) {
    const Product &scoring = kernel_.scoring();
    Index blocks = ceilDiv(scoring.rows, tile_.schedule.queries);
    emitter_.forEachTile({scoring.batches, parts, blocks}, [&](Position place) {
      tile_.batch = place[0];
      tile_.firstQuery =
          space_.counter(blocks, builder_.valueOf(blocks - 1 - place[2])) * tile_.schedule.queries;
      body(place[1]);
    });
  }

  Survey survey(BlockRange blocks) {
    return bounds_ && tile_.schedule.skipsKeys() ? surveyKeys(tile_, *bounds_, blocks)
                                                 : takeAll(tile_, blocks);
  }

  /// Weights that are smaller by so many bits add up to under 1. An f16 has no room for such, and
  /// values of f16 cannot make a sum overflow.
  Value bitsOfKeyCount() {
    Type stored = tensorType(kernel_.attention().values.operand->get()).getElementType();
    Formulas formulas(builder_);
    Term count = formulas(arith::IndexCastOp::create(formulas, formulas.getI64Type(),
                                                     builder_.valueOf(kernel_.keyCount())));
    Term bits = convert(64 - count.apply<math::CountLeadingZerosOp>(), formulas.getI32Type());
    return (stored.isF16() ? constantLike(bits, 0) : bits).value();
  }

  Value attempt(const ParkedSurvey &parked, Index round) {
    Value isFirst = builder_.isLess(round, space_.constant(1));
    auto either = [&](Value ofFirst, Value ofSecond) -> Value {
      return arith::SelectOp::create(builder_, isFirst, ofFirst, ofSecond);
    };
    auto eitherIndex = [&](Index ofFirst, Index ofSecond) {
      Value value = builder_.valueOf(ofFirst);
      return ofFirst == ofSecond ? ofFirst : asCount(either(value, builder_.valueOf(ofSecond)));
    };

    Workgroup::Renewal renewal(workgroup_);
    Survey first = parked.load();
    Survey all = takeAll(tile_, allBlocks());
    Value bits = bitsOfKeyCount();
    totals_.damp(either(builder_.zero(bits.getType()), bits));
    RunningRows rows = walk_->take({eitherIndex(first.visible.first, all.visible.first),
                                    eitherIndex(first.visible.count, all.visible.count)},
                                   first.shown);
    return conclude([&](int64_t number) { walk_->leavePiece(rows, number); },
                    parked.load().ceiling);
  }

  /// Hands out the mixtures in runs of `length` columns. Neighbouring threads get neighbouring runs
  /// of a row, or the same of neighbouring rows. This is a loop, so that `visit` is written once.
  Values forEachRun(LeavePiece leave, int64_t length, bool isAlongRows, ValueRange initial,
                    VisitRun visit) {
    int64_t width = walk_->pieceColumns;
    int64_t pieces = llvm::divideCeilSigned(kernel_.columns(), width);
    int64_t runs = std::min(width, kernel_.columns()) / length;
    int64_t rows = tile_.schedule.queries;
    Index allRuns = space_.constant(kernel_.columns() / length);

    auto visitRun = [&](Index piece, Index number, ValueRange before) {
      Index row = isAlongRows ? floorDiv(number, runs) : mod(number, rows);
      Index run = isAlongRows ? mod(number, runs) : floorDiv(number, rows);
      return workgroup_.ifBelow(tile_.firstQuery + row, kernel_.scoring().rows, before, [&](Index) {
        return workgroup_.ifBelow(piece * (width / length) + run, allRuns, before, [&](Index own) {
          Values mixtures;
          for (int64_t next = 0; next < length; ++next)
            mixtures.push_back(
                builder_.load(walk_->piece, walk_->placeOf(row, run * length + next)));
          Values after(before);
          visit(row, own * length, mixtures, after);
          return after;
        });
      });
    };
    return builder_.loop(space_.constant(pieces), initial, [&](Index piece, ValueRange carried) {
      workgroup_.barrier();
      for (int64_t number = 0; number < pieces; ++number)
        builder_.when(arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq,
                                            builder_.valueOf(piece),
                                            builder_.valueOf(space_.constant(number))),
                      [&] { leave(number); });
      workgroup_.barrier();

      Index count = space_.constant(rows * runs);
      int64_t threads = workgroup_.threads();
      return builder_.loop(ceilDiv(count, threads), carried, [&](Index round, ValueRange before) {
        return workgroup_.ifBelow(round * threads + workgroup_.thread(), count, before,
                                  [&](Index number) { return visitRun(piece, number, before); });
      });
    });
  }

  /// Whether the kernel's first result has the columns of a query nearer together than its queries.
  bool liesAlongRows() {
    const Product &mixing = kernel_.mixing();
    Index row = space_.counter(mixing.rows);
    Index column = space_.counter(mixing.columns);
    Value result = emitter_.results().front();
    Position position = emitter_.positionAt(kernel_.epilogue(), result,
                                            mixing.positionAt(tile_.batch, row, column));
    Index stride = emitter_.generator().offsetOf(result, position).strideAlong(row);
    return !stride || !stride.is(1);
  }

  /// Stores the weighted means. Tells all threads whether one of them is not finite, or a skipped
  /// key may have had a weight.
  Value conclude(LeavePiece leave, Value ceiling) {
    Workgroup::Renewal renewal(workgroup_);
    FloatType type = kernel_.type();
    // Its exponential is 0, and not even denormal.
    double negligible = 0.75 * (APFloat::semanticsMinExponent(type.getFloatSemantics()) -
                                static_cast<int>(type.getFPMantissaWidth()));
    bool allowsEmptyRows = kernel_.softmax().value_or(Softmax()).allowsEmptyRows;
    int64_t length = std::min(kMostRunColumns,
                              neighboursOfEpilogue(emitter_, kernel_.mixing(), kernel_.epilogue()));

    auto divide = [&](Index row, Index firstColumn, ValueRange mixtures, Values &doubts) {
      Formulas formulas(builder_);
      Term sum = formulas(builder_.load(walk_->sums, row));
      Term hasKeys = formulas(workgroup_.isBelow(space_.constant(0), kernel_.keyCount()));
      Term inverse = 1 / select(allowsEmptyRows ? sum != 0 : hasKeys, sum, 1);
      Term isSound = formulas(ceiling) - formulas(builder_.load(walk_->largests, row)) < negligible;
      Values means;
      for (Value mixture : mixtures) {
        means.push_back((formulas(mixture) * inverse).value());
        isSound = isSound & isFinite(formulas(means.back()));
      }
      doubts[0] = select(isSound, formulas(doubts[0]), 1).value();
      finishSums(workgroup_, kernel_.mixing(), kernel_.epilogue(), tile_.batch,
                 bounded(tile_.firstQuery + row, kernel_.scoring().rows), firstColumn, means);
    };
    Value none = builder_.zero(builder_.getI32Type());
    Value doubt = forEachRun(leave, length, liesAlongRows(), none, divide).front();
    doubt = mergeThreads(workgroup_, doubt, [](Term x, Term y) { return x | y; });
    workgroup_.barrier();
    return arith::CmpIOp::create(builder_, arith::CmpIPredicate::ne, doubt, none);
  }

  Index placeInMeeting(Index part, Index row, Index column) const {
    Index line = (tile_.batch * tile_.schedule.keyParts + part) * kernel_.scoring().rows +
                 tile_.firstQuery + row;
    return line * (kernel_.columns() + kPartFields) + column;
  }

  Index placeInMeeting(Index part, Index row, PartField field) const {
    return placeInMeeting(part, row, space_.constant(kernel_.columns() + field));
  }

  void publish(const RunningRows &rows, Value ceiling, Index part) {
    Buffer meeting = emitter_.resultBuffer(0);
    forEachRun([&](int64_t number) { walk_->leavePiece(rows, number); },
               std::gcd(kernel_.columns(), kMostRunColumns), /*isAlongRows=*/true, {},
               [&](Index row, Index firstColumn, ValueRange mixtures, Values &) {
                 for (int64_t next = 0; next < std::ssize(mixtures); ++next)
                   builder_.store(meeting, placeInMeeting(part, row, firstColumn + next),
                                  mixtures[next]);
               });
    Index count = min(kernel_.scoring().rows - tile_.firstQuery, tile_.schedule.queries);
    workgroup_.ifBelow(workgroup_.thread(), count, [&](Index row) {
      builder_.store(meeting, placeInMeeting(part, row, Largest),
                     builder_.load(walk_->largests, row));
      builder_.store(meeting, placeInMeeting(part, row, Sum), builder_.load(walk_->sums, row));
      builder_.store(meeting, placeInMeeting(part, row, Ceiling), ceiling);
    });
  }

  /// Leaves the totals of the tile's one query where a walk would, and gives the ceiling.
  Value mergeParts() {
    Buffer meeting = emitter_.generator().bufferOf(meetingOf(emitter_.kernel()));
    Index parts = space_.constant(tile_.schedule.keyParts);
    Index row = space_.constant(0);
    Index thread = workgroup_.thread();
    auto load = [&](PartField field) {
      return builder_.load(meeting, placeInMeeting(clampBelow(thread, parts), row, field));
    };
    Value ownLargest = load(Largest);
    Value ownSum = load(Sum);
    Value ownCeiling = load(Ceiling);
    auto highest = [](Term x, Term y) { return x.apply<arith::MaximumFOp>(y); };
    Value largest = mergeThreads(workgroup_, ownLargest, highest);
    Value ceiling = mergeThreads(workgroup_, ownCeiling, highest);

    Value zero = builder_.zero(kernel_.type());
    Value fading = arith::SelectOp::create(builder_, workgroup_.isBelow(thread, parts),
                                           totals_.decay(ownLargest, largest), zero);
    Buffer fadings = workgroup_.shared(kernel_.type(), workgroup_.threads());
    builder_.store(fadings, thread, fading);
    Value sum = mergeThreads(workgroup_, arith::MulFOp::create(builder_, ownSum, fading),
                             [](Term x, Term y) { return x + y; });
    workgroup_.ifBelow(thread, space_.constant(1), [&](Index) {
      builder_.store(walk_->largests, row, largest);
      builder_.store(walk_->sums, row, sum);
    });
    workgroup_.barrier();

    workgroup_.forEach(kernel_.mixing().columns, [&](Index column) {
      auto addSome = [&](Index round, ValueRange before) {
        Value mixture = before.front();
        for (int64_t next = 0; next < kPartsAtOnce; ++next) {
          Index part = round * kPartsAtOnce + next;
          Value theirs =
              builder_.load(meeting, placeInMeeting(clampBelow(part, parts), row, column));
          mixture = totals_.multiplyAdd(theirs, builder_.load(fadings, part), mixture);
        }
        return Values{mixture};
      };
      builder_.store(walk_->piece, column,
                     builder_.loop(ceilDiv(parts, kPartsAtOnce), zero, addSome).front());
    });
    return ceiling;
  }

  const SoftmaxKernel &kernel_;
  const std::optional<MaskBounds> &bounds_;
  Emitter &emitter_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  Workgroup workgroup_;
  AttentionTile tile_;
  RunningTotals totals_;
  std::unique_ptr<KeyWalk> walk_;
};

} // namespace

void emitAttention(Emitter &emitter) {
  SoftmaxKernel kernel(emitter);
  if (!kernel.softmax())
    return emitPasses(emitter);

  std::optional<MaskBounds> bounds;
  if (kernel.masking())
    bounds.emplace(kernel);
  SoftmaxFacts facts = factsOf(kernel, bounds);
  if (emitter.kernel()->hasAttr(kMergesPartsAttr))
    return RunningSoftmax(kernel, bounds, scheduleMerging(emitter.machine(), facts)).emitMerging();

  RunningSoftmax softmax(kernel, bounds, scheduleSoftmax(emitter.machine(), facts));
  if (facts.keyParts > 1)
    softmax.emitPart();
  else
    softmax.emitWhole();
}

} // namespace tegula::gpu
