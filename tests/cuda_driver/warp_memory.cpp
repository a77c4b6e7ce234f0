// Loads, stores and asynchronous copies, with their checks and their counts.
#include "tests/cuda_driver/warp.h"

#include <algorithm>
#include <cstring>

namespace tegula::emulator {
namespace {

constexpr size_t kSectorBytes = 32;
constexpr size_t kBanks = 32;
constexpr size_t kBankBytes = 4;
constexpr size_t kCopyBytes = 16;

Lanes addressesOf(const Instruction &instruction, size_t number, const Warp &warp, Mask mask,
                  size_t sizeBytes) {
  Lanes addresses = {};
  const Lanes &bases = warp.slots[instruction.sources.at(number)];
  forEachLane(mask, [&](unsigned lane) {
    addresses[lane] = bases[lane] + instruction.offsets[number];
    if ((addresses[lane] & (sizeBytes - 1)) != 0)
      throw Fault("an address is not aligned to " + std::to_string(sizeBytes) + " bytes");
  });
  return addresses;
}

std::byte *globalBytes(LaunchState &launch, uint64_t address, size_t sizeBytes) {
  std::byte *bytes = launch.memory.find(address, sizeBytes);
  if (!bytes)
    throw Fault("an address of global memory is out of bounds");
  return bytes;
}

void countGlobalAccess(AccessCounts *counts, const Lanes &addresses, Mask mask, size_t sizeBytes) {
  if (!counts)
    return;
  std::vector<uint64_t> distinct;
  forEachLane(mask, [&](unsigned lane) { distinct.push_back(addresses[lane]); });
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());

  size_t fewestSectors = (distinct.size() * sizeBytes + kSectorBytes - 1) / kSectorBytes;
  auto sectorOf = [](uint64_t address) { return address / kSectorBytes; };
  size_t sectors = distinct.size() - std::ranges::unique(distinct, {}, sectorOf).size();
  ++counts->global;
  counts->uncoalesced += sectors > 2 * fewestSectors ? 1 : 0;
}

void loadOrStore(const Instruction &instruction, Warp &warp, Mask mask, LaunchState &launch) {
  bool isLoad = instruction.opcode == Opcode::Load;
  bool isShared = instruction.has("shared") || instruction.has("shared::cta");
  Type type = instruction.types.at(0);
  std::span<const Slot> values =
      isLoad ? std::span(instruction.results) : std::span(instruction.sources).subspan(1);
  size_t elementBytes = type.bits / 8;
  size_t sizeBytes = elementBytes * values.size();
  Lanes addresses = addressesOf(instruction, 0, warp, mask, sizeBytes);

  auto load = [&](unsigned lane, const std::byte *from) {
    for (size_t number = 0; number < values.size(); ++number) {
      uint64_t value = 0;
      std::memcpy(&value, from + number * elementBytes, elementBytes);
      warp.slots[values[number]][lane] = extend(value, type);
    }
  };
  if (instruction.has("param")) {
    forEachLane(mask, [&](unsigned lane) {
      load(lane, std::as_bytes(launch.parameters).data() + addresses[lane]);
    });
    return;
  }

  (isShared ? countSharedAccess : countGlobalAccess)(launch.counts, addresses, mask, sizeBytes);
  forEachLane(mask, [&](unsigned lane) {
    unsigned thread = warp.firstThread + lane;
    // Only the first element of a load need be within its block (gpu_abi.h). Past that is poison.
    if (isLoad)
      return load(lane, isShared ? launch.shared.read(addresses[lane], sizeBytes, thread)
                                 : globalBytes(launch, addresses[lane], elementBytes));
    std::byte *to = isShared ? launch.shared.write(addresses[lane], sizeBytes, thread)
                             : globalBytes(launch, addresses[lane], sizeBytes);
    for (size_t number = 0; number < values.size(); ++number)
      std::memcpy(to + number * elementBytes, &warp.slots[values[number]][lane], elementBytes);
  });
}

/// Until a copy lands, its target holds poison. A fourth operand is how many bytes it reads.
void startCopies(const Instruction &instruction, Warp &warp, Mask mask, LaunchState &launch) {
  if (warp.slots[instruction.sources.at(2)][0] != kCopyBytes)
    throw Fault("the emulator copies only 16 bytes");
  const Lanes &sizes = warp.slots[instruction.sources.back()];
  Mask reading = 0;
  forEachLane(mask, [&](unsigned lane) {
    if (static_cast<uint32_t>(sizes[lane]) > kCopyBytes)
      throw Fault("a copy reads more bytes than it writes");
    reading |= static_cast<uint32_t>(sizes[lane]) == 0 ? 0 : Mask{1} << lane;
  });
  Lanes targets = addressesOf(instruction, 0, warp, mask, kCopyBytes);
  Lanes sources = addressesOf(instruction, 1, warp, mask, kCopyBytes);
  countSharedAccess(launch.counts, targets, mask, kCopyBytes);
  countGlobalAccess(launch.counts, sources, reading, kCopyBytes);

  forEachLane(mask, [&](unsigned lane) {
    PendingCopy &copy = warp.copies[lane].back().emplace_back();
    copy.address = targets[lane];
    copy.bytes = {};
    if (auto readBytes = static_cast<uint32_t>(sizes[lane]))
      std::memcpy(copy.bytes.data(), globalBytes(launch, sources[lane], readBytes), readBytes);
    std::memset(launch.shared.write(copy.address, kCopyBytes, warp.firstThread + lane), kPoison,
                kCopyBytes);
  });
}

void awaitCopies(const Instruction &instruction, Warp &warp, Mask mask, LaunchState &launch) {
  forEachLane(mask, [&](unsigned lane) {
    auto &groups = warp.copies[lane];
    for (; groups.size() > 1 + warp.slots[instruction.sources.at(0)][lane]; groups.pop_front())
      for (const PendingCopy &copy : groups.front())
        std::ranges::copy(copy.bytes,
                          launch.shared.write(copy.address, kCopyBytes, warp.firstThread + lane));
  });
}

} // namespace

/// Lanes are served in as few turns as would fill all banks once.
void countSharedAccess(AccessCounts *counts, const Lanes &addresses, Mask mask, size_t sizeBytes) {
  if (!counts)
    return;
  size_t words = std::max<size_t>(sizeBytes / kBankBytes, 1);
  std::array<std::array<uint64_t, kBanks>, kCopyBytes / kBankBytes> wanted = {};
  bool conflicts = false;
  forEachLane(mask, [&](unsigned lane) {
    for (uint64_t word = addresses[lane] / kBankBytes, end = word + words; word < end; ++word) {
      uint64_t &ofBank = wanted[lane * words / kLanes][word % kBanks];
      conflicts |= ofBank != 0 && ofBank != word;
      ofBank = word;
    }
  });
  ++counts->shared;
  counts->conflicting += conflicts ? 1 : 0;
}

void runMemoryAccess(const Instruction &instruction, Warp &warp, Mask mask, LaunchState &launch) {
  if (instruction.opcode == Opcode::CopyAsync)
    startCopies(instruction, warp, mask, launch);
  else if (instruction.opcode == Opcode::CommitCopies)
    forEachLane(mask, [&](unsigned lane) { warp.copies[lane].emplace_back(); });
  else if (instruction.opcode == Opcode::AwaitCopies)
    awaitCopies(instruction, warp, mask, launch);
  else
    loadOrStore(instruction, warp, mask, launch);
}

} // namespace tegula::emulator
