// A kernel's tensor maps: the module describes them, and they come as parameters
// (format/tensor_maps.h).
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

namespace format {
struct KernelT;
} // namespace format

size_t countTensorMaps(mlir::func::FuncOp kernel);

/// Makes further arguments of whether the maps can be followed, and of the address of each.
void passTensorMaps(mlir::func::FuncOp kernel);

/// The types of the parameters that give those arguments.
llvm::SmallVector<llvm::Type *> tensorMapParameters(llvm::IRBuilder<> &builder, size_t maps);
/// The arguments, from the last parameters of `entry`.
llvm::SmallVector<llvm::Value *> takeTensorMaps(llvm::IRBuilder<> &builder, llvm::Function &entry,
                                                size_t maps);

/// Fills in its tensor maps, and whether it is persistent.
void describeWarpgroupLaunch(mlir::func::FuncOp kernel, format::KernelT &described);

} // namespace tegula
