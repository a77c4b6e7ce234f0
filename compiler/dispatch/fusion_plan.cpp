#include "compiler/dispatch/fusion_plan.h"

#include "compiler/dispatch/expressions.h"
#include "compiler/dispatch/kernel_kinds.h"
#include "compiler/dispatch/seams.h"
#include "compiler/ir/analysis/attention.h"
#include "compiler/ir/analysis/conversions.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/feeds_attention.h"
#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/analysis/softmax.h"
#include "compiler/ir/dialect/apart.h"
#include "compiler/ir/dialect/lines.h"
#include "compiler/ir/dialect/ops.h"

#include <deque>
#include <optional>

using namespace mlir;

namespace tegula {
namespace {

/// A row runs on one core. With fewer rows than this, long ones get no more work than they need.
constexpr int64_t kFewRows = 4;
constexpr int64_t kLongRow = int64_t{256} * 1024;

struct Group {
  FusedKernel kernel;
  /// Only for the kinds that other expressions can join.
  std::optional<Placement> placement;
  /// The number in the block of the kernel's anchor.
  int64_t time = 0;
  /// The kernels that read its results. Null stands for host code.
  llvm::SmallSetVector<Group *, 2> readers;
};

class FusionPlanner {
public:
  FusionPlanner(Block &block, const FusionOptions &options) : block_(block), options_(options) {}

  std::vector<FusedKernel> run() {
    BlockExpressions found = findExpressions(block_, options_);
    auto next = found.expressions.begin();
    for (auto [time, op] : llvm::enumerate(block_)) {
      times_[&op] = static_cast<int64_t>(time);
      if (next != found.expressions.end() && next->root == &op)
        addExpression(*next++);
      else if (isa<tg::ReshapeOp>(op) ? found.hostReshapes.contains(&op) : !kindOfSeed(&op))
        addHostOp(&op);
    }

    std::vector<FusedKernel> kernels;
    for (Group &group : groups_)
      fuseAttention(group);
    for (Group &group : groups_)
      if (!group.kernel.ops.empty())
        kernels.push_back(std::move(group.kernel));
    llvm::sort(kernels, [&](const FusedKernel &left, const FusedKernel &right) {
      return times_[left.anchor] < times_[right.anchor];
    });
    return kernels;
  }

private:
  void addHostOp(Operation *op) {
    forEachInput(op, [&](Value input) { needInMemory(input, nullptr); });
    // Control flow may hold checks too.
    if (isa<tg::CheckOp>(op) || op->getNumRegions() > 0)
      lastCheckTime_ = times_[op];
  }

  void needInMemory(Value value, Group *reader) {
    if (Group *group = groupOf(value)) {
      group->kernel.results.insert(value);
      group->readers.insert(reader);
    }
  }

  Group *groupOf(Value value) const { return groupOfRoot_.lookup(value.getDefiningOp()); }

  int64_t timeOf(Value value) const {
    Group *group = groupOf(value);
    return group ? group->time : times_.lookup_or(value.getDefiningOp(), -1);
  }

  void addExpression(const Expression &expression) {
    llvm::DenseSet<Operation *> own(expression.ops.begin(), expression.ops.end());
    llvm::SetVector<Value> found;
    for (Operation *op : expression.ops)
      forEachInput(op, [&](Value input) {
        if (!own.contains(input.getDefiningOp()))
          found.insert(input);
      });
    SmallVector<Value> inputs = llvm::to_vector(found);
    llvm::sort(inputs, [&](Value left, Value right) { return timeOf(left) > timeOf(right); });

    Group *group = nullptr;
    for (Value input : inputs)
      if (!group && groupOf(input) && tryToJoin(*groupOf(input), expression, inputs))
        group = groupOf(input);
    if (!group)
      group = &startGroup(expression.root);

    group->kernel.ops.insert_range(expression.ops);
    groupOfRoot_[expression.root] = group;
    for (Value input : inputs)
      if (groupOf(input) != group)
        needInMemory(input, group);
  }

  Group &startGroup(Operation *seed) {
    Group &group = groups_.emplace_back();
    KernelKind kind = *kindOfSeed(seed);
    group.kernel.kind = kind;
    group.kernel.seed = seed;
    moveTo(group, seed);

    if (kind == KernelKind::Map || kind == KernelKind::Row || kind == KernelKind::Contraction)
      group.placement.emplace(space_, seed,
                              kind == KernelKind::Row
                                  ? reductionLoops(cast<linalg::GenericOp>(seed))
                                  : SmallVector<unsigned>());
    else if (!seed->hasAttr(kTrimmedAttr))
      group.kernel.results.insert_range(seed->getResults());
    return group;
  }

  void moveTo(Group &group, Operation *anchor) {
    group.kernel.anchor = anchor;
    group.time = times_[anchor];
  }

