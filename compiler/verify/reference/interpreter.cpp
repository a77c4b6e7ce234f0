#include "compiler/verify/reference/interpreter.h"

#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/verify/reference/host_calls.h"
#include "compiler/verify/reference/team.h"
#include "compiler/verify/reference/tensor_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;
using tegula::runtime::Result;
using tegula::runtime::Status;

namespace tegula::reference {
namespace {

bool isScalarOp(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect, complex::ComplexDialect>(
             op->getDialect()) &&
         !isa<ShapedType>(op->getResult(0).getType());
}

void computeScalar(Operation *op, Scope &scope) {
  if (std::optional<Number> constant = scalarConstantOf(op)) {
    scope.set(op->getResult(0), *constant);
    return;
  }
  for (OpResult result : op->getResults()) {
    ScalarOperands operands{};
    for (auto [place, operand] : llvm::zip(operands, op->getOperands()))
      place = &scope.number(operand);
    Number number;
    scalarFunctionOf(result, scope.model())({0}, operands, &number);
    scope.set(result, number);
  }
}

/// For each op of `block`, the block's tensors and buffers that no later op needs.
DenseMap<Operation *, SmallVector<Value, 2>> lastUsesIn(Block &block) {
  DenseMap<Operation *, SmallVector<Value, 2>> lastUses;
  DenseSet<Value> seen;
  for (Operation &op : llvm::reverse(block)) {
    op.walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        if (isa<ShapedType, tg::BufferType>(operand.getType()) &&
            operand.getParentBlock() == &block && seen.insert(operand).second)
          lastUses[&op].push_back(operand);
    });
  }
  return lastUses;
}

Element elementOf(Type type) {
  return Element(getElementTypeOrSelf(type));
}

Type callerTypeOfResult(func::FuncOp function, uint64_t result) {
  return function.getResultAttrOfType<TypeAttr>(result, kCallerTypeAttr).getValue();
}

SharedBuffer bufferHolding(const Tensor &tensor) {
  return std::make_shared<Buffer>(Buffer{std::ssize(tensor.bytes()), tensor, tensor.shape()});
}

SharedBuffer emptyBuffer(int64_t sizeBytes, Shape shape = {}) {
  return std::make_shared<Buffer>(Buffer{sizeBytes, std::nullopt, std::move(shape)});
}

Number extract(tensor::ExtractOp op, const Scope &scope) {
  const Tensor &source = scope.tensor(op.getTensor());
  uint64_t offset = 0;
  double error = 0;
  for (auto [index, size] : llvm::zip_equal(op.getIndices(), source.shape())) {
    offset = offset * size + scope.number(index).integer;
    error += scope.number(index).error;
  }
  Number number = source.load(static_cast<int64_t>(offset));
  if (error != 0)
    number.error = kUnknown;
  return number;
}

Number load(tg::LoadOp op, const Scope &scope) {
  Tensor flat = scope.buffer(op.getBuffer())
                    .read(RankedTensorType::get({ShapedType::kDynamic}, op.getType()));
  const Number &offsetBytes = scope.number(op.getOffsetBytes());
  Number number = flat.load(offsetBytes.integer / flat.element().sizeBytes());
  if (offsetBytes.error != 0)
    number.error = kUnknown;
  return number;
}

void fill(tg::FillOp op, const Scope &scope) {
  auto pattern = cast<IntegerAttr>(op.getPattern());
  int64_t count = scope.number(op.getSizeBytes()).integer / Element(pattern.getType()).sizeBytes();
  scope.buffer(op.getDestination()).content = Tensor::ofConstant(DenseElementsAttr::get(
      RankedTensorType::get({count}, pattern.getType()), pattern.getValue()));
}

void copy(tg::CopyOp op, const Scope &scope) {
  std::optional<Tensor> content = scope.buffer(op.getSource()).content;
  if (content) {
    int64_t count = scope.number(op.getSizeBytes()).integer / content->element().sizeBytes();
    content = content->viewAs(content->element(), {count});
  }
  scope.buffer(op.getDestination()).content = content;
}

