#include "compiler/backend/vmvx/kernel_encoder.h"

#include "compiler/backend/image.h"
#include "compiler/backend/vmvx/arithmetic.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/kernel_ops.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/UB/IR/UBOps.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::vmvx {
namespace {

using enum Opcode;

/// A load or a store of any kind. Only `memref` and `index` are always there.
struct MemoryAccess {
  Value memref;
  Value index;
  Value mask = nullptr;
  /// For each lane, from `index` on.
  Value offsets = nullptr;
};

class KernelEncoder {
public:
  explicit KernelEncoder(func::FuncOp kernel)
      : kernel_(kernel), assembler_(kernel.getNumArguments() - kTrailingArguments) {}

  FailureOr<std::string> run() {
    for (BlockArgument argument : kernel_.getArguments()) {
      std::optional<LaneType> type = laneTypeOf(argument.getType());
      if (!type || partCountOf(argument.getType()) > 1)
        return badInput(argument.getLoc()) << "target vmvx cannot pass a " << argument.getType();
      registers_[argument] = {assembler_.argument(argument.getArgNumber(), *type)};
    }

    encodeBody(kernel_.front());
    if (hasFailed_)
      return failure();
    if (std::optional<std::string> bytes = assembler_.finish())
      return std::move(*bytes);
    return kernel_.emitOpError("needs a larger frame than the stack limit allows");
  }

private:
  void refuse(Operation *op) {
    if (!hasFailed_)
      badInput(op->getLoc()) << "target vmvx has no instruction for '" << op->getName()
                             << "' from (" << op->getOperandTypes() << ") to ("
                             << op->getResultTypes() << ")";
    hasFailed_ = true;
  }

  /// Constants are encoded where they are used.
  Parts at(Value value) {
    if (value.getDefiningOp<ub::PoisonOp>())
      return encodeConstant(assembler_, Builder(value.getContext()).getZeroAttr(value.getType()));
    if (auto constant = value.getDefiningOp<arith::ConstantOp>())
      return encodeConstant(assembler_, constant.getValue());
    return registers_.lookup(value);
  }

  Register only(Value value) { return at(value).front(); }

  Parts define(Value value) {
    Parts parts;
    while (parts.size() < partCountOf(value.getType()))
      parts.push_back(
          assembler_.newRegister(*laneTypeOf(value.getType()), lanesOf(value.getType())));
    return registers_[value] = parts;
  }

  void define(ValueRange values) {
    for (Value value : values)
      define(value);
  }

  /// Each part of `result` is `function` of that part of `source`.
  void derive(Value result, Value source, function_ref<Register(Register)> function) {
    Parts parts = llvm::map_to_vector<2>(at(source), function);
    registers_[result] = parts;
  }

  void shareRegisters(ValueRange values, ValueRange owners) {
    for (auto [value, owner] : llvm::zip_equal(values, owners))
      derive(value, owner, [](Register part) { return part; });
  }

  /// All but the terminator.
  void encodeBody(Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (!llvm::all_of(op.getResultTypes(),
                        [](Type type) { return laneTypeOf(type).has_value(); }))
        refuse(&op);
      if (hasFailed_)
        return;
      llvm::TypeSwitch<Operation *>(&op)
          .Case<arith::ConstantOp, ub::PoisonOp>([](Operation *) {})
          .Case<scf::IfOp, scf::ForOp, scf::WhileOp, vector::BitCastOp, vector::BroadcastOp,
                vector::ExtractOp, vector::ExtractStridedSliceOp, vector::FromElementsOp,
                vector::ShuffleOp, memref::ViewOp, tg::TileMatmulOp>(
              [&](auto known) { encode(known); })
          .Case<memref::LoadOp, vector::LoadOp, vector::MaskedLoadOp, vector::GatherOp>(
              [&](auto known) { encodeLoad(known); })
          .Case<memref::StoreOp, vector::StoreOp, vector::MaskedStoreOp, vector::ScatterOp>(
              [&](auto known) { access(accessOf(known), at(known.getValueToStore()), true); })
          .Default([&](Operation *other) { encodeElementwise(other); });
    }
  }

  void encodeElementwise(Operation *op) {
    Parts parts;
    if (isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()))
      parts = encodeArithmetic(
          assembler_, op, llvm::map_to_vector(op->getOperands(), [&](Value x) { return at(x); }));
    if (parts.empty())
      return refuse(op);

