// `iree-compile`, as `tegula compile`. docs/from-iree.md is its manual.
#include "runtime/base/cpu_features.h"
#include "tools/iree/compiler_flags.h"

#include <algorithm>
#include <array>

namespace tegula::iree {
namespace {

using namespace runtime;
using Tokens = std::vector<std::string>;

/// IREE has had several ways to tile, and a script may turn one off and another on.
constexpr std::array<std::string_view, 3> kTilingFlags = {
    "iree-opt-data-tiling", "iree-global-opt-data-tiling", "iree-dispatch-creation-data-tiling"};

/// Each of IREE's phases, and the form that is nearest to it.
constexpr auto kPhases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"start", ""},
    {"input", "imported"},
    {"abi", "imported"},
    {"preprocessing", "imported"},
    {"global-optimization", "graph"},
    {"dispatch-creation", "dispatched"},
    {"flow", "dispatched"},
    {"stream", "planned"},
    {"executable-sources", "planned"},
    {"executable-configurations", "planned"},
    {"executable-targets", "kernel"},
    {"hal", "kernel"},
    {"vm", "kernel"},
    {"end", "module"},
});

/// The names that IREE has for NVIDIA's GPUs besides their versions.
constexpr auto kGpuNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"pascal", "sm_60"},
    {"volta", "sm_70"},
    {"turing", "sm_75"},
    {"ampere", "sm_80"},
    {"a100", "sm_80"},
    {"ada", "sm_89"},
});

Syntax makeSyntax() {
  Syntax syntax{
      "iree-compile MODEL -o MODULE --iree-hal-target-backends=llvm-cpu [flags]",
      {
          {"output-format", "FORMAT", "vm-bytecode for a module, or vm-asm for text"},
          {"iree-input-type", "TYPE", "Only checked, since the model's content tells"},
          {"compile-to", "PHASE", "Print the form that is nearest to that phase"},
          {"compile-from", "PHASE", "Resume from what --compile-to printed"},
          {"dump-compilation-phases-to iree-hal-dump-executable-files-to "
           "iree-hal-dump-executable-sources-to iree-hal-dump-executable-intermediates-to",
           "FOLDER", "Also write the text of each form"},
          {"iree-opt-data-tiling iree-flow-enable-data-tiling", "", "If false, keep all layouts"},
          {"iree-global-opt-data-tiling", "", "The same"},
          {"iree-dispatch-creation-data-tiling", "", "The same"},
          {"iree-opt-const-eval", "", "If false, leave work on constants to each call"},
          {"iree-opt-const-expr-hoisting", "", "The same"},
          {"iree-input-demote-f64-to-f32 iree-flow-demote-f64-to-f32", "", "Turn f64 into f32"},
          {"iree-input-demote-i64-to-i32 iree-flow-demote-i64-to-i32", "", "Turn i64 into i32"},
          {"iree-flow-break-dispatch", "@FUNCTION:NUMBER", "Return the results of that dispatch"},
          {"iree-flow-trace-dispatch-tensors", "", "Have each dispatch print its tensors"},
          {"iree-hal-target-backends iree-hal-local-target-device-backends", "LIST",
           "llvm-cpu, vmvx, cuda or vulkan-spirv"},
          {"iree-hal-target-device", "DEVICE", "local, cuda or vulkan"},
          {"iree-llvmcpu-target-triple iree-llvm-target-triple", "TRIPLE", "For x86_64 or aarch64"},
          {"iree-llvmcpu-target-cpu iree-llvm-target-cpu", "CPU",
           "host, generic or LLVM's name of one"},
          {"iree-llvmcpu-target-cpu-features iree-llvm-target-cpu-features", "LIST",
           "host, or features such as +dotprod,+i8mm"},
          {"iree-cuda-target iree-hal-cuda-llvm-target-arch", "GPU", "Such as sm_80"},
      },
      std::string(tuningFlags())};
  addMlirFlags(syntax);
  return syntax;
}

/// Empty for the model as it was read.
Result<std::string_view> formFor(const Flags &flags, std::string_view flag, const char *fallback) {
  std::string phase = flags.value(flag).value_or(fallback);
  std::string known;
  for (auto [name, form] : kPhases) {
    if (name == phase)
      return form;
    known += concat(name, ", ");
  }
  return badInput("--", flag, ": expected one of ", known, "got '", phase, "'");
}

Result<std::string_view> outputFormFor(const Flags &flags) {
  std::string format = flags.value("output-format").value_or("vm-bytecode");
  if (format != "vm-bytecode" && format != "vm-asm")
    return badInput("--output-format: expected vm-bytecode or vm-asm, got '", format, "'");
  return formFor(flags, "compile-to", format == "vm-asm" ? "vm" : "end");
}

Status checkInputType(const Flags &flags) {
  constexpr std::string_view kTypes =
      "auto none stablehlo stablehlo_xla vhlo mhlo xla tm_tensor torch onnx tosa";
  std::string type = flags.value("iree-input-type").value_or("auto");
  if (std::ranges::count(split(kTypes, " "), type) == 0)
    return badInput("--iree-input-type: expected one of ", kTypes, ", got '", type, "'");
  return {};
}

/// IREE takes @FUNCTION:NUMBER, or the name of the dispatch, FUNCTION_dispatch_NUMBER.
std::string placeOfDispatch(std::string place) {
  constexpr std::string_view kInfix = "_dispatch_";
  if (place.starts_with('@'))
    place.erase(0, 1);
  if (size_t at = place.rfind(kInfix);
      at != std::string::npos && place.find(':') == std::string::npos)
    place.replace(at, kInfix.size(), ":");
  return place;
}

