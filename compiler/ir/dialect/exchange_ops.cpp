#include "compiler/ir/dialect/exchange_ops.h"

#include "compiler/ir/dialect/sharding.h"
#include "runtime/module/exchanges.h"

#define GET_OP_CLASSES
#include "compiler/ir/dialect/exchange_ops.cpp.inc"

using namespace mlir;

namespace tegula {
namespace {

using format::ExchangeKind;

template <typename Op>
LogicalResult verifyGroups(Op op) {
  if (!llvm::is_contained(format::kExchangeNames, std::string_view(op.getKind())))
    return op.emitOpError("is of no known kind");
  int64_t processCount = processCountOf(op);
  if (processCount < 2 || processCount > format::kMostProcesses)
    return op.emitOpError("needs a function with ") << kProcessesAttr;

  runtime::Status status = runtime::checkGroups(exchangeKindNamed(op.getKind()),
                                                llvm::to_vector_of<uint32_t>(op.getGroups()),
                                                op.getGroupSize(), processCount);
  return status.ok() ? success() : op.emitOpError(status.message());
}

/// Null unless the tensor is one piece, or has `count` of them along its first dimension.
RankedTensorType pieceOf(RankedTensorType type, bool isStack, int64_t count) {
  if (!isStack)
    return type;
  bool fits = type.getRank() > 0 && type.getDimSize(0) == count;
  return fits ? type.clone(type.getShape().drop_front()) : nullptr;
}

} // namespace

ExchangeKind exchangeKindNamed(StringRef name) {
  return static_cast<ExchangeKind>(llvm::find(format::kExchangeNames, std::string_view(name)) -
                                   format::kExchangeNames.begin());
}

LogicalResult tg::ExchangeOp::verify() {
  if (failed(verifyGroups(*this)))
    return failure();
  ExchangeKind kind = exchangeKindNamed(getKind());
  bool sendsStack = kind == ExchangeKind::AllToAll;
  RankedTensorType piece = pieceOf(getSent().getType(), sendsStack, getGroupSize());
  if (!piece ||
      piece != pieceOf(getType(), sendsStack || kind == ExchangeKind::Gather, getGroupSize()))
    return emitOpError("must receive pieces of the type that it sends");
  if (getSizes().size() != piece.getNumDynamicDims())
    return emitOpError("needs a size for each dynamic dimension");
  return success();
}

tg::StartExchangeOp tg::FinishExchangeOp::getStart() {
  return getTicket().getDefiningOp<StartExchangeOp>();
}

LogicalResult tg::StartExchangeOp::verify() {
  auto finish =
      getTicket().hasOneUse() ? dyn_cast<FinishExchangeOp>(*getTicket().user_begin()) : nullptr;
  if (!finish || finish->getBlock() != (*this)->getBlock() || finish.getSent() != getSent() ||
      finish.getReceived() != getReceived())
    return emitOpError("must be finished once, in its block and with its buffers");
  return verifyGroups(*this);
}

} // namespace tegula
