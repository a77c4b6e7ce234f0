// The emulator's checks must be able to fail, so each is shown a kernel that deserves it.
#include "tests/cuda_driver/block.h"

#include <cstring>
#include <gmock/gmock.h>

namespace tegula::emulator {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class Emulator : public testing::Test {
protected:
  static constexpr size_t kBytes = 8192;

  /// In `body`, %t is the thread's number, %g the address of global memory and %s that of shared.
  /// %own and %mine are those of the thread's own word in each.
  void run(const std::string &body, unsigned threads = 64) {
    Kernel kernel = readPtx(R"(
      .visible .entry test(.param .u64 memory) {
        .shared .align 16 .b8 array[8192];
        ld.param.b64 %g, [memory];
        mov.b64 %s, array;
        mov.u32 %t, %tid.x;
        mad.wide.u32 %own, %t, 4, %g;
        mad.wide.u32 %mine, %t, 4, %s;)" +
                            body + "ret; }");
    runKernel(kernel, 1, threads, {&address_, 1}, memory_, &counts_);
  }

  void expectFault(const std::string &body, const std::string &reason) {
    EXPECT_THAT([&] { run(body); }, ThrowsMessage<Fault>(HasSubstr(reason)));
  }

  uint32_t word(size_t number) {
    uint32_t value = 0;
    std::memcpy(&value, memory_.find(address_ + 4 * number, 4), 4);
    return value;
  }

  DeviceMemory memory_{kBytes};
  uint64_t address_ = memory_.allocate(kBytes);
  AccessCounts counts_;
};

TEST_F(Emulator, LanesThatPartJoinAgainForAShuffle) {
  run(R"(setp.lt.u32 %p, %t, 16; @%p bra LOW;
         mul.lo.s32 %x, %t, 100; bra.uni JOIN;
    LOW: mov.b32 %x, %t;
   JOIN: shfl.sync.bfly.b32 %y, %x, 16, 31, -1;
         st.global.b32 [%own], %y;)");
  EXPECT_EQ(word(1), 1700);
  EXPECT_EQ(word(17), 1);
}

TEST_F(Emulator, RefusesWhatItDoesNotKnow) {
  expectFault("sin.approx.f32 %x, %t;", "unknown instruction");
  expectFault("add.ftz.f32 %x, %t, %t;", "unknown modifier");
}

TEST_F(Emulator, AWideLoadMayEndPastItsBlockButNoStore) {
  memory_.release(address_);
  address_ = memory_.allocate(12);
  run("ld.global.v4.b32 {%x, %y, %z, %w}, [%g];");
  expectFault("ld.global.b32 %x, [%g+12];", "out of bounds");
  expectFault("st.global.v4.b32 [%g], {%t, %t, %t, %t};", "out of bounds");
}

TEST_F(Emulator, ChecksBoundsAndAlignment) {
  expectFault("ld.global.b32 %x, [%g+8192];", "global memory is out of bounds");
  expectFault("ld.global.b32 %x, [%g+-4];", "global memory is out of bounds");
  expectFault("ld.shared.b32 %x, [%s+8192];", "shared memory is out of bounds");
  expectFault("ld.global.v2.b32 {%x, %y}, [%g+4];", "not aligned to 8");
  EXPECT_EQ(memory_.allocate(1), 0);
}

TEST_F(Emulator, MultipliesBytesWithTheirSigns) {
  // The bytes of %a are 2, 1, -2, -1, and its halves 258 and -2. Those of %b are 1, 2, 3, 200.
  run(R"(mov.b32 %a, -130814; mov.b32 %b, -939326975; mov.b32 %c, 1000;
         dp4a.s32.u32 %x, %a, %b, %c; st.global.b32 [%g], %x;
         dp2a.lo.s32.u32 %x, %a, %b, %c; st.global.b32 [%g+4], %x;
         dp2a.hi.s32.u32 %x, %a, %b, %c; st.global.b32 [%g+8], %x;
         mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%x, %y, %z, %w}, {%a, %a, %a, %a},
           {%b, %b}, {%c, %c, %c, %c};
         st.global.b32 [%g+12], %w;)",
      32);
  EXPECT_EQ(word(0), 1000 + 2 + 2 - 6 - 200);
  EXPECT_EQ(word(1), 1000 + 258 - 4);
  EXPECT_EQ(word(2), 1000 + 774 - 400);
  EXPECT_EQ(static_cast<int32_t>(word(3)), 1000 - 8 * 202);
}

