#include "tests/cuda_driver/block.h"

#include <algorithm>
#include <optional>

namespace tegula::emulator {
namespace {

/// Lanes that are at the same instruction.
struct Path {
  size_t position;
  Mask mask;
};

class WarpRunner {
public:
  WarpRunner(const Kernel &kernel, LaunchState &launch, unsigned firstThread, unsigned threads)
      : kernel_(kernel), launch_(launch), warp_{firstThread, std::vector<Lanes>(kernel.slotCount)},
        all_(lowBits(UINT64_MAX, std::min(threads - firstThread, kLanes))) {
    warp_.slots[kAlwaysSlot].fill(1);
    for (auto [value, slot] : kernel.constants)
      warp_.slots[slot].fill(value);
    for (unsigned lane = 0; lane < kLanes; ++lane)
      warp_.slots[kThreadSlot][lane] = firstThread + lane;
  }

  void start(uint32_t block) {
    warp_.slots[kBlockSlot].fill(block);
    for (auto &groups : warp_.copies)
      groups.assign(1, {});
    paths_ = {{0, all_}};
  }

  /// Gives the position after the barrier at which it waits, or nothing once it has ended.
  std::optional<size_t> run() {
    while (!paths_.empty()) {
      Path path = takeNextPath();
      const Instruction &instruction = kernel_.code[path.position];
      if (instruction.opcode == Opcode::Barrier) {
        add({path.position + 1, path.mask});
        return path.position + 1;
      }
      try {
        step(instruction, path);
      } catch (const Fault &fault) {
        throw Fault(std::string(fault.what()) + ", at `" + instruction.text + "`");
      }
    }
    return std::nullopt;
  }

private:
  /// Lanes at a collective instruction wait for the others.
  Path takeNextPath() {
    auto next = std::ranges::find_if(paths_, [&](const Path &path) {
      return kernel_.code.at(path.position).opcode < Opcode::Barrier || path.mask == all_;
    });
    if (next == paths_.end())
      throw Fault("only some lanes of a warp reach `" + kernel_.code[paths_[0].position].text +
                  "`");
    Path path = *next;
    paths_.erase(next);
    return path;
  }

  void add(Path path) {
    if (path.mask == 0)
      return;
    auto place = std::ranges::lower_bound(paths_, path.position, {}, &Path::position);
    if (place != paths_.end() && place->position == path.position)
      place->mask |= path.mask;
    else
      paths_.insert(place, path);
  }

  [[nodiscard]] Mask guarded(const Instruction &instruction, Mask mask) const {
    if (instruction.guard == kAlwaysSlot)
      return mask;
    Mask holds = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      holds |= (warp_.slots[instruction.guard][lane] & 1) << lane;
    return mask & (instruction.isGuardNegated ? ~holds : holds);
  }

  void step(const Instruction &instruction, Path path) {
    Mask active = guarded(instruction, path.mask);
    if (instruction.opcode == Opcode::Branch || instruction.opcode == Opcode::Return) {
      if (instruction.opcode == Opcode::Branch)
        add({instruction.target, active});
      path.mask &= ~active;
    } else if (instruction.opcode < Opcode::Load) {
      runArithmetic(instruction, warp_, active);
    } else if (instruction.opcode < Opcode::Branch) {
      runMemoryAccess(instruction, warp_, active, launch_);
    } else if (active == UINT32_MAX) {
      runCollective(instruction, warp_, launch_);
    } else {
      throw Fault("this needs a whole warp");
    }
    add({path.position + 1, path.mask});
  }

  const Kernel &kernel_;
  LaunchState &launch_;
  Warp warp_;
  Mask all_;
  /// By position.
  std::vector<Path> paths_;
};

} // namespace

void runKernel(const Kernel &kernel, uint32_t blocks, unsigned threads,
               std::span<const uint64_t> parameters, DeviceMemory &memory, AccessCounts *counts,
               uint64_t dynamicSharedBytes) {
  LaunchState launch{memory, SharedMemory(kernel, dynamicSharedBytes), parameters, counts};
  std::vector<WarpRunner> warps;
  for (unsigned first = 0; first < threads; first += kLanes)
    warps.emplace_back(kernel, launch, first, threads);

  for (uint32_t block = 0; block < blocks; ++block) {
    launch.shared.startBlock();
    for (WarpRunner &warp : warps)
      warp.start(block);

    for (std::optional<size_t> stop = 0; stop; launch.shared.passBarrier()) {
      stop = warps.front().run();
      for (WarpRunner &warp : std::span(warps).subspan(1))
        if (warp.run() != stop)
          throw Fault("the warps of a block do not all reach the same barrier");
    }
  }
}

} // namespace tegula::emulator
