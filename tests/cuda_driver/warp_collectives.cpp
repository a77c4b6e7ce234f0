// The instructions in which the lanes of a warp exchange values.
//
// For the matrix instructions, the lanes form eight *groups* of four. A group has one row of the
// left matrix and of the sums, or one column of the right matrix.
#include "tests/cuda_driver/warp.h"

#include <cstring>

namespace tegula::emulator {
namespace {

constexpr Mask kAllLanes = UINT32_MAX;
constexpr unsigned kGroupLanes = 4;
constexpr unsigned kGroups = kLanes / kGroupLanes;

void shuffle(const Instruction &instruction, Warp &warp) {
  auto source = [&](size_t number) { return warp.slots[instruction.sources.at(number)]; };
  uint64_t keepsLane = instruction.has("bfly") ? 1 : 0;
  if ((keepsLane == 0 && !instruction.has("idx")) || source(2)[0] != kLanes - 1 ||
      static_cast<Mask>(source(3)[0]) != kAllLanes)
    throw Fault("the emulator has only butterflies and indices over the whole warp");
  Lanes values = source(0);
  Lanes distances = source(1);
  for (unsigned lane = 0; lane < kLanes; ++lane)
    warp.slots[instruction.results.at(0)][lane] =
        values[(keepsLane * lane ^ distances[lane]) % kLanes];
}

/// Each eight lanes name the rows of one matrix. A lane gets two neighbours of its group's row.
void loadMatrices(const Instruction &instruction, Warp &warp, LaunchState &launch) {
  constexpr size_t kRowBytes = 16;
  std::array<std::array<uint16_t, 8>, kLanes> rows = {};
  Lanes addresses = warp.slots[instruction.sources.at(0)];
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    addresses[lane] += instruction.offsets.at(0);
    if (addresses[lane] % kRowBytes != 0)
      throw Fault("an address is not aligned to 16 bytes");
    std::memcpy(rows[lane].data(),
                launch.shared.read(addresses[lane], kRowBytes, warp.firstThread + lane), kRowBytes);
  }
  countSharedAccess(launch.counts, addresses, kAllLanes, kRowBytes);

  bool isTransposed = instruction.has("trans");
  for (size_t matrix = 0; matrix < 4; ++matrix) {
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      auto element = [&](size_t half) -> uint64_t {
        size_t row = lane / kGroupLanes;
        size_t column = size_t{2} * (lane % kGroupLanes) + half;
        return isTransposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
      };
      warp.slots[instruction.results.at(matrix)][lane] = element(0) | element(1) << 16;
    }
  }
}

/// The sources are four words of the left matrix, two of the right one, and four sums.
void multiplyMatrices(const Instruction &instruction, Warp &warp) {
  Type factor = instruction.types.at(1);
  size_t inWord = 32 / factor.bits;
  size_t depth = size_t{2} * kGroupLanes * inWord;
  if (instruction.sources.size() != 10 || !instruction.has("m16n8k" + std::to_string(depth)))
    throw Fault("the emulator lacks this shape");
  bool sumsIntegers = instruction.types[0].isSigned();
  auto numberOf = [&](uint64_t bits, Type type) {
    return sumsIntegers ? static_cast<double>(static_cast<int64_t>(extend(bits, type)))
                        : floatFrom(lowBits(bits, type.bits), type);
  };

  std::array<std::array<double, 32>, size_t{2} * kGroups> left = {};
  std::array<std::array<double, 32>, kGroups> right = {};
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    for (size_t part = 0; part < inWord; ++part) {
      auto element = [&](size_t word) {
        uint64_t bits = warp.slots[instruction.sources[word]][lane] >> part * factor.bits;
        return numberOf(bits, instruction.types.at(word < 4 ? 1 : 2));
      };
      size_t group = lane / kGroupLanes;
      size_t step = lane % kGroupLanes * inWord + part;
      for (size_t word = 0; word < 4; ++word)
        left[group + word % 2 * kGroups][step + word / 2 * depth / 2] = element(word);
      for (size_t word = 0; word < 2; ++word)
        right[group][step + word * depth / 2] = element(4 + word);
    }
  }

  for (unsigned lane = 0; lane < kLanes; ++lane) {
    std::array<uint32_t, 4> sums = {};
    for (size_t number = 0; number < sums.size(); ++number) {
      const auto &row = left[lane / kGroupLanes + number / 2 * kGroups];
      const auto &column = right[size_t{2} * (lane % kGroupLanes) + number % 2];
      double sum =
          numberOf(warp.slots[instruction.sources[6 + number]][lane], instruction.types[0]);
      for (size_t step = 0; step < depth; ++step)
        sum += row[step] * column[step];
      sums[number] = sumsIntegers ? static_cast<uint32_t>(static_cast<int64_t>(sum))
                                  : std::bit_cast<uint32_t>(static_cast<float>(sum));
    }
    for (size_t number = 0; number < sums.size(); ++number)
      warp.slots[instruction.results.at(number)][lane] = sums[number];
  }
}

} // namespace

void runCollective(const Instruction &instruction, Warp &warp, LaunchState &launch) {
  if (instruction.opcode == Opcode::Shuffle)
    shuffle(instruction, warp);
  else if (instruction.opcode == Opcode::LoadMatrices)
    loadMatrices(instruction, warp, launch);
  else
    multiplyMatrices(instruction, warp);
}

} // namespace tegula::emulator
