#include "compiler/backend/host_program.h"

#include "compiler/backend/host_arithmetic.h"
#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "format/assembler.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula {
namespace {

using format::Opcode;

bool isBuffer(Value value) {
  return isa<tg::BufferType>(value.getType());
}

class HostEncoder {
public:
  HostEncoder(const SymbolNumbers &symbols, BlobTable &blobs) : symbols_(symbols), blobs_(blobs) {}

  std::unique_ptr<format::ProgramT> encodeFunction(func::FuncOp function) {
    for (BlockArgument argument : function.getArguments())
      if (!argument.use_empty())
        assembler_.emit(Opcode::Argument, {define(argument), argument.getArgNumber()});

    encodeBody(function.front());
    assembler_.emit(Opcode::Return, {});
    return hasFailed_ ? nullptr : assembler_.finish();
  }

private:
  uint32_t newRegisterLike(Value value) {
    return isBuffer(value) ? assembler_.newBuffer() : assembler_.newScalar();
  }

  uint32_t define(Value value) { return registers_[value] = newRegisterLike(value); }

  void define(ValueRange values) {
    for (Value value : values)
      define(value);
  }

  void shareRegisters(ValueRange values, ValueRange owners) {
    for (auto [value, owner] : llvm::zip(values, owners)) {
      uint32_t shared = at(owner);
      registers_[value] = shared;
    }
  }

  uint32_t at(Value value) const { return registers_.lookup(value); }

  SmallVector<uint32_t> allAt(ValueRange values) const {
    return llvm::map_to_vector(values, [&](Value value) { return at(value); });
  }

  uint32_t constant(uint64_t value) { return assembler_.constant(static_cast<int64_t>(value)); }

  /// All but the terminator.
  void encodeBody(Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (hasFailed_)
        return;
      llvm::TypeSwitch<Operation *>(&op)
          .Case<tg::ConstantOp, tg::StateOp, tg::ResultOp, tg::TransientOp, tg::AllocateOp,
                tg::ReleaseOp, tg::ArgumentSizeOp, tg::SizeProductOp, tg::LoadOp, tg::CopyOp,
                tg::FillOp, tg::CheckOp, tg::LaunchOp, tg::HostLaunchOp, tg::StartExchangeOp,
                tg::FinishExchangeOp, scf::IfOp, scf::ForOp, scf::WhileOp>(
              [&](auto known) { encode(known); })
          .Default([&](Operation *other) { encodeScalar(other); });
    }
  }

  void encodeScalar(Operation *op) {
    if (!isa_and_present<arith::ArithDialect>(op->getDialect())) {
      op->emitOpError("has no host instruction");
      hasFailed_ = true;
      return;
    }
    auto results = encodeArithmetic(assembler_, op, allAt(op->getOperands()));
    hasFailed_ = failed(results);
    if (succeeded(results))
      for (auto [result, place] : llvm::zip(op->getResults(), *results))
        registers_[result] = place;
  }

  void encode(tg::ConstantOp op) {
    assembler_.emit(Opcode::Constant, {define(op.getBuffer()), blobs_.add(op.getValue())});
  }

  void encode(tg::StateOp op) {
    StringAttr name = op.getGlobalAttr().getAttr();
    assembler_.emit(symbols_.weights.contains(name) ? Opcode::Weight : Opcode::State,
                    {define(op.getBuffer()), symbols_.lookup(name)});
  }

  void encode(tg::ResultOp op) {
    assembler_.emit(Opcode::Result, {define(op.getBuffer()), static_cast<uint32_t>(op.getIndex())},
                    allAt(op.getSizes()));
  }

  void encode(tg::TransientOp op) {
    assembler_.emit(Opcode::Arena, {define(op.getBuffer()), constant(op.getOffset()),
                                    constant(op.getSizeBytes())});
  }

  void encode(tg::AllocateOp op) {
    assembler_.emit(Opcode::Allocate, {define(op.getBuffer()), at(op.getSizeBytes())});
  }

  void encode(tg::ReleaseOp op) { assembler_.emit(Opcode::Release, {at(op.getBuffer())}); }

