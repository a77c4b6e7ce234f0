#include "compiler/backend/spirv/kernel_encoder.h"

#include "compiler/backend/image.h"
#include "compiler/backend/spirv/arithmetic.h"
#include "compiler/backend/spirv/memory.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "format/gpu_abi.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula::spirv {
namespace {

using spv::Op;
using spv::StorageClass;
using Ids = SmallVector<Id>;

/// Mesa's lavapipe ends all of a shader's loops once they have made 65,535 rounds together, and
/// says nothing. A kernel that may come near that checks for it.
constexpr int64_t kSafeRounds = 30000;

/// The most rounds that the loops in `op` make together, or more than `kSafeRounds` if unknown.
int64_t mostRoundsIn(Operation *op) {
  int64_t inner = 0;
  for (Region &region : op->getRegions())
    for (Operation &nested : region.getOps())
      inner = std::min(inner + mostRoundsIn(&nested), kSafeRounds + 1);
  if (!isa<scf::ForOp, scf::WhileOp>(op))
    return inner;

  auto loop = dyn_cast<scf::ForOp>(op);
  std::optional<APInt> rounds = loop ? loop.getStaticTripCount() : std::nullopt;
  auto count = static_cast<int64_t>(rounds ? rounds->getLimitedValue(kSafeRounds) : kSafeRounds);
  return (count + 1) * (inner + 1);
}

class KernelEncoder {
public:
  KernelEncoder(func::FuncOp kernel, Writer &writer)
      : kernel_(kernel), writer_(writer), int64_(writer.integerType(64)) {}

  FailureOr<EncodedKernel> run() {
    readArguments();
    encodeBlock(kernel_.front());
    if (unencoded_)
      return badInput(unencoded_->getLoc())
             << "target vulkan has no instruction for '" << unencoded_->getName() << "' on "
             << unencoded_->getOperandTypes();
    if (mostRoundsIn(kernel_) > kSafeRounds)
      reportEndedLoops();
    return EncodedKernel{writer_.finish(kernel_.getName(), workgroupSize(kernel_).value_or(1)),
                         sharedBytes_};
  }

private:
  Id readBuiltIn(spv::BuiltIn builtIn, Id type) {
    Id variable = writer_.variable(StorageClass::Input, type);
    writer_.decorate(variable, spv::Decoration::BuiltIn, wordOf(builtIn));
    return writer_.compute(Op::OpLoad, type, variable);
  }

  /// The members of `format::VulkanLaunch`.
  Ids readLaunch() {
    constexpr uint32_t kMembers = sizeof(format::VulkanLaunch) / sizeof(uint64_t);
    Id type = writer_.type(Op::OpTypeStruct, Ids(kMembers, int64_));
    writer_.decorate(type, spv::Decoration::Block);
    Id variable = writer_.variable(StorageClass::PushConstant, type);

    Ids members;
    for (uint32_t member = 0; member < kMembers; ++member) {
      writer_.decorateMember(type, member, spv::Decoration::Offset, member * 8);
      Id pointer = writer_.compute(Op::OpAccessChain,
                                   writer_.pointerType(StorageClass::PushConstant, int64_),
                                   {variable, writer_.integer(32, member)});
      members.push_back(writer_.compute(Op::OpLoad, int64_, pointer));
    }
    return members;
  }

  void readArguments() {
    Ids launch = readLaunch();
    Builder types(kernel_);
    arguments_ = {launch[0], types.getI64Type()};
    status_ = {launch[3], types.getI32Type()};

    ArrayRef<BlockArgument> trailing = kernel_.getArguments().take_back(kTrailingArguments);
    for (BlockArgument argument : kernel_.getArguments().drop_back(trailing.size())) {
      if (argument.use_empty())
        continue;
      Id bits = load(writer_, arguments_, writer_.integer(64, argument.getArgNumber()));
      if (auto buffer = dyn_cast<MemRefType>(argument.getType()))
        buffers_[argument] = {bits, buffer.getElementType()};
      else
        values_[argument] = scalarFromArgument(writer_, bits, argument.getType());
    }

    Id narrow = writer_.integerType(32);
    Id groups = readBuiltIn(spv::BuiltIn::WorkgroupId, writer_.type(Op::OpTypeVector, {narrow, 3}));
    Id group = writer_.compute(Op::OpCompositeExtract, narrow, {groups, 0});
    Id tile = add(launch[1], writer_.compute(Op::OpUConvert, int64_, group));
    values_[trailing[0]] = tile;
    values_[trailing[1]] = add(tile, writer_.integer(64, 1));
    buffers_[trailing[2]] = {launch[2], types.getI8Type(), false, /*isVolatile=*/true};
    thread_ = writer_.compute(Op::OpUConvert, int64_,
                              readBuiltIn(spv::BuiltIn::LocalInvocationIndex, narrow));
  }

