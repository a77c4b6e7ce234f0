// What the shared stages need to know about the machine that they compile for.
#pragma once

#include <cstdint>
#include <string>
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

  /// The data caches of one core.
  int64_t level1CacheBytes = int64_t{32} * 1024;
  int64_t level2CacheBytes = int64_t{512} * 1024;
};

} // namespace tegula