Status failCheck(tg::CheckOp check, const Scope &scope) {
  std::string message = check.getMessage().str();
  for (auto [number, value] : llvm::enumerate(check.getValues())) {
    std::string field = runtime::concat("{", number, "}");
    for (size_t at = message.find(field); at != std::string::npos; at = message.find(field, at))
      message.replace(at, field.size(), std::to_string(scope.number(value).integer));
  }
  return runtime::badInput(message);
}

} // namespace

LogicalResult checkInterpretable(Operation *root) {
  WalkResult walk = root->walk([](Operation *op) -> WalkResult {
    SmallVector<Type> types(op->getResultTypes());
    llvm::append_range(types, op->getOperandTypes());
    for (Type type : types)
      if (!isa<tg::BufferType, NoneType>(type) && !Element::isSupported(getElementTypeOrSelf(type)))
        return badInput(op->getLoc()) << "verify cannot compute with " << type;
    if (isScalarOp(op) && !scalarConstantOf(op) &&
        !scalarFunctionOf(op->getResult(0), ErrorModel::Worst))
      return badInput(op->getLoc()) << "verify cannot compute " << op->getName();
    return success();
  });
  return failure(walk.wasInterrupted());
}

SmallVector<unsigned> writtenOperandsOf(func::FuncOp kernel) {
  SmallVector<unsigned> operands;
  unsigned next = kernel.getNumArguments();
  for (unsigned result : llvm::seq(kernel.getNumResults())) {
    std::optional<unsigned> updated = updatedArgument(kernel, result);
    operands.push_back(updated ? *updated : next++);
  }
  return operands;
}

Result<Tensors> Interpreter::call(func::FuncOp function, const Tensors &arguments) {
  Data data;
  for (auto [argument, type] : llvm::zip_equal(arguments, function.getArgumentTypes())) {
    if (isa<tg::BufferType>(type))
      data.emplace_back(bufferHolding(argument));
    else
      data.emplace_back(argument.viewAs(elementOf(type), argument.shape()));
  }
  return callKernel(function, std::move(data));
}

Result<Tensors> Interpreter::callKernel(func::FuncOp kernel, Data arguments) {
  Scope scope(model_);
  TEGULA_ASSIGN(Data returned, runBlock(kernel.front(), std::move(arguments), scope));

  Tensors results;
  for (auto [number, datum] : llvm::enumerate(returned)) {
    if (const auto *buffer = std::get_if<SharedBuffer>(&datum)) {
      auto type = cast<ShapedType>(callerTypeOfResult(kernel, number));
      results.push_back((*buffer)->read(type.clone((*buffer)->shape)));
    } else {
      results.push_back(std::get<Tensor>(datum));
    }
  }
  return results;
}

Result<Scope> Interpreter::runUntil(func::FuncOp function, Data arguments, Operation *end,
                                    bool keepsAll) {
  Scope scope(model_);
  scope.setAll(function.getArguments(), std::move(arguments));
  TEGULA_TRY(runOps(function.front(), end, scope, keepsAll));
  return scope;
}

Status Interpreter::runOps(Block &block, Operation *end, Scope &scope, bool keepsAll) {
  auto lastUses = lastUsesIn(block);
  for (Operation &op : llvm::make_range(block.begin(), end->getIterator())) {
    TEGULA_TRY(execute(&op, scope));
    if (observer_)
      observer_(&op, scope);
    if (!keepsAll)
      for (Value value : lastUses.lookup(&op))
        scope.forget(value);
  }
  return {};
}

Result<Data> Interpreter::runBlock(Block &block, Data arguments, Scope &scope) {
  scope.setAll(block.getArguments(), std::move(arguments));
  TEGULA_TRY(runOps(block, block.getTerminator(), scope, /*keepsAll=*/false));
  return scope.allAt(block.getTerminator()->getOperands());
}

