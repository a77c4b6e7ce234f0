// How a kernel for `cuda:sm_90a` is given its tensor maps, and its tiles if it is persistent.
//
// A *tensor map* is a view of a buffer, out of which the GPU's copy engine takes boxes. Its
// elements have 16 bits. A box is 128 bytes wide, is swizzled in those, and is zero outside the
// view.
//
// A kernel that has maps takes more parameters after its scratch: 64 bits that are 1 if the engine
// can follow all of them in this launch, and then each as a `CUtensorMap`. If they are 0, as with a
// dynamic stride that is odd, the maps are undefined, and the kernel must do without.
//
// A *persistent* kernel goes from tile `%ctaid.x` on in steps of `%nctaid.x`, so its launch has no
// more workgroups than the GPU has multiprocessors.
#pragma once

#include <cstdint>

namespace tegula::format {

// These are NVIDIA's.
constexpr uint32_t kTensorMapBytes = 128;
constexpr uint32_t kTensorMapParameterAlignment = 64;
constexpr uint32_t kMostMapDimensions = 5;
constexpr uint32_t kLongestBox = 256;
/// Of a view's start, and of each stride but the first.
constexpr uint32_t kMapAlignmentBytes = 16;

constexpr uint32_t kMapElementBytes = 2;
constexpr uint32_t kBoxWidthBytes = 128;

} // namespace tegula::format