  void encode(tg::ArgumentSizeOp op) {
    uint32_t argument = cast<BlockArgument>(op.getArgument()).getArgNumber();
    assembler_.emit(Opcode::Dimension,
                    {define(op.getSize()), argument, static_cast<uint32_t>(op.getDimension())});
  }

  void encode(tg::SizeProductOp op) {
    uint32_t product = constant(op.getFactor());
    for (Value size : op.getSizes()) {
      uint32_t next = assembler_.newScalar();
      assembler_.emit(Opcode::MultiplySizes, {next, product, at(size)});
      product = next;
    }
    registers_[op.getProduct()] = product;
  }

  void encode(tg::LoadOp op) {
    uint32_t value = define(op.getValue());
    auto width = static_cast<uint32_t>(elementSizeBytes(op.getType()));
    assembler_.emit(Opcode::Load, {value, at(op.getBuffer()), at(op.getOffsetBytes()), width});
    if (unsigned bits = registerBitsOf(op.getType()); bits < 8 * width)
      assembler_.emit(Opcode::ZeroExtend, {value, value, bits});
  }

  void encode(tg::CopyOp op) {
    assembler_.emit(Opcode::Copy,
                    {at(op.getDestination()), at(op.getSource()), at(op.getSizeBytes())});
  }

  void encode(tg::FillOp op) {
    APInt pattern = cast<IntegerAttr>(op.getPattern()).getValue();
    assembler_.emit(Opcode::Fill, {at(op.getDestination()), at(op.getSizeBytes()),
                                   constant(pattern.getZExtValue()), pattern.getBitWidth() / 8});
  }

  void encode(tg::CheckOp op) {
    assembler_.emit(Opcode::Check,
                    {at(op.getCondition()), assembler_.message(op.getMessage().str())},
                    allAt(op.getValues()));
  }

  void encode(tg::LaunchOp op) {
    auto arguments = llvm::map_to_vector(op.getArguments(), [&](Value argument) {
      return at(argument) | (isBuffer(argument) ? format::kBufferFlag : 0);
    });
    uint32_t tiles = op.getTiles() ? at(op.getTiles()) : constant(1);
    uint32_t scratchBytes = op.getScratchBytes() ? at(op.getScratchBytes()) : constant(0);
    assembler_.emit(Opcode::Launch,
                    {symbols_.lookup(op.getKernelAttr().getAttr()), tiles, scratchBytes},
                    arguments);
  }

  void encode(tg::HostLaunchOp op) {
    SmallVector<uint32_t> list;
    auto size = op.getSizes().begin();
    for (auto [buffer, type] : llvm::zip(op.getBuffers(), tensorTypesOf(op.getSignature()))) {
      list.push_back(at(buffer) | format::kBufferFlag);
      for (size_t count = type.getNumDynamicDims(); count > 0; --count)
        list.push_back(at(*size++));
    }
    assembler_.emit(Opcode::CallHost, {symbols_.hostCalls.lookup(op)}, list);
  }

  void encode(tg::StartExchangeOp op) {
    assembler_.emit(Opcode::StartExchange, {symbols_.exchanges.lookup(op), at(op.getSent()),
                                            at(op.getReceived()), at(op.getPieceBytes())});
  }

  void encode(tg::FinishExchangeOp op) {
    assembler_.emit(Opcode::FinishExchange, {symbols_.exchanges.lookup(op.getStart())});
  }

  /// A buffer changes hands: the register that it came from lets go of it.
  void move(uint32_t destination, uint32_t source, bool isBuffer) {
    assembler_.emit(isBuffer ? Opcode::MoveBuffer : Opcode::Move, {destination, source});
    if (isBuffer)
      assembler_.emit(Opcode::Release, {source});
  }

  /// Reads all of `sources` before it sets any of `destinations`.
  void moveAll(ValueRange destinations, ValueRange sources) {
    DenseSet<std::pair<uint32_t, unsigned>> overwritten;
    for (auto [destination, source] : llvm::zip(destinations, sources))
      if (at(destination) != at(source))
        overwritten.insert({at(destination), isBuffer(destination)});

    SmallVector<uint32_t> places = allAt(sources);
    for (auto [source, place] : llvm::zip(sources, places)) {
      if (overwritten.contains({place, isBuffer(source)})) {
        place = newRegisterLike(source);
        move(place, at(source), isBuffer(source));
      }
    }
    for (auto [destination, place] : llvm::zip(destinations, places))
      if (at(destination) != place)
        move(at(destination), place, isBuffer(destination));
  }

