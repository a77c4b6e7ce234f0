#include "compiler/backend/cuda/warpgroup_instructions.h"

#include "compiler/backend/cuda/instruction_builder.h"
#include "compiler/ir/dialect/warpgroup_ops.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr int64_t kAllLanes = -1;

/// Such as "$2, $3, $4".
std::string operandsFrom(size_t first, size_t count) {
  auto name = [](size_t number) { return "$" + std::to_string(number); };
  return llvm::join(llvm::map_range(llvm::seq(first, first + count), name), ", ");
}

class Lowering : public InstructionBuilder {
public:
  using InstructionBuilder::InstructionBuilder;

  /// After the shuffle, the driver's compiler knows that a warp branches on it as one.
  Values lower(tg::WarpgroupOp, tg::WarpgroupOp::Adaptor) {
    constexpr int64_t kLastLane = 31;
    constexpr int64_t kThreadBits = 7;
    Value thread = call("llvm.nvvm.read.ptx.sreg.tid.x", {}, getI32Type()).front();
    Value own = LLVM::LShrOp::create(*this, thread, int32(kThreadBits));
    return widen(call("llvm.nvvm.shfl.sync.idx.i32",
                      Values{int32(kAllLanes), own, int32(0), int32(kLastLane)}, getI32Type()));
  }

  Values lower(tg::WorkgroupsOp, tg::WorkgroupsOp::Adaptor) {
    return widen(call("llvm.nvvm.read.ptx.sreg.nctaid.x", {}, getI32Type()));
  }

  Values lower(tg::WarpBarrierOp, tg::WarpBarrierOp::Adaptor) {
    return call("llvm.nvvm.bar.warp.sync", int32(kAllLanes));
  }

  Values lower(tg::SetRegistersOp op, tg::SetRegistersOp::Adaptor) {
    bool grows = std::cmp_greater(op.getCount(), registersAtStart(threads_));
    return assemble(
        llvm::formatv("setmaxnreg.{0}.sync.aligned.u32 {1};", grows ? "inc" : "dec", op.getCount()),
        "", {});
  }

  Values lower(tg::PublishStoresOp, tg::PublishStoresOp::Adaptor) {
    return assemble("fence.proxy.async.shared::cta;", "", {});
  }

  Values lower(tg::InitGateOp, tg::InitGateOp::Adaptor operands) {
    return assemble("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r",
                    {gateOf(operands), narrow(operands.getArrivals())});
  }

  Values lower(tg::EndGateOp, tg::EndGateOp::Adaptor operands) {
    return assemble("mbarrier.inval.shared::cta.b64 [$0];", "r", gateOf(operands));
  }

  Values lower(tg::ArriveOp op, tg::ArriveOp::Adaptor operands) {
    Values arguments = {gateOf(operands), operands.getCondition()};
    if (op.getBytes() == 0)
      return assemble("@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", "r,b", arguments);
    return assemble("@$1 mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " +
                        Twine(op.getBytes()) + ";",
                    "r,b", arguments);
  }

  /// The instruction may give up before the phase has ended.
  Values lower(tg::AwaitPhaseOp, tg::AwaitPhaseOp::Adaptor operands) {
    return assemble("{\n\t.reg .pred ended;\n"
                    "wait${:uid}:\n"
                    "\tmbarrier.try_wait.parity.shared::cta.b64 ended, [$0], $1;\n"
                    "\t@!ended bra wait${:uid};\n\t}",
                    "r,r", {gateOf(operands), narrow(operands.getParity())});
  }

  Values lower(tg::CopyBoxOp op, tg::CopyBoxOp::Adaptor operands) {
    Values arguments = {sharedAddress(operands.getTo(), op.getTo().getType().getElementType(),
                                      operands.getOffset()),
                        operands.getMap(), gateOf(operands)};
    std::string constraints = "r,l,r";
    size_t rank = op.getCoordinates().size();
    for (Value coordinate : operands.getCoordinates()) {
      arguments.push_back(narrow(coordinate));
      constraints += ",r";
    }
    return assemble("cp.async.bulk.tensor." + Twine(rank) +
                        "d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1, {" +
                        operandsFrom(3, rank) + "}], [$2];",
                    constraints, arguments);
  }

  /// Its fields count 16 bytes: the address from bit 0, the way to the next strip from bit 16, and
  /// that to the next eight runs from bit 32. Bit 62 asks for the swizzle of 128 bytes.
  Values lower(tg::MatrixDescriptorOp op, tg::MatrixDescriptorOp::Adaptor operands) {
    constexpr uint64_t kEightRuns = 8 * 128 / 16;
    constexpr int64_t kAddressBits = (1 << 14) - 1;
    uint64_t fields =
        std::max<uint64_t>(op.getStripBytes() / 16, 1) << 16 | kEightRuns << 32 | uint64_t{1} << 62;
    Value start = sharedAddress(operands.getBuffer(), op.getBuffer().getType().getElementType(),
                                operands.getOffset());
    start = LLVM::AndOp::create(*this, LLVM::LShrOp::create(*this, start, int32(4)),
                                int32(kAddressBits));
    Value rest = LLVM::ConstantOp::create(*this, getI64Type(), static_cast<int64_t>(fields));
    return {LLVM::OrOp::create(*this, widen(start).front(), rest)};
  }