TEST_F(Emulator, ChecksBarriers) {
  expectFault("setp.lt.u32 %p, %t, 32; @%p bra END; bar.sync 0; END:", "same barrier");
  expectFault("setp.lt.u32 %p, %t, 5; @%p bra END; bar.sync 0; END:", "only some lanes");
}

TEST_F(Emulator, FindsRacesThatABarrierEnds) {
  expectFault("st.shared.b32 [%mine], %t; ld.shared.b32 %x, [%mine+4];", "race");
  expectFault("ld.shared.b32 %x, [%mine+4]; st.shared.b32 [%mine], %t;", "race");
  run(R"(st.shared.b32 [%mine], %t; bar.sync 0;
         ld.shared.b32 %x, [%mine+4]; st.global.b32 [%own], %x;)");
  EXPECT_EQ(word(31), 32);
}

TEST_F(Emulator, ACopyLandsOnlyWhenItIsAwaited) {
  run(R"(st.global.b32 [%g], 7;
         cp.async.cg.shared.global [%s], [%g], 16; cp.async.commit_group;
         cp.async.wait_group 1; ld.shared.b32 %x, [%s]; st.global.b32 [%g+16], %x;
         cp.async.wait_group 0; ld.shared.b32 %x, [%s]; st.global.b32 [%g+20], %x;)",
      1);
  EXPECT_EQ(word(4), 0x7b7b7b7b);
  EXPECT_EQ(word(5), 7);
}

TEST_F(Emulator, AShortCopyEndsInZeros) {
  run(R"(st.global.v2.b32 [%g], {7, 8};
         cp.async.cg.shared.global [%s], [%g], 16, 4;
         cp.async.cg.shared.global [%s+16], [%g+8192], 16, 0;
         cp.async.commit_group; cp.async.wait_group 0;
         ld.shared.v2.b32 {%x, %y}, [%s]; st.global.v2.b32 [%g+16], {%x, %y};)",
      1);
  EXPECT_EQ(word(4), 7);
  EXPECT_EQ(word(5), 0);
  expectFault("cp.async.cg.shared.global [%s], [%g], 16, 18;", "more bytes");
  expectFault("cp.async.cg.shared.global [%s], [%g+8192], 16, 2;", "out of bounds");
}

TEST_F(Emulator, RoundsPairsWithTheUpperHalfFirst) {
  run(R"(cvt.rn.bf16x2.f32 %x, 0f3F808000, 0f40018000; st.global.b32 [%g], %x;
         cvt.rn.f16x2.f32 %x, 0f3F800000, 0f40000000; st.global.b32 [%g+4], %x;)",
      1);
  EXPECT_EQ(word(0), 0x3f804002);
  EXPECT_EQ(word(1), 0x3c004000);
}

TEST_F(Emulator, CountsStridedAccesses) {
  run("ld.global.b32 %x, [%own]; ld.shared.b32 %x, [%mine]; ld.shared.b32 %x, [%s];");
  EXPECT_EQ(counts_.global, 2);
  EXPECT_EQ(counts_.shared, 4);
  EXPECT_EQ(counts_.uncoalesced + counts_.conflicting, 0);

  run(R"(mad.wide.u32 %a, %t, 128, %g; ld.global.b32 %x, [%a];
         mad.wide.u32 %b, %t, 8, %s; ld.shared.b32 %x, [%b]; ld.shared.b64 %x, [%b];)");
  EXPECT_EQ(counts_.uncoalesced, 2);
  EXPECT_EQ(counts_.conflicting, 2);
}

} // namespace
} // namespace tegula::emulator