Status Interpreter::execute(Operation *op, Scope &scope) {
  if (isScalarOp(op)) {
    computeScalar(op, scope);
    return {};
  }
  return llvm::TypeSwitch<Operation *, Status>(op)
      .Case<scf::IfOp, scf::ForOp, scf::WhileOp, tg::LaunchOp>(
          [&](auto known) { return execute(known, scope); })
      .Case([&](func::CallOp call) {
        return callSymbol(op, call.getCallee(), call.getOperands(), scope);
      })
      .Case([&](tg::DispatchOp dispatch) {
        return callSymbol(op, dispatch.getKernel(), dispatch.getArguments(), scope);
      })
      .Case([&](tg::HostCallOp call) {
        auto shapes = shapesOf(call.getResultTypes(), call.getSizes(), scope);
        return shapes.ok() ? callHost(call, *shapes, scope) : shapes.status();
      })
      .Case([&](tg::HostLaunchOp call) {
        auto types = llvm::to_vector_of<Type>(tensorTypesOf(call.getSignature()));
        auto shapes = shapesOf(types, call.getSizes(), scope);
        return shapes.ok() ? callHost(call, *shapes, scope) : shapes.status();
      })
      .Case<tg::RankOp, tg::ExchangeOp, tg::StartExchangeOp, tg::FinishExchangeOp>(
          [&](auto) -> Status {
            if (!member_)
              return runtime::internalError("the reference has no other processes here");
            TEGULA_TRY(member_->execute(op, scope));
            return listener_ ? listener_(op, scope) : Status();
          })
      .Case([&](tg::CheckOp check) {
        return scope.number(check.getCondition()).integer != 0 ? Status() : failCheck(check, scope);
      })
      .Case<linalg::GenericOp, tensor::ExtractSliceOp, tensor::InsertSliceOp, tg::ScatterOp,
            tg::SortOp, tg::ScanOp>([&](auto known) {
        Tensors results = evaluate(known, scope);
        if (filter_)
          std::ranges::transform(results, results.begin(), filter_);
        scope.setAll(op->getResults(), Data(results.begin(), results.end()));
        return Status();
      })
      .Default([&](Operation *) { return executeTensorOp(op, scope); });
}

/// The ops that make or look at a tensor, with no arithmetic.
Status Interpreter::executeTensorOp(Operation *op, Scope &scope) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    scope.set(constant, Tensor::ofConstant(cast<ElementsAttr>(constant.getValue())));
  } else if (auto empty = dyn_cast<tensor::EmptyOp>(op)) {
    TEGULA_ASSIGN(Shape shape, shapeOf(empty.getType(), empty.getDynamicSizes(), scope));
    scope.set(empty, Tensor::undefined(elementOf(empty.getType()), shape));
  } else if (auto reshape = dyn_cast<tg::ReshapeOp>(op)) {
    TEGULA_ASSIGN(Shape shape, shapeOf(reshape.getType(), reshape.getSizes(), scope));
    scope.set(reshape,
              scope.tensor(reshape.getSource()).viewAs(elementOf(reshape.getType()), shape));
  } else if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    int64_t size = scope.tensor(dim.getSource()).shape()[decide(scope.number(dim.getIndex()))];
    scope.set(dim, Number::ofInteger(size));
  } else if (auto element = dyn_cast<tensor::ExtractOp>(op)) {
    scope.set(element, extract(element, scope));
  } else if (isa<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(op)) {
    Value loaded = op->getResult(0);
    scope.set(loaded, global(op->getAttrOfType<SymbolRefAttr>("global"))
                          ->read(cast<ShapedType>(loaded.getType())));
  } else if (auto store = dyn_cast<ml_program::GlobalStoreOp>(op)) {
    global(store.getGlobal())->content = scope.tensor(store.getValue());
  } else {
    return executeBufferOp(op, scope);
  }
  return {};
}

