#include "compiler/verify/reproducer.h"

#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/external_weights.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/verify/forms.h"
#include "runtime/base/output_file.h"
#include "runtime/io/npy.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/TargetParser/Host.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/TypeUtilities.h>
#include <mlir/Transforms/RegionUtils.h>

#include <chrono>
#include <filesystem>

using namespace mlir;

namespace tegula::verify {
namespace {

using reference::Number;

/// A larger reproducer is better than a longer wait.
constexpr std::chrono::seconds kLongestShrinking{120};

/// Those of `options` that still apply to a program in `form`.
VerifyOptions resuming(const VerifyOptions &options, StringRef form) {
  VerifyOptions resumed;
  resumed.output = "-";
  resumed.targets = options.targets;
  resumed.precision = options.precision;
  if (form != "imported") {
    resumed.precision.weightBits = 0;
    resumed.precision.allowsInt8Activations = false;
  }
  resumed.threadCount = options.threadCount;
  resumed.compileFrom = form;
  if (form == "imported" || form == options.compileFrom) {
    resumed.memoryBudget = options.memoryBudget;
    resumed.debug = options.debug;
  }
  return resumed;
}

/// Builds the function of a case.
class CaseBuilder {
public:
  CaseBuilder(Location location, VerifyOptions options)
      : case_{ModuleOp::create(location), {}, std::move(options)},
        builder_(location, OpBuilder::atBlockEnd(case_.program->getBody())) {
    function_ = func::FuncOp::create(builder_, "main", builder_.getFunctionType({}, {}));
    builder_.setInsertionPointToEnd(function_.addEntryBlock());
  }

  ImplicitLocOpBuilder &builder() { return builder_; }
  void addSymbol(Operation *symbol) { OpBuilder(function_).clone(*symbol); }

  Value index(int64_t number) { return arith::ConstantIndexOp::create(builder_, number); }

  SmallVector<Value> dynamicSizes(Type type, ArrayRef<int64_t> shape) {
    SmallVector<Value> sizes;
    for (auto [declared, size] : llvm::zip_equal(cast<ShapedType>(type).getShape(), shape))
      if (ShapedType::isDynamic(declared))
        sizes.push_back(index(size));
    return sizes;
  }

  /// A tensor becomes an argument, and a scalar a constant.
  Value supply(Type type, const reference::Datum &datum) {
    if (const auto *tensor = std::get_if<Tensor>(&datum)) {
      case_.arguments.emplace_back(reference::Element(callerTypeOf(type).getElementType()),
                                   tensor->shape(), tensor->bytes().data(),
                                   std::make_shared<Tensor>(*tensor));
      return function_.front().addArgument(type, builder_.getLoc());
    }
    const auto &number = std::get<Number>(datum);
    return arith::ConstantOp::create(
        builder_, isa<FloatType>(type) ? TypedAttr(builder_.getFloatAttr(type, number.real))
                                       : builder_.getIntegerAttr(type, number.integer));
  }

  std::optional<Case> finish(ValueRange results) {
    func::ReturnOp::create(builder_, results);
    function_.setType(
        builder_.getFunctionType(function_.front().getArgumentTypes(), results.getTypes()));

    bool isCallable = !results.empty();
    auto describe = [&](Type type) {
      ShapedType seen = callerTypeOf(type);
      isCallable &= reference::Element(seen.getElementType()).runtimeType().has_value();
      return builder_.getDictionaryAttr(
          {builder_.getNamedAttr(kCallerTypeAttr, TypeAttr::get(seen))});
    };
    function_.setAllArgAttrs(llvm::map_to_vector(function_.getArgumentTypes(), describe));
    function_.setAllResultAttrs(llvm::map_to_vector(function_.getResultTypes(), describe));
    return isCallable ? std::optional(std::move(case_)) : std::nullopt;
  }

private:
  ShapedType callerTypeOf(Type type) {
    auto tensor = cast<ShapedType>(type);
    return tensor.getElementType().isIndex() ? tensor.clone(builder_.getI64Type()) : tensor;
  }

