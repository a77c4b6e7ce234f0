#include "tests/cuda_driver/gates.h"

#include "tests/cuda_driver/tensor_maps.h"
#include "tests/cuda_driver/warp.h"

namespace tegula::emulator {
namespace {

constexpr size_t kGateBytes = 8;
/// Of arrivals, and of bytes.
constexpr int64_t kMostCount = (1 << 20) - 1;

/// One thread's part in an instruction.
class GateUser {
public:
  GateUser(const Instruction &instruction, Warp &warp, unsigned lane, LaunchState &launch)
      : instruction_(instruction), warp_(warp), lane_(lane), thread_(warp.firstThread + lane),
        launch_(launch) {}

  void initialize() {
    int64_t arrivals = source(1);
    unsigned agent = kMostWarps;
    while (std::ranges::any_of(launch_.gates,
                               [&](auto &other) { return other.second.agent() == agent; }))
      ++agent;
    if (arrivals < 1 || arrivals > kMostCount || agent == kMostWarps + kMostGates)
      throw Fault("an mbarrier has a bad count, or is one too many for the emulator");
    launch_.shared.write(gateAddress(0), kGateBytes, thread_);
    if (!launch_.gates.try_emplace(gateAddress(0), agent, arrivals).second)
      throw Fault("an mbarrier is initialized twice");
  }

  void invalidate() {
    if (!gate(0).isIdle())
      throw Fault("an mbarrier is invalidated in the middle of a phase");
    launch_.shared.write(gateAddress(0), kGateBytes, thread_);
    launch_.gates.erase(gateAddress(0));
  }

  void arrive() {
    if (instruction_.sources.size() != (instruction_.has("expect_tx") ? 2 : 1))
      throw Fault("the emulator has only single arrivals");
    gate(0).arrive(clock(), instruction_.has("expect_tx") ? source(1) : 0);
  }

  bool pass() {
    if (!instruction_.has("parity") || source(1) > 1)
      throw Fault("the emulator waits only for a parity of 0 or 1");
    warp_.slots[instruction_.results.at(0)][lane_] = 1;
    return gate(0).pass(source(1), clock());
  }

  /// The sources are the target, the map, its coordinates and the gate.
  void copy() {
    size_t last = instruction_.sources.size() - 1;
    std::vector<int32_t> coordinates;
    for (size_t number = 2; number < last; ++number)
      coordinates.push_back(static_cast<int32_t>(source(number)));
    if (!instruction_.has(std::to_string(coordinates.size()) + "d"))
      throw Fault("a copy has the wrong number of coordinates");

    Gate &told = gate(last);
    TensorMap map = TensorMap::at(launch_.parameters, warp_.slots[instruction_.sources[1]][lane_]);
    auto chunkAt = [&](uint64_t address) {
      return launch_.shared.copyChunk(address, thread_, told.agent());
    };
    map.copyBox(launch_.memory, coordinates, source(0) + instruction_.offsets.at(0), chunkAt);
    told.finishCopy(map.boxBytes(), launch_.timeline.tick());
    if (launch_.counts)
      ++launch_.counts->boxes;
  }

private:
  [[nodiscard]] uint32_t source(size_t number) const {
    return warp_.slots[instruction_.sources.at(number)][lane_];
  }

  Clock &clock() { return launch_.timeline.clockOf(thread_ / kLanes); }

  [[nodiscard]] uint64_t gateAddress(size_t number) const {
    uint64_t address = source(number) + instruction_.offsets.back();
    if (address % kGateBytes != 0)
      throw Fault("an address is not aligned to 8 bytes");
    return address;
  }

  Gate &gate(size_t number) {
    auto found = launch_.gates.find(gateAddress(number));
    if (found == launch_.gates.end())
      throw Fault("an mbarrier was not initialized");
    launch_.shared.read(found->first, kGateBytes, thread_);
    return found->second;
  }

  const Instruction &instruction_;
  Warp &warp_;
  unsigned lane_;
  unsigned thread_;
  LaunchState &launch_;
};

} // namespace

void Gate::arrive(const Clock &known, int64_t announcedBytes) {
  missingBytes_ += announcedBytes;
  if (--missing_ < 0 || missingBytes_ > kMostCount)
    throw Fault("an mbarrier gets more arrivals or bytes than it can take");
  join(gathered_, known);
  endPhaseIfDone();
}

void Gate::finishCopy(int64_t sizeBytes, Time time) {
  missingBytes_ -= sizeBytes;
  gathered_[agent_] = time;
  endPhaseIfDone();
}

void Gate::endPhaseIfDone() {
  if (missing_ != 0 || missingBytes_ != 0)
    return;
  missing_ = arrivals_;
  parity_ ^= 1;
  released_ = gathered_;
}

bool Gate::pass(unsigned parity, Clock &known) const {
  if (parity != parity_)
    join(known, released_);
  return parity != parity_;
}

bool runGateAccess(const Instruction &instruction, Warp &warp, Mask mask, LaunchState &launch) {
  // A lane that arrives alone vouches only for what its warp did before it last came together.
  if (instruction.opcode == Opcode::Arrive && mask == UINT32_MAX)
    launch.timeline.passWarpBarrier(warp.number());

  bool isDone = true;
  forEachLane(mask, [&](unsigned lane) {
    GateUser user(instruction, warp, lane, launch);
    if (instruction.opcode == Opcode::InitGate)
      user.initialize();
    else if (instruction.opcode == Opcode::EndGate)
      user.invalidate();
    else if (instruction.opcode == Opcode::Arrive)
      user.arrive();
    else if (instruction.opcode == Opcode::AwaitPhase)
      isDone = isDone && user.pass();
    else if (instruction.opcode == Opcode::CopyBox)
      user.copy();
    else
      launch.shared.publish(warp.firstThread + lane);
  });
  return isDone;
}

} // namespace tegula::emulator
