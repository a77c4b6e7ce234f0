#include "tools/iree/targets.h"

#include <algorithm>
#include <array>

namespace tegula::iree {
namespace {

using runtime::badInput;

#if defined(__aarch64__)
constexpr std::string_view kHostArchitecture = "aarch64";
#else
constexpr std::string_view kHostArchitecture = "x86_64";
#endif

constexpr auto kTargetFlags = std::to_array<FlagSpec>({
    {"iree-hal-target-backends iree-hal-local-target-device-backends", "LIST",
     "llvm-cpu, vmvx, cuda or vulkan-spirv"},
    {"iree-hal-target-device", "DEVICE", "local, cuda or vulkan"},
    {"iree-llvmcpu-target-triple iree-llvm-target-triple", "TRIPLE", "For x86_64 or aarch64"},
    {"iree-llvmcpu-target-cpu iree-llvm-target-cpu", "CPU", "host, generic or LLVM's name of one"},
    {"iree-llvmcpu-target-cpu-features iree-llvm-target-cpu-features", "LIST",
     "host, or features such as +dotprod,+i8mm"},
    {"iree-cuda-target iree-hal-cuda-llvm-target-arch", "GPU", "Such as sm_80"},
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

Result<std::string_view> architectureFor(const Flags &flags) {
  std::string triple = flags.value("iree-llvmcpu-target-triple").value_or("");
  std::string architecture = triple.substr(0, triple.find('-'));
  if (triple.empty() || triple == "host")
    return kHostArchitecture;
  if (architecture == "x86_64" || architecture == "amd64")
    return std::string_view("x86_64");
  if (architecture == "aarch64" || architecture == "arm64")
    return std::string_view("aarch64");
  return badInput("--iree-llvmcpu-target-triple: expected x86_64 or aarch64, got '", triple, "'");
}

Result<std::string> cpuTargetFor(const Flags &flags) {
  TEGULA_ASSIGN(std::string_view architecture, architectureFor(flags));
  std::string target = flags.value("iree-llvmcpu-target-cpu").value_or("");
  std::vector<std::string> features = flags.items("iree-llvmcpu-target-cpu-features");
  if (std::erase(features, "host") != 0)
    target = "host";
  if (target == "host" && architecture != kHostArchitecture)
    return badInput("the CPU 'host' is ", kHostArchitecture, ", but the triple is for ",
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

} // namespace

void addTargetFlags(Syntax &syntax) {
  syntax.flags.insert(syntax.flags.end(), kTargetFlags.begin(), kTargetFlags.end());
}

Result<std::vector<std::string>> targetsFor(const Flags &flags) {
  std::vector<std::string> backends = flags.items("iree-hal-target-backends");
  for (std::string device : flags.items("iree-hal-target-device")) {
    // It may be written as NAME=DEVICE[INDEX]. The back ends of "local" have a flag of their own.
    device = device.substr(device.find('=') + 1);
    device = device.substr(0, device.find('['));
    if (device != "local")
      backends.push_back(device);
  }

  std::vector<std::string> targets;
  for (const std::string &backend : backends) {
    TEGULA_ASSIGN(std::string target, targetFor(backend, flags));
    targets.push_back(std::move(target));
  }
  return targets;
}

} // namespace tegula::iree
