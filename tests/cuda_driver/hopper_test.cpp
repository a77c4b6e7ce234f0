// The emulator's checks of Hopper's instructions, each shown a kernel that deserves it.
#include "tests/cuda_driver/block.h"
#include "tests/cuda_driver/tensor_maps.h"

#include <cstring>
#include <gmock/gmock.h>

namespace tegula::emulator {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr uint16_t kOne = 0x3f80;
constexpr size_t kSide = 64;

/// Its second warpgroup copies 64 x 40 ones, twice, to one stage. Its first multiplies their steps
/// from 32 to 48 by themselves, and stores a sum.
constexpr std::string_view kKernel = R"(
  .target sm_90a
  .extern .shared .align 1024 .b8 stage[];
  .visible .entry test(.param .u64 memory, .param .align 64 .b8 map[128]) .maxnreg 64 {
    mov.u32 %t, %tid.x;  mov.b64 %s, stage;  cvta.param.u64 %map, map;
    setp.eq.u32 %first, %t, 0;
    @%first mbarrier.init.shared::cta.b64 [%s+8192], 1;
    @%first mbarrier.init.shared::cta.b64 [%s+8200], 4;
    bar.sync 0;
    setp.lt.u32 %p, %t, 128;  @%p bra CONSUME;

    setmaxnreg.dec.sync.aligned.u32 40;
    setp.ne.u32 %p, %t, 128;  @%p bra END;
    mov.b32 %parity, 1;
  FILL:
    mbarrier.try_wait.parity.shared::cta.b64 %done, [%s+8200], %parity;
    mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s+8192], 8192;
    cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes
        [%s], [%map, {0, 0}], [%s+8192];
    setp.eq.u32 %p, %parity, 1;  mov.b32 %parity, 0;  @%p bra FILL;
    bra END;

  CONSUME:
    setmaxnreg.inc.sync.aligned.u32 88;
    shr.u64 %d, %s, 4;  add.s64 %d, %d, 0x4000004000000004;
    and.b32 %lane, %t, 31;  setp.eq.u32 %leads, %lane, 0;
    mov.b32 %a, 0;  mov.b32 %b, 0;  mov.b32 %c, 0;  mov.b32 %e, 0;  mov.b32 %parity, 0;
  MULTIPLY:
    mbarrier.try_wait.parity.shared::cta.b64 %done, [%s+8192], %parity;
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%a, %b, %c, %e}, %d, %d, 1, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
    @%leads mbarrier.arrive.shared::cta.b64 _, [%s+8200];
    setp.eq.u32 %p, %parity, 0;  mov.b32 %parity, 1;  @%p bra MULTIPLY;
    ld.param.b64 %g, [memory];  @%first st.global.b32 [%g+8192], %a;
  END:
    ret;
  })";

class Hopper : public testing::Test {
protected:
  using Edits = std::vector<std::pair<std::string, std::string>>;

  float run(const Edits &edits = {}) {
    std::string text(kKernel);
    for (const auto &[before, after] : edits)
      text.replace(text.find(before), before.size(), after);
    std::vector<uint16_t> ones(kSide * kSide, kOne);
    std::memcpy(memory_.find(address_, 8192), ones.data(), 8192);

    std::array<std::byte, TensorMap::kBytes> map = {};
    TensorMap encoded = encode(address_, {40, kSide}, 2 * kSide, {kSide, kSide});
    std::memcpy(map.data(), &encoded, sizeof(encoded));
    std::array<void *, 2> values = {&address_, map.data()};
    Kernel kernel = readPtx(text);
    runKernel(kernel, 2, 256, copyParameters(kernel, values.data()), memory_, nullptr, 8208);

    float sum = 0;
    std::memcpy(&sum, memory_.find(address_ + 8192, 4), 4);
    return sum;
  }

  void expectFault(const Edits &edits, const std::string &reason) {
    EXPECT_THAT([&] { run(edits); }, ThrowsMessage<Fault>(HasSubstr(reason)));
  }

  static TensorMap encode(uint64_t address, std::array<uint64_t, 2> sizes, uint64_t strideBytes,
                          std::array<uint32_t, 2> box) {
    return {address, sizes, &strideBytes, box.data()};
  }

  DeviceMemory memory_{16384};
  uint64_t address_ = memory_.allocate(16384);
};

constexpr const char *kAwaitEmpty =
    "mbarrier.try_wait.parity.shared::cta.b64 %done, [%s+8200], %parity;";
