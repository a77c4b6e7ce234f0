#include "compiler/memory/block_planner.h"

#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/tracing.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>

#include <cstring>

using namespace mlir;

namespace tegula {
namespace {

RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

/// The pattern that fills memory with `root`, if that is a splat and 64 bits are enough.
IntegerAttr fillPatternOf(Value root) {
  DenseElementsAttr constant;
  if (!matchPattern(root, m_Constant(&constant)) || !constant.isSplat())
    return nullptr;

  ConstantBytes bytes(constant);
  ArrayRef<char> element = bytes.data();
  if (element.size() == 2 * sizeof(uint64_t) &&
      element.take_front(sizeof(uint64_t)) == element.take_back(sizeof(uint64_t)))
    element = element.take_front(sizeof(uint64_t));
  if (element.empty() || element.size() > sizeof(uint64_t))
    return nullptr;

  uint64_t bits = 0;
  std::memcpy(&bits, element.data(), element.size());
  auto type = IntegerType::get(root.getContext(), 8 * element.size());
  return IntegerAttr::get(type, APInt(type.getWidth(), bits));
}

} // namespace

BlockPlanner::BlockPlanner(FunctionPlan &plan, Block &from, Block &to)
    : plan_(plan), from_(from), builder_(from.getParentOp()->getContext()), now_(++plan.steps),
      location_(from.getParentOp()->getLoc()) {
  builder_.setInsertionPointToEnd(&to);
}

Storage *BlockPlanner::storageOf(Value tensor) const {
  return plan_.storageOfRoot.lookup(plan_.liveness.rootOf(tensor));
}

Extent BlockPlanner::extentOf(Value tensor) {
  Extent extent{.factor = staticFactorOf(typeOf(tensor)).value_or(0), .sizes = {}};
  for (auto [dimension, size] : llvm::enumerate(typeOf(tensor).getShape())) {
    if (ShapedType::isStatic(size))
      continue;
    if (OpFoldResult known = knownSize(tensor, static_cast<int64_t>(dimension)))
      extent.sizes.push_back(plan_.scalars.lookup(cast<Value>(known)));
    else
      extent.sizes.push_back(storageOf(tensor)->extent.sizes[extent.sizes.size()]);
  }
  return extent;
}

Value BlockPlanner::use(Storage *storage) const {
  storage->usedAt.insert(now_);
  return storage->buffer;
}

Storage *BlockPlanner::wrap(Value buffer, Extent extent) {
  Storage &storage = plan_.storages.emplace_back();
  storage.buffer = buffer;
  storage.extent = std::move(extent);
  return &storage;
}

Storage *BlockPlanner::reserve(const Extent &extent) {
  Type type = builder_.getType<tg::BufferType>();
  Operation *reservation =
      extent.isStatic()
          ? tg::TransientOp::create(builder_, location_, type, extent.factor, 0).getOperation()
          : tg::AllocateOp::create(builder_, location_, type,
                                   createSizeBytes(builder_, location_, extent));

  Storage *storage = wrap(reservation->getResult(0), extent);
  storage->isAllocation = !extent.isStatic();
  storage->reservation = reservation;
  storage->reservedAt = now_;
  return storage;
}

void BlockPlanner::lend(Value tensor, Storage *storage) {
  plan_.storageOfRoot[tensor] = storage;
}

void BlockPlanner::own(Value tensor, Storage *storage) {
  lend(tensor, storage);
  ownedRoots_.insert(tensor);
  if (!plan_.liveness.lastUserIn(&from_, tensor))
    release(tensor);
}

bool BlockPlanner::mayTake(Value tensor, Operation *user) const {
  Value root = plan_.liveness.rootOf(tensor);
  return ownedRoots_.contains(root) && plan_.liveness.lastUserIn(&from_, root) == user;
}

Storage *BlockPlanner::take(Value tensor) {
  ownedRoots_.erase(plan_.liveness.rootOf(tensor));
  return storageOf(tensor);
}

/// Ends the block's ownership of `root`, if it has any.
void BlockPlanner::release(Value root) {
  if (ownedRoots_.erase(root) && storageOf(root)->isAllocation)
    tg::ReleaseOp::create(builder_, location_, storageOf(root)->buffer);
}

void BlockPlanner::copyBytes(Storage *source, Storage *destination) {
  tg::CopyOp::create(builder_, location_, use(source), use(destination),
                     createSizeBytes(builder_, location_, destination->extent));
}

void BlockPlanner::copy(Value tensor, Storage *destination) {
  Value root = plan_.liveness.rootOf(tensor);
  if (root.getDefiningOp<tensor::EmptyOp>() || destination->extent.factor == 0)
    return;

  if (IntegerAttr pattern = fillPatternOf(root))
    tg::FillOp::create(builder_, location_, use(destination),
                       createSizeBytes(builder_, location_, destination->extent), pattern);
  else
    copyBytes(storageOf(root), destination);
}

Storage *BlockPlanner::duplicate(Value tensor) {
  Storage *storage = reserve(extentOf(tensor));
  copy(tensor, storage);
  return storage;
}

/// A large splat is made afresh for each reader, which keeps it out of the module.
Value BlockPlanner::bufferToRead(Value tensor) {
  Value root = plan_.liveness.rootOf(tensor);
  bool isLarge = std::cmp_greater(storageOf(root)->extent.factor, kLargestInlineConstantBytes);
  return use(isLarge && fillPatternOf(root) ? duplicate(root) : storageOf(root));
}

/// Memory with the elements of `old`, which an op is about to overwrite to make `result`.
Storage *BlockPlanner::storageToUpdate(Value old, OpResult result) {
  auto isSame = [&](Value other) {
    return plan_.liveness.rootOf(other) == plan_.liveness.rootOf(old);
  };
  Operation *op = result.getOwner();
  if (mayTake(old, op) && llvm::count_if(op->getOperands(), isSame) == 1)
    return take(old);

  Storage *storage = reserve(extentOf(result));
  copy(old, storage);
  return storage;
}

/// Called first for the entry block, so that the buffer is in scope everywhere.
Storage *BlockPlanner::stateOf(SymbolRefAttr global) {
  StringAttr name = global.getLeafReference();
  Storage *&state = plan_.states[name];
  if (!state) {
    auto type = cast<RankedTensorType>(plan_.symbols.lookup<ml_program::GlobalOp>(name).getType());
    state = wrap(tg::StateOp::create(builder_, location_, builder_.getType<tg::BufferType>(), name),
                 {.factor = staticFactorOf(type).value_or(0), .sizes = {}});
  }
  return state;
}

/// Moves the argument to the memory of the result, which the function is free to overwrite.
void BlockPlanner::acceptDonation(Value argument, unsigned result) {
  const Extent &extent = storageOf(argument)->extent;
  Storage *slot = wrap(tg::ResultOp::create(builder_, location_, builder_.getType<tg::BufferType>(),
                                            result, extent.sizes),
                       extent);
  use(slot);
  if (!argument.use_empty())
    copy(argument, slot);
  plan_.donatedResults[result] = slot;
  own(argument, slot);
}

void BlockPlanner::planFunction() {
  for (auto [tensor, buffer] :
       llvm::zip(from_.getArguments(), builder_.getBlock()->getArguments())) {
    Extent extent{.factor = staticFactorOf(typeOf(tensor)).value_or(0), .sizes = {}};
    for (auto [dimension, size] : llvm::enumerate(typeOf(tensor).getShape()))
      if (ShapedType::isDynamic(size))
        extent.sizes.push_back(tg::ArgumentSizeOp::create(
            builder_, location_, builder_.getIndexType(), buffer, dimension));
    lend(tensor, wrap(buffer, std::move(extent)));
    if (auto result = donatedTo(cast<func::FuncOp>(from_.getParentOp()), tensor.getArgNumber()))
      acceptDonation(tensor, *result);
  }

  for (StringAttr global : plan_.globals.returned)
    stateOf(SymbolRefAttr::get(global));
  from_.walk([&](Operation *op) {
    if (isa<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp, ml_program::GlobalStoreOp>(op))
      stateOf(op->getAttrOfType<SymbolRefAttr>("global"));
  });

  planBody();
  planReturn();
}

/// Plans all but the terminator, and stops at the step of that.
void BlockPlanner::planBody() {
  for (Operation &op : from_) {
    now_ = ++plan_.steps;
    location_ = op.getLoc();
    if (&op == from_.getTerminator())
      return;

    planOp(&op);
    for (Value root : plan_.liveness.lastUsedBy(&op))
      release(root);
  }
}

void BlockPlanner::planOp(Operation *op) {
  ElementsAttr constant;
  if (isa<tg::ReshapeOp>(op)) {
    // The liveness already knows its root.
  } else if (isa<tg::DispatchOp>(op)) {
    planDispatch(op);
  } else if (isa<tg::HostCallOp>(op)) {
    planHostCall(op);
  } else if (isa<tg::ExchangeOp>(op)) {
    planExchange(op);
  } else if (isa<tensor::ExtractOp>(op)) {
    planExtract(op);
  } else if (auto empty = dyn_cast<tensor::EmptyOp>(op)) {
    own(empty, reserve(extentOf(empty)));
  } else if (isa<tensor::DimOp>(op)) {
    planDim(op);
  } else if (matchPattern(op, m_Constant(&constant))) {
    Type type = builder_.getType<tg::BufferType>();
    lend(op->getResult(0), wrap(tg::ConstantOp::create(builder_, location_, type, constant),
                                extentOf(op->getResult(0))));
  } else if (isa<ml_program::GlobalLoadOp>(op)) {
    planGlobalLoad(op);
  } else if (auto weight = dyn_cast<ml_program::GlobalLoadConstOp>(op)) {
    lend(weight, stateOf(weight.getGlobal()));
  } else if (auto store = dyn_cast<ml_program::GlobalStoreOp>(op)) {
    copy(store.getValue(), stateOf(store.getGlobal()));
  } else if (auto ifOp = dyn_cast<scf::IfOp>(op)) {
    planIf(ifOp);
  } else if (auto forOp = dyn_cast<scf::ForOp>(op)) {
    planFor(forOp);
  } else if (auto whileOp = dyn_cast<scf::WhileOp>(op)) {
    planWhile(whileOp);
  } else {
    builder_.clone(*op, plan_.scalars);
  }
}

void BlockPlanner::planDispatch(Operation *op) {
  auto dispatch = cast<tg::DispatchOp>(op);
  auto kernel = plan_.symbols.lookup<func::FuncOp>(dispatch.getKernel());

  SmallVector<Value> operands(dispatch.getArguments().size());
  SmallVector<Storage *> results;
  for (OpResult result : dispatch.getResults()) {
    std::optional<unsigned> updated = updatedArgument(kernel, result.getResultNumber());
    if (!updated) {
      results.push_back(reserve(extentOf(result)));
      operands.push_back(use(results.back()));
      continue;
    }
    results.push_back(storageToUpdate(dispatch.getArguments()[*updated], result));
    operands[*updated] = use(results.back());
  }

  for (auto [argument, operand] : llvm::zip(dispatch.getArguments(), operands))
    if (!operand)
      operand = isa<RankedTensorType>(argument.getType()) ? bufferToRead(argument)
                                                          : plan_.scalars.lookup(argument);
  auto launch = tg::LaunchOp::create(builder_, location_, dispatch.getKernelAttr(), operands,
                                     Value(), Value());
  if (Attribute name = dispatch->getAttr(kTracedAsAttr))
    launch->setAttr(kTracedAsAttr, name);

  for (auto [result, storage] : llvm::zip(dispatch.getResults(), results))
    own(result, storage);
}

void BlockPlanner::planHostCall(Operation *op) {
  auto call = cast<tg::HostCallOp>(op);
  SmallVector<Value> sizes;
  for (ValueRange tensors : {ValueRange(call.getArguments()), ValueRange(call.getResults())})
    for (Value tensor : tensors)
      llvm::append_range(sizes, extentOf(tensor).sizes);

  SmallVector<Value> buffers(call.getArguments().size());
  SmallVector<Storage *> results;
  for (auto [result, updated] : llvm::zip(call.getResults(), call.getUpdated())) {
    results.push_back(updated < 0 ? reserve(extentOf(result))
                                  : storageToUpdate(call.getArguments()[updated], result));
    buffers.push_back(use(results.back()));
    if (updated >= 0)
      buffers[updated] = buffers.back();
  }
  for (auto [argument, buffer] : llvm::zip(call.getArguments(), buffers))
    if (!buffer)
      buffer = bufferToRead(argument);
  tg::HostLaunchOp::create(builder_, location_, call.getFunction(), buffers, sizes,
                           call.getSignature(), call.getConstants());

  for (auto [result, storage] : llvm::zip(call.getResults(), results))
    own(result, storage);
}

/// Its two ends stay together here. overlap.h moves them apart.
void BlockPlanner::planExchange(Operation *op) {
  auto exchange = cast<tg::ExchangeOp>(op);
  Extent piece = extentOf(exchange);
  Storage *storage = reserve(piece);
  piece.factor /=
      format::piecesReceived(exchangeKindNamed(exchange.getKind()), exchange.getGroupSize());

  Value sent = bufferToRead(exchange.getSent());
  Value received = use(storage);
  Value ticket = tg::StartExchangeOp::create(
      builder_, location_, builder_.getNoneType(), exchange.getKind(), sent, received,
      createSizeBytes(builder_, location_, piece), exchange.getGroups(), exchange.getGroupSize());
  tg::FinishExchangeOp::create(builder_, location_, ticket, sent, received);
  own(exchange, storage);
}

void BlockPlanner::planDim(Operation *op) {
  auto dim = cast<tensor::DimOp>(op);
  RankedTensorType type = typeOf(dim.getSource());
  int64_t dimension = dim.getConstantIndex().value_or(0);
  Value size =
      type.isDynamicDim(dimension)
          ? extentOf(dim.getSource()).sizes[type.getDynamicDimIndex(dimension)]
          : arith::ConstantIndexOp::create(builder_, location_, type.getDimSize(dimension));
  plan_.scalars.map(dim.getResult(), size);
}

void BlockPlanner::planExtract(Operation *op) {
  auto extract = cast<tensor::ExtractOp>(op);
  RankedTensorType type = typeOf(extract.getTensor());
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(builder_, location_, value);
  };

