#include "compiler/backend/cuda/instructions.h"

#include "compiler/backend/cuda/instruction_builder.h"
#include "compiler/ir/dialect/kernel_ops.h"

using namespace mlir;

namespace tegula {
namespace {

class Lowering : public InstructionBuilder {
public:
  using InstructionBuilder::InstructionBuilder;

  /// The mask changes nothing, but tells LLVM the range.
  Values lower(tg::ThreadOp, tg::ThreadOp::Adaptor) {
    Value thread = call("llvm.nvvm.read.ptx.sreg.tid.x", {}, getI32Type()).front();
    Value mask = int32(static_cast<int64_t>(llvm::PowerOf2Ceil(threads_)) - 1);
    return {LLVM::ZExtOp::create(*this, getI64Type(), LLVM::AndOp::create(*this, thread, mask))};
  }

  Values lower(tg::BarrierOp, tg::BarrierOp::Adaptor) {
    return call("llvm.nvvm.barrier.cta.sync.aligned.all", int32(0));
  }

  Values lower(tg::ShuffleOp op, tg::ShuffleOp::Adaptor operands) {
    constexpr int64_t kAllLanes = -1;
    constexpr int64_t kLastLane = 31;
    auto distance = static_cast<int64_t>(op.getDistance());
    return call("llvm.nvvm.shfl.sync.bfly.i32",
                Values{int32(kAllLanes), operands.getValue(), int32(distance), int32(kLastLane)},
                getI32Type());
  }

  Values lower(tg::LoadWordsOp op, tg::LoadWordsOp::Adaptor operands) {
    int64_t count = op.getNumResults();
    Value start = MemRefDescriptor(operands.getBuffer()).alignedPtr(*this, getLoc());
    Value first =
        LLVM::GEPOp::create(*this, start.getType(), op.getBuffer().getType().getElementType(),
                            start, operands.getOffset());
    if (count == 1)
      return {LLVM::LoadOp::create(*this, getI32Type(), first, sizeof(int32_t))};
    Value all = LLVM::LoadOp::create(*this, VectorType::get(count, getI32Type()), first,
                                     count * sizeof(int32_t));
    Values words;
    for (int64_t number = 0; number < count; ++number) {
      Value word = LLVM::ExtractElementOp::create(*this, all, int32(number));
      // LLVM would see the narrow parts of words as a longer vector, and split that on the stack.
      if (op.getBuffer().getType().getElementType().isInteger())
        word = call("llvm.nvvm.move.i32", word, getI32Type()).front();
      words.push_back(word);
    }
    return words;
  }

  Values lower(tg::DotBytesOp op, tg::DotBytesOp::Adaptor operands) {
    std::string signs = op.getLeftUnsigned() ? ".u" : ".s";
    signs += op.getRightUnsigned() ? ".u" : ".s";
    Value sum = operands.getSum();
    Value bytes = operands.getRight();
    if (!operands.getMore())
      return call("llvm.nvvm.idp4a" + signs, Values{operands.getLeft(), bytes, sum}, getI32Type());
    auto addPair = [&](Value halves, bool isUpper, Value before) {
      Value which = LLVM::ConstantOp::create(*this, getBoolAttr(isUpper));
      return call("llvm.nvvm.idp2a" + signs, Values{halves, bytes, which, before}, getI32Type());
    };
    return addPair(operands.getMore(), true, addPair(operands.getLeft(), false, sum).front());
  }

  Values lower(tg::PermuteBytesOp, tg::PermuteBytesOp::Adaptor operands) {
    return call("llvm.nvvm.prmt", operands.getOperands(), getI32Type());
  }

  Values lower(tg::MmaBytesOp op, tg::MmaBytesOp::Adaptor operands) {
    std::string name = "llvm.nvvm.mma.m16n8k32.row.col";
    name += op.getLeftUnsigned() ? ".u8" : ".s8";
    if (op.getRightUnsigned() != op.getLeftUnsigned())
      name += op.getRightUnsigned() ? ".u8" : ".s8";
    return call(name, operands.getOperands(), op.getResultTypes());
  }

