#include "compiler/memory/donations.h"

#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/memory/overwrite.h"
#include "compiler/memory/prepare.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

bool hasSizesOf(Value tensor, BlockArgument argument) {
  auto type = cast<RankedTensorType>(argument.getType());
  auto isSame = [&](int64_t dimension) {
    if (!type.isDynamicDim(dimension))
      return true;
    auto size = dyn_cast_if_present<Value>(knownSize(tensor, dimension));
    auto dim = size ? size.getDefiningOp<tensor::DimOp>() : nullptr;
    return dim && dim.getSource() == argument && dim.getConstantIndex() == dimension;
  };
  return tensor == argument ||
         (tensor.getType() == type && llvm::all_of(llvm::seq(type.getRank()), isSame));
}

void updateInPlace(Value returned, BlockArgument donor, Overwriter &overwriter) {
  auto dispatch = withoutReshapes(returned).getDefiningOp<tg::DispatchOp>();
  if (!dispatch || !cast<ShapedType>(donor.getType()).hasStaticShape())
    return;

  SmallVector<unsigned> readers;
  for (auto [index, operand] : llvm::enumerate(dispatch.getArguments()))
    if (withoutReshapes(operand) == donor)
      readers.push_back(index);
  if (readers.size() == 1)
    overwriter.tryToOverwrite(dispatch, readers.front(),
                              cast<OpResult>(withoutReshapes(returned)).getResultNumber());
}

} // namespace

void settleDonations(func::FuncOp function, SymbolTable &symbols) {
  Overwriter overwriter(symbols);
  DenseSet<unsigned> taken;
  for (BlockArgument argument : function.getArguments()) {
    unsigned index = argument.getArgNumber();
    std::optional<unsigned> result = donatedTo(function, index);
    Value returned = result ? function.front().getTerminator()->getOperand(*result) : nullptr;
    if (result && hasSizesOf(returned, argument) &&
        function.getArgAttr(index, kCallerTypeAttr) ==
            function.getResultAttr(*result, kCallerTypeAttr) &&
        taken.insert(*result).second)
      updateInPlace(returned, argument, overwriter);
    else
      function.removeArgAttr(index, kDonatedToAttr);
  }
  overwriter.finish();
}

} // namespace tegula