void addGraphSwitches(const Flags &flags, Tokens &tokens) {
  if (std::ranges::any_of(kTilingFlags, [&](auto name) { return flags.isOff(name); }) &&
      std::ranges::none_of(kTilingFlags, [&](auto name) { return flags.isOn(name); }))
    tokens.emplace_back("--no-data-tiling");
  if (flags.isOff("iree-opt-const-eval") || flags.isOff("iree-opt-const-expr-hoisting"))
    tokens.emplace_back("--no-constant-evaluation");
}

/// Scripts give all their flags again when they resume, also those whose work is done.
void addSwitches(const Flags &flags, std::string_view from, Tokens &tokens) {
  if (from.empty() && flags.isOn("iree-input-demote-f64-to-f32"))
    tokens.emplace_back("--demote-f64");
  if (from.empty() && flags.isOn("iree-input-demote-i64-to-i32"))
    tokens.emplace_back("--demote-i64");
  if (from.empty() || from == "imported")
    addGraphSwitches(flags, tokens);
  if (!from.empty() && from != "imported" && from != "graph")
    return;

  if (std::string place = flags.value("iree-flow-break-dispatch").value_or(""); !place.empty())
    tokens.push_back("--break-dispatch=" + placeOfDispatch(place));
  if (flags.isOn("iree-flow-trace-dispatch-tensors"))
    tokens.emplace_back("--trace-dispatches");
}

Result<std::string_view> architectureFor(const Flags &flags) {
  std::string triple = flags.value("iree-llvmcpu-target-triple").value_or("");
  std::string architecture = triple.substr(0, triple.find('-'));
  if (triple.empty() || triple == "host")
    return hostArchitecture();
  if (architecture == "x86_64" || architecture == "amd64")
    return std::string_view("x86_64");
  if (architecture == "aarch64" || architecture == "arm64")
    return std::string_view("aarch64");
  return badInput("--iree-llvmcpu-target-triple: expected x86_64 or aarch64, got '", triple, "'");
}

Result<std::string> cpuTargetFor(const Flags &flags) {
  TEGULA_ASSIGN(std::string_view architecture, architectureFor(flags));
  std::string target = flags.value("iree-llvmcpu-target-cpu").value_or("");
  Tokens features = flags.items("iree-llvmcpu-target-cpu-features");
  if (std::erase(features, "host") != 0)
    target = "host";
  if (target == "host" && architecture != hostArchitecture())
    return badInput("the CPU 'host' is ", hostArchitecture(), ", but the triple is for ",
                    architecture);

  bool isGeneric = target.empty() || target == "generic" || target == "x86-64";
  if (isGeneric)
    target = architecture == "aarch64" ? "aarch64" : "x86-64-v2";
  for (const std::string &feature : features) {
    if (!feature.starts_with('-'))
      target += feature.starts_with('+') ? feature : "+" + feature;
    else if (!isGeneric)
      return badInput("--iree-llvmcpu-target-cpu-features: cannot take ", feature.substr(1),
                      " away from a CPU; name a generic one, and add the features that it has");
  }
  return target;
}

std::string cudaTargetFor(const Flags &flags) {
  std::string gpu = flags.value("iree-cuda-target").value_or("sm_80");
  for (auto [name, version] : kGpuNames)
    if (gpu == name)
      gpu = version;
  return "cuda:" + gpu;
}

Result<std::string> targetFor(const std::string &backend, const Flags &flags) {
  if (backend == "llvm-cpu")
    return cpuTargetFor(flags);
  if (backend == "vmvx" || backend == "vmvx-inline")
    return std::string("vmvx");
  if (backend == "cuda")
    return cudaTargetFor(flags);
  if (backend == "vulkan-spirv" || backend == "vulkan")
    return std::string("vulkan");
  return badInput("expected the back end llvm-cpu, vmvx, cuda or vulkan-spirv, got '", backend,
                  "'");
}

/// Each is a value for `--target`, which the compiler may still refuse. None if no back end is
/// named.
Result<Tokens> targetsFor(const Flags &flags) {
  Tokens backends = flags.items("iree-hal-target-backends");
  for (std::string device : flags.items("iree-hal-target-device")) {
    // It may be written as NAME=DEVICE[INDEX]. The back ends of "local" have a flag of their own.
    device = device.substr(device.find('=') + 1);
    device = device.substr(0, device.find('['));
    if (device != "local")
      backends.push_back(device);
  }

  Tokens targets;
  for (const std::string &backend : backends) {
    TEGULA_ASSIGN(std::string target, targetFor(backend, flags));
    targets.push_back(std::move(target));
  }
  return targets;
}

Status compile(const Flags &flags) {
  TEGULA_TRY(checkInputType(flags));
  TEGULA_ASSIGN(std::string_view from, formFor(flags, "compile-from", "start"));
  TEGULA_ASSIGN(std::string_view to, outputFormFor(flags));
  TEGULA_ASSIGN(Tokens targets, targetsFor(flags));
  if (to.empty())
    return runCompilerWith({"opt"}, flags);
  if (to == "module" && targets.empty())
    return badInput("say what to compile for, as --iree-hal-target-backends=llvm-cpu");

  Tokens tokens = {"compile", concat("--compile-to=", to)};
  if (!from.empty())
    tokens.push_back(concat("--compile-from=", from));
  for (const std::string &target : targets)
    tokens.push_back("--target=" + target);
  if (std::optional<std::string> folder = flags.value("dump-compilation-phases-to"))
    tokens.push_back("--dump-forms=" + *folder);
  addSwitches(flags, from, tokens);
  return runCompilerWith(std::move(tokens), flags);
}

} // namespace
} // namespace tegula::iree

int main(int argc, char **argv) {
  using namespace tegula::iree;
  return runCommand(argc, argv, makeSyntax(), compile);
}
