#include "compiler/ir/dialect/sharding.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr StringLiteral kParts = "parts";
constexpr StringLiteral kHeld = "held";
constexpr StringLiteral kStacked = "stacked";

} // namespace

int64_t processCountOf(Operation *op) {
  if (auto module = dyn_cast<ModuleOp>(op)) {
    int64_t most = 1;
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      most = std::max(most, processCountOf(function));
    return most;
  }
  Operation *function = isa<func::FuncOp>(op) ? op : op->getParentOfType<func::FuncOp>();
  auto count = function ? function->getAttrOfType<IntegerAttr>(kProcessesAttr) : nullptr;
  return count ? static_cast<int64_t>(count.getValue().getLimitedValue(INT64_MAX)) : 1;
}

Attribute shardingAttribute(MLIRContext *context, const runtime::Sharding &sharding) {
  Builder builder(context);
  NamedAttrList fields;
  fields.set(kParts, builder.getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(sharding.parts)));
  fields.set(kHeld, builder.getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(sharding.held)));
  if (sharding.isStacked)
    fields.set(kStacked, builder.getUnitAttr());
  return fields.getDictionary(context);
}

std::optional<runtime::Sharding> shardingIn(DictionaryAttr attributes) {
  auto fields = attributes ? attributes.getAs<DictionaryAttr>(kShardingAttr) : nullptr;
  auto parts = fields ? fields.getAs<DenseI32ArrayAttr>(kParts) : nullptr;
  auto held = fields ? fields.getAs<DenseI32ArrayAttr>(kHeld) : nullptr;
  if (!parts || !held)
    return std::nullopt;
  auto numbersOf = [](ArrayRef<int32_t> list) {
    return std::vector<uint32_t>(list.begin(), list.end());
  };
  return runtime::Sharding{numbersOf(parts), numbersOf(held), fields.contains(kStacked)};
}

} // namespace tegula
