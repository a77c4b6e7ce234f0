// A module with its best variant loaded on a device. It never changes, so threads may share it.
#pragma once

#include "runtime/api/host_functions.h"
#include "runtime/device/cpu/cpu_launcher.h"
#include "runtime/device/gpu_code.h"
#include "runtime/processes/communicator.h"

#include <functional>

namespace tegula::runtime {

constexpr std::string_view kCpuDevice = "cpu";

/// How a user names a device: "cpu", "cuda" or "vulkan", and perhaps ":INDEX".
struct DeviceName {
  static Result<DeviceName> parse(std::string_view text);

  /// Empty for any that the module can use.
  std::string kind;
  std::optional<uint32_t> index = std::nullopt;
};

/// The kind of device that runs a variant.
std::string_view deviceKindOf(const format::VariantT &variant);

struct DeviceOptions {
  DeviceName name = {};
  /// Keeps a GPU variant's tensors on the host (see mirroring_launcher.h). The GPU is then opened
  /// by each session, which may be in a child process.
  bool isMirrored = false;
  /// One that is open already, to be used in the place of `name`.
  std::shared_ptr<Gpu> gpu = nullptr;
  /// For a process that will fork, and so must not open a GPU. It is given all work of a
  /// mirrored load that would, and must have that done elsewhere and bring back `written`.
  std::function<Status(const std::function<Status()> &work, const PackedMemory &written)> runApart =
      nullptr;
  /// For a module of several processes. Null for all that the launcher started.
  std::shared_ptr<Communicator> communicator = nullptr;
  /// If all processes set it, each may have a module of its own, whose exchanges fit the others'.
  bool isOwnModule = false;
};

struct Executable {
  /// Takes the first variant that can run, or says what each one lacks. `cpuOptions` are for the
  /// threads that pack external parameters. The processes of a module for several all call this,
  /// and it fails in all or in none.
  static Result<std::shared_ptr<const Executable>>
  load(Module module, std::span<const std::string> parameterPaths = {},
       const CpuOptions &cpuOptions = {}, const DeviceOptions &device = {}, HostFinder finder = {});

  /// Where the options leave it open, the threads are this process's share of its machine.
  [[nodiscard]] CpuOptions withCoreShare(CpuOptions options) const;

  /// Where its tensors are. Null for the host.
  [[nodiscard]] Gpu *home() const { return gpu ? gpu->gpu.get() : nullptr; }

  Module module;
  const format::VariantT *variant = nullptr;
  /// What each better variant needs that this machine lacks. Empty if there is none.
  std::string passedOver = {};
  /// With neither, it is mirrored on `mirror`.
  std::optional<CpuCode> cpu = std::nullopt;
  std::optional<GpuCode> gpu = std::nullopt;
  DeviceOptions mirror = {};

  GpuConstants constants = {};
  PackedMemory weights = {};
  /// One for each of the variant's host calls.
  std::vector<HostFunction> hostFunctions = {};
  /// Null unless the module is for several processes.
  std::shared_ptr<Communicator> communicator = nullptr;
};

} // namespace tegula::runtime
