#include "compiler/verify/verify.h"

#include "compiler/driver/compile.h"
#include "compiler/driver/output.h"
#include "compiler/ir/dialect/dialect.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/verify/verification.h"
#include "compiler/verify/child_process.h"
#include "compiler/verify/examine.h"
#include "compiler/verify/inputs.h"
#include "compiler/verify/reproducer.h"
#include "runtime/io/write_results.h"
#include "runtime/processes/mpi.h"

#include <llvm/Support/FileSystem.h>

#include <fcntl.h>
#include <unistd.h>

using namespace mlir;
using tegula::runtime::concat;
using tegula::runtime::counted;

namespace tegula {
namespace {

using namespace verify;

/// A part of a program may loop for ever on arguments that the whole would not have given it.
constexpr double kLongestTrialSeconds = 600;

/// A note for each place of those ops that work on tensors, unless they are too many to help.
void pointAt(ArrayRef<Operation *> ops, const std::string &text) {
  constexpr size_t kMostPlacesShown = 12;
  SetVector<Location> places;
  for (Operation *op : ops)
    if (isTensorArithmetic(op) || op->getNumRegions() > 0)
      places.insert(op->getLoc());
  if (places.size() <= kMostPlacesShown)
    for (Location place : places)
      emitRemark(place) << text;
}

/// Equal kernels are kept once, with the places of the first.
void pointAtFusedOps(func::FuncOp kernel, Location launch) {
  auto isElsewhere = [&](Operation *op) { return op->getLoc() != launch; };
  pointAt(llvm::filter_to_vector(llvm::make_pointer_range(kernel.front()), isElsewhere),
          kernel.getLoc() == launch ? "the kernel also has this op"
                                    : "an equal kernel has this op");
}

std::optional<StringRef> conflictIn(const VerifyOptions &options) {
  if (options.compileTo != "module")
    return "verify runs a module, so it takes no --compile-to";
  if (options.compileFrom == "kernel")
    return "verify needs the kernels as they were on tensors, so it cannot resume from the kernel "
           "form";
  if (options.tunes)
    return "verify times nothing; give it the file that compile --tune wrote, with --tuning";
  if (options.debug.breakDispatch)
    return "verify looks at every dispatch, so it takes no --break-dispatch";
  if (options.output == "-")
    return "verify prints its verdict, so -o must name a file";
  return std::nullopt;
}

/// The program is run many times, so what it would print is left out.
runtime::Status registerHostFunctions(const VerifyOptions &options) {
  auto printNothing = [](void *, const tegula_host_call *) -> const char * { return nullptr; };
  runtime::registerHostFunction(std::string(runtime::kPrintFunction), {printNothing});
  for (const std::string &path : options.hostLibraries)
    TEGULA_TRY(runtime::loadHostLibrary(path));
  return {};
}

/// A line, unless there are none.
std::string describeUndecided(const Coverage &coverage, const char *what) {
  if (coverage.undecided == 0)
    return "";
  return concat("  ", coverage.undecided, " of the ", coverage.count, " ", what,
                " are too sensitive to rounding to be judged\n");
}

class Verifier {
public:
  Verifier(const VerifyOptions &options, const StepHook &hook, Monitor &monitor,
           MLIRContext &context)
      : given_(options), options_(options), hook_(hook), monitor_(monitor), context_(context),
        nowhere_(UnknownLoc::get(&context)) {
    options_.output = "-";
  }

  LogicalResult run() {
    if (std::optional<StringRef> conflict = conflictIn(given_))
      return badInput(nowhere_) << *conflict;
    std::unique_ptr<Output> output =
        given_.output.empty() ? nullptr : Output::open(given_.output, context_);
    if (!given_.output.empty() && !output)
      return failure();
    OwningOpRef<ModuleOp> source = readSource(options_, monitor_, context_);
    if (!source || failed(check(registerHostFunctions(options_))))
      return failure();
    // One process plays all, so any others that a launcher has started are not needed.
    if (processCountOf(*source) > 1 && runtime::launchedRank().value_or(0) > 0)
      return success();

    // A loader takes one variant of a module, so each target gets a module of its own.
    for (const std::string &target :
         given_.targets.empty() ? std::vector<std::string>{"host"} : given_.targets) {
      options_.targets = {target};
      FailureOr<Build> built = build(*source, options_, monitor_, hook_);
      if (failed(built) || failed(verifyBuild(*built)))
        return failure();
    }

    if (!output || hasMismatch_)
      return success();
    return failed(compileSource(std::move(source), given_, monitor_, *output)) ? failure()
                                                                               : output->commit();
  }

  /// Whether a result was right, but not what the user expected.
  bool hasMismatch() const { return hasMismatch_; }

private:
  LogicalResult check(const runtime::Status &status) { return reportStatus(status, &context_); }

  LogicalResult verifyBuild(const Build &built) {
    const runtime::Module &module = built.processes.front().executable->module;
    std::span<const runtime::Signature> signatures = module.signatures();
    if (options_.function || !options_.inputs.empty() || !options_.expectedOutputs.empty()) {
      runtime::Result<size_t> chosen = module.findFunction(options_.function);
      if (!chosen.ok())
        return check(chosen.status());
      signatures = signatures.subspan(*chosen, 1);
    }

    for (const runtime::Signature &signature : signatures)
      if (failed(verifyFunction(built, signature)))
        return failure();
    return success();
  }

