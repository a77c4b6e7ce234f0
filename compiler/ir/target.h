// What the shared stages need to know about the machine that they compile for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tegula {

struct Target {
  /// As the user wrote it, such as "host" or "x86-64-v3".
  std::string name;
  std::string triple;
  /// LLVM's name of the CPU to tune for.
  std::string cpu;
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

  bool has(std::string_view feature) const {
    return std::ranges::find(features, feature) != features.end();
  }
};

} // namespace tegula
