#include "compiler/schedule/machine.h"

#include <array>

namespace tegula {
namespace {

using enum FactorType;
using enum MultiplierKind;

constexpr auto kDotInstructions = std::to_array<DotInstruction>({
    {"smmla", "i8mm", 16, Signed8, Signed8, MatrixDot, "llvm.aarch64.neon.smmla"},
    {"ummla", "i8mm", 16, Unsigned8, Unsigned8, MatrixDot, "llvm.aarch64.neon.ummla"},
    {"usmmla", "i8mm", 16, Unsigned8, Signed8, MatrixDot, "llvm.aarch64.neon.usmmla"},
    {"sdot", "dotprod", 16, Signed8, Signed8, LaneDot, "llvm.aarch64.neon.sdot"},
    {"udot", "dotprod", 16, Unsigned8, Unsigned8, LaneDot, "llvm.aarch64.neon.udot"},
    {"usdot", "i8mm", 16, Unsigned8, Signed8, LaneDot, "llvm.aarch64.neon.usdot"},
    {"bfmmla", "bf16", 16, BFloat16, BFloat16, MatrixDot, "llvm.aarch64.neon.bfmmla"},
    {"bfdot", "bf16", 16, BFloat16, BFloat16, LaneDot, "llvm.aarch64.neon.bfdot"},
    {"fmlal", "fp16fml", 16, Float16, Float16, HalfDot, "llvm.aarch64.neon.fmlal"},
    {"vpdpbusd512", "avx512vnni", 64, Unsigned8, Signed8, LaneDot, "llvm.x86.avx512.vpdpbusd.512"},
    {"vpdpbusd256", "avxvnni", 32, Unsigned8, Signed8, LaneDot, "llvm.x86.avx512.vpdpbusd.256"},
    {"vdpbf16ps", "avx512bf16", 64, BFloat16, BFloat16, LaneDot,
     "llvm.x86.avx512bf16.dpbf16ps.512"},
    {"pmaddwd", "sse4.1", 0, Signed16, Signed16, PairDot, ""},
});

} // namespace

std::span<const DotInstruction> dotInstructions() {
  return kDotInstructions;
}

} // namespace tegula