  /// All of it is one statement, so that LLVM puts no copy of a sum between its instructions.
  Values lower(tg::WarpgroupMmaOp op, tg::WarpgroupMmaOp::Adaptor operands) {
    size_t sums = op.getNumResults();
    size_t steps = op.getRight().size();
    size_t lefts = op.getLeft().size() / steps;
    StringRef type = op.getFactorType().isF16() ? "f16" : "bf16";

    std::string text = "{\n\t.reg .pred adds, replaces;\n"
                       "\tsetp.eq.u32 adds, 0, 0;\n\tsetp.ne.u32 replaces, 0, 0;\n"
                       "\twgmma.fence.sync.aligned;\n";
    for (size_t step = 0; step < steps; ++step) {
      std::string left = operandsFrom(sums + step * lefts, lefts);
      text +=
          llvm::formatv("\twgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} ", 2 * sums, type);
      text += "{" + operandsFrom(0, sums) + "}, " + (lefts == 1 ? left : "{" + left + "}") + ", " +
              operandsFrom(sums + steps * lefts + step, 1);
      text += step == 0 && op.getSums().empty() ? ", replaces, 1, 1" : ", adds, 1, 1";
      if (lefts == 1)
        text += op.getLeftAlongLines() ? ", 1" : ", 0";
      text += op.getRightAlongLines() ? ", 1;\n" : ", 0;\n";
    }
    text += "\twgmma.commit_group.sync.aligned;\n\t}";

    Values factors(operands.getLeft());
    llvm::append_range(factors, operands.getRight());
    return assembleOnSums(text, factors, operands.getSums(), op.getResultTypes());
  }

  /// The sums pass through it, so that nothing reads them earlier.
  Values lower(tg::AwaitMmaOp op, tg::AwaitMmaOp::Adaptor operands) {
    return assembleOnSums("wgmma.wait_group.sync.aligned " + Twine(op.getPending()) + ";", {},
                          operands.getSums(), op.getResultTypes());
  }

private:
  Value narrow(Value index) { return LLVM::TruncOp::create(*this, getI32Type(), index); }

  Values widen(ValueRange number) { return {LLVM::ZExtOp::create(*this, getI64Type(), number[0])}; }

  Value sharedAddress(Value buffer, Type element, Value offset) {
    return LLVM::PtrToIntOp::create(*this, getI32Type(),
                                    address(buffer, element, offset, kSharedAddressSpace));
  }

  Value gateOf(auto operands) {
    return sharedAddress(operands.getGates(), getI64Type(), operands.getGate());
  }

  /// The text has the results first, and then `factors`. Any `sums` are in the results' registers.
  Values assembleOnSums(const Twine &text, Values factors, ValueRange sums, TypeRange results) {
    SmallVector<std::string> constraints(results.size(), "=f");
    for (Value factor : factors)
      constraints.push_back(factor.getType().isInteger(32) ? "r" : "l");
    for (size_t number = 0; number < sums.size(); ++number)
      constraints.push_back(std::to_string(number));
    llvm::append_range(factors, sums);
    return assemble(text, llvm::join(constraints, ","), factors, results);
  }
};

template <typename... Ops>
void addPatterns(LLVMTypeConverter &types, RewritePatternSet &patterns, int64_t threads) {
  patterns.add<InstructionPattern<Lowering, Ops>...>(types, threads);
}

} // namespace

void addWarpgroupInstructions(LLVMTypeConverter &types, RewritePatternSet &patterns,
                              int64_t threads) {
  addPatterns<tg::WarpgroupOp, tg::WorkgroupsOp, tg::WarpBarrierOp, tg::SetRegistersOp,
              tg::PublishStoresOp, tg::InitGateOp, tg::EndGateOp, tg::ArriveOp, tg::AwaitPhaseOp,
              tg::CopyBoxOp, tg::MatrixDescriptorOp, tg::WarpgroupMmaOp, tg::AwaitMmaOp>(
      types, patterns, threads);
}

int64_t registersAtStart(int64_t threads) {
  constexpr int64_t kCoreRegisters = 65536;
  constexpr int64_t kGrain = 8;
  constexpr int64_t kMostRegisters = 248;
  return std::min(kCoreRegisters / threads / kGrain * kGrain, kMostRegisters);
}

} // namespace tegula
