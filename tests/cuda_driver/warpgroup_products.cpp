#include "tests/cuda_driver/warpgroup_products.h"

#include "tests/cuda_driver/tensor_maps.h"
#include "tests/cuda_driver/warp.h"

#include <cstring>

namespace tegula::emulator {
namespace {

constexpr size_t kWarpsInGroup = 4;
constexpr size_t kRows = 16;
constexpr size_t kDepth = 16;
constexpr size_t kMostColumns = 256;
constexpr size_t kChunkFactors = 8;
constexpr uint64_t kRunBytes = 128;

/// By step, and then by row or column.
using Factors = std::array<std::array<float, kMostColumns>, kDepth>;

float factorFrom(uint16_t bits, Type type) {
  static const std::vector<float> kHalves = [] {
    std::vector<float> halves(1 << 16);
    for (size_t number = 0; number < halves.size(); ++number)
      halves[number] = static_cast<float>(floatFrom(number, {Type::Kind::Float, 16}));
    return halves;
  }();
  return type.isFloat() ? kHalves[bits] : std::bit_cast<float>(uint32_t{bits} << 16);
}

/// A matrix in shared memory, in runs of 128 bytes.
class Descriptor {
public:
  Descriptor(uint64_t bits, bool isAlongLines)
      : start_(bytesAt(bits, 0)), leadingBytes_(bytesAt(bits, 16)), strideBytes_(bytesAt(bits, 32)),
        isAlongLines_(isAlongLines) {
    if ((bits & ~uint64_t{0x3fff'3fff'3fff}) != uint64_t{1} << 62)
      throw Fault("the emulator has only descriptors with the swizzle of 128 bytes");
    if (start_ / kRunBytes % 8 != 0)
      throw Fault("a matrix with no base offset must start where the swizzle does");
  }

  /// `readChunk` gives the bytes at an address.
  void load(Factors &factors, size_t firstLine, size_t lines, Type type, auto readChunk) const {
    size_t lineStep = isAlongLines_ ? kChunkFactors : 1;
    for (size_t line = 0; line < lines; line += lineStep) {
      for (size_t step = 0; step < kDepth; step += kChunkFactors / lineStep) {
        std::array<uint16_t, kChunkFactors> chunk = {};
        std::memcpy(chunk.data(), readChunk(addressOf(firstLine + line, step)), kChunkBytes);
        for (size_t number = 0; number < kChunkFactors; ++number)
          (isAlongLines_ ? factors[step][line + number] : factors[step + number][line]) =
              factorFrom(chunk[number], type);
      }
    }
  }

private:
  static uint64_t bytesAt(uint64_t bits, unsigned first) { return lowBits(bits >> first, 14) << 4; }

  [[nodiscard]] uint64_t addressOf(size_t line, size_t step) const {
    size_t run = isAlongLines_ ? step : line;
    size_t alongBytes = 2 * (isAlongLines_ ? line : step);
    return swizzled(start_ + run / 8 * strideBytes_ + run % 8 * kRunBytes +
                    alongBytes / kRunBytes * leadingBytes_ + alongBytes % kRunBytes);
  }

