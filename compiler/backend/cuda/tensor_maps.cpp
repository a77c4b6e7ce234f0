#include "compiler/backend/cuda/tensor_maps.h"

#include "compiler/ir/dialect/warpgroup_ops.h"
#include "format/module_generated.h"
#include "format/tensor_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {
namespace {

template <typename Op>
SmallVector<Op> opsOf(func::FuncOp kernel) {
  SmallVector<Op> ops;
  kernel.walk([&](Op op) { ops.push_back(op); });
  return ops;
}

std::vector<std::unique_ptr<format::ProductT>> decodeSum(Attribute sum) {
  std::vector<std::unique_ptr<format::ProductT>> products;
  for (auto numbers : cast<ArrayAttr>(sum).getAsRange<DenseI64ArrayAttr>()) {
    if (numbers.empty())
      continue;
    format::ProductT &product = *products.emplace_back(std::make_unique<format::ProductT>());
    product.factor = static_cast<double>(numbers[0]);
    llvm::append_range(product.arguments, numbers.asArrayRef().drop_front());
  }
  return products;
}

} // namespace

size_t countTensorMaps(func::FuncOp kernel) {
  return opsOf<tg::TensorMapOp>(kernel).size();
}

void passTensorMaps(func::FuncOp kernel) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  auto addArgument = [&](Type type) { return kernel.front().addArgument(type, kernel.getLoc()); };
  auto replace = [](Operation *op, Value value) {
    op->getResult(0).replaceAllUsesWith(value);
    op->erase();
  };

  SmallVector<tg::TensorMapOp> maps = opsOf<tg::TensorMapOp>(kernel);
  Value areGiven = maps.empty()
                       ? Value(arith::ConstantOp::create(builder, builder.getBoolAttr(true)))
                       : addArgument(builder.getI1Type());
  for (tg::HasTensorMapsOp question : opsOf<tg::HasTensorMapsOp>(kernel))
    replace(question, areGiven);
  for (tg::TensorMapOp map : maps)
    replace(map, addArgument(map.getType()));
  kernel.setType(builder.getFunctionType(kernel.front().getArgumentTypes(), {}));
}

SmallVector<llvm::Type *> tensorMapParameters(llvm::IRBuilder<> &builder, size_t maps) {
  SmallVector<llvm::Type *> types(maps, builder.getPtrTy());
  if (maps > 0)
    types.insert(types.begin(), builder.getInt64Ty());
  return types;
}

/// A `grid_constant` has an address without being copied, so the copy engine can read it.
SmallVector<llvm::Value *> takeTensorMaps(llvm::IRBuilder<> &builder, llvm::Function &entry,
                                          size_t maps) {
  if (maps == 0)
    return {};
  llvm::AttrBuilder attributes(builder.getContext());
  attributes.addByValAttr(llvm::ArrayType::get(builder.getInt8Ty(), format::kTensorMapBytes));
  attributes.addAlignmentAttr(format::kTensorMapParameterAlignment);
  attributes.addAttribute("nvvm.grid_constant");

  size_t first = entry.arg_size() - maps;
  SmallVector<llvm::Value *> arguments = {builder.CreateIsNotNull(entry.getArg(first - 1))};
  for (llvm::Argument &map : llvm::drop_begin(entry.args(), first)) {
    map.addAttrs(attributes);
    arguments.push_back(builder.CreatePtrToInt(&map, builder.getInt64Ty()));
  }
  return arguments;
}

void describeWarpgroupLaunch(func::FuncOp kernel, format::KernelT &described) {
  described.is_persistent = !opsOf<tg::WorkgroupsOp>(kernel).empty();
  for (tg::TensorMapOp op : opsOf<tg::TensorMapOp>(kernel)) {
    auto &map = *described.tensor_maps.emplace_back(std::make_unique<format::TensorMapT>());
    map.argument = cast<BlockArgument>(op.getBuffer()).getArgNumber();
    map.offset_bytes = decodeSum(op.getOffsetBytes());
    for (auto [size, stride, box] : llvm::zip(op.getSizes(), op.getStrideBytes(), op.getBox())) {
      auto &dimension =
          *map.dimensions.emplace_back(std::make_unique<format::TensorMapDimensionT>());
      dimension.size = decodeSum(size);
      dimension.stride_bytes = decodeSum(stride);
      dimension.box = static_cast<uint32_t>(box);
    }
  }
}

} // namespace tegula
