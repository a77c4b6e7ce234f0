#include "compiler/driver/bind_rank.h"

#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/external_weights.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/verify/forms.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula {

LogicalResult bindRank(ModuleOp module) {
  SmallVector<tg::RankOp> ranks;
  module.walk([&](tg::RankOp rank) { ranks.push_back(rank); });
  if (ranks.empty())
    return success();

  OpBuilder builder(module.getContext());
  Type type = ranks.front().getType();
  SmallVector<Attribute> parameters;
  if (auto others = module->getAttrOfType<ArrayAttr>(kParametersAttr))
    llvm::append_range(parameters, others);

  auto global = ml_program::GlobalOp::create(
      builder, ranks.front().getLoc(), "rank", type, /*is_mutable=*/false,
      ml_program::ExternAttr::get(module.getContext(), type), builder.getStringAttr("private"));
  global->setAttr(kParameterAttr,
                  builder.getI32IntegerAttr(static_cast<int32_t>(parameters.size())));
  auto name = SymbolRefAttr::get(SymbolTable(module).insert(global));
  parameters.push_back(builder.getDictionaryAttr({{kNameAttr, builder.getStringAttr("rank")},
                                                  {kCallerTypeAttr, TypeAttr::get(type)},
                                                  {kIsRankAttr, builder.getUnitAttr()}}));
  module->setAttr(kParametersAttr, builder.getArrayAttr(parameters));

  for (tg::RankOp rank : ranks) {
    builder.setInsertionPoint(rank);
    rank->replaceAllUsesWith(
        ml_program::GlobalLoadConstOp::create(builder, rank.getLoc(), type, name));
    rank.erase();
  }
  return success();
}

} // namespace tegula
