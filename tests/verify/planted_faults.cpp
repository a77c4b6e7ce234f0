// `tegula verify` over a compiler that has one of the faults which compilers really have.
//
//     verify-with-fault FAULT verify MODEL [--flag=value]...
#include "compiler/ir/analysis/live_ranges.h"
#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/verify/verify.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/DialectResourceBlobManager.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;
using namespace tegula;

namespace {

void forEachMatmulTail(ModuleOp program, function_ref<void(vector::MaskedStoreOp)> change) {
  for (func::FuncOp kernel : kernelsOf(program))
    if (kernelKind(kernel) == KernelKind::Contraction)
      kernel.walk(change);
}

/// Each partial vector of a matmul is stored without its last element.
void shortenTails(ModuleOp program) {
  forEachMatmulTail(program, [](vector::MaskedStoreOp store) {
    ImplicitLocOpBuilder builder(store.getLoc(), store);
    VectorType type = store.getMaskVectorType();
    Value all = arith::ConstantOp::create(builder, DenseElementsAttr::get(type, true));
    auto next = llvm::to_vector(llvm::seq<int64_t>(1, type.getNumElements() + 1));
    Value isNextOn = vector::ShuffleOp::create(builder, store.getMask(), all, next);
    store.getMaskMutable().assign(arith::AndIOp::create(builder, store.getMask(), isNextOn));
  });
}

/// Each is stored whole.
void unmaskTails(ModuleOp program) {
  forEachMatmulTail(program, [](vector::MaskedStoreOp store) {
    ImplicitLocOpBuilder builder(store.getLoc(), store);
    store.getMaskMutable().assign(arith::ConstantOp::create(
        builder, DenseElementsAttr::get(store.getMaskVectorType(), true)));
  });
}

/// The cubic coefficient of `exp` is off in its fourth digit, which costs under 100 ULP.
void mistypeCoefficient(ModuleOp program) {
  program.walk([](arith::ConstantOp constant) {
    APFloat value(0.0F);
    if (!matchPattern(constant.getResult(), m_ConstantFloat(&value)) ||
        !(std::abs(value.convertToDouble() - 1.0 / 6) < 0.01))
      return;
    auto wrong =
        FloatAttr::get(getElementTypeOrSelf(constant.getType()), value.convertToDouble() * 1.001);
    auto vector = dyn_cast<VectorType>(constant.getType());
    constant.setValueAttr(vector ? TypedAttr(DenseElementsAttr::get(vector, wrong)) : wrong);
  });
}

/// A transient moves onto one that is still needed, and that some or no launch shares with it.
template <bool IsInSameLaunch>
void overlapBuffers(ModuleOp program) {
  std::vector<LiveRange> ranges = liveRangesOf(hostFunctionsOf(program).front());
  for (LiveRange &victim : ranges) {
    for (LiveRange &intruder : ranges) {
      bool shareLaunch = llvm::any_of(victim.transient->getUsers(), [&](Operation *user) {
        return llvm::is_contained(user->getOperands(), intruder.transient.getBuffer());
      });
      if (victim.first < intruder.first && intruder.first <= victim.last &&
          shareLaunch == IsInSameLaunch &&
          intruder.transient.getSizeBytes() <= victim.transient.getSizeBytes()) {
        intruder.transient.setOffset(victim.transient.getOffset());
        return;
      }
    }
  }
}

/// Subtraction is taken to be commutative.
void swapOperands(ModuleOp program) {
  program.walk([](arith::SubFOp op) { op->setOperands({op.getRhs(), op.getLhs()}); });
}

/// The first exponential is taken in base 2.
void changeBase(ModuleOp program) {
  program.walk([](math::ExpOp op) {
    ImplicitLocOpBuilder builder(op.getLoc(), op);
    op.replaceAllUsesWith(math::Exp2Op::create(builder, op.getOperand()).getResult());
    op.erase();
    return WalkResult::interrupt();
  });
}

/// Two neighbours in each large constant trade places.
void mispackWeights(ModuleOp program) {
  program.walk([](arith::ConstantOp constant) {
    auto weights = dyn_cast<DenseResourceElementsAttr>(constant.getValue());
    if (!weights)
      return;
    std::vector<char> bytes = weights.getData().vec();
    std::swap_ranges(&bytes[0], &bytes[sizeof(float)], &bytes[sizeof(float)]);
    constant.setValueAttr(
        cast<TypedAttr>(copyConstant(cast<RankedTensorType>(weights.getType()), bytes)));
  });
}

/// The host program forgets the last tile of each matmul.
void dropLastTile(ModuleOp program) {
  program.walk([&](tg::LaunchOp launch) {
    if (kernelKind(program.lookupSymbol<func::FuncOp>(launch.getKernel())) !=
        KernelKind::Contraction)
      return;
    ImplicitLocOpBuilder builder(launch.getLoc(), launch);
    launch.getTilesMutable().assign(arith::SubIOp::create(
        builder, launch.getTiles(), arith::ConstantIndexOp::create(builder, 1)));
  });
}

/// Each partial vector of a matmul goes to an address far from any buffer.
void storeWildly(ModuleOp program) {
  forEachMatmulTail(program, [](vector::MaskedStoreOp store) {
    OpBuilder builder(store);
    store.getIndicesMutable().assign(
        arith::ConstantIndexOp::create(builder, store.getLoc(), int64_t{1} << 50));
  });
}

/// Each launch asks for less scratch than its kernel uses.
void shortenScratch(ModuleOp program) {
  program.walk([](tg::LaunchOp launch) {
    OpBuilder builder(launch);
    launch.getScratchBytesMutable().assign(
        arith::ConstantIndexOp::create(builder, launch.getLoc(), 64));
  });
}

/// The last copy of each joined kernel is left out, so that a variable never gets back to the host.
void forgetVariable(ModuleOp program) {
  for (func::FuncOp kernel : kernelsOf(program))
    if (auto copies = llvm::to_vector(kernel.getOps<memref::CopyOp>()); !copies.empty())
      copies.back().erase();
}

/// A launch that runs during an exchange writes where that sends from, or where it receives.
template <bool IsSent>
void disturbExchange(ModuleOp program) {
  program.walk([](tg::StartExchangeOp start) {
    auto victim = (IsSent ? start.getSent() : start.getReceived()).getDefiningOp<tg::TransientOp>();
    for (Operation *op = start; victim && !isa<tg::FinishExchangeOp>(op); op = op->getNextNode()) {
      auto launch = dyn_cast<tg::LaunchOp>(op);
      if (auto result =
              launch ? launch.getArguments().back().getDefiningOp<tg::TransientOp>() : nullptr) {
        result.setOffset(victim.getOffset());
        return WalkResult::interrupt();
      }
    }
    return WalkResult::advance();
  });
}

/// Every process takes itself for the first.
void forgetRank(ModuleOp program) {
  program.walk([](ml_program::GlobalLoadConstOp load) {
    ImplicitLocOpBuilder builder(load.getLoc(), load);
    load->replaceAllUsesWith(
        arith::ConstantOp::create(builder, builder.getZeroAttr(load.getType())));
  });
}

/// The groups of each exchange are read backwards.
void reverseGroups(ModuleOp program) {
  program.walk([](tg::StartExchangeOp start) {
    start.setGroups(llvm::to_vector(llvm::reverse(start.getGroups())));
  });
}

struct PlantedFault {
  std::string_view name;
  /// It looks like the work of this step.
  std::string_view step;
  void (*plant)(ModuleOp);
};

// The plan's own verifier would refuse an overlap, so that is planted after it.
constexpr auto kFaults = std::to_array<PlantedFault>({
    {"tile-tail", "emit-kernels", shortenTails},
    {"missing-tile", "emit-kernels", dropLastTile},
    {"math-constant", "emit-kernels", mistypeCoefficient},
    {"out-of-bounds-store", "emit-kernels", unmaskTails},
    {"wild-store", "emit-kernels", storeWildly},
    {"short-scratch", "emit-kernels", shortenScratch},
    {"overwritten-buffer", "emit-kernels", overlapBuffers<false>},
    {"overlapping-operands", "emit-kernels", overlapBuffers<true>},
    {"lost-variable", "join-loops", forgetVariable},
    {"graph-rewrite", "choose-layouts", swapOperands},
    {"one-softmax", "choose-layouts", changeBase},
    {"fusion", "form-dispatches", swapOperands},
    {"written-while-sent", "emit-kernels", disturbExchange<true>},
    {"written-while-received", "emit-kernels", disturbExchange<false>},
    {"wrong-rank", "bind-rank", forgetRank},
    {"wrong-groups", "plan-memory", reverseGroups},
    {"packed-weight", "evaluate-constants", mispackWeights},
});

VerifyOptions parseOptions(ArrayRef<char *> words) {
  VerifyOptions options;
  for (StringRef word : words) {
    if (word.consume_front("--input="))
      options.inputs.push_back(word.str());
    else if (word.consume_front("--target="))
      options.targets.push_back(word.str());
    else if (word.consume_front("--compile-from="))
      options.compileFrom = word;
    else if (word.consume_front("--reproducer="))
      options.reproducerFolder = word;
    else
      options.models.push_back(word.str());
  }
  return options;
}

} // namespace

int main(int argc, char **argv) {
  const auto *fault = std::ranges::find(kFaults, argc < 4 ? "" : argv[1], &PlantedFault::name);
  if (fault == kFaults.end()) {
    llvm::errs() << "usage: verify-with-fault FAULT verify MODEL [--flag=value]...\n";
    return 2;
  }
  runVerify(parseOptions(ArrayRef(argv, argc).drop_front(3)),
            [&](std::string_view step, Operation *program) {
              if (step == fault->step)
                fault->plant(cast<ModuleOp>(program));
            });
}