  /// Inputs are read once, since they may come from a pipe.
  FailureOr<const Inputs *> inputsFor(const Build &built, const runtime::Signature &signature) {
    if (!inputs_.contains(signature.name)) {
      auto inputs = makeInputs(built.snapshots.front().function(signature.name), signature,
                               built.processes.size(), options_);
      if (!inputs.ok())
        return check(inputs.status().at("function " + signature.name));

      std::string types;
      for (const Tensor &argument : inputs->arguments.front())
        types += (types.empty() ? "" : ", ") + describeType(argument);
      if (options_.inputs.empty() && !types.empty())
        emitRemark(nowhere_) << "there is no --input, so " << signature.name
                             << " gets random arguments: " << types;
      inputs_.emplace(signature.name, std::move(*inputs));
    }
    return &inputs_.at(signature.name);
  }

  LogicalResult verifyFunction(const Build &built, const runtime::Signature &signature) {
    FailureOr<const Inputs *> found = inputsFor(built, signature);
    if (failed(found))
      return failure();
    const Inputs &inputs = **found;

    std::optional<runtime::Result<Report>> examined;
    auto work = [&] {
      examined = examine(built, signature.name, inputs.arguments, options_.threadCount);
      return check(examined->status().at("function " + signature.name));
    };
    if (failed(monitor_.run({"verify"}, work)))
      return failure();

    const Report &report = **examined;
    for (const Remark &oddity : report.oddities)
      emitWarning(oddity.location) << oddity.text;
    if (report.finding) {
      explain(*report.finding, built, signature.name, inputs.arguments);
      return failure();
    }

    if (failed(check(runtime::print(concat(
            signature.name, " on ", options_.targets.front(), ": no fault in ", report.launchCount,
            report.launchCount == 1 ? " launch and " : " launches and ",
            counted(signature.results.size(), "result"),
            built.processes.size() > 1 ? concat(" of ", built.processes.size(), " processes") : "",
            "\n", describeUndecided(report.launchCoverage, "elements that the launches wrote"),
            describeUndecided(report.resultCoverage, "elements of the results"), report.losses)))))
      return failure();
    for (const std::string &difference :
         compareWithExpected(report.results, inputs, signature, options_)) {
      monitor_.log() << "tegula: error: " << difference << '\n';
      hasMismatch_ = true;
    }
    return success();
  }

  /// In a process of its own and in silence, since a part of a program may fail in any way.
  bool showsFault(const Case &candidate, const std::string &culprit) {
    auto child = ChildProcess::start([&](const runtime::Descriptor &socket) {
      dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
      FailureOr<Build> built = build(*candidate.program, candidate.options, monitor_, hook_);
      if (failed(built))
        return;
      auto report = examine(*built, candidate.function().getName().str(), {candidate.arguments},
                            options_.threadCount);
      if (report.ok() && report->finding && report->finding->culprit == culprit)
        (void)socket.write(runtime::bytesOf("y"));
    });
    if (!child.ok())
      return false;
    (*child)->setPatience(kLongestTrialSeconds);
    std::array<std::byte, 1> answer{};
    return (*child)->receive(answer).ok();
  }

  std::optional<Case> isolate(const Finding &finding, const Build &built, StringRef function,
                              const ByRank &arguments) {
    auto shows = [&](const Case &candidate) { return showsFault(candidate, finding.culprit); };
    if (finding.call)
      if (std::optional<Case> kernel = caseOfKernel(*finding.call, options_);
          kernel && shows(*kernel))
        return kernel;

    // A part of such a program would need arguments for each process, which no file can give.
    if (built.processes.size() > 1)
      return std::nullopt;
    Case whole = caseOfFunction(built, function, arguments.front(), options_);
    if (!shows(whole))
      return std::nullopt;
    return shrink(std::move(whole), shows);
  }

  void explain(const Finding &finding, const Build &built, const std::string &function,
               const ByRank &arguments) {
    emitError(finding.remark.location) << "function " << function << ", " << finding.remark.text;
    if (finding.call)
      pointAtFusedOps(finding.call->kernel, finding.remark.location);
    std::string verdict =
        "this is a bug in Tegula (" + finding.culprit + "). Please report it with ";

    std::optional<Case> small = isolate(finding, built, function, arguments);
    if (!small) {
      monitor_.log() << "tegula: " << verdict << "the command and its files"
                     << (built.processes.size() > 1 ? ".\n"
                                                    : ", without which it does not show.\n");
      return;
    }
    if (!finding.call)
      pointAt(workOf(small->function()), "the fault shows with this op");

    SmallString<128> folder(options_.reproducerFolder);
    if (folder.empty())
      (void)llvm::sys::fs::createUniqueDirectory("tegula-reproducer", folder);
    runtime::Result<std::string> command = writeReproducer(*small, finding, folder.str().str());
    if (command.ok())
      monitor_.log() << "tegula: " << verdict << "the reproducer " << folder
                     << ", in which this shows it:\n  tegula " << *command << '\n';
    else
      monitor_.log() << "tegula: " << verdict
                     << "the command and its files. No reproducer could be written: "
                     << command.status().message() << '\n';
  }

  const VerifyOptions &given_;
  /// With one target at a time.
  VerifyOptions options_;
  const StepHook &hook_;
  Monitor &monitor_;
  MLIRContext &context_;
  Location nowhere_;
  std::map<std::string, Inputs> inputs_;
  bool hasMismatch_ = false;
};

} // namespace

void runVerify(const VerifyOptions &options, const StepHook &hook) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  loadDialects(context);
  Monitor monitor(context, options);
  Verifier verifier(options, hook, monitor, context);
  LogicalResult result = verifier.run();
  monitor.finish(
      result, verifier.hasMismatch() ? static_cast<int>(runtime::StatusCode::ComparisonFailed) : 0);
}

} // namespace tegula
