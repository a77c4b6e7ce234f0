#include "compiler/ir/analysis/buffer_uses.h"

#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/kernels.h"

using namespace mlir;

namespace tegula {
namespace {

/// For each operand. An op that is not known here may write any.
BitVector writtenBy(Operation *op, const SymbolTable &symbols) {
  BitVector written(op->getNumOperands(), !isa<tg::LoadOp, tg::ArgumentSizeOp>(op));
  if (auto launch = dyn_cast<tg::LaunchOp>(op)) {
    auto operands = launchOperandsOf(symbols.lookup<func::FuncOp>(launch.getKernel()));
    for (auto [index, operand] : llvm::enumerate(operands))
      written[index] = operand.second;
  } else if (auto copy = dyn_cast<tg::CopyOp>(op)) {
    written.reset(copy.getSourceMutable().getOperandNumber());
  } else if (auto start = dyn_cast<tg::StartExchangeOp>(op)) {
    written.reset(start.getSentMutable().getOperandNumber());
  } else if (auto finish = dyn_cast<tg::FinishExchangeOp>(op)) {
    written.reset(finish.getSentMutable().getOperandNumber());
  }
  return written;
}

} // namespace

SmallVector<std::pair<Type, bool>> launchOperandsOf(func::FuncOp kernel) {
  SmallVector<std::pair<Type, bool>> operands;
  for (Type type : kernel.getArgumentTypes())
    operands.emplace_back(type, false);
  for (auto [result, type] : llvm::enumerate(kernel.getResultTypes())) {
    std::optional<unsigned> updated = updatedArgument(kernel, result);
    if (updated && *updated < kernel.getNumArguments())
      operands[*updated].second = true;
    else
      operands.emplace_back(type, true);
  }
  return operands;
}

BufferUses::BufferUses(Operation *op, const SymbolTable &symbols) {
  op->walk([&](Operation *inner) { note(inner, symbols); });
}

void BufferUses::note(Operation *op, const SymbolTable &symbols) {
  BitVector written = writtenBy(op, symbols);
  for (auto [index, operand] : llvm::enumerate(op->getOperands()))
    if (isa<tg::BufferType>(operand.getType()))
      isWritten_[operand] |= written[index];
}

void BufferUses::add(const BufferUses &other) {
  for (auto [buffer, isWritten] : other.isWritten_)
    isWritten_[buffer] |= isWritten;
}

bool BufferUses::conflictsWith(const BufferUses &other) const {
  return llvm::any_of(isWritten_, [&](const auto &own) {
    auto theirs = other.isWritten_.find(own.first);
    return theirs != other.isWritten_.end() && (own.second || theirs->second);
  });
}

} // namespace tegula
