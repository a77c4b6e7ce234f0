#include "compiler/verify/build.h"

#include "compiler/backend/targets.h"
#include "compiler/driver/compile.h"
#include "compiler/driver/lone_process.h"
#include "compiler/driver/modules.h"
#include "compiler/driver/pipeline.h"
#include "compiler/ir/analysis/size_bounds.h"
#include "compiler/ir/dialect/external_weights.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/verify/child_process.h"
#include "runtime/io/parameter_files.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula::verify {
namespace {

bool hasLoweredKernels(ModuleOp program) {
  return llvm::any_of(kernelsOf(program), [](func::FuncOp kernel) {
    return llvm::any_of(kernel.getArgumentTypes(), llvm::IsaPred<MemRefType>);
  });
}

class Recorder final : public StepObserver {
public:
  Recorder(ModuleOp program, Build &build, const StepHook &hook)
      : program_(program), build_(build), hook_(hook) {
    build.snapshots.push_back({"", program.clone()});
    build.lowered = {"", program.clone()};
  }

  /// Steps compile other programs too: work on constants, and the trials of a budget.
  void afterStep(StringRef step, ModuleOp program) override {
    if (program != program_)
      return;
    if (hook_)
      hook_(step, program);
    if (step == kJoiningStep) {
      hasJoined_ = llvm::any_of(kernelsOf(program), isJoined);
      return;
    }
    build_.lowered = {step.str(), program.clone()};
    if (!hasLoweredKernels(program))
      build_.snapshots.push_back({step.str(), program.clone()});
  }

  std::vector<Operation *> keptPrograms() const override {
    std::vector<Operation *> programs;
    for (const Snapshot &snapshot : build_.snapshots)
      programs.push_back(*snapshot.program);
    return programs;
  }

