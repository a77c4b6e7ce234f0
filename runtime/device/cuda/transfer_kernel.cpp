#include "runtime/device/cuda/transfer_kernel.h"

#include <bit>

namespace tegula::runtime::cuda {
namespace {

constexpr uint64_t kChunkBytes = 16;

} // namespace

/// A thread has one aligned chunk of the target. It goes byte by byte only at the target's ends,
/// and for a source that is aligned otherwise. `distance` is from the target to the source, and
/// zero for a fill. `pattern` is what an aligned word of a fill gets.
const char *transferKernelPtx() {
  return R"(
.version 7.0
.target sm_80
.address_size 64

.visible .entry tegula_transfer(.param .u64 start, .param .u64 end, .param .u64 distance,
                                .param .u64 pattern)
.reqntid 256
{
  .reg .pred %copies, %test;
  .reg .b32 %number, %shift, %byte;
  .reg .b64 %start, %end, %distance, %pattern, %chunk, %at, %from, %size, %skew, %low, %high;

  ld.param.b64 %start, [start];
  ld.param.b64 %end, [end];
  ld.param.b64 %distance, [distance];
  ld.param.b64 %pattern, [pattern];
  setp.ne.s64 %copies, %distance, 0;

  and.b64 %chunk, %start, -16;
  mov.u32 %number, %ctaid.x;
  mad.wide.u32 %chunk, %number, 4096, %chunk;
  mov.u32 %number, %tid.x;
  mad.wide.u32 %chunk, %number, 16, %chunk;
  max.u64 %at, %chunk, %start;
  add.s64 %chunk, %chunk, 16;
  min.u64 %end, %end, %chunk;
  setp.ge.u64 %test, %at, %end;
  @%test bra DONE;

  sub.s64 %size, %end, %at;
  and.b64 %skew, %distance, 15;
  sub.s64 %size, %size, %skew;
  setp.ne.s64 %test, %size, 16;
  @%test bra BYTES;

  mov.b64 %low, %pattern;
  mov.b64 %high, %pattern;
  add.s64 %from, %at, %distance;
  @%copies ld.global.v2.b64 {%low, %high}, [%from];
  st.global.v2.b64 [%at], {%low, %high};
  bra DONE;

BYTES:
  cvt.u32.u64 %shift, %at;
  and.b32 %shift, %shift, 7;
  shl.b32 %shift, %shift, 3;
  shr.u64 %low, %pattern, %shift;
  cvt.u32.u64 %byte, %low;
  add.s64 %from, %at, %distance;
  @%copies ld.global.u8 %byte, [%from];
  st.global.u8 [%at], %byte;
  add.s64 %at, %at, 1;
  setp.lt.u64 %test, %at, %end;
  @%test bra BYTES;

DONE:
  ret;
}
)";
}

Transfer Transfer::of(const GpuCommand &command) {
  uint64_t start = command.arguments[0].value;
  uint64_t sizeBytes = command.arguments[0].sizeBytes;
  uint64_t distance = 0;
  uint64_t pattern = 0;
  if (command.kind == GpuCommand::Kind::Copy)
    distance = command.arguments[1].value - start;
  else
    pattern = std::rotl(command.repeatedPattern(), static_cast<int>(start % 8 * 8));

  constexpr uint64_t kBlockBytes = kChunkBytes * kTransferThreads;
  return {(start % kChunkBytes + sizeBytes + kBlockBytes - 1) / kBlockBytes,
          {start, start + sizeBytes, distance, pattern}};
}

} // namespace tegula::runtime::cuda