  void encodeBlock(Block &block, ValueRange destinations) {
    encodeBody(block);
    moveAll(destinations, block.getTerminator()->getOperands());
  }

  /// Goes on with the next instruction if `condition` holds, and otherwise at the label returned.
  uint32_t branchUnless(uint32_t condition) {
    uint32_t next = assembler_.newLabel();
    uint32_t otherwise = assembler_.newLabel();
    assembler_.emit(Opcode::Branch, {condition, next, otherwise});
    assembler_.place(next);
    return otherwise;
  }

  void encode(scf::IfOp op) {
    define(op.getResults());
    uint32_t otherwise = branchUnless(at(op.getCondition()));
    uint32_t end = assembler_.newLabel();
    encodeBlock(*op.thenBlock(), op.getResults());
    assembler_.emit(Opcode::Jump, {end});

    assembler_.place(otherwise);
    if (op.elseBlock())
      encodeBlock(*op.elseBlock(), op.getResults());
    assembler_.place(end);
  }

  uint32_t apply(Opcode opcode, uint32_t left, uint32_t right) {
    uint32_t result = assembler_.newScalar();
    assembler_.emit(opcode, {result, left, right});
    return result;
  }

  void encode(scf::ForOp op) {
    Value counter = op.getInductionVar();
    unsigned bits = registerBitsOf(counter.getType());
    bool isNarrowSigned = bits < 64 && !op.getUnsignedCmp();
    auto widen = [&](Value bound) {
      return isNarrowSigned ? apply(Opcode::SignExtend, at(bound), bits) : at(bound);
    };
    uint32_t upperBound = widen(op.getUpperBound());
    uint32_t wideCounter = apply(Opcode::Add, widen(op.getLowerBound()), constant(0));
    define(op.getResults());
    shareRegisters(op.getRegionIterArgs(), op.getResults());
    moveAll(op.getResults(), op.getInitArgs());

    uint32_t start = assembler_.newLabel();
    assembler_.place(start);
    Opcode less = op.getUnsignedCmp() ? Opcode::LessUnsigned : Opcode::LessSigned;
    uint32_t end = branchUnless(apply(less, wideCounter, upperBound));
    registers_[counter] =
        isNarrowSigned ? apply(Opcode::ZeroExtend, wideCounter, bits) : wideCounter;
    encodeBlock(*op.getBody(), op.getResults());

    // A step past the bound could wrap around.
    uint32_t remaining = apply(Opcode::Subtract, upperBound, wideCounter);
    uint32_t step = apply(Opcode::MinUnsigned, at(op.getStep()), remaining);
    assembler_.emit(Opcode::Add, {wideCounter, wideCounter, step});
    assembler_.emit(Opcode::Jump, {start});
    assembler_.place(end);
  }

  void encode(scf::WhileOp op) {
    define(op.getBeforeArguments());
    define(op.getResults());
    shareRegisters(op.getAfterArguments(), op.getResults());
    moveAll(op.getBeforeArguments(), op.getInits());

    uint32_t start = assembler_.newLabel();
    assembler_.place(start);
    encodeBody(*op.getBeforeBody());
    moveAll(op.getResults(), op.getConditionOp().getArgs());
    uint32_t end = branchUnless(at(op.getConditionOp().getCondition()));
    encodeBlock(*op.getAfterBody(), op.getBeforeArguments());
    assembler_.emit(Opcode::Jump, {start});
    assembler_.place(end);
  }

  const SymbolNumbers &symbols_;
  BlobTable &blobs_;
  format::Assembler assembler_;
  DenseMap<Value, uint32_t> registers_;
  bool hasFailed_ = false;
};

} // namespace

std::unique_ptr<format::ProgramT>
encodeHostProgram(func::FuncOp function, const SymbolNumbers &symbols, BlobTable &blobs) {
  return HostEncoder(symbols, blobs).encodeFunction(function);
}

} // namespace tegula