  uint64_t start_;
  uint64_t leadingBytes_;
  uint64_t strideBytes_;
  bool isAlongLines_;
};

void loadFromRegisters(Factors &left, std::span<const Slot> words, const Warp &warp, Type type) {
  for (size_t word = 0; word < words.size(); ++word)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      for (size_t half = 0; half < 2; ++half)
        left[word / 2 * 8 + size_t{2} * (lane % 4) + half][lane / 4 + word % 2 * 8] =
            factorFrom(warp.slots[words[word]][lane] >> 16 * half, type);
}

/// A lane has two neighbours in each 8 columns of its row, and of the row 8 further down.
void accumulate(std::span<const Slot> sums, bool keepsSums, const Factors &left,
                const Factors &right, Warp &warp) {
  size_t columns = 2 * sums.size();
  for (size_t row = 0; row < kRows; ++row) {
    std::array<double, kMostColumns> products = {};
    for (size_t step = 0; step < kDepth; ++step)
      for (size_t column = 0; column < columns; ++column)
        products[column] += double{left[step][row]} * right[step][column];

    for (size_t column = 0; column < columns; ++column) {
      Slot slot = sums[column / 8 * 4 + row / 8 * 2 + column % 2];
      uint64_t &sum = warp.slots[slot][row % 8 * 4 + column % 8 / 2];
      double before = keepsSums ? std::bit_cast<float>(static_cast<uint32_t>(sum)) : 0;
      sum = std::bit_cast<uint32_t>(static_cast<float>(before + products[column]));
    }
  }
}

uint64_t uniformValue(const Warp &warp, Slot slot, unsigned bits) {
  uint64_t value = lowBits(warp.slots[slot][0], bits);
  for (uint64_t other : warp.slots[slot])
    if (lowBits(other, bits) != value)
      throw Fault("the lanes of a warp differ in an operand");
  return value;
}

} // namespace

void WarpgroupProducts::start(size_t slots) {
  slots_.assign(slots, {});
  groups_.assign(1, {});
  endedGroups_ = 0;
  fences_ = 0;
}

void WarpgroupProducts::checkUse(const Instruction &instruction) {
  auto isInFlight = [&](Slot slot) { return slots_[slot].group > endedGroups_; };
  if (instruction.opcode == Opcode::Mov && instruction.sources.size() == 1 &&
      instruction.results.size() == 1 && isInFlight(instruction.sources[0])) {
    slots_[instruction.results[0]] = slots_[instruction.sources[0]];
    return;
  }
  // What a `mov` overwrites may be a mere name for a register that lives on under another.
  if (std::ranges::any_of(instruction.sources, isInFlight) ||
      (instruction.opcode != Opcode::Mov && std::ranges::any_of(instruction.results, isInFlight)))
    throw Fault("a register of a product is used before the wait for it");
  if (instruction.opcode == Opcode::Return && instruction.guard == kAlwaysSlot &&
      std::ranges::any_of(groups_, [](const auto &chunks) { return !chunks.empty(); }))
    throw Fault("a warp ends before the wait for its products");
  for (Slot slot : instruction.results)
    slots_[slot] = {0, fences_ + 1};
}

void WarpgroupProducts::claim(Slot slot) {
  if (std::max<uint64_t>(slots_[slot].fencesNeeded, 1) > fences_)
    throw Fault("a product's registers need a wgmma.fence");
  slots_[slot].group = endedGroups_ + groups_.size();
}

/// The sources are the left descriptor or four registers, the right descriptor, whether the sums
/// are kept, two signs, and for each descriptor whether its runs lie along the lines.
void WarpgroupProducts::multiply(const Instruction &instruction, Warp &warp, LaunchState &launch) {
  constexpr size_t kWords = 4;
  std::span<const Slot> sources = instruction.sources;
  size_t columns = 2 * instruction.results.size();
  bool hasWords = sources.size() == kWords + 5;
  std::span<const Slot> rest = sources.subspan(hasWords ? kWords : 1);
  Type type = instruction.types.at(1);
  if (columns > kMostColumns || !instruction.has("m64n" + std::to_string(columns) + "k16") ||
      instruction.types[0].bits != 32 || type.bits != 16 || (!hasWords && sources.size() != 7) ||
      uniformValue(warp, rest[2], 32) != 1 || uniformValue(warp, rest[3], 32) != 1)
    throw Fault("the emulator lacks this form");

  auto readChunk = [&](uint64_t address) {
    groups_.back().push_back(address);
    return launch.shared.startProductRead(address, warp.number());
  };
  auto descriptor = [&](Slot bits, Slot isAlongLines) {
    return Descriptor(uniformValue(warp, bits, 64), uniformValue(warp, isAlongLines, 1) != 0);
  };
  Factors left;
  Factors right;
  if (hasWords)
    loadFromRegisters(left, sources.first(kWords), warp, type);
  else
    descriptor(sources[0], rest[4])
        .load(left, warp.number() % kWarpsInGroup * kRows, kRows, type, readChunk);
  descriptor(rest[0], rest.back()).load(right, 0, columns, type, readChunk);

  for (Slot slot : sources.first(hasWords ? kWords : 0))
    claim(slot);
  for (Slot slot : instruction.results)
    claim(slot);
  accumulate(instruction.results, uniformValue(warp, rest[1], 1) != 0, left, right, warp);
}

void WarpgroupProducts::run(const Instruction &instruction, Warp &warp, LaunchState &launch) {
  if (instruction.opcode == Opcode::FenceProducts) {
    ++fences_;
  } else if (instruction.opcode == Opcode::StartProduct) {
    multiply(instruction, warp, launch);
  } else if (instruction.opcode == Opcode::CommitProducts) {
    groups_.emplace_back();
  } else {
    for (; groups_.size() > 1 + warp.slots[instruction.sources.at(0)][0]; groups_.pop_front()) {
      for (uint32_t address : groups_.front())
        launch.shared.endProductRead(address, warp.number());
      ++endedGroups_;
    }
    launch.timeline.passWarpBarrier(warp.number());
  }
}

} // namespace tegula::emulator
