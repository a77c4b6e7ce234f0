// What the shared stages need to know about the machine that they compile for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tegula {

enum class Device : uint8_t { Cpu, Cuda, Vulkan };

struct Machine {
  Device device = Device::Cpu;
  /// LLVM's names of all the features that the code may use.
  std::vector<std::string> features;

  int64_t vectorBytes = 16;
  int64_t vectorRegisters = 16;
  bool hasFusedMultiplyAdd = false;
  /// Whether there are instructions that convert between f16 and f32.
  bool hasHalfConversion = false;
  /// Whether a multiply-add can take one factor from any lane of a register, as NEON's can.
  bool multipliesByLane = false;
  /// Whether kernels are bytecode. Every instruction then costs a dispatch, so vectors are long, no
  /// work is spelled out lane by lane, and a block of a matmul is one `tg.tile_matmul`.
  bool isInterpreted = false;

  /// The data caches of one core.
  int64_t level1CacheBytes = int64_t{32} * 1024;
  int64_t level2CacheBytes = int64_t{512} * 1024;

  /// Of a GPU: the threads that can shuffle among themselves, and what a workgroup may share.
  int64_t subgroupLanes = 1;
  int64_t sharedMemoryBytes = 0;
  /// Whether a product of f32 may round its factors to TF32, where that is faster.
  bool allowsTf32 = false;

  bool isGpu() const { return device != Device::Cpu; }

  bool has(std::string_view feature) const {
    return std::ranges::find(features, feature) != features.end();
  }
};

} // namespace tegula