  bool tryToJoin(Group &group, const Expression &expression, ArrayRef<Value> inputs) {
    if (group.kernel.seed->hasAttr(kTrimmedAttr))
      return tryToFollowLines(group, expression);
    if (!options_.fuses || !group.placement ||
        kindOfSeed(expression.root) == KernelKind::Contraction ||
        expression.root->hasAttr(kUnrolledAttr) || expression.root->hasAttr(kApartAttr) ||
        hasScalarLoops(expression.root) || hasScalarLoops(group.kernel.seed) ||
        group.kernel.ops.size() + expression.ops.size() > 2 * kMostOpsInKernel ||
        isOneLongRow(group, expression) || llvm::any_of(expression.ops, turnsSeams))
      return false;

    // A kernel that nothing has read yet can wait for the expression. Otherwise the expression has
    // to be ready in time for the kernel.
    bool canWait = group.kernel.results.empty();
    bool isReady =
        lastCheckTime_ < group.time &&
        llvm::all_of(
            inputs,
            [&](Value input) { return groupOf(input) == &group || timeOf(input) < group.time; });
    if (!(canWait || isReady) || !group.placement->extend(expression.ops))
      return false;
    if (!isReady)
      moveTo(group, expression.root);
    return true;
  }

  /// A trimmed sort or scan takes its slices, and then what converts their elements.
  bool tryToFollowLines(Group &group, const Expression &expression) {
    bool isItsSlice = expression.root->getOperand(0).getDefiningOp() == group.kernel.seed;
    bool converts = llvm::all_of(expression.ops, [](Operation *op) {
      return isa<tensor::EmptyOp>(op) || (convertsElements(op) && !hasScalarLoops(op));
    });
    bool canWait = group.kernel.results.empty();
    if (!isItsSlice && !(options_.fuses && converts && canWait))
      return false;
    moveTo(group, expression.root);
    return true;
  }

  bool isOneLongRow(const Group &group, const Expression &expression) {
    auto type = cast<RankedTensorType>(expression.root->getResult(0).getType());
    int64_t rows = product(space_, group.placement->outerSizes()).constant().value_or(kFewRows);
    return group.kernel.kind == KernelKind::Row && rows < kFewRows &&
           (!type.hasStaticShape() || type.getNumElements() > kLongRow) &&
           !(options_.sharesAnyKeys && feedsAttention(cast<linalg::GenericOp>(group.kernel.seed)));
  }

  /// The kernel of kind `readerKind` that alone reads `group`, if `group` is of `kind`.
  static Group *onlyReader(Group *group, KernelKind kind, KernelKind readerKind) {
    if (!group || group->kernel.kind != kind || group->readers.size() != 1)
      return nullptr;
    Group *reader = group->readers.front();
    return reader && reader->kernel.kind == readerKind ? reader : nullptr;
  }

  bool hasEnoughRows(const Attention &attention) const {
    // Fewer would leave most of a GPU idle. Apart, their products are matrices times vectors.
    constexpr int64_t kFewestQueries = 8;
    SmallVector<unsigned> loops = attention.scoring.rows.loops;
    if (options_.sharesAnyKeys)
      return staticExtent(attention.scores, loops).value_or(kFewestQueries) >= kFewestQueries ||
             findSoftmax(attention, Roundings::LeftOut);
    llvm::append_range(loops, attention.scoring.batchLoops);
    return staticExtent(attention.scores, loops).value_or(INT64_MAX) >= kFewestAttentionRows;
  }

  /// Moves a product, and the row kernel after it, into the product after that.
  void fuseAttention(Group &scores) {
    Group *rows = onlyReader(&scores, KernelKind::Contraction, KernelKind::Row);
    Group *mixing = onlyReader(rows, KernelKind::Row, KernelKind::Contraction);
    if (!options_.fuses || !mixing)
      return;

    llvm::DenseSet<Operation *> all;
    for (Group *group : {&scores, rows, mixing})
      all.insert_range(group->kernel.ops);
    SmallVector<Operation *> ops = llvm::to_vector(all);
    llvm::sort(ops,
               [&](Operation *left, Operation *right) { return times_[left] < times_[right]; });
    std::optional<Attention> attention = matchAttention(space_, ops, mixing->kernel.seed);
    if (!attention || !hasEnoughRows(*attention))
      return;

    mixing->kernel.kind = KernelKind::Attention;
    mixing->kernel.ops = std::move(all);
    scores.kernel.ops.clear();
    rows->kernel.ops.clear();
  }

  Block &block_;
  FusionOptions options_;
  IndexSpace space_;
  std::deque<Group> groups_;
  DenseMap<Operation *, Group *> groupOfRoot_;
  DenseMap<Operation *, int64_t> times_;
  int64_t lastCheckTime_ = -1;
};

} // namespace

std::vector<FusedKernel> planFusion(Block &block, const FusionOptions &options) {
  return FusionPlanner(block, options).run();
}

} // namespace tegula