Status Interpreter::executeBufferOp(Operation *op, Scope &scope) {
  if (auto constant = dyn_cast<tg::ConstantOp>(op)) {
    scope.set(constant, bufferHolding(Tensor::ofConstant(constant.getValue())));
  } else if (auto state = dyn_cast<tg::StateOp>(op)) {
    scope.set(state, global(state.getGlobalAttr()));
  } else if (auto result = dyn_cast<tg::ResultOp>(op)) {
    Type type = callerTypeOfResult(op->getParentOfType<func::FuncOp>(), result.getIndex());
    TEGULA_ASSIGN(Shape shape, shapeOf(type, result.getSizes(), scope));
    scope.set(result, emptyBuffer(elementCountOf(shape) * elementOf(type).sizeBytes(), shape));
  } else if (auto transient = dyn_cast<tg::TransientOp>(op)) {
    scope.set(transient, emptyBuffer(static_cast<int64_t>(transient.getSizeBytes())));
  } else if (auto allocation = dyn_cast<tg::AllocateOp>(op)) {
    scope.set(allocation, emptyBuffer(decide(scope.number(allocation.getSizeBytes()))));
  } else if (auto size = dyn_cast<tg::ArgumentSizeOp>(op)) {
    scope.set(size, Number::ofInteger(scope.buffer(size.getArgument()).shape[size.getDimension()]));
  } else if (auto product = dyn_cast<tg::SizeProductOp>(op)) {
    Type type = RankedTensorType::get(Shape(product.getSizes().size(), ShapedType::kDynamic),
                                      product.getType());
    TEGULA_ASSIGN(Shape factors, shapeOf(type, product.getSizes(), scope));
    factors.push_back(static_cast<int64_t>(product.getFactor()));
    scope.set(product, Number::ofInteger(elementCountOf(factors)));
  } else if (auto loaded = dyn_cast<tg::LoadOp>(op)) {
    scope.set(loaded, load(loaded, scope));
  } else if (auto copied = dyn_cast<tg::CopyOp>(op)) {
    copy(copied, scope);
  } else if (auto filled = dyn_cast<tg::FillOp>(op)) {
    fill(filled, scope);
  } else if (!isa<tg::ReleaseOp>(op)) {
    return runtime::internalError("the reference lacks the op ",
                                  op->getName().getStringRef().str());
  }
  return {};
}

Status Interpreter::callSymbol(Operation *op, StringRef name, ValueRange operands, Scope &scope) {
  TEGULA_ASSIGN(Tensors results,
                callKernel(symbols_.lookup<func::FuncOp>(name), scope.allAt(operands)));
  scope.setAll(op->getResults(), Data(results.begin(), results.end()));
  return {};
}

Status Interpreter::execute(scf::IfOp branch, Scope &scope) {
  bool holds = decide(scope.number(branch.getCondition())) != 0;
  if (Block *arm = holds ? branch.thenBlock() : branch.elseBlock()) {
    TEGULA_ASSIGN(Data results, runBlock(*arm, {}, scope));
    scope.setAll(branch.getResults(), std::move(results));
  }
  return {};
}

Status Interpreter::execute(scf::ForOp loop, Scope &scope) {
  Element type(loop.getInductionVar().getType());
  auto bound = [&](Value value, bool isUnsigned) -> __int128 {
    int64_t integer = decide(scope.number(value));
    return isUnsigned ? __int128{type.unsignedOf(integer)} : __int128{integer};
  };
  __int128 end = bound(loop.getUpperBound(), loop.getUnsignedCmp());
  __int128 step = bound(loop.getStep(), /*isUnsigned=*/true);

  Data carried = scope.allAt(loop.getInitArgs());
  for (__int128 counter = bound(loop.getLowerBound(), loop.getUnsignedCmp()); counter < end;
       counter += step) {
    carried.insert(carried.begin(), Number::ofInteger(type.wrap(static_cast<uint64_t>(counter))));
    TEGULA_ASSIGN(carried, runBlock(*loop.getBody(), std::move(carried), scope));
  }
  scope.setAll(loop.getResults(), std::move(carried));
  return {};
}

