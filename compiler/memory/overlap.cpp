#include "compiler/memory/overlap.h"

#include "compiler/ir/analysis/buffer_uses.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/timeline.h"
#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/sharding.h"

using namespace mlir;

namespace tegula {
namespace {

/// The peak may grow by this part of itself, or by the largest exchange's buffers. A guess.
constexpr int64_t kAllowedPart = 4;
/// Growth that nobody misses. A guess.
constexpr int64_t kFreeBytes = int64_t{1} << 20;
/// The launches that a finish takes along to get behind other work: a sum, and what reads that.
constexpr int kMostCarried = 2;
/// Bounds the time that this takes, as a function may have thousands of exchanges.
constexpr int kFarthestOps = 1000;

bool isWork(Operation *op) {
  return anyOpIn(op, llvm::IsaPred<tg::LaunchOp>);
}

SmallVector<Operation *> workDuring(tg::FinishExchangeOp finish) {
  auto between = llvm::make_range(finish.getStart()->getIterator(), finish->getIterator());
  return llvm::filter_to_vector(llvm::make_pointer_range(between), isWork);
}

/// A function of the host may itself wait for other processes.
bool isBarrier(Operation *op) {
  return op->hasTrait<OpTrait::IsTerminator>() || anyOpIn(op, llvm::IsaPred<tg::HostLaunchOp>);
}

/// Whether the op only names a buffer or works out a size.
bool prepares(Operation *op) {
  return op->getNumRegions() == 0 &&
         (isPure(op) || isa<tg::TransientOp, tg::ResultOp, tg::AllocateOp, tg::SizeProductOp>(op));
}

template <typename Op>
Op onlyUserOf(Value buffer) {
  auto users = llvm::filter_to_vector(buffer.getUsers(), llvm::IsaPred<Op>);
  return users.size() == 1 ? cast<Op>(users.front()) : nullptr;
}

/// What lies between the two exchanges of a long sum: the finish of the first, and the fold.
struct Relay {
  /// Empty unless `start` is such a second one, and the first has enough work to share with it.
  static Relay before(tg::StartExchangeOp start) {
    auto fold = onlyUserOf<tg::LaunchOp>(start.getSent());
    if (!fold || fold->getBlock() != start->getBlock())
      return {};
    for (Value buffer : fold.getArguments()) {
      auto finish = onlyUserOf<tg::FinishExchangeOp>(buffer);
      if (!finish || finish.getReceived() != buffer || finish->getBlock() != start->getBlock())
        continue;
      SmallVector<Operation *> work = workDuring(finish);
      if (work.size() >= 2)
        return {finish, fold, work[(work.size() - 1) / 2]};
    }
    return {};
  }

  Operation *finish = nullptr;
  Operation *fold = nullptr;
  /// The last work that is left to the first exchange.
  Operation *middle = nullptr;
};

class Overlapper {
public:
  Overlapper(func::FuncOp function, const SymbolTable &symbols,
             ArrayRef<tg::FinishExchangeOp> finishes)
      : symbols_(symbols), keepsOrder_(function->hasAttr(kOwnModuleAttr)) {
    Timeline timeline = timelineOf(function, SizeBounds(function));
    for (const Timeline::Tensor &tensor : timeline.tensors)
      bytesOf_[tensor.reservation] = tensor.sizeBytes;
    int64_t peakBytes = 0;
    for (auto [step, bytes] : llvm::zip(timeline.steps, timeline.liveBytes())) {
      for (Operation *op = step; op != function; op = op->getParentOp())
        liveBytes_[op] = std::max(liveBytes_.lookup(op), bytes);
      peakBytes = std::max(peakBytes, bytes);
    }

    int64_t allowedBytes = std::max(peakBytes / kAllowedPart, kFreeBytes);
    unknownBytes_ = allowedBytes / 2;
    for (tg::FinishExchangeOp finish : finishes)
      allowedBytes = std::max(allowedBytes, bytesOf(finish.getSent(), finish.getReceived()));
    mostBytes_ = peakBytes + (function->hasAttr(kBudgetAttr) ? 0 : allowedBytes);
  }

  /// Takes along what prepares it, and a relay.
  void hasten(tg::StartExchangeOp start) {
    Movers movers{{start}, BufferUses(start, symbols_), bytesOf(start.getReceived())};
    Relay relay = Relay::before(start);
    Move best;
    for (Operation *op = start->getPrevNode(); op && op != relay.middle && movers.mayGoOn();
         op = op->getPrevNode()) {
      bool mayFail =
          llvm::any_of(movers.ops, llvm::IsaPred<tg::SizeProductOp, tg::AllocateOp, tg::LaunchOp>);
      if (keepsOrder_ && anyOpIn(op, llvm::IsaPred<tg::StartExchangeOp>))
        break;
      if (op == relay.fold || op == relay.finish) {
        movers.add(op, symbols_);
      } else if (movers.needs(op)) {
        if (!prepares(op))
          break;
        movers.add(op, symbols_);
      } else if (!mayPass(movers, op) || (mayFail && isa<tg::CheckOp>(op))) {
        break;
      } else if (isWork(op) || isa<tg::FinishExchangeOp>(op)) {
        best = {op, movers.ops.size()};
      }
    }

    if (!best.past)
      return;
    charge(best.past, start, movers.bytes);
    for (Operation *op : llvm::reverse(ArrayRef(movers.ops).take_front(best.moverCount)))
      move(op, best.past, /*isBefore=*/true);
  }

