// Which work on constants is done at compile time.
//
// Not all of it should be. A broadcast, a causal mask or a dequantized weight is cheaper to compute
// inside the kernel that reads it than to load, and storing it would swell the module. So each
// constant tensor has a *footprint*: the bytes that the module holds for it. An op's results are
// stored if that does not raise their footprint. If not, the op stays in the program, though a
// later op that shrinks the data again may still be stored, with a copy of it in its function.
//
// The rank of a process is a constant too, which the offsets of its shards are computed from, as
// scalars of the host. All shards share those few ops. Each function gets a copy of them, since one
// function for all weights would need them all in memory at once.
#include "compiler/graph/graph.h"
#include "compiler/graph/simplify/sweep.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/verify/verification.h"

#include <llvm/ADT/IntEqClasses.h>
#include <llvm/ADT/MapVector.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace tegula {
namespace {

/// A table that is costly to compute, such as the sines of a rotary embedding, is stored up to this
/// size even though it comes from nothing. A guess: about what a core's cache holds.
constexpr uint64_t kLargestComputedTableBytes = uint64_t{1} << 20;

/// A few lines can describe terabytes of computed values. Work on such a tensor is left to the run,
/// which may never reach it. No widening of stored data comes near the ratio.
constexpr uint64_t kLargestComputedInputBytes = uint64_t{1} << 30;
constexpr uint64_t kLargestWidening = 64;

/// A guess: a table with an entry for each process fits, and a weight does not.
constexpr uint64_t kLargestCopiedBytes = 1024;

/// An op that depends on nothing but constants.
struct ConstantWork {
  unsigned number = 0;
  SetVector<Value> inputs;
  uint64_t footprintBytes = 0;
  bool isStorable = false;
  /// Whether computing it from the nearest stored values takes more than plain arithmetic.
  bool isCostly = false;
  /// Whether it is so small that each function that needs it computes it again.
  bool isCopied = false;
  /// Whether the program needs its results, and whether a function that computes constants does.
  bool isNeededLater = false;
  bool isNeededNow = false;
};

/// In program order.
using WorkList = llvm::MapVector<Operation *, ConstantWork>;

/// Zero for a scalar.
uint64_t sizeBytes(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return tensor ? staticSizeBytes(tensor).value_or(0) : 0;
}

/// Whether `value` is a constant that has bytes for each of its elements, here or in another file.
bool isWeight(Value value) {
  if (value.getDefiningOp<ml_program::GlobalLoadConstOp>())
    return true;
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  auto elements = constant ? dyn_cast<ElementsAttr>(constant.getValue()) : nullptr;
  return elements && !elements.empty() && !isa<SplatElementsAttr>(elements);
}

bool isLeaf(Value value) {
  return isa_and_present<arith::ConstantOp, ml_program::GlobalLoadConstOp, tensor::EmptyOp>(
             value.getDefiningOp()) &&
         value.getDefiningOp()->getNumOperands() == 0;
}

bool isCandidate(Operation *op) {
  auto hasSize = [](Type type) {
    return staticSizeBytes(cast<RankedTensorType>(type)).has_value();
  };
  return (isTensorArithmetic(op) || isa<tg::ReshapeOp>(op)) && !isDecoder(op) &&
         llvm::all_of(op->getResultTypes(), hasSize);
}

/// The op of the host code that holds `user`.
Operation *hostOpOf(Operation *user) {
  for (Operation *op = user; op; op = op->getParentOp())
    if (isTensorArithmetic(op))
      return op;
  return user;
}

bool isHostScalarOp(Operation *op) {
  return (isHostArithmetic(op) || isa<tensor::ExtractOp>(op)) && !isa<arith::ConstantOp>(op) &&
         hostOpOf(op) == op;
}

bool isCostly(Operation *op) {
  auto isFunction = [](Operation *inner) {
    return isa_and_present<math::MathDialect>(inner->getDialect());
  };
  return isReduction(op) || isa<tg::ScanOp, tg::ScatterOp, tg::SortOp>(op) ||
         anyOpIn(op, isFunction);
}

std::optional<ConstantWork> describe(Operation *op, const WorkList &earlier) {
  ConstantWork work;
  work.inputs.insert_range(op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), work.inputs);

  for (Value input : work.inputs) {
    const auto *found = earlier.find(input.getDefiningOp());
    if (found == earlier.end() && !isLeaf(input))
      return std::nullopt;

    bool isStored = found == earlier.end() ? isWeight(input) : found->second.isStorable;
    uint64_t bytes = isStored ? sizeBytes(input) : 0;
    if (!isStored && found != earlier.end()) {
      bytes = found->second.footprintBytes;
      work.isCostly |= found->second.isCostly;
    }
    if (sizeBytes(input) > kLargestComputedInputBytes &&
        sizeBytes(input) / kLargestWidening > bytes && !op->hasAttr(kPackAttr))
      return std::nullopt;
    work.footprintBytes = llvm::SaturatingAdd(work.footprintBytes, bytes);
  }

  uint64_t resultBytes = 0;
  for (Value result : op->getResults())
    resultBytes = llvm::SaturatingAdd(resultBytes, sizeBytes(result));
  work.number = earlier.size();
  work.isCostly |= isCostly(op);
  work.isStorable = op->hasAttr(kPackAttr) || resultBytes <= work.footprintBytes ||
                    (work.isCostly && resultBytes <= kLargestComputedTableBytes);
  return work;
}