  Id add(Id left, Id right) { return writer_.compute(Op::OpIAdd, int64_, {left, right}); }
  Id isLess(Id left, Id right) {
    return writer_.compute(Op::OpSLessThan, writer_.boolType(), {left, right});
  }

  Ids idsOf(ValueRange values) const {
    return llvm::map_to_vector(values, [&](Value value) { return values_.lookup(value); });
  }

  void define(ValueRange values, ArrayRef<Id> ids) {
    for (auto [value, id] : llvm::zip_equal(values, ids))
      values_[value] = id;
  }

  /// Gives what its terminator takes.
  Ids encodeBlock(Block &block) {
    for (Operation &op : block.without_terminator())
      encode(&op);
    return idsOf(block.getTerminator()->getOperands());
  }

  void encode(Operation *anyOp) {
    llvm::TypeSwitch<Operation *>(anyOp)
        .Case<scf::IfOp, scf::ForOp, scf::WhileOp, memref::LoadOp, memref::StoreOp, memref::ViewOp,
              tg::ThreadOp, tg::SharedMemoryOp, tg::BarrierOp, tg::ShuffleOp>(
            [&](auto op) { encodeOp(op); })
        .Case<tg::LoadWordsOp>([&](auto op) { encodeOp(op); })
        .Default([&](Operation *op) {
          SmallVector<Id, 2> results = encodeArithmetic(writer_, op, idsOf(op->getOperands()));
          if (!results.empty())
            define(op->getResults(), results);
          else if (!unencoded_)
            unencoded_ = op;
        });
  }

  void encodeOp(memref::LoadOp op) {
    values_[op] = load(writer_, buffers_[op.getMemref()], values_.lookup(op.getIndices().front()));
  }

  void encodeOp(tg::LoadWordsOp op) {
    Buffer buffer = buffers_[op.getBuffer()];
    if (buffer.isShared && !unencoded_)
      unencoded_ = op;
    define(op.getWords(),
           loadWords(writer_, buffer, values_.lookup(op.getOffset()), op.getNumResults()));
  }

  void encodeOp(memref::StoreOp op) {
    store(writer_, buffers_[op.getMemref()], values_.lookup(op.getIndices().front()),
          values_.lookup(op.getValue()));
  }

  void encodeOp(memref::ViewOp op) {
    Buffer view = buffers_[op.getSource()];
    if (view.isShared && !unencoded_)
      unencoded_ = op;
    view.start = add(view.start, values_.lookup(op.getByteShift()));
    view.element = op.getType().getElementType();
    buffers_[op] = view;
  }

  void encodeOp(tg::ThreadOp op) { values_[op] = thread_; }

  void encodeOp(tg::SharedMemoryOp op) {
    Type element = op.getType().getElementType();
    buffers_[op] = declareShared(writer_, element, op.getCount());
    sharedBytes_ += op.getCount() * sharedBytesOf(element);
  }

  void encodeOp(tg::BarrierOp) {
    using enum spv::MemorySemanticsMask;
    uint32_t semantics = wordOf(AcquireRelease) | wordOf(WorkgroupMemory);
    if (!kernel_.getArguments().back().use_empty())
      semantics |= wordOf(UniformMemory);
    Id scope = writer_.integer(32, wordOf(spv::Scope::Workgroup));
    writer_.emit(Op::OpControlBarrier, {scope, scope, writer_.integer(32, semantics)});
  }

  void encodeOp(tg::ShuffleOp op) {
    writer_.require(spv::Capability::GroupNonUniformShuffle);
    Id result =
        writer_.compute(Op::OpGroupNonUniformShuffleXor, writer_.integerType(32),
                        {writer_.integer(32, wordOf(spv::Scope::Subgroup)),
                         values_.lookup(op.getValue()), writer_.integer(32, op.getDistance())});
    values_[op] = result;
  }

  /// Values that control flow passes on go through variables, which a driver turns into phis.
  class Variables {
  public:
    Variables(Writer &writer, TypeRange types) : writer_(writer) {
      for (Type type : types) {
        types_.push_back(registerTypeOf(writer, type));
        pointers_.push_back(writer.variable(StorageClass::Function, types_.back()));
      }
    }

    void set(ArrayRef<Id> values) const {
      for (auto [pointer, value] : llvm::zip_equal(pointers_, values))
        writer_.emit(Op::OpStore, {pointer, value});
    }

    Ids get() const {
      Ids values;
      for (auto [type, pointer] : llvm::zip_equal(types_, pointers_))
        values.push_back(writer_.compute(Op::OpLoad, type, pointer));
      return values;
    }

  private:
    Writer &writer_;
    Ids types_;
    Ids pointers_;
  };

