// Prints the most narrow operations a second that this process's x86 CPUs can do together, in
// billions. A multiply-add is two operations. The method is that of fma_peak.cpp.
//
//   dot-peak int8        vpdpbusd, or without VNNI vpmaddwd and vpaddd, on the widest vectors
//   dot-peak int8-avx2   vpmaddwd and vpaddd on 256 bits: the exact way that x86-64-v3 has
//   dot-peak bf16        vdpbf16ps
//
// The steps are in assembly, since a compiler would take an unchanging product out of the loop.

#include "benchmarks/every_cpu.h"

#include <array>
#include <cstdint>
#include <cstdio>
#include <string_view>

using namespace tegula::benchmarks;

namespace {

constexpr int kTrials = 30;
constexpr std::chrono::milliseconds kTrialTime(10);
constexpr int kStepsPerBatch = 20000;
constexpr int32_t kFactors = 0x3C013C01; // Ordinary numbers as bytes, as words and as bf16.

template <int Lanes>
using Sums = int32_t __attribute__((ext_vector_type(Lanes)));

template <int Lanes>
struct WordPairs {
  static constexpr int kSumLanes = Lanes;
  static constexpr int kDepth = 2; // How many products a step adds to each lane.

  static void step(Sums<Lanes> &sum, Sums<Lanes> factors) {
    Sums<Lanes> products;
    asm volatile("vpmaddwd %2, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(products)
                 : "v"(factors));
  }
};

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
struct Int8 {
  static constexpr int kSumLanes = kLanes;
  static constexpr int kDepth = 4;

  static void step(Sums<kLanes> &sum, Sums<kLanes> factors) {
#if defined(__AVX512VNNI__)
    asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(factors));
#else
    asm volatile("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(factors));
#endif
  }
};
#elif defined(__AVX2__)
using Int8 = WordPairs<kLanes>;
#endif

#if defined(__AVX512BF16__)
struct Bf16 {
  static constexpr int kSumLanes = kLanes;
  static constexpr int kDepth = 2;

  static void step(Sums<kLanes> &sum, Sums<kLanes> factors) {
    asm volatile("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(factors));
  }
};
#endif

/// Returns how many operations it did.
template <typename Instruction>
double runBatch() {
  constexpr int kSumLanes = Instruction::kSumLanes;
  constexpr int kChains = kSumLanes == 16 ? 24 : 12; // Of 32 registers, or of 16.
  Sums<kSumLanes> factors = kFactors;
  std::array<Sums<kSumLanes>, kChains> sums{};

  for (int step = 0; step < kStepsPerBatch; ++step) {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain)
      Instruction::step(sums[chain], factors);
  }
  return 2.0 * Instruction::kDepth * kSumLanes * kChains * kStepsPerBatch;
}

template <typename Instruction>
int printPeak() {
  double best = bestRate(allowedCpus(), kTrials, [](size_t, Clock::time_point start) {
    double operations = 0;
    while (Clock::now() - start < kTrialTime)
      operations += runBatch<Instruction>();
    return operations;
  });
  std::printf("%.2f\n", best / 1e9);
  return 0;
}

} // namespace

int main(int argc, char **argv) {
  [[maybe_unused]] std::string_view kind = argc == 2 ? argv[1] : "";
#if defined(__AVX2__)
  if (kind == "int8")
    return printPeak<Int8>();
  if (kind == "int8-avx2")
    return printPeak<WordPairs<8>>();
#endif
#if defined(__AVX512BF16__)
  if (kind == "bf16")
    return printPeak<Bf16>();
#endif
  std::fputs("usage: dot-peak int8|int8-avx2|bf16, on a CPU that has the instruction\n", stderr);
  return 2;
}
