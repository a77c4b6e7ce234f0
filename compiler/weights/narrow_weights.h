// Keeps weights as narrow in memory as the program made them.
//
// Each leaf of a Dequantization is packed into panels by itself, and one decoder (encoding.h) does
// all the arithmetic between them and the matmul:
//
//     weights[n, group, step]  =  float(code step % 8 of bundles[n, group, step / 8])
//                                 * scales[n, group]
#pragma once

#include "compiler/weights/dequantization.h"
#include "compiler/weights/panels.h"

#include <map>

namespace tegula {

class NarrowWeightPacker {
public:
  /// `constants` must outlive the packer.
  explicit NarrowWeightPacker(const llvm::DenseSet<mlir::Value> &constants)
      : constants_(constants) {}

  /// Makes a contraction read its operand `weights` through a decoder, and so too the gathers that
  /// share its constants. Changes nothing, and says so, unless they are made of narrower data, or
  /// are to be in bundles of `stepsAtOnce`. `activations` are its other factor, if that is rounded.
  bool redirect(mlir::OpOperand &weights, const Layout &layout, int64_t stepsAtOnce,
                const std::optional<RoundedGroups> &activations);

  /// Does the same for the gathers from a `table` that no contraction reads. It gets no panels.
  void redirectTable(mlir::Value table);

private:
  /// A leaf, then its offset, its slots, its shape and its layout.
  using Key = std::tuple<void *, const void *, int64_t, llvm::SmallVector<int64_t>, Layout>;

  mlir::Value readLeaf(mlir::ImplicitLocOpBuilder &builder, const Dequantization &found,
                       const Dequantization::Node &leaf, const Layout &layout);
  mlir::Value decode(mlir::ImplicitLocOpBuilder &builder, const Dequantization &found,
                     size_t wanted, llvm::ArrayRef<int64_t> shape, int64_t groupSteps,
                     const Layout &layout, std::optional<WholeCodes> whole = std::nullopt);
  void redirectGathers(const Dequantization &found, size_t number, const Layout &layout);

  const llvm::DenseSet<mlir::Value> &constants_;
  std::map<Key, mlir::Value> stored_;
};

} // namespace tegula
