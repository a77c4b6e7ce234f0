// The facts about a CPU or a GPU that schedules are made from.
#pragma once

#include "compiler/ir/analysis/factor_types.h"
#include "compiler/schedule/precision.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tegula {

class Tuning;

enum class Device : uint8_t { Cpu, Cuda, Vulkan };

/// The ways to multiply a block of a product. Each has a file in kernel/cpu/product/multipliers/.
enum class MultiplierKind : uint8_t {
  MultiplyAdd,
  AlongDepth,
  BytecodeTile,
  GroupDot,
  LaneDot,
  PairDot,
  HalfDot,
  MatrixDot,
};

/// An instruction that multiplies *bundles*: several neighbours along the depth, in one integer.
struct DotInstruction {
  std::string_view name;
  std::string_view feature;
  /// 0 stands for any.
  int64_t vectorBytes;
  /// In the order of the instruction's operands.
  FactorType first;
  FactorType second;
  MultiplierKind multiplier;
  std::string_view intrinsic;

  int64_t factorBits() const { return first <= FactorType::Unsigned8 ? 8 : 16; }
  int64_t bundleBits() const { return multiplier == MultiplierKind::MatrixDot ? 64 : 32; }
  int64_t steps() const { return bundleBits() / factorBits(); }
  bool takesFloats() const { return first >= FactorType::BFloat16; }
  bool flushesDenormals() const { return first == FactorType::BFloat16; }
};

/// Those of all machines, the best first.
std::span<const DotInstruction> dotInstructions();

/// Sums of `rows` by `columns`, each of `depth` terms.
struct MatrixShape {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;

  bool operator==(const MatrixShape &) const = default;
};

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

  /// The cores, or a GPU's multiprocessors, that schedules plan for; a run may have any number.
  int64_t cores = 32;

  /// The data caches of one core.
  int64_t level1CacheBytes = int64_t{32} * 1024;
  int64_t level2CacheBytes = int64_t{512} * 1024;

  /// Of a GPU: the threads that can shuffle among themselves, and what a workgroup may share.
  int64_t subgroupLanes = 1;
  int64_t sharedMemoryBytes = 0;
  /// What the workgroups on one core have together, so it limits how many of them overlap.
  int64_t coreSharedMemoryBytes = 0;
  /// Enough threads to hide latency, and few enough for every device.
  int64_t workgroupThreads = 256;
  /// The registers of 32 bits that a thread is known to have.
  int64_t threadRegisters = 0;
  /// What even the narrowest element takes of shared memory.
  int64_t leastSharedBytes = 1;
  /// Whether the driver's compiler unrolls loops as suits the device.
  bool driverUnrolls = false;
  bool hasTensorCores = false;
  /// Whether four warps can multiply what the tensor copy engine has brought, as on Hopper.
  bool hasWarpgroupProducts = false;
  /// The product that a subgroup does in one instruction on Vulkan. All zero if there is none.
  MatrixShape cooperativeMatrix = {};

  Precision precision = {};
  /// Null unless schedules are being timed, or were.
  Tuning *tuning = nullptr;

  bool isGpu() const { return device != Device::Cpu; }

  bool has(std::string_view feature) const {
    return std::ranges::find(features, feature) != features.end();
  }
  /// Whether a register of bytes can be indexed by another.
  bool permutesBytes() const { return has("ssse3") || multipliesByLane; }
  bool has(const DotInstruction &dot) const {
    return has(dot.feature) && (dot.vectorBytes == 0 || dot.vectorBytes == vectorBytes);
  }
};

} // namespace tegula