bool isSmall(Operation *op, const ConstantWork &work, const WorkList &earlier) {
  auto fits = [](Value value) { return sizeBytes(value) <= kLargestCopiedBytes; };
  auto isSmallInput = [&](Value input) {
    const auto *found = earlier.find(input.getDefiningOp());
    return found != earlier.end() ? found->second.isCopied
                                  : fits(input) || isa<tensor::ExtractOp>(op);
  };
  return llvm::all_of(op->getResults(), fits) && llvm::all_of(work.inputs, isSmallInput);
}

WorkList findWork(func::FuncOp function) {
  bool hasRank = processCountOf(function) > 1;
  WorkList list;
  function.walk([&](Operation *op) {
    bool isScalar = hasRank && isHostScalarOp(op);
    std::optional<ConstantWork> work =
        isScalar || isCandidate(op) ? describe(op, list) : std::nullopt;
    if (!work)
      return;
    if (isScalar)
      *work = {work->number, work->inputs};
    work->isCopied = hasRank && isSmall(op, *work, list);
    list.insert({op, std::move(*work)});
  });
  return list;
}

/// Decides what is stored, and groups the ops that compute it by the values that they share.
std::vector<SmallVector<Operation *>> findPieces(WorkList &list) {
  llvm::IntEqClasses classes(list.size());
  for (auto &[op, work] : llvm::reverse(list)) {
    for (Operation *user : op->getUsers()) {
      auto *found = list.find(hostOpOf(user));
      if (found == list.end()) {
        work.isNeededLater = true;
        continue;
      }
      const ConstantWork &reader = found->second;
      work.isNeededLater |= reader.isNeededLater && !reader.isStorable;
      if (reader.isNeededNow && !work.isCopied) {
        work.isNeededNow = true;
        classes.join(work.number, reader.number);
      }
    }
    work.isNeededNow |= work.isNeededLater && work.isStorable;
  }

  classes.compress();
  std::vector<SmallVector<Operation *>> pieces(classes.getNumClasses());
  for (auto &[op, work] : list)
    if (work.isNeededNow)
      pieces[classes[work.number]].push_back(op);
  llvm::erase_if(pieces, [](ArrayRef<Operation *> piece) { return piece.empty(); });
  return pieces;
}

/// `piece` and the small ops that it needs, in program order.
SmallVector<Operation *> withCopies(ArrayRef<Operation *> piece, WorkList &list) {
  SetVector<Operation *> ops(piece.begin(), piece.end());
  for (size_t next = 0; next < ops.size(); ++next)
    for (Value input : list[ops[next]].inputs)
      if (list.contains(input.getDefiningOp()))
        ops.insert(input.getDefiningOp());

  SmallVector<Operation *> ordered(ops.getArrayRef());
  llvm::sort(ordered, [&](Operation *left, Operation *right) {
    return list[left].number < list[right].number;
  });
  return ordered;
}

/// Copies `piece` into a new function, and puts a call of that where `caller` inserts. Notes which
/// values the call's results stand for.
void outline(ArrayRef<Operation *> piece, StringRef name, WorkList &list, OpBuilder &caller,
             SymbolTable &symbols, SmallVectorImpl<std::pair<Value, Value>> &replacements) {
  Location location = piece.back()->getLoc();
  auto function = func::FuncOp::create(location, name, caller.getFunctionType({}, {}));
  function.setPrivate();
  OpBuilder body = OpBuilder::atBlockBegin(function.addEntryBlock());

  IRMapping copies;
  SmallVector<Value> arguments;
  SmallVector<Value> stored;
  for (Operation *op : withCopies(piece, list)) {
    const ConstantWork &work = list[op];
    for (Value input : work.inputs) {
      if (copies.contains(input))
        continue;
      if (isWeight(input)) {
        arguments.push_back(caller.clone(*input.getDefiningOp())->getResult(0));
        copies.map(input, function.front().addArgument(input.getType(), input.getLoc()));
      } else {
        body.clone(*input.getDefiningOp(), copies);
      }
    }
    body.clone(*op, copies);
    if (work.isNeededLater && work.isStorable && (!work.isCopied || op == piece.front()))
      llvm::copy_if(op->getResults(), std::back_inserter(stored),
                    [](Value result) { return !result.use_empty(); });
  }

  func::ReturnOp::create(
      body, location, llvm::map_to_vector(stored, [&](Value old) { return copies.lookup(old); }));
  function.setType(caller.getFunctionType(ValueRange(arguments), ValueRange(stored)));
  symbols.insert(function);

  auto call = func::CallOp::create(caller, location, function, arguments);
  for (auto [old, result] : llvm::zip_equal(stored, call.getResults()))
    replacements.emplace_back(old, result);
}

} // namespace

LogicalResult hoistConstants(ModuleOp module) {
  SymbolTable symbols(module);
  SmallVector<func::FuncOp> functions(module.getOps<func::FuncOp>());
  int64_t count = 0;
  for (func::FuncOp function : functions) {
    if (!function.isPublic() || function.isExternal())
      continue;

    WorkList list = findWork(function);
    OpBuilder caller = OpBuilder::atBlockBegin(&function.front());
    SmallVector<std::pair<Value, Value>> replacements;
    for (const SmallVector<Operation *> &piece : findPieces(list))
      outline(piece, "constants" + std::to_string(count++), list, caller, symbols, replacements);
    for (auto [old, result] : replacements)
      old.replaceAllUsesWith(result);
    removeDeadCode(function);
  }
  return success();
}

} // namespace tegula