constexpr const char *kAwaitFull =
    "mbarrier.try_wait.parity.shared::cta.b64 %done, [%s+8192], %parity;";
constexpr const char *kRelease = "@%leads mbarrier.arrive.shared::cta.b64 _, [%s+8200];";
constexpr const char *kCommit = "wgmma.commit_group.sync.aligned;";

TEST_F(Hopper, ACopyGivesZerosOutsideItsTensor) {
  EXPECT_EQ(run(), 2 * (40 - 32));
}

TEST_F(Hopper, FindsDeadlocks) {
  expectFault({{"[%s+8192], 8192", "[%s+8192], 8208"}}, "deadlock");
  expectFault({{"[%s+8192], 8192", "[%s+8192], 4096"}}, "deadlock");
  expectFault({{"[%s+8200], 4", "[%s+8200], 5"}}, "deadlock");
  expectFault({{"mov.b32 %parity, 1;", "mov.b32 %parity, 0;"}}, "deadlock");
  expectFault({{"[%s+8200], 4", "[%s+8200], 2"}}, "deadlock");
  expectFault({{"u32 88", "u32 96"}}, "deadlock");
}

TEST_F(Hopper, FindsRacesBetweenWarpgroups) {
  expectFault({{kAwaitFull, ""}}, "race");
  expectFault({{kAwaitEmpty, ""}}, "race");
  expectFault({{kRelease, ""}, {kCommit, std::string(kCommit) + kRelease}}, "may still read");
  expectFault({{"bar.sync 0;", ""}}, "race");
}

TEST_F(Hopper, SumsMustNotBeUsedWhileTheyAreComputed) {
  expectFault({{kCommit, std::string(kCommit) + "mov.b32 %x, %a; add.f32 %x, %x, %x;"}},
              "before the wait");
  expectFault({{"wgmma.fence.sync.aligned;", ""}}, "wgmma.fence");
  expectFault({{"wgmma.mma_async", "add.f32 %a, %a, %a; wgmma.mma_async"}}, "wgmma.fence");
}

TEST_F(Hopper, StoresNeedAProxyFenceBeforeAProduct) {
  std::string store = "mul.wide.u32 %w, %t, 4; add.s64 %w, %w, %s; st.shared.b32 [%w], 0;";
  Edits edits = {{"@%p bra END;", "bra END;"}, {kAwaitFull, ""}, {"bar.sync", store + "bar.sync"}};
  expectFault(edits, "proxy fence");
  edits.emplace_back("bar.sync", "fence.proxy.async.shared::cta; bar.sync");
  EXPECT_NO_THROW(run(edits));
}

TEST_F(Hopper, ChecksTheTargetAndAlignments) {
  expectFault({{"sm_90a", "sm_90"}}, "needs sm_90a");
  expectFault({{".maxnreg 64", ""}}, "0 registers");
  expectFault({{".align 1024", ".align 128"}}, "where the swizzle does");
  expectFault({{".align 64", ".align 8"}}, "aligned to 64");
  expectFault({{"{0, 0}", "{4, 0}"}}, "to 16 in its tensor");
}

TEST_F(Hopper, AGateMustBeEndedBeforeItIsMadeAgain) {
  std::string again = "@%first mbarrier.init.shared::cta.b64 [%s+8200], 4; bar.sync";
  std::string end = "@%first mbarrier.inval.shared::cta.b64 [%s+8200];";
  expectFault({{"bar.sync", again}}, "initialized twice");
  expectFault({{"bar.sync", end + "bar.sync"}}, "not initialized");
  expectFault({{"bar.sync", "@%first mbarrier.arrive.b64 _, [%s+8200];" + end + again}}, "middle");
  EXPECT_NO_THROW(run({{"bar.sync", end + again}}));
}

TEST_F(Hopper, ChecksTensorMaps) {
  EXPECT_NO_THROW(encode(16, {1, 1}, 16, {64, 256}));
  EXPECT_THROW(encode(8, {1, 1}, 16, {64, 256}), Fault);
  EXPECT_THROW(encode(16, {1, 0}, 16, {64, 256}), Fault);
  EXPECT_THROW(encode(16, {1, 1}, 24, {64, 256}), Fault);
  EXPECT_THROW(encode(16, {1, 1}, uint64_t{1} << 40, {64, 256}), Fault);
  EXPECT_THROW(encode(16, {1, 1}, 16, {128, 256}), Fault);
  EXPECT_THROW(encode(16, {1, 1}, 16, {64, 257}), Fault);
}

} // namespace
} // namespace tegula::emulator
