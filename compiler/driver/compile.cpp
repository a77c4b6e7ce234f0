#include "compiler/driver/compile.h"

#include "compiler/backend/targets.h"
#include "compiler/driver/bind_parameters.h"
#include "compiler/driver/budget.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/matrix_variant.h"
#include "compiler/driver/models.h"
#include "compiler/driver/modules.h"
#include "compiler/driver/output.h"
#include "compiler/driver/pipeline.h"
#include "compiler/driver/tune.h"
#include "compiler/driver/tuning_file.h"
#include "compiler/ir/dialect/dialect.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/MemoryBuffer.h>

using namespace mlir;

namespace tegula {
namespace {

/// What the options ask for, once they are checked.
struct Request {
  Form from = Form::Input;
  Form to = Form::Module;
  std::vector<Target> targets;
  ImportOptions importOptions;
  std::optional<int64_t> budgetBytes = std::nullopt;
  std::string metadata = {};
  /// What all targets point to. Null without `--tune` and `--tuning`.
  std::unique_ptr<Tuning> tuning = nullptr;
};

FailureOr<Form> parseForm(StringRef flag, StringRef name, MLIRContext &context) {
  if (name == "module")
    return Form::Module;
  for (const Stage &stage : stages())
    if (stage.formName == name)
      return stage.form;

  InFlightDiagnostic error = badInput(UnknownLoc::get(&context));
  error << flag << ": expected ";
  for (const Stage &stage : stages())
    error << stage.formName << ", ";
  return error << "or module, got '" << name << "'";
}

FailureOr<std::vector<Target>> parseTargets(const CompileOptions &options, MLIRContext &context) {
  SetVector<StringRef> distinct(options.targets.begin(), options.targets.end());
  if (distinct.empty())
    distinct.insert("host");

  std::vector<Target> targets;
  for (StringRef name : distinct) {
    FailureOr<Target> target = targetNamed(name, options.precision, context);
    if (failed(target))
      return failure();
    targets.push_back(std::move(*target));
  }
  return targets;
}

bool replacesInput(const CompileOptions &options) {
  auto isOutput = [&](StringRef path) {
    return llvm::sys::fs::is_regular_file(path) && llvm::sys::fs::equivalent(path, options.output);
  };
  auto namesOutput = [&](StringRef text) {
    return isOutput(text) || isOutput(text.split('=').second);
  };
  return llvm::any_of(options.models, namesOutput) ||
         llvm::any_of(options.parameterFiles, isOutput);
}

/// Where `--tune` writes. Empty for nowhere.
std::string tuningOutput(const CompileOptions &options) {
  bool isFile =
      !options.output.empty() && options.output != "-" &&
      (llvm::sys::fs::is_regular_file(options.output) || !llvm::sys::fs::exists(options.output));
  return options.tuningFile.empty() && isFile ? options.output + ".tuning" : options.tuningFile;
}

bool isTooLateFor(const DebugSwitches &debug, Form from) {
  return (from >= Form::Graph && (debug.noDataTiling || debug.noConstantEvaluation)) ||
         (from >= Form::Dispatched &&
          (debug.noFusion || debug.breakDispatch || debug.traceDispatches));
}

/// What is wrong with the options taken together, if anything.
std::optional<StringRef> conflictIn(const Request &request, const CompileOptions &options) {
  bool resumes = request.from != Form::Input;
  if (request.from == Form::Module)
    return "--compile-from: a module cannot be compiled any further";
  if (request.to < request.from)
    return "--compile-to names an earlier form than --compile-from";
  if (resumes && (options.models.size() > 1 || !options.inputShapes.empty()))
    return "--compile-from takes one model, and no --input-shape";
  if (resumes && (!options.donated.empty() || !options.parameterFiles.empty()))
    return "--compile-from takes no --donate and no --parameters";
  if (resumes && !options.largestInputShapes.empty())
    return "--compile-from takes no --max-input-shape";
  if (options.memoryBudget && request.from > Form::Graph)
    return "--memory-budget slices the graph form, so it cannot resume from a later one";
  if (options.externalParameters && options.parameterFiles.empty())
    return "--external-parameters needs --parameters FILE, to tell which arguments they are";
  if (request.targets.size() > 1 && (request.to != Form::Module || request.from == Form::Kernel))
    return "the text of a form is for one target, but there are several";
  if (request.targets.size() > 1 && (options.debug.breakDispatch || !options.dumpFolder.empty()))
    return "--break-dispatch and --dump-forms are for one target, but there are several";
  if (resumes && (options.demoteFloats || options.demoteIntegers))
    return "--compile-from takes no --demote-f64 and no --demote-i64";
  if (request.from >= Form::Graph && options.precision.quantizes())
    return "--compile-from resumes after the step that quantizes";
  if (isTooLateFor(options.debug, request.from))
    return "--compile-from resumes after the step that a debugging switch is meant for";
  if (request.to == Form::Module && options.output.empty())
    return "say where to write the module, as -o FILE";
  if (request.to == Form::Module && replacesInput(options))
    return "-o names a model or a file of parameters, which the module would replace";
  if (!options.tuningFile.empty() &&
      (options.tuningFile == options.output ||
       llvm::sys::fs::equivalent(options.tuningFile, options.output)))
    return "-o names the file of --tuning";
  if (options.tunes && (request.from > Form::Planned || request.to < Form::Kernel))
    return "--tune works between the planned form and the kernel form";
  return std::nullopt;
}

/// `--tune` adds to a file that exists, and so never replaces one of another kind.
LogicalResult prepareTuning(const CompileOptions &options, Request &request, MLIRContext &context) {
  if (!options.tunes && options.tuningFile.empty())
    return success();
  request.tuning = std::make_unique<Tuning>();
  for (Target &target : request.targets)
    target.tuning = request.tuning.get();
  std::string path = options.tunes ? tuningOutput(options) : options.tuningFile;
  if (options.tunes && !llvm::sys::fs::exists(path))
    return success();
  return readTuning(path, *request.tuning, context);
}

/// Says so if the file has nothing for some kernels, as after a change of model, machine or
/// release.
void reportUntuned(const Tuning &tuning, MLIRContext &context) {
  auto isTuned = [&](const Tuning::Offer &offer) {
    auto chosen = tuning.chosen.find(offer.key);
    return chosen != tuning.chosen.end() && llvm::is_contained(offer.candidates, chosen->second);
  };
  size_t tuned = llvm::count_if(llvm::make_second_range(tuning.offers), isTuned);
  if (tuned < tuning.offers.size())
    emitWarning(UnknownLoc::get(&context))
        << "--tuning: the file has a schedule for only " << tuned << " of " << tuning.offers.size()
        << " products; the others get their usual ones";
}

LogicalResult parseLimits(const CompileOptions &options, Request &request, MLIRContext &context) {
  FailureOr<ImportOptions> largest =
      parseInputShapes(options.largestInputShapes, context, "--max-input-shape");
  if (failed(largest))
    return failure();
  request.importOptions.largestShapes = std::move(largest->inputShapes);

  if (options.memoryBudget)
    request.budgetBytes = parseBudget(*options.memoryBudget, context);
  return success(!options.memoryBudget || request.budgetBytes);
}

LogicalResult readMetadata(StringRef path, std::string &metadata, MLIRContext &context) {
  constexpr size_t kMostBytes = size_t{256} << 20;
  if (path.empty())
    return success();

  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return badInput(UnknownLoc::get(&context))
           << "--metadata: cannot read " << path << ": " << file.getError().message();
  StringRef text = (*file)->getBuffer();
  if (text.size() > kMostBytes || text.contains('\0') || !llvm::json::isUTF8(text))
    return badInput(UnknownLoc::get(&context))
           << "--metadata: expected at most 256 MiB of UTF-8 text in " << path;
  metadata = text;
  return success();
}

FailureOr<Request> parseRequest(const CompileOptions &options, MLIRContext &context) {
  FailureOr<Form> from = Form::Input;
  if (!options.compileFrom.empty())
    from = parseForm("--compile-from", options.compileFrom, context);
  FailureOr<Form> to = parseForm("--compile-to", options.compileTo, context);
  FailureOr<std::vector<Target>> targets = parseTargets(options, context);
  FailureOr<ImportOptions> importOptions = parseInputShapes(options.inputShapes, context);
  if (failed(from) || failed(to) || failed(targets) || failed(importOptions))
    return failure();
  importOptions->donated = options.donated;

  Request request{*from, *to, std::move(*targets), std::move(*importOptions)};
  if (failed(parseLimits(options, request, context)) ||
      failed(readMetadata(options.metadataFile, request.metadata, context)))
    return failure();
  if (std::optional<StringRef> conflict = conflictIn(request, options))
    return badInput(UnknownLoc::get(&context)) << *conflict;
  if (failed(prepareTuning(options, request, context)))
    return failure();
  return request;
}

/// Writes the program as FOLDER/FORM.mlir. Unless the flags say otherwise, its weights are left
/// out.
LogicalResult dumpForm(ModuleOp module, const Stage &stage, const CompileOptions &options) {
  constexpr int64_t kLongestResourceShown = int64_t{64} << 10;
  if (std::error_code error = llvm::sys::fs::create_directories(options.dumpFolder))
    return badInput(UnknownLoc::get(module.getContext()))
           << "--dump-forms: cannot make the folder " << options.dumpFolder << ": "
           << error.message();

  auto output =
      Output::open(options.dumpFolder + "/" + stage.formName.str() + ".mlir", *module.getContext());
  if (!output)
    return failure();
  PrintOptions print = options.print;
  print.longestResourceShown = print.longestResourceShown.value_or(kLongestResourceShown);
  output->printProgram(module, print);
  return output->commit();
}

/// What happens in the planned form: tuning, and the start of any `further` variant.
LogicalResult preparePlanned(ModuleOp module, const Request &request, const CompileOptions &options,
                             const Compilation &compilation,
                             std::vector<TargetedProgram> &further) {
  std::span<const std::string> files = options.parameterFiles;
  if (!options.externalParameters)
    files = {};
  if (options.tunes && failed(tune(module, compilation, files)))
    return failure();

  auto hasMatrices = [](const Target &target) { return target.cooperativeMatrix.depth > 0; };
  if (request.to != Form::Module || llvm::any_of(request.targets, hasMatrices))
    return success();
  if (!options.tunes)
    return addMatrixVariant(module, compilation, nullptr, further);
  auto tuneMatrices = [&](const Compilation &own) {
    return tune(module, own, files, /*mayLackMatrices=*/true);
  };
  return addMatrixVariant(module, compilation, tuneMatrices, further);
}

/// Takes one program from the form that it is in to the one that was asked for.
LogicalResult advance(ModuleOp module, const Request &request, const CompileOptions &options,
                      const Compilation &compilation, std::vector<TargetedProgram> &further) {
  Form form = std::max(request.from, Form::Imported);
  for (const Stage &stage : stages()) {
    if (stage.form < form || stage.form > request.to)
      continue;
    if (failed(runStages(module, form, stage.form, compilation)))
      return failure();
    form = stage.form;

    if (form == Form::Graph && request.budgetBytes) {
      // The budget tries out whole functions, one at a time.
      Compilation trials = compilation;
      trials.debug.breakDispatch = std::nullopt;
      if (failed(fitBudget(module, *request.budgetBytes, trials)))
        return failure();
    }
    if (form == Form::Planned &&
        failed(preparePlanned(module, request, options, compilation, further)))
      return failure();
    if (!options.dumpFolder.empty() && failed(dumpForm(module, stage, options)))
      return failure();
  }
  return success();
}

/// Takes a copy of `source` through the pipeline for each target.
FailureOr<std::vector<TargetedProgram>> compileForTargets(OwningOpRef<ModuleOp> source,
                                                          const Request &request,
                                                          const CompileOptions &options,
                                                          Monitor &monitor) {
  std::vector<TargetedProgram> programs;
  for (const Target &target : llvm::drop_end(request.targets))
    programs.push_back({source->clone(), target});
  programs.push_back({std::move(source), request.targets.back()});

  std::vector<TargetedProgram> further;
  for (TargetedProgram &program : programs) {
    Compilation compilation{.monitor = monitor,
                            .target = program.target,
                            .debug = options.debug,
                            .hasMemoryBudget = request.budgetBytes.has_value()};
    for (TargetedProgram &other : llvm::concat<TargetedProgram>(programs, further))
      if (&other != &program)
        compilation.otherPrograms.push_back(*other.module);
    if (failed(advance(*program.module, request, options, compilation, further)))
      return failure();
  }
  llvm::move(further, std::back_inserter(programs));
  return programs;
}

OwningOpRef<ModuleOp> read(const Request &request, const CompileOptions &options, Monitor &monitor,
                           MLIRContext &context) {
  // One import serves all targets, so it is for a CPU unless they are all GPUs.
  Target target = llvm::all_of(request.targets, std::mem_fn(&Target::isGpu))
                      ? request.targets.front()
                      : Target();
  Compilation import{
      monitor, target, request.importOptions, {options.demoteFloats, options.demoteIntegers}};
  OwningOpRef<ModuleOp> source =
      request.from == Form::Input
          ? importModels(options.models, import, context)
          : readProgram(options.models.front(), request.from, monitor, context);
  if (!source)
    return nullptr;

  auto bind = [&] {
    return bindParameters(*source, options.parameterFiles, options.externalParameters);
  };
  if (!options.parameterFiles.empty() &&
      failed(monitor.run({.name = "bind-parameters", .blame = Fault::BadInput}, bind)))
    return nullptr;
  return source;
}

LogicalResult emit(ArrayRef<TargetedProgram> programs, const Request &request,
                   const CompileOptions &options, Monitor &monitor, raw_ostream &out) {
  Listings listings{.llvmIr = options.printLlvmIr ? &monitor.log() : nullptr,
                    .assembly = options.printAssembly ? &monitor.log() : nullptr};
  return emitModule(programs, monitor, listings, out, request.metadata);
}

} // namespace

LogicalResult compileModels(const CompileOptions &options, Monitor &monitor, MLIRContext &context) {
  FailureOr<Request> request = parseRequest(options, context);
  if (failed(request))
    return failure();

  // An output that cannot be written is found before any long work.
  auto output = Output::open(options.output.empty() ? "-" : options.output, context);
  if (!output)
    return failure();

  std::unique_ptr<Output> tuned;
  if (options.tunes && !tuningOutput(options).empty()) {
    tuned = Output::open(tuningOutput(options), context);
    if (!tuned)
      return failure();
  }

  OwningOpRef<ModuleOp> source = read(*request, options, monitor, context);
  if (!source)
    return failure();
  auto programs = compileForTargets(std::move(source), *request, options, monitor);
  if (failed(programs))
    return failure();
  if (request->tuning)
    reportUntuned(*request->tuning, context);
  if (tuned) {
    printTuning(*request->tuning, *tuned);
    if (failed(tuned->commit()))
      return failure();
  }

  if (request->to != Form::Module) {
    monitor.stopProgress();
    output->printProgram(*programs->front().module, options.print);
  } else if (failed(emit(*programs, *request, options, monitor, *output))) {
    return failure();
  }
  return output->commit();
}

OwningOpRef<ModuleOp> readSource(const CompileOptions &options, Monitor &monitor,
                                 MLIRContext &context) {
  FailureOr<Request> request = parseRequest(options, context);
  return failed(request) ? nullptr : read(*request, options, monitor, context);
}

LogicalResult compileSource(OwningOpRef<ModuleOp> source, const CompileOptions &options,
                            Monitor &monitor, raw_ostream &out) {
  FailureOr<Request> request = parseRequest(options, *source->getContext());
  if (failed(request))
    return failure();
  auto programs = compileForTargets(std::move(source), *request, options, monitor);
  return failed(programs) ? failure() : emit(*programs, *request, options, monitor, out);
}

void runCompile(const CompileOptions &options) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  loadDialects(context);
  Monitor monitor(context, options);
  monitor.finish(compileModels(options, monitor, context));
}

} // namespace tegula
