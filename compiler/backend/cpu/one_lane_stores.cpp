#include "compiler/backend/cpu/one_lane_stores.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

#include <optional>

namespace tegula {
namespace {

std::optional<unsigned> onlyLaneOf(llvm::Value *mask) {
  auto *lanes = llvm::dyn_cast<llvm::Constant>(mask);
  auto *type = llvm::dyn_cast<llvm::FixedVectorType>(mask->getType());
  if (!lanes || !type)
    return std::nullopt;

  llvm::SmallVector<unsigned> set;
  for (unsigned lane = 0; lane < type->getNumElements(); ++lane)
    if (lanes->getAggregateElement(lane)->isOneValue())
      set.push_back(lane);
  return set.size() == 1 ? std::optional(set.front()) : std::nullopt;
}

void scalarize(llvm::IntrinsicInst &store, unsigned lane) {
  llvm::IRBuilder<> builder(&store);
  llvm::Value *element = builder.CreateExtractElement(store.getArgOperand(0), lane);
  llvm::Value *address =
      builder.CreateConstGEP1_32(element->getType(), store.getArgOperand(1), lane);
  builder.CreateAlignedStore(element, address, llvm::Align(1));
  store.eraseFromParent();
}

} // namespace

void scalarizeOneLaneStores(llvm::Module &module) {
  for (llvm::Function &function : module) {
    for (llvm::Instruction &instruction : make_early_inc_range(llvm::instructions(function))) {
      auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (!call || call->getIntrinsicID() != llvm::Intrinsic::masked_store)
        continue;
      if (std::optional<unsigned> lane = onlyLaneOf(call->getArgOperand(2)))
        scalarize(*call, *lane);
    }
  }
}

} // namespace tegula
