#include "compiler/backend/cpu/targets.h"

#include "compiler/ir/diagnostics.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include <array>
#include <unistd.h>

using namespace mlir;

namespace tegula {
namespace {

/// The x86 features beyond SSE2 that generated code gains from.
constexpr auto kUsefulFeatures = std::to_array<StringLiteral>(
    {"sse3",     "ssse3",    "sse4.1",   "sse4.2",   "popcnt",     "avx",       "avx2",
     "fma",      "f16c",     "bmi",      "bmi2",     "lzcnt",      "avxvnni",   "avx512f",
     "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni", "avx512bf16"});

constexpr auto kKnownFeatures = std::to_array<StringLiteral>({
#define X86_FEATURE(id, name) name,
#include <llvm/TargetParser/X86TargetParser.def>
});

/// The server CPUs of the last ten years that have AVX-512 have at least this much for each core.
constexpr int64_t kAvx512Level2CacheBytes = int64_t{1024} * 1024;

using FeatureSet = llvm::StringMap<bool>;

void enable(StringRef feature, FeatureSet &features) {
  features[feature] = true;
  llvm::X86::updateImpliedFeatures(feature, true, features);
}

FeatureSet featuresOfCpu(StringRef cpu) {
  SmallVector<StringRef> names;
  llvm::X86::getFeaturesForCPU(cpu, names);

  FeatureSet features;
  for (StringRef name : names)
    enable(name, features);
  return features;
}

void describeFeatures(const FeatureSet &features, Target &target) {
  for (StringRef name : kUsefulFeatures)
    if (features.lookup(name))
      target.features.push_back(name.str());

  target.hasFusedMultiplyAdd = features.lookup("fma");
  target.hasHalfConversion = features.lookup("f16c");
  if (features.lookup("avx512f")) {
    target.vectorBytes = 64;
    target.vectorRegisters = 32;
    target.level2CacheBytes = kAvx512Level2CacheBytes;
  } else if (features.lookup("avx")) {
    target.vectorBytes = 32;
  }
}

void describeHostCaches(Target &target) {
  if (int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0)
    target.level1CacheBytes = bytes;
  if (int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
    target.level2CacheBytes = bytes;
}

} // namespace

FailureOr<Target> cpuTarget(StringRef name, MLIRContext &context) {
  Location nowhere = UnknownLoc::get(&context);
  SmallVector<StringRef> words;
  name.split(words, '+');

  bool isHost = words.front() == "host";
  if (isHost && llvm::Triple(llvm::sys::getProcessTriple()).getArch() != llvm::Triple::x86_64)
    return badInput(nowhere) << "target 'host': expected an x86-64 machine, found "
                             << llvm::sys::getProcessTriple();
  if (!isHost && llvm::X86::parseArchX86(words.front(), true) == llvm::X86::CK_None)
    return badInput(nowhere) << "unknown target '" << words.front()
                             << "': expected host, x86-64-v2, x86-64-v3 or x86-64-v4";

  FeatureSet features = isHost ? llvm::sys::getHostCPUFeatures() : featuresOfCpu(words.front());
  for (StringRef feature : llvm::drop_begin(words)) {
    if (feature.empty() || !llvm::is_contained(kKnownFeatures, feature))
      return badInput(nowhere) << "target '" << name << "': unknown feature '" << feature << "'";
    enable(feature, features);
  }
  if (!features.lookup("sse4.1"))
    return badInput(nowhere) << "target '" << name << "' lacks sse4.1, which kernels need to round";

  Target target;
  target.name = name;
  target.triple = "x86_64-unknown-linux-gnu";
  target.cpu = isHost ? llvm::sys::getHostCPUName() : words.front();
  describeFeatures(features, target);
  if (isHost)
    describeHostCaches(target);
  return target;
}

} // namespace tegula