  Values lower(tg::CopyAsyncOp op, tg::CopyAsyncOp::Adaptor operands) {
    Type element = op.getTo().getType().getElementType();
    Values arguments{
        address(operands.getTo(), element, operands.getToOffset(), kSharedAddressSpace),
        address(operands.getFrom(), element, operands.getFromOffset(), kGlobalAddressSpace)};
    if (!operands.getReadBytes())
      return call("llvm.nvvm.cp.async.cg.shared.global.16", arguments);
    arguments.push_back(LLVM::TruncOp::create(*this, getI32Type(), operands.getReadBytes()));
    return call("llvm.nvvm.cp.async.cg.shared.global.16.s", arguments);
  }

  Values lower(tg::AwaitCopiesOp op, tg::AwaitCopiesOp::Adaptor) {
    call("llvm.nvvm.cp.async.commit.group", {});
    return call("llvm.nvvm.cp.async.wait.group", int32(static_cast<int64_t>(op.getPending())));
  }

  /// The instruction takes the upper half first.
  Values lower(tg::RoundPairOp op, tg::RoundPairOp::Adaptor operands) {
    Type half = op.getHalfType();
    Values pair = call(half.isF16() ? "llvm.nvvm.ff2f16x2.rn" : "llvm.nvvm.ff2bf16x2.rn",
                       Values{operands.getUpper(), operands.getLower()}, VectorType::get(2, half));
    return {LLVM::BitcastOp::create(*this, getI32Type(), pair.front())};
  }

  Values lower(tg::QuickExp2Op, tg::QuickExp2Op::Adaptor operands) {
    return call("llvm.nvvm.ex2.approx.ftz", operands.getExponent(), getF32Type());
  }

  Values lower(tg::QuickReciprocalOp, tg::QuickReciprocalOp::Adaptor operands) {
    return call("llvm.nvvm.rcp.approx.ftz.f", operands.getDivisor(), getF32Type());
  }

  Values lower(tg::LoadMatricesOp op, tg::LoadMatricesOp::Adaptor operands) {
    Value row = address(operands.getBuffer(), op.getBuffer().getType().getElementType(),
                        operands.getOffset(), kSharedAddressSpace);
    return call(op.getTransposed() ? "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16"
                                   : "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16",
                row, op.getResultTypes());
  }

  Values lower(tg::MmaOp op, tg::MmaOp::Adaptor operands) {
    Type factor = op.getFactorType();
    Values arguments(operands.getLeft());
    llvm::append_range(arguments, operands.getRight());
    for (Value &argument : arguments) {
      if (factor.isF16()) {
        argument = LLVM::BitcastOp::create(*this, VectorType::get(2, factor), argument);
      } else if (factor.isF32()) {
        Value number = LLVM::BitcastOp::create(*this, factor, argument);
        argument = call("llvm.nvvm.f2tf32.rna", number, getI32Type()).front();
      }
    }
    llvm::append_range(arguments, operands.getSums());
    return call(factor.isF16()    ? "llvm.nvvm.mma.m16n8k16.row.col.f32.f32"
                : factor.isBF16() ? "llvm.nvvm.mma.m16n8k16.row.col.bf16"
                                  : "llvm.nvvm.mma.m16n8k8.row.col.tf32",
                arguments, op.getResultTypes());
  }
};

template <typename Op>
using Pattern = InstructionPattern<Lowering, Op>;

} // namespace

void addCudaInstructions(LLVMTypeConverter &types, RewritePatternSet &patterns, int64_t threads) {
  patterns.add<Pattern<tg::LoadWordsOp>, Pattern<tg::DotBytesOp>, Pattern<tg::PermuteBytesOp>,
               Pattern<tg::MmaBytesOp>>(types, threads);
  patterns.add<Pattern<tg::ThreadOp>, Pattern<tg::BarrierOp>, Pattern<tg::ShuffleOp>,
               Pattern<tg::RoundPairOp>, Pattern<tg::QuickExp2Op>, Pattern<tg::QuickReciprocalOp>,
               Pattern<tg::CopyAsyncOp>, Pattern<tg::AwaitCopiesOp>, Pattern<tg::LoadMatricesOp>,
               Pattern<tg::MmaOp>>(types, threads);
}

} // namespace tegula
