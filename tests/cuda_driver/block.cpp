#include "tests/cuda_driver/block.h"

#include <algorithm>
#include <optional>
#include <utility>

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

  void start(uint32_t block, uint32_t blocks) {
    warp_.slots[kBlockSlot].fill(block);
    warp_.slots[kBlocksSlot].fill(blocks);
    for (auto &groups : warp_.copies)
      groups.assign(1, {});
    warp_.products.start(hasProducts_ ? kernel_.slotCount : 0);
    registers_ = kernel_.mostRegisters;
    paths_ = {{0, all_}};
    instructions_ = 0;
  }

  /// Runs until it ends, or is at a barrier, or must wait for another warp. False if it did
  /// nothing.
  bool run() {
    bool hasMoved = false;
    for (; !paths_.empty() && !barrier_; hasMoved = true) {
      Path path = takeNextPath();
      const Instruction &instruction = kernel_.code[path.position];
      try {
        if (!step(instruction, path)) {
          add(path);
          break;
        }
        if (launch_.counts)
          launch_.counts->longest = std::max(launch_.counts->longest, ++instructions_);
      } catch (const Fault &fault) {
        throw Fault(std::string(fault.what()) + ", at `" + instruction.text + "`");
      }
    }
    return hasMoved;
  }

  /// Once no warp can move: leaves the barrier, and gives its position. Nothing if it has ended.
  std::optional<size_t> leaveBarrier() { return std::exchange(barrier_, std::nullopt); }

  void checkDeadlock() const {
    if (!barrier_ && !paths_.empty())
      throw Fault("a deadlock, at `" + kernel_.code[paths_[0].position].text + "`");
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

  /// False if it must wait.
  bool step(const Instruction &instruction, Path path) {
    Opcode opcode = instruction.opcode;
    Mask active = guarded(instruction, path.mask);
    if (opcode < Opcode::FenceProducts)
      warp_.products.check(instruction);

    if (opcode == Opcode::Branch || opcode == Opcode::Return) {
      if (opcode == Opcode::Branch)
        add({instruction.target, active});
      path.mask &= ~active;
    } else if (opcode < Opcode::Load) {
      runArithmetic(instruction, warp_, active);
    } else if (opcode < Opcode::InitGate) {
      runMemoryAccess(instruction, warp_, active, launch_);
    } else if (opcode < Opcode::Branch) {
      if (!runGateAccess(instruction, warp_, active, launch_))
        return false;
    } else if (opcode == Opcode::Barrier) {
      barrier_ = path.position;
    } else if (!runTogether(instruction, active)) {
      return false;
    }
    add({path.position + 1, path.mask});
    return true;
  }

  bool runTogether(const Instruction &instruction, Mask active) {
    if (active != UINT32_MAX)
      throw Fault("this needs a whole warp");
    if (instruction.opcode == Opcode::SetRegisters)
      return setRegisters(instruction);
    if (instruction.opcode == Opcode::WarpBarrier)
      launch_.timeline.passWarpBarrier(warp_.number());
    else if (instruction.opcode > Opcode::SetRegisters)
      warp_.products.run(instruction, warp_, launch_);
    else
      runCollective(instruction, warp_, launch_);
    return true;
  }

  /// A warp gets more registers only when others have given them up.
  bool setRegisters(const Instruction &instruction) {
    auto wanted = static_cast<int64_t>(warp_.slots[instruction.sources.at(0)][0]);
    if (registers_ == 0 || wanted % 8 != 0 || wanted < 24 || wanted > 256 ||
        (instruction.has("inc") ? wanted < registers_ : wanted > registers_))
      throw Fault("a thread that has " + std::to_string(registers_) + " registers cannot do this");
    if (wanted - registers_ > launch_.freeRegisters)
      return false;
    launch_.freeRegisters -= wanted - registers_;
    registers_ = wanted;
    return true;
  }

  const Kernel &kernel_;
  LaunchState &launch_;
  Warp warp_;
  Mask all_;
  uint64_t instructions_ = 0;
  /// By position.
  std::vector<Path> paths_;
  std::optional<size_t> barrier_;
  bool hasProducts_ = kernel_.has(Opcode::StartProduct);
  int64_t registers_ = 0;
};

/// Runs the warps past their next barrier. False if they have ended instead.
bool runToBarrier(std::span<WarpRunner> warps) {
  for (bool hasMoved = true; std::exchange(hasMoved, false);)
    for (WarpRunner &warp : warps)
      hasMoved |= warp.run();
  for (const WarpRunner &warp : warps)
    warp.checkDeadlock();

  std::optional<size_t> barrier = warps.front().leaveBarrier();
  for (WarpRunner &warp : warps.subspan(1))
    if (warp.leaveBarrier() != barrier)
      throw Fault("the warps of a block do not all reach the same barrier");
  return barrier.has_value();
}

} // namespace

void runKernel(const Kernel &kernel, uint32_t blocks, unsigned threads,
               std::span<const uint64_t> parameters, DeviceMemory &memory, AccessCounts *counts,
               uint64_t dynamicSharedBytes) {
  constexpr unsigned kWarpgroupThreads = 128;
  if (kernel.has(Opcode::StartProduct) && threads % kWarpgroupThreads != 0)
    throw Fault("a product needs whole warpgroups");

  Timeline timeline((threads + kLanes - 1) / kLanes);
  LaunchState launch{memory, timeline, SharedMemory(kernel, dynamicSharedBytes, timeline),
                     parameters, counts};
  std::vector<WarpRunner> warps;
  for (unsigned first = 0; first < threads; first += kLanes)
    warps.emplace_back(kernel, launch, first, threads);

  for (uint32_t block = 0; block < blocks; ++block) {
    timeline.startBlock();
    launch.shared.startBlock();
    launch.gates.clear();
    launch.freeRegisters = 0;
    for (WarpRunner &warp : warps)
      warp.start(block, blocks);
    while (runToBarrier(warps))
      timeline.passBarrier();
  }
}

} // namespace tegula::emulator