  bool hasJoined() const { return hasJoined_; }

private:
  bool hasJoined_ = false;
  ModuleOp program_;
  Build &build_;
  const StepHook &hook_;
};

/// Null unless the global is an external parameter as it is.
DictionaryAttr parameterOf(ml_program::GlobalOp global) {
  auto number = global->getAttrOfType<IntegerAttr>(kParameterAttr);
  if (!number)
    return nullptr;
  return cast<DictionaryAttr>(
      global->getParentOp()->getAttrOfType<ArrayAttr>(kParametersAttr)[number.getInt()]);
}

runtime::Status readParameters(ModuleOp source, std::span<const std::string> paths, uint32_t rank,
                               reference::Weights &weights) {
  TEGULA_ASSIGN(auto files, runtime::ParameterFiles::open(paths));
  for (auto global : source.getOps<ml_program::GlobalOp>()) {
    DictionaryAttr described = parameterOf(global);
    if (!described || described.contains(kIsRankAttr))
      continue;
    auto type = cast<ShapedType>(described.getAs<TypeAttr>(kCallerTypeAttr).getValue());
    runtime::TensorType whole{*reference::Element(type.getElementType()).runtimeType(),
                              type.getShape().vec()};
    std::optional<runtime::Sharding> sharding = shardingIn(described);
    if (sharding)
      whole.shape = sharding->wholeShape(whole.shape);

    const runtime::StoredParameter *stored =
        files.find(described.getAs<StringAttr>(kNameAttr).str());
    TEGULA_ASSIGN(runtime::Tensor tensor, sharding
                                              ? stored->load(whole, runtime::Shard{*sharding, rank})
                                              : stored->load(whole));
    weights.try_emplace(global.getSymName(), adoptTensor(std::move(tensor), type.getElementType()));
  }
  return {};
}

/// The rank, and the weights of which the program has one for each process.
void takeOwnWeights(ModuleOp program, uint32_t rank, reference::Weights &weights) {
  for (auto global : program.getOps<ml_program::GlobalOp>()) {
    ElementsAttr own;
    if (DictionaryAttr described = parameterOf(global);
        described && described.contains(kIsRankAttr))
      own = DenseElementsAttr::get(cast<ShapedType>(global.getType()), static_cast<int32_t>(rank));
    if (auto held = global->getAttrOfType<DenseI32ArrayAttr>(kHeldShardsAttr))
      own = global->getAttrOfType<ElementsAttr>((kShardPrefix + Twine(held[rank])).str());
    if (own && !weights.contains(global.getSymName()))
      weights.try_emplace(global.getSymName(), reference::Tensor::ofConstant(own));
  }
}

/// The module has its weights in the order of the globals.
void borrowWeights(ModuleOp lowered, Loaded &process) {
  auto buffer = process.executable->weights.buffers.begin();
  for (auto global : lowered.getOps<ml_program::GlobalOp>()) {
    if (global.getIsMutable())
      continue;
    auto type = cast<ShapedType>(global.getType());
    process.weights.try_emplace(global.getSymName(), reference::Element(type.getElementType()),
                                reference::Shape(type.getShape()), buffer++->data(),
                                process.executable);
  }
}

/// A GPU's driver does not survive a fork, so this process leaves all use of one to its children.
runtime::Status runInChild(const std::function<runtime::Status()> &work,
                           const runtime::PackedMemory &written) {
  auto serve = [&](const runtime::Descriptor &socket) {
    runtime::Status status = work();
    std::array<uint64_t, 2> outcome = {static_cast<uint64_t>(status.code()),
                                       status.message().size()};
    bool isHeard = socket.write(std::as_bytes(std::span(outcome))) &&
                   socket.write(runtime::bytesOf(status.message()));
    for (runtime::Bytes buffer : written.buffers)
      isHeard = isHeard && status.ok() && socket.write(buffer);
  };
  TEGULA_ASSIGN(auto child, ChildProcess::start(serve));
  auto receive = [&](auto values) {
    return child->receive(std::as_writable_bytes(values)).at("the initializers");
  };

  std::array<uint64_t, 2> outcome = {};
  TEGULA_TRY(receive(std::span<uint64_t>(outcome)));
  std::string message(outcome[1], ' ');
  TEGULA_TRY(receive(std::span(message)));
  if (auto code = static_cast<runtime::StatusCode>(outcome[0]); code != runtime::StatusCode::Ok)
    return {code, message};
  for (std::span<std::byte> buffer : written.buffers)
    TEGULA_TRY(receive(buffer));
  return {};
}

runtime::Status load(Build &build, uint32_t rank, const VerifyOptions &options) {
  Loaded &process = build.processes[rank];
  runtime::DeviceOptions device{.isMirrored = true, .runApart = runInChild};
  if (build.processes.size() > 1)
    device.communicator = makeLoneProcess(build.processes.size(), rank);
  std::span<const std::string> paths;
  if (options.externalParameters)
    paths = options.parameterFiles;

  auto loadFrom = [&](const std::string &bytes, auto &executable) -> runtime::Status {
    TEGULA_ASSIGN(auto module, runtime::Module::fromMemory(runtime::bytesOf(bytes)));
    TEGULA_ASSIGN(executable,
                  runtime::Executable::load(std::move(module), paths,
                                            {.threadCount = options.threadCount}, device));
    return {};
  };
  TEGULA_TRY(loadFrom(*build.moduleBytes, process.executable));
  if (build.joinedBytes)
    TEGULA_TRY(loadFrom(*build.joinedBytes, process.joined));
  TEGULA_TRY(readParameters(*build.snapshots.front().program, paths, rank, process.weights));
  for (const Snapshot &snapshot : build.snapshots)
    takeOwnWeights(*snapshot.program, rank, process.weights);
  borrowWeights(*build.lowered.program, process);
  return {};
}

/// Sets the module aside, and writes it again from the program as it was before joining.
LogicalResult writeUnjoined(Build &build, const VerifyOptions &options, Monitor &monitor) {
  OwningOpRef<ModuleOp> program = build.lowered.program->clone();
  // The small buffers that joining took out of the arena were not counted.
  for (func::FuncOp function : hostFunctionsOf(*program))
    function->removeAttr(kBudgetAttr);
  FailureOr<Target> target =
      targetNamed(options.targets.front(), options.precision, *program->getContext());
  if (failed(target))
    return failure();

  build.joinedBytes = std::exchange(build.moduleBytes, std::make_unique<std::string>());
  llvm::raw_string_ostream out(*build.moduleBytes);
  return emitModule(TargetedProgram{std::move(program), *target}, monitor, {}, out);
}

} // namespace

FailureOr<Build> build(ModuleOp source, const VerifyOptions &options, Monitor &monitor,
                       const StepHook &hook) {
  Build built;
  built.moduleBytes = std::make_unique<std::string>();
  llvm::raw_string_ostream out(*built.moduleBytes);
  OwningOpRef<ModuleOp> program = source.clone();
  Recorder recorder(*program, built, hook);

  monitor.setObserver(&recorder);
  LogicalResult compiled = compileSource(std::move(program), options, monitor, out);
  monitor.setObserver(nullptr);
  if (failed(compiled) || failed(reference::checkInterpretable(source)) ||
      failed(reference::checkInterpretable(*built.snapshots.back().program)))
    return failure();

  if (recorder.hasJoined() && failed(writeUnjoined(built, options, monitor)))
    return failure();

  // From here on the process forks, which must not meet another thread.
  monitor.stopProgress();
  built.processes.resize(processCountOf(source));
  auto loadModule = [&] {
    runtime::Status status;
    for (uint32_t rank = 0; rank < built.processes.size() && status.ok(); ++rank)
      status = load(built, rank, options);
    return reportStatus(status, source.getContext());
  };
  if (failed(monitor.run({"load-module"}, loadModule)))
    return failure();
  return built;
}

reference::Tensor adoptTensor(runtime::Tensor tensor, Type elementType) {
  auto owner = std::make_shared<runtime::Tensor>(std::move(tensor));
  runtime::TensorView view = owner->view();
  return {reference::Element(elementType), reference::Shape(view.shape.begin(), view.shape.end()),
          view.data, owner};
}

} // namespace tegula::verify
