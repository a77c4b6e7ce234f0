// Writes the few StableHLO ops that partitioning adds to a program.
#pragma once

#include <mlir/IR/Builders.h>

namespace tegula::stablehlo {

class OpWriter : public mlir::OpBuilder {
public:
  /// They go before `op`, and take its location.
  explicit OpWriter(mlir::Operation *op) : OpBuilder(op), location_(op->getLoc()) {}

  /// `name` is without the dialect. With a `combiner`, the op has a region that applies that op.
  mlir::Value write(llvm::StringRef name, mlir::Type type, mlir::ValueRange operands,
                    llvm::ArrayRef<mlir::NamedAttribute> attributes = {},
                    llvm::StringRef combiner = "");

  /// A vector of i64.
  mlir::Value constant(llvm::ArrayRef<int64_t> values);
  mlir::Value scalar(int64_t value, mlir::Type element);
  mlir::Value convert(mlir::Value value, mlir::Type element);
  mlir::Value binary(llvm::StringRef name, mlir::Value left, mlir::Value right);
  mlir::Value equal(mlir::Value left, mlir::Value right);

  /// To the shape of `model`, of which `value` has the `dimensions`.
  mlir::Value broadcast(mlir::Value value, mlir::Value model,
                        llvm::ArrayRef<int64_t> dimensions = {});

  /// A scalar of i64, like the next.
  mlir::Value sizeOf(mlir::Value tensor, int64_t dimension);
  /// The entry for this process, of one for each.
  mlir::Value ownEntry(llvm::ArrayRef<int64_t> entries);
  mlir::Value vectorOf(mlir::ValueRange scalars);

  /// Ends the call unless `condition` holds. `{0}` in the message stands for `value`.
  void check(mlir::Value condition, const llvm::Twine &message, mlir::Value value);

private:
  mlir::Location location_;
};

/// The value of a constant that has one element everywhere. Null for anything else.
mlir::DenseElementsAttr splatIn(mlir::Value value);

} // namespace tegula::stablehlo
