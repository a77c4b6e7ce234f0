// A warp: 32 lanes that run one instruction at a time, each with its own slots.
#pragma once

#include "tests/cuda_driver/device_memory.h"
#include "tests/cuda_driver/gates.h"
#include "tests/cuda_driver/shared_memory.h"
#include "tests/cuda_driver/warpgroup_products.h"

#include <array>
#include <bit>
#include <deque>
#include <span>

namespace tegula::emulator {

/// A bit for each lane.
using Mask = uint32_t;
using Lanes = std::array<uint64_t, kLanes>;

template <typename Body>
void forEachLane(Mask mask, Body body) {
  for (; mask != 0; mask &= mask - 1)
    body(static_cast<unsigned>(std::countr_zero(mask)));
}

/// Each counts instructions of a warp.
struct AccessCounts {
  uint64_t global = 0;
  /// Those that touch over twice as many sectors of 32 bytes as their bytes would fill.
  uint64_t uncoalesced = 0;
  uint64_t shared = 0;
  /// Those in which lanes that are served together need different words of one bank.
  uint64_t conflicting = 0;
  /// The most, of any kind, that one warp has run for one block.
  uint64_t longest = 0;
  /// Copies by a tensor map.
  uint64_t boxes = 0;
};

/// What the warps of a launch have in common.
struct LaunchState {
  DeviceMemory &memory;
  Timeline &timeline;
  SharedMemory shared;
  std::span<const uint64_t> parameters;
  /// Null if accesses are not counted.
  AccessCounts *counts;
  Gates gates = {};
  /// What the warps of the block have given up, for one lane each.
  int64_t freeRegisters = 0;
};

/// A copy to shared memory lands only when its thread waits for it.
struct PendingCopy {
  uint64_t address;
  std::array<std::byte, 16> bytes;
};

struct Warp {
  unsigned firstThread = 0;
  std::vector<Lanes> slots;
  /// For each lane: its groups of copies, the last of which is still open.
  std::array<std::deque<std::vector<PendingCopy>>, kLanes> copies = {};
  WarpgroupProducts products = {};

  [[nodiscard]] unsigned number() const { return firstThread / kLanes; }
};

inline uint64_t lowBits(uint64_t value, unsigned bits) {
  return bits >= 64 ? value : value & ((uint64_t{1} << bits) - 1);
}

/// The bits that `type` has, extended by its sign if it has one.
inline uint64_t extend(uint64_t value, Type type) {
  unsigned spare = 64 - type.bits;
  return type.isSigned() ? static_cast<int64_t>(value << spare) >> spare : value << spare >> spare;
}

/// Of an f16, a bf16, a tf32, an f32 or an f64.
double floatFrom(uint64_t bits, Type type);

void runArithmetic(const Instruction &instruction, Warp &warp, Mask mask);
void runMemoryAccess(const Instruction &instruction, Warp &warp, Mask mask, LaunchState &launch);
/// False if it must wait, and be tried again.
bool runGateAccess(const Instruction &instruction, Warp &warp, Mask mask, LaunchState &launch);
/// A shuffle, `ldmatrix` or `mma`.
void runCollective(const Instruction &instruction, Warp &warp, LaunchState &launch);

/// Counts an access in which each lane of `mask` takes `sizeBytes` at its address.
void countSharedAccess(AccessCounts *counts, const Lanes &addresses, Mask mask, size_t sizeBytes);

} // namespace tegula::emulator
