#include "compiler/schedule/cpu/group_dot.h"

#include "compiler/schedule/cpu/blocks.h"

#include <llvm/ADT/STLExtras.h>

#include <array>

namespace tegula::cpu {
namespace {

using enum GroupDotInstruction::Form;

constexpr auto kInstructions = std::to_array<GroupDotInstruction>({
    {"sdot", "dotprod", 16, 8, AccumulatesSigned, "llvm.aarch64.neon.sdot"},
    {"vpdpbusd512", "avx512vnni", 64, 8, Accumulates, "llvm.x86.avx512.vpdpbusd.512"},
    {"vpdpbusd256", "avxvnni", 32, 8, Accumulates, "llvm.x86.avx512.vpdpbusd.256"},
    {"vpdpwssd512", "avx512vnni", 64, 16, Accumulates, "llvm.x86.avx512.vpdpwssd.512"},
    {"vpdpwssd256", "avxvnni", 32, 16, Accumulates, "llvm.x86.avx512.vpdpwssd.256"},
    {"pmaddubsw512", "avx512bw", 64, 8, SumsPairs, "llvm.x86.avx512.pmaddubs.w.512"},
    {"pmaddubsw256", "avx2", 32, 8, SumsPairs, "llvm.x86.avx2.pmadd.ub.sw"},
    {"pmaddubsw128", "ssse3", 16, 8, SumsPairs, "llvm.x86.ssse3.pmadd.ub.sw.128"},
    {"pmaddwd512", "avx512bw", 64, 16, SumsLane, "llvm.x86.avx512.pmaddw.d.512"},
    {"pmaddwd256", "avx2", 32, 16, SumsLane, "llvm.x86.avx2.pmadd.wd"},
    {"pmaddwd128", "ssse3", 16, 16, SumsLane, "llvm.x86.sse2.pmadd.wd"},
});

} // namespace

std::span<const GroupDotInstruction> groupDotInstructions() {
  return kInstructions;
}

std::optional<size_t> chooseGroupDot(const Machine &machine, int64_t bits, int64_t largest) {
  for (auto [number, instruction] : llvm::enumerate(kInstructions))
    if (machine.has(instruction.feature) && machine.vectorBytes == instruction.vectorBytes &&
        instruction.factorBits == bits &&
        (instruction.form != SumsPairs || 2 * largest * INT8_MAX <= INT16_MAX))
      return number;
  return std::nullopt;
}

// Chosen on Zen 5, with Q4_0, Q4_K and Q6_K.
GroupHeights groupHeightsOf(const Machine &machine) {
  return machine.vectorRegisters >= 32 ? GroupHeights{6, 4, 24} : GroupHeights{2, 2, 4};
}

RegisterTile chooseGroupTile(const Machine &machine, StaticSize rows, StaticSize columns) {
  // A strip is one panel, so that few rows read one stream of memory.
  int64_t lanes = machine.vectorBytes / 4;
  int64_t vectors = panelColumns(machine, 4, columns.value_or(INT64_MAX)) / lanes;
  return {evenBlock(rows, groupHeightsOf(machine).usual, 1), vectors, lanes};
}

} // namespace tegula::cpu
