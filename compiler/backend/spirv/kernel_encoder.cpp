#include "compiler/backend/spirv/kernel_encoder.h"

#include "compiler/backend/image.h"
#include "compiler/backend/spirv/arithmetic.h"
#include "compiler/backend/spirv/control_flow.h"
#include "compiler/backend/spirv/image.h"
#include "compiler/backend/spirv/matrices.h"
#include "compiler/backend/spirv/memory.h"
#include "compiler/backend/spirv/narrow_indices.h"
#include "compiler/backend/spirv/runs.h"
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

/// Mesa's lavapipe ends all of a shader's loops once they have made 65,535 rounds together, and
/// says nothing. A kernel that may come near that checks for it.
constexpr int64_t kSafeRounds = 30000;

/// The most rounds that the loops in `op` make together, or more than `kSafeRounds` if unknown.
int64_t mostRoundsIn(Operation *op) {
  if (isa<tg::MatrixSumsOp>(op))
    return kSafeRounds + 1;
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

bool isOnlyRead(Value buffer) {
  return llvm::all_of(buffer.getUsers(),
                      [](Operation *user) { return hasSingleEffect<MemoryEffects::Read>(user); });
}

bool holdsMatrices(Value buffer) {
  return llvm::any_of(buffer.getUsers(),
                      llvm::IsaPred<tg::MultiplyMatricesOp, tg::StoreMatricesOp>);
}

class KernelEncoder {
public:
  KernelEncoder(func::FuncOp kernel, std::optional<int64_t> tiles, Writer &writer)
      : kernel_(kernel), writer_(writer), int64_(writer.integerType(64)), runs_(findRuns(kernel)),
        near_(narrowIndices(kernel, tiles)) {}

  FailureOr<EncodedKernel> run() {
    if (usesCooperativeMatrices(kernel_) && workgroupSize(kernel_) == format::kMatrixThreads)
      matrices_.emplace(writer_);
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
    arguments_ = {.start = launch[0], .element = types.getI64Type(), .isReadOnly = true};
    status_ = {launch[3], types.getI32Type()};

    ArrayRef<BlockArgument> trailing = kernel_.getArguments().take_back(kTrailingArguments);
    for (BlockArgument argument : kernel_.getArguments().drop_back(trailing.size())) {
      if (argument.use_empty())
        continue;
      Id bits = load(writer_, arguments_, constantOffset(argument.getArgNumber())).front();
      if (auto buffer = dyn_cast<MemRefType>(argument.getType()))
        buffers_[argument] = {
            .start = bits, .element = buffer.getElementType(), .isReadOnly = isOnlyRead(argument)};
      else
        values_[argument] = scalarFromArgument(writer_, bits, argument.getType());
    }

    Id narrow = writer_.integerType(32);
    Id groups =
        writer_.readBuiltIn(spv::BuiltIn::WorkgroupId, writer_.type(Op::OpTypeVector, {narrow, 3}));
    Id group = writer_.compute(Op::OpCompositeExtract, narrow, {groups, 0});
    Id tile = add(launch[1], writer_.compute(Op::OpUConvert, int64_, group));
    values_[trailing[0]] = tile;
    values_[trailing[1]] = add(tile, writer_.integer(64, 1));
    buffers_[trailing[2]] = {launch[2], types.getI8Type(), false, /*isVolatile=*/true};
    thread_ = writer_.compute(Op::OpUConvert, int64_,
                              writer_.readBuiltIn(spv::BuiltIn::LocalInvocationIndex, narrow));
  }

  Offset constantOffset(uint32_t number) { return {writer_.integer(32, number), /*isNear=*/true}; }
  void refuse(Operation *op) { unencoded_ = unencoded_ ? unencoded_ : op; }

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
              tg::ThreadOp, tg::SharedMemoryOp, tg::BarrierOp, tg::ShuffleOp, tg::LoadWordsOp,
              tg::WidenHalfOp>([&](auto op) { encodeOp(op); })
        .Case([&](tg::MatrixSumsOp op) {
          if (!matrices_ || !matrices_->encode(op))
            refuse(op);
        })
        .Case<tg::MultiplyMatricesOp, tg::StoreMatricesOp>([&](auto op) {
          if (!matrices_ || !matrices_->encode(op, buffers_[op.getBuffer()]))
            refuse(op);
        })
        .Default([&](Operation *op) {
          SmallVector<Id, 2> results = encodeArithmetic(writer_, op, idsOf(op->getOperands()));
          if (!results.empty())
            define(op->getResults(), results);
          else
            refuse(op);
        });
  }

  Run runOf(Operation *access) const {
    return runs_.contains(access) ? runs_.at(access) : Run{access};
  }

  /// Where `run` starts, from the offset of one of its members.
  Offset offsetOf(const Run &run, Operation *member) {
    Access access = *accessOf(member);
    Offset offset{values_.lookup(access.offset),
                  near_.contains(member) || buffers_[access.buffer].isShared};
    if (offset.isNear) {
      Value source = narrowSourceOf(access.offset);
      offset.id = source ? values_.lookup(source)
                         : writer_.compute(Op::OpUConvert, writer_.integerType(32), offset.id);
    }

    uint32_t bits = offset.isNear ? 32 : 64;
    if (int64_t before = llvm::find(run, member) - run.begin(); before > 0)
      offset.id = writer_.compute(Op::OpISub, writer_.integerType(bits),
                                  {offset.id, writer_.integer(bits, before)});
    return offset;
  }

  void encodeOp(memref::LoadOp op) {
    if (values_.contains(op))
      return;
    Run run = runOf(op);
    Ids elements = load(writer_, buffers_[op.getMemref()], offsetOf(run, op), run.size());
    for (auto [member, element] : llvm::zip_equal(run, elements))
      values_[member->getResult(0)] = element;
  }

  void encodeOp(tg::LoadWordsOp op) {
    Buffer buffer = buffers_[op.getBuffer()];
    if (buffer.isShared)
      refuse(op);
    define(op.getWords(), loadWords(writer_, buffer, offsetOf({op}, op), op.getNumResults()));
  }

  void encodeOp(memref::StoreOp op) {
    Run run = runOf(op);
    Ids elements;
    for (Operation *member : run) {
      if (op->isBeforeInBlock(member))
        return;
      elements.push_back(values_.lookup(cast<memref::StoreOp>(member).getValue()));
    }
    store(writer_, buffers_[op.getMemref()], offsetOf(run, op), elements);
  }

  void encodeOp(memref::ViewOp op) {
    Buffer view = buffers_[op.getSource()];
    if (view.isShared)
      refuse(op);
    view.start = add(view.start, values_.lookup(op.getByteShift()));
    view.element = op.getType().getElementType();
    buffers_[op] = view;
  }

  void encodeOp(tg::ThreadOp op) { values_[op] = thread_; }

  void encodeOp(tg::SharedMemoryOp op) {
    Type element = op.getType().getElementType();
    bool isInChunks =
        holdsMatrices(op) && element.isInteger(32) && op.getCount() % kChunkWords == 0;
    buffers_[op] = declareShared(writer_, element, op.getCount(), isInChunks);
    sharedBytes_ += op.getCount() * sharedBytesOf(element);
  }

  void encodeOp(tg::BarrierOp) {
    using enum spv::MemorySemanticsMask;
    uint32_t semantics = wordOf(AcquireRelease) | wordOf(WorkgroupMemory);
    if (!kernel_.getArguments().back().use_empty())
      semantics |= wordOf(UniformMemory);
    // Each access could say this instead, but AMD's compiler then waits after each.
    if (writer_.needs(spv::Capability::VulkanMemoryModel))
      semantics |= wordOf(MakeAvailable) | wordOf(MakeVisible);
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

  /// The runtime sets the constant (runtime/device/vulkan/halves.h).
  void encodeOp(tg::WidenHalfOp op) {
    Id type = writer_.floatType(32);
    Id pair = writer_.extended(GLSLstd450UnpackHalf2x16, writer_.type(Op::OpTypeVector, {type, 2}),
                               values_.lookup(op.getWord()));
    Id result = writer_.compute(Op::OpSelect, type,
                                {writer_.constant(Op::OpSpecConstantFalse, writer_.boolType()),
                                 writer_.compute(Op::OpCompositeExtract, type, {pair, 0}),
                                 values_.lookup(op.getOtherwise())});
    values_[op] = result;
  }

  Variables variablesOf(TypeRange types) {
    return {writer_,
            llvm::map_to_vector(types, [&](Type type) { return registerTypeOf(writer_, type); })};
  }

  void encodeOp(scf::IfOp op) {
    Variables results = variablesOf(op.getResultTypes());
    auto encodeSide = [&](Region &side) {
      if (!side.empty())
        results.set(encodeBlock(side.front()));
    };
    branch(
        writer_, values_.lookup(op.getCondition()), [&] { encodeSide(op.getThenRegion()); },
        [&] { encodeSide(op.getElseRegion()); });
    define(op.getResults(), results.get());
  }

  void encodeOp(scf::ForOp op) {
    Type counterType = op.getInductionVar().getType();
    Variables counter = variablesOf(counterType);
    Variables carried = variablesOf(op.getResultTypes());
    counter.set(values_.lookup(op.getLowerBound()));
    carried.set(idsOf(op.getInitArgs()));

    Id current = 0;
    auto test = [&] {
      current = values_[op.getInductionVar()] = counter.get().front();
      define(op.getRegionIterArgs(), carried.get());
      return isLess(current, values_.lookup(op.getUpperBound()));
    };
    repeat(writer_, test, [&] {
      carried.set(encodeBlock(*op.getBody()));
      counter.set(writer_.compute(Op::OpIAdd, registerTypeOf(writer_, counterType),
                                  {current, values_.lookup(op.getStep())}));
    });
    define(op.getResults(), carried.get());
  }

  void encodeOp(scf::WhileOp op) {
    Variables carried = variablesOf(op.getInits().getTypes());
    Variables passed = variablesOf(op.getResultTypes());
    carried.set(idsOf(op.getInits()));

    auto test = [&] {
      define(op.getBeforeArguments(), carried.get());
      Ids condition = encodeBlock(*op.getBeforeBody());
      passed.set(ArrayRef(condition).drop_front());
      return condition.front();
    };
    repeat(writer_, test, [&] {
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
    Variables rounds(writer_, int64_);
    rounds.set(writer_.integer(64, 0));
    repeat(
        writer_, [&] { return isLess(rounds.get().front(), limit); },
        [&] { rounds.set(add(rounds.get().front(), one)); });

    auto report = [&] {
      store(writer_, status_, constantOffset(0), writer_.integer(32, format::kLoopsWereEnded));
    };
    branch(writer_, isLess(rounds.get().front(), limit), report, [] {});
  }

  func::FuncOp kernel_;
  Writer &writer_;
  Id int64_;
  DenseMap<Operation *, Run> runs_;
  NearAccesses near_;
  std::optional<Matrices> matrices_;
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

FailureOr<EncodedKernel> encodeKernel(func::FuncOp kernel, std::optional<int64_t> tiles,
                                      Writer &writer) {
  return KernelEncoder(kernel, tiles, writer).run();
}

} // namespace tegula::spirv