  Extent extent = extentOf(extract.getTensor());
  Value offset = constant(0);
  for (auto [dimension, index] : llvm::enumerate(extract.getIndices())) {
    Value size = type.isDynamicDim(dimension) ? extent.sizes[type.getDynamicDimIndex(dimension)]
                                              : constant(type.getDimSize(dimension));
    offset = builder_.createOrFold<arith::MulIOp>(location_, offset, size);
    offset = builder_.createOrFold<arith::AddIOp>(location_, offset, plan_.scalars.lookup(index));
  }
  offset = builder_.createOrFold<arith::MulIOp>(location_, offset,
                                                constant(elementSizeBytes(extract.getType())));

  Value buffer = bufferToRead(extract.getTensor());
  plan_.scalars.map(extract.getResult(),
                    tg::LoadOp::create(builder_, location_, extract.getType(), buffer, offset));
}

void BlockPlanner::planGlobalLoad(Operation *op) {
  auto load = cast<ml_program::GlobalLoadOp>(op);
  StringAttr name = load.getGlobal().getLeafReference();
  lend(load, stateOf(load.getGlobal()));
  if (plan_.globals.returned.contains(name))
    own(load, storageOf(load));
  else if (plan_.globals.immediate.contains(name))
    own(load, duplicate(load));
}

} // namespace tegula
