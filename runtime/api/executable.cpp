#include "runtime/api/executable.h"

#include "format/gpu_abi.h"
#include "runtime/api/tracer.h"
#include "runtime/api/weights.h"
#include "runtime/base/text.h"
#include "runtime/device/gpu_choice.h"
#include "runtime/processes/agreement.h"
#include "runtime/processes/mpi.h"

namespace tegula::runtime {
namespace {

bool isForCpu(const format::VariantT &variant) {
  return deviceKindOf(variant) == kCpuDevice;
}

/// The processes of a machine take its GPUs in turn.
std::optional<uint32_t> gpuIndexFor(const Executable &executable, const format::VariantT &variant,
                                    const DeviceOptions &device) {
  if (device.name.index || device.gpu || !executable.communicator)
    return device.name.index;
  std::vector<uint32_t> best =
      variant.architecture == format::kCudaArchitecture ? listCuda() : listVulkan();
  if (best.empty())
    return std::nullopt;
  return best[executable.communicator->localRank() % best.size()];
}

Status loadCode(Executable &executable, const format::VariantT &variant,
                const DeviceOptions &device) {
  if (isForCpu(variant)) {
    TEGULA_ASSIGN(executable.cpu, CpuCode::load(executable.module, variant));
    executable.gpu.reset();
  } else if (!device.isMirrored) {
    TEGULA_ASSIGN(executable.gpu,
                  GpuCode::load(executable.module, variant,
                                gpuIndexFor(executable, variant, device), device.gpu));
  } else if (device.runApart && &variant != executable.module.metadata().variants.back().get()) {
    auto tryLoading = [&] {
      return GpuCode::load(executable.module, variant, device.name.index, nullptr).status();
    };
    if (Status status = device.runApart(tryLoading, {}); isUnmetNeed(status))
      return status;
  }
  executable.variant = &variant;
  return {};
}

/// Among those from number `first` on.
Status chooseVariant(Executable &executable, const DeviceOptions &device, size_t first = 0) {
  const std::string &kind = device.name.kind;
  std::string targets;
  std::string reasons;
  bool hasOnlyCpus = true;
  for (const auto &variant : std::span(executable.module.metadata().variants).subspan(first)) {
    targets += concat(targets.empty() ? "" : ", ", variant->target);
    if (!kind.empty() && kind != deviceKindOf(*variant))
      continue;
    if (executable.variant && executable.variant->architecture == variant->architecture)
      continue;
    hasOnlyCpus &= isForCpu(*variant);

    // A GPU that is software on the CPU is taken only if nothing else runs.
    Status status = loadCode(executable, *variant, device);
    if (status.ok()) {
      executable.passedOver = reasons;
      if (!executable.home() || !executable.home()->isEmulated())
        return {};
    } else if (!isForCpu(*variant) && !isUnmetNeed(status)) {
      return status;
    }
    reasons += concat(reasons.empty() ? "" : "; ", "target ", variant->target, " ",
                      status.ok() ? "has only a GPU that is software" : status.message());
  }

  if (executable.variant)
    return {};
  if (reasons.empty())
    return badInput("the module has no code for the device ", kind, "; its targets are: ", targets);
  return resourceFailure("this ", hasOnlyCpus ? "CPU" : "machine",
                         " cannot run the module: ", reasons);
}

/// Variants order their exchanges differently, so all must run the same: the best that all can.
Status chooseCommonVariant(Executable &executable, const DeviceOptions &device) {
  const auto &variants = executable.module.metadata().variants;
  TEGULA_TRY(chooseVariant(executable, device));
  if (device.isOwnModule)
    return checkExchangesFit(*executable.communicator, *executable.variant);
  while (true) {
    uint64_t own = 0;
    while (variants[own].get() != executable.variant)
      ++own;
    TEGULA_ASSIGN(std::vector<uint64_t> chosen, gatherNumbers(*executable.communicator, own));
    auto [best, worst] = std::ranges::minmax_element(chosen);
    if (*best == *worst)
      return {};
    if (own == *worst)
      continue;

    std::string reason =
        concat("rank ", worst - chosen.begin(), " cannot run target ", variants[own]->target);
    executable.variant = nullptr;
    executable.cpu.reset();
    executable.gpu.reset();
    TEGULA_TRY(chooseVariant(executable, device, *worst).at(reason));
    executable.passedOver = reason;
  }
}

Status prepare(Executable &executable, std::span<const std::string> parameterPaths,
               const CpuOptions &cpuOptions, const DeviceOptions &device, HostFinder finder) {
  TEGULA_TRY(executable.communicator ? chooseCommonVariant(executable, device)
                                     : chooseVariant(executable, device));
  const format::VariantT &variant = *executable.variant;
  TEGULA_ASSIGN(executable.hostFunctions, findHostFunctions(variant, finder));

  DeviceOptions chosen{device.name, false, executable.gpu ? executable.gpu->gpu : nullptr};
  if (!isForCpu(variant))
    chosen.runApart = device.runApart;
  if (isTraced(variant))
    executable.gpu.reset();
  if (executable.gpu) {
    TEGULA_ASSIGN(executable.constants, GpuConstants::upload(executable.module, *executable.gpu));
  } else {
    executable.mirror = chosen;
  }

  TEGULA_ASSIGN(executable.weights, makeWeights(executable, parameterPaths,
                                                executable.withCoreShare(cpuOptions), chosen));
  return {};
}

} // namespace

Result<DeviceName> DeviceName::parse(std::string_view text) {
  size_t colon = text.find(':');
  DeviceName name{std::string(text.substr(0, colon))};
  bool isSound = name.kind == kCpuDevice || format::isGpuArchitecture(name.kind);
  if (colon != std::string_view::npos) {
    name.index = numberIn<uint32_t>(text.substr(colon + 1));
    isSound &= name.index && (name.kind != kCpuDevice || name.index == 0);
  }
  if (!isSound)
    return badInput("expected the device cpu, cuda[:INDEX] or vulkan[:INDEX], got '", text, "'");
  return name;
}

std::string_view deviceKindOf(const format::VariantT &variant) {
  return format::isGpuArchitecture(variant.architecture) ? variant.architecture : kCpuDevice;
}

Result<std::shared_ptr<const Executable>>
Executable::load(Module module, std::span<const std::string> parameterPaths,
                 const CpuOptions &cpuOptions, const DeviceOptions &device, HostFinder finder) {
  auto executable = std::make_shared<Executable>(Executable{std::move(module)});
  std::shared_ptr<Communicator> communicator = device.communicator;
  if (uint32_t count = executable->module.processCount(); count > 1 && !communicator) {
    TEGULA_ASSIGN(communicator, launchedProcesses(count));
  }
  if (communicator)
    TEGULA_TRY(
        communicator->agree(checkModules(*communicator, executable->module, device.isOwnModule)));
  if (executable->module.processCount() > 1)
    executable->communicator = communicator;

  Status status = prepare(*executable, parameterPaths, cpuOptions, device, finder);
  TEGULA_TRY(executable->communicator ? communicator->agree(status) : status);
  return std::shared_ptr<const Executable>(std::move(executable));
}

CpuOptions Executable::withCoreShare(CpuOptions options) const {
  if (communicator && options.threadCount == 0 && options.cpus.empty())
    options.threadCount = std::min(communicator->coreShare(), kMostWorkers);
  return options;
}

} // namespace tegula::runtime
