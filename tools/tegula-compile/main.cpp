// The compiler's process. `tegula compile`, `verify` and `opt` start it with their own arguments.
// A program that compiles often starts it once, as `tegula-compile serve` (client.h).
#include "compiler/driver/commands.h"
#include "compiler/verify/verify.h"
#include "runtime/device/cpu/tile_board.h"
#include "tools/tegula-compile/server.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <sys/prctl.h>

using namespace tegula;

namespace {

constexpr int kBadUsage = 2;
constexpr size_t kMostThreads = runtime::kMostWorkers;

/// An option that may be given many times, with one value each time.
CLI::Option *addList(CLI::App &command, const char *name, std::vector<std::string> &values,
                     const char *summary) {
  return command.add_option(name, values, summary)->allow_extra_args(false);
}

void addDebugSwitches(CLI::App &command, DebugSwitches &debug) {
  command.add_flag("--no-fusion", debug.noFusion, "Give each op a kernel of its own");
  command.add_flag("--no-data-tiling", debug.noDataTiling, "Keep the model's own layouts");
  command.add_flag("--no-constant-evaluation", debug.noConstantEvaluation,
                   "Leave work on constants to each call");
  command.add_flag("--no-joining", debug.noJoining, "Launch each kernel of a small loop by itself");
  command
      .add_option("--break-dispatch", debug.breakDispatch,
                  "Have the function return the results of that dispatch")
      ->type_name("[FUNCTION:]NUMBER");
  command.add_flag("--trace-dispatches", debug.traceDispatches,
                   "Have each dispatch print its tensors as it runs");
}

void addPrecisionOptions(CLI::App &command, Precision &precision) {
  auto quantize = [&precision](const std::string &type) {
    precision.weightBits = type == "int4" ? 4 : 8;
    precision.allowsInt8Activations = true;
  };
  command
      .add_option_function<std::string>(
          "--quantize", quantize,
          "Store the weights of matmuls, convolutions and embeddings as such integers; implies "
          "--allow-int8-activations")
      ->check(CLI::IsMember({"int8", "int4"}));
  command.add_flag("--allow-int8-activations", precision.allowsInt8Activations,
                   "Let a product with integer weights quantize its other factor");
  command.add_flag("--allow-bf16", precision.allowsBf16,
                   "Let a product of f32 round its factors to bf16, where that is faster");
  command.add_flag("--allow-tf32", precision.allowsTf32,
                   "Let CUDA's tensor cores round the f32 factors of a matmul to TF32");
}

/// Options that are added after these are listed with the ones for debugging.
void addCommonOptions(CLI::App &command, CommonOptions &options) {
  command.add_option("-o,--output", options.output, "Where to write; - is standard output")
      ->type_name("FILE");
  addList(command, "--target", options.targets,
          "host (the default), x86-64-v2|v3|v4 or aarch64, then any +features; or vmvx, "
          "vulkan[:plain|:matrices] or cuda:sm_NN")
      ->type_name("TARGET");
  addPrecisionOptions(command, options.precision);
  addList(command, "--input-shape", options.inputShapes,
          "Fix the sizes of an argument, given by its index or name")
      ->type_name("ARG=1x128");
  command.add_flag("--demote-f64", options.demoteFloats, "Turn every f64 of the model into f32");
  command.add_flag("--demote-i64", options.demoteIntegers, "Turn every i64 of the model into i32");

  command.option_defaults()->group("Debugging");
  addDebugSwitches(command, options.debug);
  command.add_flag("--print-times", options.printTimes, "Print how long each step took");
  command.add_flag("--print-after-all,--mlir-print-ir-after-all", options.printAfterAll,
                   "Print the program after each step, without its weights");

  PrintOptions &print = options.print;
  command.add_flag("--mlir-print-op-generic", print.genericForm, "Print ops in the generic syntax");
  command.add_flag("--mlir-print-debuginfo", print.locations, "Print locations");
  command.add_flag("--mlir-print-local-scope", print.localScope, "Print no aliases or resources");
  command.add_option("--mlir-elide-elementsattrs-if-larger", print.mostElementsShown,
                     "Leave out constants of more elements");
  command.add_option("--mlir-elide-resource-strings-if-larger", print.longestResourceShown,
                     "Leave out weights whose text is longer");
}

void addCompileOptions(CLI::App &command, CompileOptions &options) {
  command.add_option("models", options.models, "A model, or NAME=MODEL; - is standard input")
      ->type_name("[NAME=]MODEL")
      ->required();
  addList(command, "--donate", options.donated,
          "Let a result of the same type reuse an argument's memory")
      ->type_name("ARG");
  addList(command, "--parameters", options.parameterFiles,
          "Bind arguments by name to a safetensors file or index, a GGUF or a .npz file")
      ->type_name("FILE");
  command.add_flag("--external-parameters", options.externalParameters,
                   "Leave the parameters in their files, to be given again to run or bench");
  command.add_option("--memory-budget", options.memoryBudget, "Bound all tensor memory of a call")
      ->type_name("6GiB");
  addList(command, "--max-input-shape", options.largestInputShapes,
          "Bound the dynamic sizes of an argument, and refuse larger ones")
      ->type_name("ARG=8x2048");
  command.add_flag("--tune", options.tunes,
                   "Time other schedules for the products on this machine, and keep the best");
  command
      .add_option("--tuning", options.tuningFile,
                  "Use the schedules in this file; --tune writes it, by default as OUTPUT.tuning")
      ->type_name("FILE");
  command.add_option("--metadata", options.metadataFile, "A file of text for the module to carry")
      ->type_name("FILE");
  addCommonOptions(command, options);

  command.add_option("--compile-to", options.compileTo,
                     "Stop at a form: imported, graph, dispatched, planned, kernel or module");
  command.add_option("--compile-from", options.compileFrom, "Resume from the text of a form");
  command.add_option("--dump-forms", options.dumpFolder, "Also write the text of each form there")
      ->type_name("FOLDER");
  command.add_flag("--print-llvm-ir", options.printLlvmIr, "Print each kernel's optimized LLVM IR");
  command.add_flag("--print-assembly", options.printAssembly, "Print each kernel's assembly");
}

CLI::App &addVerify(CLI::App &app, VerifyOptions &options) {
  CLI::App &command =
      *app.add_subcommand("verify", "Run a model beside a reference, and name what is wrong");
  command
      .add_option("--function", options.function, "The function to verify; without --input, all")
      ->type_name("NAME");
  addList(command, "--input", options.inputs,
          "An argument, as for run; without any, all are random")
      ->type_name("VALUE");
  addList(command, "--host-library", options.hostLibraries,
          "A shared library with functions that the model calls")
      ->type_name("FILE");
  addList(command, "--expected-output", options.expectedOutputs, "A result to compare with")
      ->type_name("VALUE");
  command
      .add_option("--atol", options.absoluteTolerance, "The absolute tolerance of expected outputs")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--rtol", options.relativeTolerance, "Their relative tolerance")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--threads", options.threadCount, "The threads that run the module")
      ->check(CLI::Range(size_t{1}, kMostThreads));
  command
      .add_option("--reproducer", options.reproducerFolder,
                  "Where to write the reproducer of a fault")
      ->type_name("FOLDER");
  addCompileOptions(command, options);
  return command;
}

