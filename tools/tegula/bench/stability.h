// Whether to believe a measurement, and if not, what is likely to blame.
//
// A run is cut into rounds of some milliseconds. Their times show the *symptom*: they drift, fall
// into two clusters, or scatter. They cannot show the *cause*, because a function that slows down
// looks just like a machine that does. So after each round a fixed piece of arithmetic is timed
// too, and the core and its clock are noted. Whatever differs between the slowest rounds and the
// fastest is the likely cause.
//
// The thresholds were chosen with benchmarks/stability.py.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tegula::tool {

struct Round {
  /// Of its average call.
  double seconds = 0;
  /// Of the calibration kernel, on the calling thread, with interruptions left out.
  double calibrationSeconds = 0;
  /// The calling thread's CPU. The rest is zero where the system does not say.
  int cpu = 0;
  /// How fast that kind of core is, in the system's own units.
  double capacity = 0;
  double frequencyHz = 0;
};

struct Conditions {
  std::vector<Round> rounds;
  /// The part of the run in which a thread was ready but had no CPU, on average.
  double waitingPart = 0;
  /// The part of the CPUs' time that the host of this virtual machine gave to others.
  double stolenPart = 0;
  /// How often a thread had its CPU taken.
  uint64_t preemptions = 0;
  /// The name of the frequency governor, if there is one.
  std::string governor = {};
};

enum class Symptom : uint8_t { None, TooFewCalls, Drift, TwoClusters, Spread, LostTime };
enum class Cause : uint8_t { None, Preemption, Migration, Frequency, CoreSpeed, Unknown };

/// Such as "two_clusters".
std::string_view nameOf(Symptom symptom);
std::string_view nameOf(Cause cause);

struct Verdict {
  Symptom symptom = Symptom::None;
  Cause cause = Cause::None;
  /// The two in plain language, with their figures. Empty for `None`.
  std::string symptomText = {};
  std::string causeText = {};

  [[nodiscard]] bool isStable() const { return symptom == Symptom::None; }
};

Verdict judge(const Conditions &conditions);

} // namespace tegula::tool
