#include "compiler/backend/cpu/lower_to_llvm.h"

#include "compiler/ir/kernel_ops.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h>
#include <mlir/Conversion/LLVMCommon/ConversionTarget.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Conversion/MathToLLVM/MathToLLVM.h>
#include <mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Conversion/UBToLLVM/UBToLLVM.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h>
#include <mlir/Dialect/Arith/Transforms/Passes.h>
#include <mlir/Dialect/ControlFlow/IR/ControlFlow.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/UB/IR/UBOps.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/Dialect/Vector/Transforms/LoweringPatterns.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>
#include <mlir/Transforms/DialectConversion.h>

using namespace mlir;

namespace tegula {
namespace {

/// Upstream passes a memref of rank 1 as (allocation, data, offset, size, stride).
constexpr unsigned kMemrefFields = 5;
constexpr unsigned kMemrefDataField = 1;

/// After the launch's arguments come the first tile, the end tile and the scratch.
constexpr unsigned kTrailingArguments = 3;

/// Upstream compares lane numbers either in 64 bits, which takes twice the registers, or in 32,
/// which is wrong for a bound past 2^31. Clamping the bound first makes 32 bits right.
LogicalResult lowerMask(vector::CreateMaskOp mask, PatternRewriter &rewriter) {
  if (mask.getType().getRank() != 1)
    return failure();

  ImplicitLocOpBuilder builder(mask.getLoc(), rewriter);
  auto lanes = static_cast<int32_t>(mask.getType().getNumElements());
  Value bound = mask.getOperand(0);
  bound = arith::MaxSIOp::create(builder, bound, arith::ConstantIndexOp::create(builder, 0));
  bound = arith::MinSIOp::create(builder, bound, arith::ConstantIndexOp::create(builder, lanes));
  bound = arith::IndexCastOp::create(builder, builder.getI32Type(), bound);

  Value numbers = arith::ConstantOp::create(
      builder, builder.getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(lanes))));
  Value bounds = vector::BroadcastOp::create(builder, numbers.getType(), bound);
  rewriter.replaceOpWithNewOp<arith::CmpIOp>(mask, arith::CmpIPredicate::slt, numbers, bounds);
  return success();
}

LogicalResult lowerIntrinsic(tg::IntrinsicOp op, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<LLVM::CallIntrinsicOp>(op, op.getType(), op.getIntrinsicAttr(),
                                                     op.getInputs());
  return success();
}

LogicalResult convertToLlvmDialect(ModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);

  // These give ops that the patterns below take further.
  patterns.add(lowerMask, /*benefit=*/2);
  patterns.add(lowerIntrinsic);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  vector::populateVectorMaskOpLoweringPatterns(patterns);
  vector::populateVectorStepLoweringPatterns(patterns);

  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns, /*reassociateFPReductions=*/true);

  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();

  SmallVector<UnrealizedConversionCastOp> casts;
  module.walk([&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
  reconcileUnrealizedCasts(casts);
  return success();
}

/// A scalar of `type` from the low bits of an argument word, or an address from all of them.
llvm::Value *loadWord(llvm::IRBuilder<> &builder, llvm::Value *words, unsigned number,
                      llvm::Type *type) {
  llvm::Value *address = builder.CreateConstGEP1_64(builder.getInt64Ty(), words, number);
  if (type->isPointerTy())
    return builder.CreateAlignedLoad(type, address, llvm::Align(sizeof(uint64_t)));

  llvm::Value *word =
      builder.CreateAlignedLoad(builder.getInt64Ty(), address, llvm::Align(sizeof(uint64_t)));
  llvm::Value *bits = builder.CreateTrunc(word, builder.getIntNTy(type->getScalarSizeInBits()));
  return builder.CreateBitCast(bits, type);
}

/// Adds the function that the runtime calls, which unpacks its arguments and calls `body`. That
/// stays a function of its own, because LLVM makes the most of `noalias` on a parameter.
void addEntry(func::FuncOp kernel, llvm::Function &body) {
  body.setName(kernel.getName() + ".body");
  body.setLinkage(llvm::GlobalValue::InternalLinkage);

  llvm::IRBuilder<> builder(body.getContext());
  llvm::Type *word = builder.getInt64Ty();
  llvm::Type *pointer = builder.getPtrTy();
  auto *type = llvm::FunctionType::get(builder.getInt32Ty(), {pointer, word, word, pointer}, false);
  auto *entry = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, kernel.getName(),
                                       body.getParent());
  entry->setVisibility(llvm::GlobalValue::HiddenVisibility);
  builder.SetInsertPoint(llvm::BasicBlock::Create(body.getContext(), "", entry));

  SmallVector<llvm::Value *> operands;
  for (llvm::Argument &parameter : body.args())
    operands.push_back(llvm::Constant::getNullValue(parameter.getType()));

  unsigned wordCount = kernel.getNumArguments() - kTrailingArguments;
  unsigned firstField = 0;
  for (auto [number, argumentType] : llvm::enumerate(kernel.getArgumentTypes())) {
    bool isBuffer = isa<MemRefType>(argumentType);
    llvm::Argument *parameter = body.getArg(firstField + (isBuffer ? kMemrefDataField : 0));
    firstField += isBuffer ? kMemrefFields : 1;

    if (isBuffer)
      parameter->addAttr(llvm::Attribute::NoAlias);
    operands[parameter->getArgNo()] =
        number < wordCount ? loadWord(builder, entry->getArg(0), number, parameter->getType())
                           : entry->getArg(1 + number - wordCount);
  }

  builder.CreateCall(&body, operands);
  builder.CreateRet(builder.getInt32(0));
}

/// An i128 stands for a pair of doubles, so its memory is only aligned as a double's is.
void relaxWideAlignment(llvm::Function &body) {
  auto relax = [](auto *access) {
    if (access && llvm::getLoadStoreType(access)->getScalarType()->isIntegerTy(128))
      access->setAlignment(llvm::Align(sizeof(double)));
  };
  for (llvm::Instruction &instruction : llvm::instructions(body)) {
    relax(dyn_cast<llvm::LoadInst>(&instruction));
    relax(dyn_cast<llvm::StoreInst>(&instruction));
  }
}

} // namespace

void prepareForLlvm(MLIRContext &context) {
  context.loadDialect<cf::ControlFlowDialect, LLVM::LLVMDialect, ub::UBDialect>();
  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
}

std::unique_ptr<llvm::Module> lowerToLlvm(func::FuncOp kernel, llvm::LLVMContext &context) {
  func::FuncOp copy = kernel.clone();
  copy->setDiscardableAttrs(ArrayRef<NamedAttribute>());
  copy.removeArgAttrsAttr();

  OwningOpRef<ModuleOp> module = ModuleOp::create(kernel.getLoc());
  module->push_back(copy);
  if (failed(convertToLlvmDialect(*module)))
    return nullptr;

  std::unique_ptr<llvm::Module> lowered = translateModuleToLLVMIR(*module, context, "kernel");
  if (!lowered)
    return nullptr;

  llvm::Function &body = *lowered->getFunction(kernel.getName());
  relaxWideAlignment(body);
  addEntry(kernel, body);
  return lowered;
}

} // namespace tegula
