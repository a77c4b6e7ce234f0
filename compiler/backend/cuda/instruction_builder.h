// What the lowerings of ops to NVPTX share. Each set of them is a class with a `lower` for each op.
#pragma once

#include <mlir/Conversion/LLVMCommon/Pattern.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

namespace tegula {

/// Builds the replacement of one op, from its operands as LLVM has them.
class InstructionBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using Values = llvm::SmallVector<mlir::Value>;

  /// For a kernel whose workgroups have that many threads.
  InstructionBuilder(mlir::Location location, mlir::OpBuilder &position, int64_t threads)
      : ImplicitLocOpBuilder(location, position), threads_(threads) {}

protected:
  static constexpr unsigned kGlobalAddressSpace = 1;
  static constexpr unsigned kSharedAddressSpace = 3;

  mlir::Value int32(int64_t number);
  mlir::Value address(mlir::Value buffer, mlir::Type element, mlir::Value offset, unsigned space);
  Values call(llvm::StringRef intrinsic, mlir::ValueRange arguments, mlir::TypeRange results = {});
  /// PTX that LLVM neither moves past an access to memory nor drops.
  Values assemble(const llvm::Twine &text, const llvm::Twine &constraints,
                  mlir::ValueRange arguments, mlir::TypeRange results = {});

  int64_t threads_;

private:
  mlir::Type packedType(mlir::TypeRange results);
  Values unpack(mlir::Operation *op, size_t count);
};

template <typename Lowering, typename Op>
class InstructionPattern final : public mlir::ConvertOpToLLVMPattern<Op> {
public:
  InstructionPattern(const mlir::LLVMTypeConverter &types, int64_t threads)
      : mlir::ConvertOpToLLVMPattern<Op>(types), threads_(threads) {}

  mlir::LogicalResult matchAndRewrite(Op op, Op::Adaptor operands,
                                      mlir::ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOp(op, Lowering(op.getLoc(), rewriter, threads_).lower(op, operands));
    return mlir::success();
  }

private:
  int64_t threads_;
};

} // namespace tegula