  Case case_;
  ImplicitLocOpBuilder builder_;
  func::FuncOp function_;
};

/// The values from outside of `op` that it uses.
SetVector<Value> inputsOf(Operation *op) {
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

/// The case that has only `kept`, which are neighbours in `work`, and the constants that they read.
std::optional<Case> cut(const Case &whole, ArrayRef<Operation *> work, ArrayRef<Operation *> kept) {
  func::FuncOp function = whole.function();
  reference::Weights none;
  reference::Interpreter interpreter(*whole.program, none, reference::ErrorModel::Likely);
  reference::Data arguments;
  for (auto [argument, type] : llvm::zip_equal(whole.arguments, function.getArgumentTypes()))
    arguments.emplace_back(
        argument.viewAs(reference::Element(getElementTypeOrSelf(type)), argument.shape()));
  auto scope = interpreter.runUntil(function, arguments, kept.front(), /*keepsAll=*/false);
  if (!scope.ok())
    return std::nullopt;

  DenseSet<Operation *> isWork(work.begin(), work.end());
  SetVector<Operation *> copied(kept.begin(), kept.end());
  SetVector<Value> supplied;
  for (size_t next = 0; next < copied.size(); ++next) {
    for (Value input : inputsOf(copied[next])) {
      Operation *maker = input.getDefiningOp();
      if (maker && (!isWork.contains(maker) || copied.contains(maker)))
        copied.insert(maker);
      else
        supplied.insert(input);
    }
  }

  CaseBuilder part(function.getLoc(), whole.options);
  for (auto global : whole.program.get().getOps<ml_program::GlobalOp>())
    part.addSymbol(global);
  IRMapping copies;
  for (Value value : supplied)
    copies.map(value, part.supply(value.getType(), scope->at(value)));

  SmallVector<Value> results;
  auto isOutside = [&](Operation *user) {
    return !copied.contains(function.front().findAncestorOpInBlock(*user));
  };
  for (Operation &op : function.front()) {
    if (!copied.contains(&op))
      continue;
    part.builder().clone(op, copies);
    for (Value result : op.getResults())
      if (isWork.contains(&op) && isa<ShapedType>(result.getType()) &&
          llvm::any_of(result.getUsers(), isOutside))
        results.push_back(copies.lookup(result));
  }
  return part.finish(results);
}

void embedParameters(ModuleOp program, const reference::Weights &weights) {
  program.walk([&](ml_program::GlobalLoadConstOp load) {
    auto weight = weights.find(load.getGlobal().getLeafReference());
    if (weight == weights.end())
      return;
    OpBuilder builder(load);
    auto value = cast<TypedAttr>(
        copyConstant(cast<RankedTensorType>(load.getType()), weight->second.bytes()));
    load->replaceAllUsesWith(arith::ConstantOp::create(builder, load.getLoc(), value));
    load.erase();
  });
  for (auto global : llvm::make_early_inc_range(program.getOps<ml_program::GlobalOp>()))
    if (global->hasAttr(kParameterAttr))
      global.erase();
  program->removeAttr(kParametersAttr);
}

std::string commandFor(const Case &small) {
  const VerifyOptions &options = small.options;
  std::string command = "verify program.mlir --compile-from=" + options.compileFrom;
  for (const std::string &target : options.targets)
    command += " --target=" + target;
  if (options.memoryBudget)
    command += " --memory-budget=" + llvm::join(llvm::split(*options.memoryBudget, ' '), "");
  for (const std::string &path : options.hostLibraries)
    command += " --host-library=" + std::filesystem::absolute(path).string();
  command += options.precision.flags();
  command += options.debug.noFusion ? " --no-fusion" : "";
  command += options.debug.noDataTiling ? " --no-data-tiling" : "";
  command += options.debug.noConstantEvaluation ? " --no-constant-evaluation" : "";
  command += options.debug.noJoining ? " --no-joining" : "";
  for (size_t number = 0; number < small.arguments.size(); ++number)
    command += runtime::concat(" --input=@input_", number, ".npy");
  return command;
}

runtime::Status writeFile(const std::string &path, std::string_view head, runtime::Bytes rest) {
  TEGULA_ASSIGN(auto file, runtime::OutputFile::create(path));
  TEGULA_TRY(file.write(head));
  TEGULA_TRY(file.write(rest));
  return file.commit();
}

} // namespace

func::FuncOp Case::function() const {
  return hostFunctionsOf(*program).front();
}

Case caseOfFunction(const Build &build, StringRef function, const Tensors &arguments,
                    const VerifyOptions &options) {
  Case whole{build.snapshots.front().program.get().clone(), arguments,
             resuming(options, options.compileFrom.empty() ? "imported" : options.compileFrom)};
  for (func::FuncOp other : hostFunctionsOf(*whole.program))
    if (other.getName() != function)
      other.erase();
  embedParameters(*whole.program, build.processes.front().weights);
  return whole;
}

std::optional<Case> caseOfKernel(const KernelCall &call, const VerifyOptions &options) {
  func::FuncOp kernel = call.kernel;
  CaseBuilder part(kernel.getLoc(), resuming(options, "dispatched"));
  part.addSymbol(kernel);

  SmallVector<Value> arguments;
  for (auto [type, datum] : llvm::zip_equal(kernel.getArgumentTypes(), call.arguments))
    arguments.push_back(part.supply(type, datum));
  SmallVector<Value> sizes;
  for (auto [type, shape] : llvm::zip_equal(kernel.getResultTypes(), call.resultShapes))
    llvm::append_range(sizes, part.dynamicSizes(type, shape));
  return part.finish(tg::DispatchOp::create(part.builder(), kernel.getResultTypes(),
                                            kernel.getName(), arguments, sizes)
                         .getResults());
}

SmallVector<Operation *> workOf(func::FuncOp function) {
  SetVector<Operation *> work;
  auto varies = [&](Value input) {
    return !input.getDefiningOp() || work.contains(input.getDefiningOp());
  };
  for (Operation &op : function.front().without_terminator())
    if (llvm::any_of(inputsOf(&op), varies) || !isMemoryEffectFree(&op))
      work.insert(&op);
  return llvm::to_vector(work);
}

Case shrink(Case whole, ShowsFault showsFault) {
  if (whole.options.compileFrom != "imported" && whole.options.compileFrom != "graph")
    return whole;

  auto deadline = std::chrono::steady_clock::now() + kLongestShrinking;
  SmallVector<Operation *> work = workOf(whole.function());
  auto tryKeeping = [&](ArrayRef<Operation *> kept) {
    std::optional<Case> part = cut(whole, work, kept);
    if (!part || !showsFault(*part))
      return false;
    whole = std::move(*part);
    work = workOf(whole.function());
    return true;
  };

  for (size_t dropped = work.size() / 2;
       dropped > 0 && std::chrono::steady_clock::now() < deadline;) {
    bool hasShrunk = tryKeeping(ArrayRef(work).drop_back(dropped)) ||
                     tryKeeping(ArrayRef(work).drop_front(dropped));
    dropped = hasShrunk ? std::min(dropped, work.size() / 2) : dropped / 2;
  }
  return whole;
}

runtime::Result<std::string> writeReproducer(const Case &small, const Finding &finding,
                                             const std::string &folder) {
  if (std::error_code error = llvm::sys::fs::create_directories(folder))
    return runtime::systemError(error.value(), "cannot make the folder " + folder);

  for (auto [number, argument] : llvm::enumerate(small.arguments)) {
    runtime::TensorView view = viewOf(argument);
    TEGULA_TRY(writeFile(runtime::concat(folder, "/input_", number, ".npy"),
                         runtime::npyHeader(view.element, view.shape), view.bytes()));
  }

  std::string command = commandFor(small);
  std::string text;
  llvm::raw_string_ostream out(text);
  out << "// RUN: tegula " << command << "\n// Found on " << llvm::sys::getHostCPUName() << ": "
      << finding.remark.text << '\n';
  small.program.get().print(out, OpPrintingFlags().enableDebugInfo());
  TEGULA_TRY(writeFile(folder + "/program.mlir", text, runtime::bytesOf("\n")));
  return command;
}

} // namespace tegula::verify
