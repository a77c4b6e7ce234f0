#include "runtime/base/cpu_features.h"

#include <algorithm>
#include <array>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#else
#error "Tegula runs on x86-64 and AArch64"
#endif

namespace tegula::runtime {
namespace {

#if defined(__x86_64__)

constexpr std::string_view kArchitecture = "x86_64";

/// The registers of CPUID's answers that hold feature bits.
enum class Mask : uint8_t {
  Leaf1C,
  Leaf1D,
  Leaf7B,
  Leaf7C,
  Leaf7D,
  Leaf7Sub1A,
  Leaf7Sub1D,
  ExtendedC
};
using enum Mask;

/// Bits of XCR0: the registers that the operating system must save for a feature to be usable.
constexpr uint32_t kYmm = 0x06;
constexpr uint32_t kZmm = 0xe6;

struct Feature {
  std::string_view name;
  Mask mask;
  uint32_t bit;
  uint32_t savedState = 0;
};

/// "64bit", "nopl", "crc32" and "evex512" have no bit of their own, and share one that implies
/// them.
constexpr auto kFeatures = std::to_array<Feature>({
    {"x87", Leaf1D, 0},
    {"cx8", Leaf1D, 8},
    {"cmov", Leaf1D, 15},
    {"mmx", Leaf1D, 23},
    {"fxsr", Leaf1D, 24},
    {"sse", Leaf1D, 25},
    {"sse2", Leaf1D, 26},
    {"64bit", Leaf1D, 26},
    {"nopl", Leaf1D, 26},
    {"sse3", Leaf1C, 0},
    {"pclmul", Leaf1C, 1},
    {"ssse3", Leaf1C, 9},
    {"fma", Leaf1C, 12, kYmm},
    {"cx16", Leaf1C, 13},
    {"sse4.1", Leaf1C, 19},
    {"sse4.2", Leaf1C, 20},
    {"crc32", Leaf1C, 20},
    {"movbe", Leaf1C, 22},
    {"popcnt", Leaf1C, 23},
    {"aes", Leaf1C, 25},
    {"xsave", Leaf1C, 27},
    {"avx", Leaf1C, 28, kYmm},
    {"f16c", Leaf1C, 29, kYmm},
    {"bmi", Leaf7B, 3},
    {"avx2", Leaf7B, 5, kYmm},
    {"bmi2", Leaf7B, 8},
    {"avx512f", Leaf7B, 16, kZmm},
    {"evex512", Leaf7B, 16, kZmm},
    {"avx512dq", Leaf7B, 17, kZmm},
    {"adx", Leaf7B, 19},
    {"avx512ifma", Leaf7B, 21, kZmm},
    {"avx512cd", Leaf7B, 28, kZmm},
    {"sha", Leaf7B, 29},
    {"avx512bw", Leaf7B, 30, kZmm},
    {"avx512vl", Leaf7B, 31, kZmm},
    {"avx512vbmi", Leaf7C, 1, kZmm},
    {"avx512vbmi2", Leaf7C, 6, kZmm},
    {"gfni", Leaf7C, 8},
    {"vaes", Leaf7C, 9, kYmm},
    {"vpclmulqdq", Leaf7C, 10, kYmm},
    {"avx512vnni", Leaf7C, 11, kZmm},
    {"avx512bitalg", Leaf7C, 12, kZmm},
    {"avx512vpopcntdq", Leaf7C, 14, kZmm},
    {"avx512fp16", Leaf7D, 23, kZmm},
    {"avxvnni", Leaf7Sub1A, 4, kYmm},
    {"avx512bf16", Leaf7Sub1A, 5, kZmm},
    {"avxifma", Leaf7Sub1A, 23, kYmm},
    {"avxvnniint8", Leaf7Sub1D, 4, kYmm},
    {"avxneconvert", Leaf7Sub1D, 5, kYmm},
    {"avxvnniint16", Leaf7Sub1D, 10, kYmm},
    {"sahf", ExtendedC, 0},
    {"lzcnt", ExtendedC, 5},
    {"sse4a", ExtendedC, 6},
    {"prfchw", ExtendedC, 8},
});

struct Answer {
  uint32_t a = 0;
  uint32_t b = 0;
  uint32_t c = 0;
  uint32_t d = 0;
};

/// All zeros for a leaf that the CPU lacks.
Answer askCpu(uint32_t leaf, uint32_t subleaf) {
  Answer answer;
  __get_cpuid_count(leaf, subleaf, &answer.a, &answer.b, &answer.c, &answer.d);
  return answer;
}

struct Abilities {
  std::array<uint32_t, 8> masks;
  uint32_t savedState = 0;
};

Abilities detectAbilities() {
  Answer basic = askCpu(1, 0);
  Answer newer = askCpu(7, 0);
  Answer newest = newer.a >= 1 ? askCpu(7, 1) : Answer();
  Answer extended = askCpu(0x80000001, 0);
  Abilities abilities{
      {basic.c, basic.d, newer.b, newer.c, newer.d, newest.a, newest.d, extended.c}};

  if (basic.c & bit_OSXSAVE)
    asm volatile("xgetbv" : "=a"(abilities.savedState) : "c"(0) : "edx");
  return abilities;
}

bool isPresent(const Feature &feature) {
  // In a virtual machine each CPUID traps, so they are asked once.
  static const Abilities kAbilities = detectAbilities();
  return (kAbilities.masks[static_cast<size_t>(feature.mask)] >> feature.bit & 1) != 0 &&
         (kAbilities.savedState & feature.savedState) == feature.savedState;
}

#else

constexpr std::string_view kArchitecture = "aarch64";

/// A bit of one of the two masks of capabilities that Linux gives every process.
struct Feature {
  std::string_view name;
  unsigned long mask;
  uint32_t bit;
};

constexpr auto kFeatures = std::to_array<Feature>({
    {"fp-armv8", AT_HWCAP, 0},
    {"neon", AT_HWCAP, 1},
    {"crc", AT_HWCAP, 7},
    {"lse", AT_HWCAP, 8},
    {"fullfp16", AT_HWCAP, 10},
    {"rdm", AT_HWCAP, 12},
    {"dotprod", AT_HWCAP, 20},
    {"sve", AT_HWCAP, 22},
    {"fp16fml", AT_HWCAP, 23},
    {"sve2", AT_HWCAP2, 1},
    {"i8mm", AT_HWCAP2, 13},
    {"bf16", AT_HWCAP2, 14},
});

bool isPresent(const Feature &feature) {
  return (getauxval(feature.mask) >> feature.bit & 1) != 0;
}

#endif

} // namespace

std::string_view hostArchitecture() {
  return kArchitecture;
}

bool hasCpuFeature(std::string_view name) {
  const auto *feature = std::ranges::find(kFeatures, name, &Feature::name);
  return feature != kFeatures.end() && isPresent(*feature);
}

} // namespace tegula::runtime