void addOpt(CLI::App &app, OptOptions &options) {
  CLI::App &command = *app.add_subcommand("opt", "Print a model as text, after any steps");
  command.add_option("model", options.model, "A model, or the text of a form; - is standard input")
      ->type_name("MODEL")
      ->required();
  auto listOps = [] {
    for (const std::string &name : knownOps())
      std::cout << name << '\n';
    throw CLI::Success();
  };
  command
      .add_flag_callback("--list-ops", listOps,
                         "Print the ops and versions that are read, and exit")
      ->trigger_on_parse();
  addCommonOptions(command, options);

  for (const StepDescription &step : optSteps()) {
    auto addStep = [&options, name = step.name] { options.steps.push_back(name); };
    command.add_flag_callback("--" + step.name, addStep, step.summary)
        ->trigger_on_parse()
        ->group("Steps, which run in the order given");
  }
}

int refuse(const CLI::ParseError &error) {
  std::cerr << "tegula: error: " << error.what() << "\nRun with --help for the options.\n";
  return kBadUsage;
}

[[noreturn]] void serve() {
  CompileOptions options;
  CLI::App command;
  addCompileOptions(command, options);
  tool::serve([&](std::vector<std::string> arguments) {
    options = {};
    std::ranges::reverse(arguments); // As CLI11 takes them.
    try {
      command.parse(arguments);
    } catch (const CLI::ParseError &error) {
      std::_Exit(refuse(error));
    }
    return options;
  });
}

} // namespace

int main(int argc, char **argv) {
  if (argc == 2 && std::string_view(argv[1]) == "serve")
    serve();
  prctl(PR_SET_PDEATHSIG, SIGKILL);

  CompileOptions compileOptions;
  VerifyOptions verifyOptions;
  OptOptions optOptions;
  CLI::App app("Tegula's compiler", "tegula");
  app.require_subcommand(1, 1);
  CLI::App &compile = *app.add_subcommand("compile", "Compile models into a module");
  addCompileOptions(compile, compileOptions);
  CLI::App &verify = addVerify(app, verifyOptions);
  addOpt(app, optOptions);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    return app.exit(request);
  } catch (const CLI::ParseError &error) {
    return refuse(error);
  }
  if (compile.parsed())
    runCompile(compileOptions);
  if (verify.parsed())
    runVerify(verifyOptions);
  runOpt(optOptions);
}