Status Interpreter::execute(scf::WhileOp loop, Scope &scope) {
  Data carried = scope.allAt(loop.getInits());
  while (true) {
    TEGULA_ASSIGN(carried, runBlock(*loop.getBeforeBody(), std::move(carried), scope));
    bool goesOn = decide(std::get<Number>(carried.front())) != 0;
    carried.erase(carried.begin());
    if (!goesOn)
      break;
    TEGULA_ASSIGN(carried, runBlock(*loop.getAfterBody(), std::move(carried), scope));
  }
  scope.setAll(loop.getResults(), std::move(carried));
  return {};
}

Data Interpreter::kernelArguments(func::FuncOp kernel, tg::LaunchOp launch, const Scope &scope) {
  Data arguments;
  for (auto [type, operand] : llvm::zip(kernel.getArgumentTypes(), launch.getArguments())) {
    if (auto tensor = dyn_cast<ShapedType>(type))
      arguments.emplace_back(scope.buffer(operand).read(tensor));
    else
      arguments.push_back(scope.at(operand));
  }
  return arguments;
}

Status Interpreter::execute(tg::LaunchOp launch, Scope &scope) {
  if (launcher_)
    return launcher_(launch, scope);

  auto kernel = symbols_.lookup<func::FuncOp>(launch.getKernel());
  TEGULA_ASSIGN(Tensors results, callKernel(kernel, kernelArguments(kernel, launch, scope)));
  for (auto [operand, result] : llvm::zip_equal(writtenOperandsOf(kernel), results))
    scope.buffer(launch.getArguments()[operand]).content = result;
  return {};
}

int64_t Interpreter::decide(const Number &number) {
  isAdrift_ |= number.error != 0;
  return number.integer;
}

Result<Shape> Interpreter::shapeOf(Type type, ValueRange sizes, const Scope &scope) {
  Shape shape(cast<ShapedType>(type).getShape());
  auto next = sizes.begin();
  for (int64_t &size : shape) {
    if (ShapedType::isDynamic(size))
      size = decide(scope.number(*next++));
    if (size < 0)
      return runtime::badInput("a tensor cannot have the negative size ", size);
  }
  if (elementCountOf(shape) > INT64_MAX / elementOf(type).sizeBytes())
    return runtime::badInput("a tensor is too large to exist");
  return shape;
}

Result<std::vector<Shape>> Interpreter::shapesOf(TypeRange types, ValueRange sizes,
                                                 const Scope &scope) {
  std::vector<Shape> shapes;
  for (Type type : types) {
    TEGULA_ASSIGN(shapes.emplace_back(), shapeOf(type, sizes, scope));
    sizes = sizes.drop_front(cast<ShapedType>(type).getNumDynamicDims());
  }
  return shapes;
}

const SharedBuffer &Interpreter::global(SymbolRefAttr name) {
  StringRef key = name.getLeafReference();
  SharedBuffer &buffer = globals_[key];
  if (buffer)
    return buffer;

  auto declared = symbols_.lookup<ml_program::GlobalOp>(key);
  auto type = cast<ShapedType>(declared.getType());
  if (auto initial = dyn_cast_if_present<ElementsAttr>(declared.getValueAttr()))
    buffer = bufferHolding(Tensor::ofConstant(initial));
  else if (declared.getIsMutable())
    buffer = bufferHolding(Tensor(elementOf(type), Shape(type.getShape())));
  else if (auto weight = weights_.find(key); weight != weights_.end())
    buffer = bufferHolding(weight->second);
  else
    buffer = bufferHolding(Tensor::undefined(elementOf(type), Shape(type.getShape())));
  return buffer;
}

} // namespace tegula::reference