  /// Takes along the releases of its buffers and, if it has nothing to hide behind, its first
  /// readers.
  void delay(tg::FinishExchangeOp finish) {
    Movers movers{
        {finish}, BufferUses(finish, symbols_), bytesOf(finish.getSent(), finish.getReceived())};
    bool isHidden = !workDuring(finish).empty();
    Move best;
    for (Operation *op = finish->getNextNode(); movers.mayGoOn(); op = op->getNextNode()) {
      if (mayPass(movers, op)) {
        isHidden |= isWork(op);
        best = isWork(op) ? Move{op, movers.ops.size()} : best;
        continue;
      }
      bool mayCarry = !isHidden && llvm::count_if(movers.ops, isWork) < kMostCarried;
      if (!isa<tg::ReleaseOp>(op) && !(mayCarry && isa<tg::LaunchOp, tg::CopyOp>(op)))
        break;
      movers.add(op, symbols_);
    }

    if (!best.past)
      return;
    charge(finish, best.past->getNextNode(), movers.bytes);
    for (Operation *op : llvm::reverse(ArrayRef(movers.ops).take_front(best.moverCount)))
      move(op, best.past, /*isBefore=*/false);
  }

private:
  /// An end of an exchange and the ops that go with it, in the order in which they were met.
  struct Movers {
    void add(Operation *op, const SymbolTable &symbols) {
      ops.push_back(op);
      uses.add(BufferUses(op, symbols));
    }
    bool mayGoOn() { return ++distance <= kFarthestOps; }
    bool needs(Operation *op) const {
      return llvm::any_of(ops, [&](Operation *mover) {
        return llvm::any_of(mover->getOperands(),
                            [&](Value operand) { return operand.getDefiningOp() == op; });
      });
    }

    SmallVector<Operation *> ops;
    BufferUses uses;
    /// What they add to the memory of each op that they pass.
    int64_t bytes = 0;
    int distance = 0;
  };

  /// The farthest op that is worth passing, and how many of the movers were met before it.
  struct Move {
    Operation *past = nullptr;
    size_t moverCount = 0;
  };

  /// Arguments, results and weights are there all along.
  template <typename... Values>
  int64_t bytesOf(Values... buffers) const {
    auto sizeOf = [&](Value buffer) {
      Operation *op = buffer.getDefiningOp();
      return bytesOf_.lookup_or(op, isa_and_present<tg::AllocateOp>(op) ? unknownBytes_ : 0);
    };
    return (sizeOf(buffers) + ...);
  }

  bool mayPass(const Movers &movers, Operation *op) const {
    return !isBarrier(op) && !movers.uses.conflictsWith(BufferUses(op, symbols_)) &&
           (!liveBytes_.contains(op) || liveBytes_.lookup(op) + movers.bytes <= mostBytes_);
  }

  void charge(Operation *first, Operation *end, int64_t bytes) {
    for (Operation *op = first; op != end; op = op->getNextNode())
      if (auto step = liveBytes_.find(op); step != liveBytes_.end())
        step->second += bytes;
  }

  void move(Operation *op, Operation *past, bool isBefore) {
    if (isBefore)
      op->moveBefore(past);
    else
      op->moveAfter(past);
    if (liveBytes_.contains(op))
      liveBytes_[op] = liveBytes_.lookup(past);
  }

  const SymbolTable &symbols_;
  bool keepsOrder_;
  /// By the ops that reserve them.
  DenseMap<Operation *, int64_t> bytesOf_;
  /// For each step, and each op that holds any. It is an estimate once ops have moved.
  DenseMap<Operation *, int64_t> liveBytes_;
  int64_t mostBytes_ = 0;
  /// Stands for a size with no bound, so that few such exchanges are under way at once.
  int64_t unknownBytes_ = 0;
};

} // namespace

void overlapExchanges(func::FuncOp function, const SymbolTable &symbols) {
  SmallVector<tg::FinishExchangeOp> finishes;
  function.walk([&](tg::FinishExchangeOp finish) { finishes.push_back(finish); });
  if (finishes.empty())
    return;

  Overlapper overlapper(function, symbols, finishes);
  for (tg::FinishExchangeOp finish : finishes)
    overlapper.hasten(finish.getStart());
  for (tg::FinishExchangeOp finish : llvm::reverse(finishes))
    overlapper.delay(finish);
}

} // namespace tegula
