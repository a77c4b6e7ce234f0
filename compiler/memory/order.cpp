#include "compiler/memory/order.h"

#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/memory/liveness.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula {
namespace {

/// Stands in for a dynamic size.
constexpr int64_t kAssumedSize = 256;
/// A smaller gain is not worth a colder cache. A guess.
constexpr double kSmallestGainBytes = 64 << 10;

class BlockOrderer {
public:
  BlockOrderer(Block &block, const TensorLiveness &liveness, const SymbolTable &symbols)
      : block_(block), liveness_(liveness), symbols_(symbols) {}

  void run() {
    for (Operation &op : block_)
      noteUses(&op);
    noteGathersOfWeights();
    for (Value returned : block_.getTerminator()->getOperands())
      if (isa<func::ReturnOp>(block_.getTerminator()))
        returned_.insert(liveness_.rootOf(returned));

    keepIfLower([&](ArrayRef<Operation *> ops) {
      for (Operation *op : llvm::reverse(ops))
        delay(op);
    });
    keepIfLower([&](ArrayRef<Operation *> ops) {
      Operation *lastEffect = nullptr;
      for (Operation *op : ops) {
        hasten(op, lastEffect);
        lastEffect = isMemoryEffectFree(op) ? lastEffect : op;
      }
    });
  }

private:
  void noteUses(Operation *op) {
    if (isa<tg::ReshapeOp>(op))
      return;
    op->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands()) {
        Value root = liveness_.rootOf(operand);
        if (isa<RankedTensorType>(root.getType()) && roots_[op].insert(root))
          readers_[root].push_back(op);
      }
    });

    auto dispatch = dyn_cast<tg::DispatchOp>(op);
    if (!dispatch) {
      if (op->getNumRegions() > 0)
        overwritten_.insert_range(roots_[op]);
      return;
    }
    auto kernel = symbols_.lookup<func::FuncOp>(dispatch.getKernel());
    for (unsigned result : llvm::seq(op->getNumResults()))
      if (std::optional<unsigned> updated = updatedArgument(kernel, result))
        overwritten_.insert(liveness_.rootOf(dispatch.getArguments()[*updated]));
  }

  /// Of what the block is given, or of a cast or a slice of that. Other exchanges stay where they
  /// are, so that the launches after them can hide them.
  void noteGathersOfWeights() {
    if (block_.getParent()->getParentOfType<func::FuncOp>()->hasAttr(kOwnModuleAttr))
      return;
    for (auto exchange : block_.getOps<tg::ExchangeOp>()) {
      Value sent = liveness_.rootOf(exchange.getSent());
      if (exchangeKindNamed(exchange.getKind()) == format::ExchangeKind::Gather &&
          (isGiven(sent) ||
           (sent.getDefiningOp<tg::DispatchOp>() &&
            llvm::all_of(roots_[sent.getDefiningOp()], [&](Value root) { return isGiven(root); }))))
        gathers_.insert(exchange);
    }
  }

  bool isGiven(Value root) const {
    Operation *op = root.getDefiningOp();
    return !op || op->getBlock() != &block_ ||
           !(isa<tg::DispatchOp, tg::ExchangeOp>(op) || op->getNumRegions() > 0);
  }

  /// What the block's own transients take. The caller has the memory of results all along.
  double bytesOf(Value root) const {
    auto type = dyn_cast<RankedTensorType>(root.getType());
    Operation *op = root.getDefiningOp();
    if (!type || isGiven(root) || returned_.contains(root) ||
        (isa<tg::ExchangeOp>(op) && !gathers_.contains(op)))
      return 0;
    auto bytes = static_cast<double>(elementSizeBytes(type.getElementType()));
    for (int64_t size : type.getShape())
      bytes *= static_cast<double>(ShapedType::isDynamic(size) ? kAssumedSize : size);
    return bytes;
  }

  template <typename Values>
  double totalBytesOf(const Values &roots) const {
    double bytes = 0;
    for (Value root : roots)
      bytes += bytesOf(root);
    return bytes;
  }

  double peakBytes() {
    DenseMap<Value, size_t> reads;
    double live = 0;
    double peak = 0;
    for (Operation &op : block_) {
      live += totalBytesOf(op.getResults());
      peak = std::max(peak, live);
      for (Value root : roots_[&op])
        live -= ++reads[root] == readers_[root].size() ? bytesOf(root) : 0;
      for (Value result : op.getResults())
        live -= readers_.contains(result) ? 0 : bytesOf(result);
    }
    return peak;
  }

  void keepIfLower(function_ref<void(ArrayRef<Operation *>)> repair) {
    SmallVector<Operation *> ops(llvm::make_pointer_range(block_.without_terminator()));
    double before = peakBytes();
    if (before < kSmallestGainBytes)
      return;
    repair(ops);
    if (peakBytes() > before - kSmallestGainBytes)
      for (Operation *op : ops)
        op->moveBefore(block_.getTerminator());
  }

  /// A reader that crosses an update in place would cost a copy.
  bool isMovable(Operation *op) {
    auto mayBeOverwritten = [&](Value root) {
      auto argument = dyn_cast<BlockArgument>(root);
      auto function =
          argument ? dyn_cast<func::FuncOp>(root.getParentRegion()->getParentOp()) : nullptr;
      return (overwritten_.contains(root) && !matchPattern(root, m_Constant())) ||
             (function && donatedTo(function, argument.getArgNumber()));
    };
    return (isa<tg::DispatchOp>(op) || gathers_.contains(op)) &&
           llvm::none_of(roots_[op], mayBeOverwritten);
  }

  /// What stays live while `op` waits. A gather that only it reads will wait with it.
  double bytesHeldFor(Operation *op) {
    double bytes = 0;
    for (Value root : roots_[op]) {
      Operation *source = root.getDefiningOp();
      bool follows = gathers_.contains(source) && readers_[root].size() == 1 && isMovable(source);
      bytes += follows ? totalBytesOf(roots_[source]) : bytesOf(root);
    }
    return bytes;
  }

  void delay(Operation *op) {
    if (!isa<tg::ReshapeOp>(op) &&
        (!isMovable(op) || totalBytesOf(op->getResults()) <= bytesHeldFor(op)))
      return;
    Operation *first = block_.getTerminator();
    for (Operation *user : op->getUsers())
      if (Operation *reader = block_.findAncestorOpInBlock(*user); reader->isBeforeInBlock(first))
        first = reader;
    op->moveBefore(first);
  }

  /// `earliest` is the last op with effects, such as a check that `op` may rely on.
  void hasten(Operation *op, Operation *earliest) {
    auto waitFor = [&](Operation *other) {
      if (other && other != op && other->getBlock() == &block_ &&
          (!earliest || earliest->isBeforeInBlock(other)))
        earliest = other;
    };
    for (Value operand : op->getOperands())
      waitFor(operand.getDefiningOp());

    if (!isa<tg::ReshapeOp>(op)) {
      if (!isMovable(op) || gathers_.contains(op))
        return;
      double freedBytes = 0;
      for (Value root : roots_[op]) {
        auto isLater = [&](Operation *reader) { return op->isBeforeInBlock(reader); };
        if (bytesOf(root) == 0 || llvm::any_of(llvm::reverse(readers_[root]), isLater))
          continue;
        freedBytes += bytesOf(root);
        llvm::for_each(readers_[root], waitFor);
      }
      if (freedBytes <= totalBytesOf(op->getResults()))
        return;
    }
    if (earliest)
      op->moveAfter(earliest);
  }

  Block &block_;
  const TensorLiveness &liveness_;
  const SymbolTable &symbols_;
  /// The tensors that each op reads, and the ops that read each tensor.
  DenseMap<Operation *, llvm::SmallSetVector<Value, 4>> roots_;
  DenseMap<Value, SmallVector<Operation *, 2>> readers_;
  DenseSet<Value> overwritten_;
  DenseSet<Value> returned_;
  DenseSet<Operation *> gathers_;
};

} // namespace

void orderForLowPeak(func::FuncOp function, const SymbolTable &symbols) {
  TensorLiveness liveness(function);
  function.walk([&](Block *block) {
    if (llvm::hasNItemsOrMore(block->getOps<tg::DispatchOp>(), 3))
      BlockOrderer(*block, liveness, symbols).run();
  });
}

} // namespace tegula