    size_t count = parts.size() / op->getNumResults();
    for (OpResult result : op->getResults())
      registers_[result] = Parts(ArrayRef(parts).slice(result.getResultNumber() * count, count));
  }

  void encode(vector::BitCastOp op) {
    for (Type type : {op.getSource().getType(), op.getType()})
      if (bitsOf(type) != 8 * sizeBytesOf(*laneTypeOf(type)))
        return refuse(op);
    derive(op, op.getSource(), [&](Register part) { return part.as(*laneTypeOf(op.getType())); });
  }

  void encode(vector::BroadcastOp op) {
    derive(op, op.getSource(),
           [&](Register part) { return assembler_.broadcast(part, lanesOf(op.getType())); });
  }

  void encode(vector::ExtractOp op) {
    if (op.hasDynamicPosition() || op.getStaticPosition().size() != 1)
      return refuse(op);
    derive(op, op.getSource(),
           [&](Register part) { return part.slice(op.getStaticPosition()[0]); });
  }

  void encode(vector::ExtractStridedSliceOp op) {
    int64_t first = cast<IntegerAttr>(op.getOffsets()[0]).getInt();
    derive(op, op.getSource(),
           [&](Register part) { return part.slice(first, lanesOf(op.getType())); });
  }

  void encode(vector::FromElementsOp op) {
    Parts result = define(op.getResult());
    for (auto [lane, element] : llvm::enumerate(op.getElements()))
      for (auto [part, source] : llvm::zip_equal(result, at(element)))
        assembler_.move(part.slice(lane), source);
  }

  /// The instruction has one source, as long as its result. Others are first put end to end.
  void encode(vector::ShuffleOp op) {
    uint32_t firstLanes = lanesOf(op.getV1().getType());
    SmallVector<uint64_t> picks = llvm::map_to_vector(
        op.getMask(), [](int64_t pick) -> uint64_t { return std::max<int64_t>(pick, 0); });
    bool isPermutation = picks.size() == firstLanes && *llvm::max_element(picks) < firstLanes;
    if (!isPermutation)
      picks.resize(std::max<size_t>(picks.size(), firstLanes + lanesOf(op.getV2().getType())));

    Parts parts;
    for (auto [first, second] : llvm::zip_equal(at(op.getV1()), at(op.getV2()))) {
      Register source = first;
      if (!isPermutation) {
        source = assembler_.newRegister(first.type, picks.size());
        assembler_.move(source.slice(0, first.lanes), first);
        assembler_.move(source.slice(first.lanes, second.lanes), second);
      }
      Register result = assembler_.newRegisterLike(source);
      assembler_.emit(Shuffle, result, {result, source, assembler_.constant(LaneType::I16, picks)});
      parts.push_back(result.slice(0, lanesOf(op.getType())));
    }
    registers_[op] = parts;
  }

  template <typename Op>
  static MemoryAccess accessOf(Op op) {
    if constexpr (llvm::is_one_of<Op, memref::LoadOp, memref::StoreOp>::value)
      return {op.getMemref(), op.getIndices().front()};
    else if constexpr (llvm::is_one_of<Op, vector::LoadOp, vector::StoreOp>::value)
      return {op.getBase(), op.getIndices().front()};
    else if constexpr (llvm::is_one_of<Op, vector::GatherOp, vector::ScatterOp>::value)
      return {op.getBase(), op.getOffsets().front(), op.getMask(), op.getIndices()};
    else
      return {op.getBase(), op.getIndices().front(), op.getMask()};
  }

  template <typename Op>
  void encodeLoad(Op op) {
    Parts parts = define(op.getResult());
    access(accessOf(op), parts, false);
    if constexpr (requires { op.getPassThru(); }) {
      if (matchPattern(op.getPassThru(), m_Zero()) ||
          matchPattern(op.getPassThru(), m_PosZeroFloat()))
        return;
      for (auto [part, other] : llvm::zip_equal(parts, at(op.getPassThru())))
        part = assembler_.apply(Select, {only(op.getMask()), part, other});
      registers_[op.getResult()] = parts;
    }
  }

  void access(const MemoryAccess &where, const Parts &parts, bool stores) {
    if (parts.size() > 1 || where.offsets)
      return accessEachLane(where, parts, stores);

    SmallVector<Register, 4> operands = {parts[0], only(where.memref), only(where.index)};
    if (!where.mask)
      return assembler_.emit(stores ? Store : Load, parts[0], operands);
    operands.push_back(only(where.mask));
    assembler_.emit(stores ? StoreMasked : LoadMasked, parts[0], operands);
  }

  /// The two parts of a wide element are neighbours in memory, so each is gathered by itself.
  void accessEachLane(const MemoryAccess &where, const Parts &parts, bool stores) {
    uint32_t lanes = parts[0].lanes;
    Register offsets =
        where.offsets
            ? assembler_.convert(only(where.offsets), LaneType::I64, /*isSigned=*/true)
            : assembler_.constant(LaneType::I64, llvm::to_vector(llvm::seq<uint64_t>(lanes)));
    if (!matchPattern(where.index, m_Zero()))
      offsets = assembler_.apply(Add, {offsets, assembler_.broadcast(only(where.index), lanes)});
    if (parts.size() > 1)
      offsets = assembler_.apply(Add, {offsets, offsets});

    Register flags = where.mask ? only(where.mask) : assembler_.splat({.lanes = lanes}, 1);
    Register address = only(where.memref);
    for (auto [number, part] : llvm::enumerate(parts)) {
      if (number > 0)
        address = assembler_.apply(Add, {address, assembler_.int64(part.laneBytes())});
      assembler_.emit(stores ? Scatter : Gather, part, {part, address, offsets, flags});
    }
  }

  void encode(memref::ViewOp op) {
    derive(op, op.getSource(), [&](Register address) {
      return assembler_.apply(Add, {address, only(op.getByteShift())});
    });
  }

  void encode(tg::TileMatmulOp op) {
    std::optional<LaneType> type = laneTypeOf(getElementTypeOrSelf(op.getSums()));
    if (!type || bitsOf(op.getSums().getType()) != 8 * sizeBytesOf(*type))
      return refuse(op);
    auto address = [&](Value memref, Value offset) {
      Register bytes =
          assembler_.apply(Multiply, {only(offset), assembler_.int64(sizeBytesOf(*type))});
      return assembler_.apply(Add, {only(memref), bytes});
    };
    assembler_.emit(MultiplyMatrices, {.type = *type},
                    {address(op.getSums(), op.getSumsOffset()), only(op.getSumsRowStride()),
                     address(op.getLeft(), op.getLeftOffset()), only(op.getLeftRowStride()),
                     only(op.getLeftStepStride()), address(op.getRight(), op.getRightOffset()),
                     only(op.getRightStepStride()), only(op.getRows()), only(op.getColumns()),
                     only(op.getSteps())});
  }

  /// Reads all of `sources` before it sets any of `destinations`.
  void moveAll(ValueRange destinations, ValueRange sources) {
    SmallVector<Register> to;
    SmallVector<Register> from;
    for (auto [destination, source] : llvm::zip_equal(destinations, sources)) {
      llvm::append_range(to, at(destination));
      llvm::append_range(from, at(source));
    }

    for (auto [destination, source] : llvm::zip_equal(to, from)) {
      auto holdsSource = [&](Register other) { return other.number == source.number; };
      if (source != destination && llvm::any_of(to, holdsSource))
        source = assembler_.apply(Move, source);
    }
    for (auto [destination, source] : llvm::zip_equal(to, from))
      assembler_.move(destination, source);
  }

  void encodeBlock(Block &block, ValueRange destinations) {
    encodeBody(block);
    if (!hasFailed_)
      moveAll(destinations, block.getTerminator()->getOperands());
  }

  /// Goes on with the next instruction if `flag` is set, and otherwise at the label returned.
  Label branchUnless(Register flag) {
    Label next = assembler_.newLabel();
    Label otherwise = assembler_.newLabel();
    assembler_.branch(flag, next, otherwise);
    assembler_.place(next);
    return otherwise;
  }

  void encode(scf::IfOp op) {
    define(op.getResults());
    Label otherwise = branchUnless(only(op.getCondition()));
    encodeBlock(*op.thenBlock(), op.getResults());
    if (!op.elseBlock())
      return assembler_.place(otherwise);

    Label end = assembler_.newLabel();
    assembler_.jump(end);
    assembler_.place(otherwise);
    encodeBlock(*op.elseBlock(), op.getResults());
    assembler_.place(end);
  }

  void encode(scf::ForOp op) {
    Register counter = define(op.getInductionVar()).front();
    if (bitsOf(op.getInductionVar().getType()) != 8 * counter.laneBytes())
      return refuse(op);
    assembler_.move(counter, only(op.getLowerBound()));
    define(op.getResults());
    shareRegisters(op.getRegionIterArgs(), op.getResults());
    moveAll(op.getResults(), op.getInitArgs());

    auto isUnfinished = [&] {
      return assembler_.apply(op.getUnsignedCmp() ? LessUnsigned : LessSigned,
                              {counter, only(op.getUpperBound())});
    };
    Label end = branchUnless(isUnfinished());
    Label start = assembler_.newLabel();
    assembler_.place(start);
    encodeBlock(*op.getBody(), op.getResults());
    assembler_.emit(Add, counter, {counter, counter, only(op.getStep())});
    assembler_.branch(isUnfinished(), start, end);
    assembler_.place(end);
  }

  void encode(scf::WhileOp op) {
    define(op.getBeforeArguments());
    define(op.getResults());
    shareRegisters(op.getAfterArguments(), op.getResults());
    moveAll(op.getBeforeArguments(), op.getInits());

    Label start = assembler_.newLabel();
    assembler_.place(start);
    encodeBody(*op.getBeforeBody());
    if (hasFailed_)
      return;
    moveAll(op.getResults(), op.getConditionOp().getArgs());
    Label end = branchUnless(only(op.getConditionOp().getCondition()));
    encodeBlock(*op.getAfterBody(), op.getBeforeArguments());
    assembler_.jump(start);
    assembler_.place(end);
  }

  func::FuncOp kernel_;
  Assembler assembler_;
  DenseMap<Value, Parts> registers_;
  bool hasFailed_ = false;
};

} // namespace

FailureOr<std::string> encodeKernel(func::FuncOp kernel) {
  return KernelEncoder(kernel).run();
}

} // namespace tegula::vmvx