  void continueAt(Id label) {
    writer_.emit(Op::OpBranch, label);
    writer_.emit(Op::OpLabel, label);
  }

  void branch(Id condition, function_ref<void()> thenBody, function_ref<void()> elseBody) {
    Id thenLabel = writer_.newId();
    Id elseLabel = writer_.newId();
    Id end = writer_.newId();
    writer_.emit(Op::OpSelectionMerge, {end, wordOf(spv::SelectionControlMask::MaskNone)});
    writer_.emit(Op::OpBranchConditional, {condition, thenLabel, elseLabel});
    writer_.emit(Op::OpLabel, thenLabel);
    thenBody();
    writer_.emit(Op::OpBranch, end);
    writer_.emit(Op::OpLabel, elseLabel);
    elseBody();
    continueAt(end);
  }

  /// What `test` computes last is also there after the loop.
  void repeat(function_ref<Id()> test, function_ref<void()> body) {
    Id header = writer_.newId();
    Id next = writer_.newId();
    Id end = writer_.newId();
    continueAt(header);
    writer_.emit(Op::OpLoopMerge, {end, next, wordOf(spv::LoopControlMask::MaskNone)});
    continueAt(writer_.newId());

    Id condition = test();
    Id bodyLabel = writer_.newId();
    writer_.emit(Op::OpBranchConditional, {condition, bodyLabel, end});
    writer_.emit(Op::OpLabel, bodyLabel);
    body();
    continueAt(next);
    writer_.emit(Op::OpBranch, header);
    writer_.emit(Op::OpLabel, end);
  }

  void encodeOp(scf::IfOp op) {
    Variables results(writer_, op.getResultTypes());
    auto encodeSide = [&](Region &side) {
      if (!side.empty())
        results.set(encodeBlock(side.front()));
    };
    branch(
        values_.lookup(op.getCondition()), [&] { encodeSide(op.getThenRegion()); },
        [&] { encodeSide(op.getElseRegion()); });
    define(op.getResults(), results.get());
  }

  void encodeOp(scf::ForOp op) {
    Type counterType = op.getInductionVar().getType();
    Variables counter(writer_, counterType);
    Variables carried(writer_, op.getResultTypes());
    counter.set(values_.lookup(op.getLowerBound()));
    carried.set(idsOf(op.getInitArgs()));

    Id current = 0;
    auto test = [&] {
      current = values_[op.getInductionVar()] = counter.get().front();
      define(op.getRegionIterArgs(), carried.get());
      return isLess(current, values_.lookup(op.getUpperBound()));
    };
    repeat(test, [&] {
      carried.set(encodeBlock(*op.getBody()));
      counter.set(writer_.compute(Op::OpIAdd, registerTypeOf(writer_, counterType),
                                  {current, values_.lookup(op.getStep())}));
    });
    define(op.getResults(), carried.get());
  }

  void encodeOp(scf::WhileOp op) {
    Variables carried(writer_, op.getInits().getTypes());
    Variables passed(writer_, op.getResultTypes());
    carried.set(idsOf(op.getInits()));

    auto test = [&] {
      define(op.getBeforeArguments(), carried.get());
      Ids condition = encodeBlock(*op.getBeforeBody());
      passed.set(ArrayRef(condition).drop_front());
      return condition.front();
    };
    repeat(test, [&] {
      define(op.getAfterArguments(), passed.get());
      carried.set(encodeBlock(*op.getAfterBody()));
    });
    define(op.getResults(), passed.get());
  }

  /// Tries one more loop of two rounds. An address is even, but a driver cannot know that.
  void reportEndedLoops() {
    Id one = writer_.integer(64, 1);
    Id limit = add(writer_.integer(64, 2),
                   writer_.compute(Op::OpBitwiseAnd, int64_, {arguments_.start, one}));
    Variables rounds(writer_, Builder(kernel_).getI64Type());
    rounds.set(writer_.integer(64, 0));
    repeat([&] { return isLess(rounds.get().front(), limit); },
           [&] { rounds.set(add(rounds.get().front(), one)); });

    auto report = [&] {
      store(writer_, status_, writer_.integer(64, 0), writer_.integer(32, format::kLoopsWereEnded));
    };
    branch(isLess(rounds.get().front(), limit), report, [] {});
  }

  func::FuncOp kernel_;
  Writer &writer_;
  Id int64_;
  Id thread_ = 0;
  Buffer arguments_;
  Buffer status_;
  DenseMap<Value, Id> values_;
  DenseMap<Value, Buffer> buffers_;
  uint32_t sharedBytes_ = 0;
  /// The first op that has no encoding.
  Operation *unencoded_ = nullptr;
};

} // namespace

FailureOr<EncodedKernel> encodeKernel(func::FuncOp kernel, Writer &writer) {
  return KernelEncoder(kernel, writer).run();
}

} // namespace tegula::spirv
