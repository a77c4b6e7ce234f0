#include "tools/tegula/bench/stability.h"

#include "runtime/base/status.h"
#include "tools/tegula/bench/timing_summary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace tegula::tool {
namespace {

using runtime::concat;
using Rounds = std::span<const Round>;

constexpr size_t kFewestRounds = 5;

/// The most that a stable run shows, as parts of the median.
struct Tolerances {
  /// Between the first third of the rounds and the last.
  double drift;
  /// Between the middles of two clusters.
  double clusterGap;
  /// Between the 10th percentile and the 90th.
  double spread;
};

/// For a change that the core's speed confirms, and for one that it does not. An idle virtual
/// machine moves between levels about 15% apart, with no sign of why.
constexpr Tolerances kConfirmed = {0.10, 0.15, 0.25};
constexpr Tolerances kUnconfirmed = {0.20, 0.25, 0.30};

/// A smaller part of the rounds are outliers, which the median ignores.
constexpr double kSmallestCluster = 0.15;
/// The part of the run that others may take before it is unstable, and before they are suspected.
constexpr double kMostLostTime = 0.10;
constexpr double kSuspectLostTime = 0.04;
/// How much a reading must differ between the slow rounds and the fast to explain them.
constexpr double kTellingDifference = 0.06;

std::string percent(double part) {
  return concat(std::llround(100 * part), "%");
}

std::vector<double> column(Rounds rounds, double Round::*field) {
  std::vector<double> values;
  for (const Round &round : rounds)
    values.push_back(round.*field);
  return values;
}

/// How much the median of `field` is larger in `rounds` than in `others`. Zero if it is not known.
double excess(Rounds rounds, Rounds others, double Round::*field) {
  double value = medianOf(column(rounds, field));
  double base = medianOf(column(others, field));
  return value > 0 && base > 0 ? value / base - 1 : 0;
}

/// The number of fast values in the split that leaves the least variance within the two sides.
size_t bestSplit(std::span<const double> times, size_t fewest) {
  // One long stall would otherwise outweigh all the rest.
  std::vector<double> sorted(times.begin(), times.end());
  for (double &time : sorted)
    time = std::min(time, times[times.size() - fewest]);

  double total = std::accumulate(sorted.begin(), sorted.end(), 0.0);
  double fastTotal = std::accumulate(sorted.begin(), sorted.begin() + fewest - 1, 0.0);
  std::pair<double, size_t> best = {0, fewest};
  for (size_t count = fewest; count + fewest <= sorted.size(); ++count) {
    fastTotal += sorted[count - 1];
    auto fast = static_cast<double>(count);
    auto slow = static_cast<double>(sorted.size() - count);
    double distance = (total - fastTotal) / slow - fastTotal / fast;
    best = std::max(best, {fast * slow * distance * distance, count});
  }
  return best.second;
}

std::optional<Verdict> findClusters(std::span<const double> sorted, double widestGap) {
  auto count = static_cast<double>(sorted.size());
  size_t fastCount = bestSplit(sorted, std::max<size_t>(2, std::llround(kSmallestCluster * count)));
  std::span fast = sorted.first(fastCount);
  std::span slow = sorted.subspan(fastCount);

  // The halves of one even heap have a valley of a half, and those of a bell have less.
  constexpr double kNarrowestValley = 0.65;
  double gap = medianOf(slow) - medianOf(fast);
  double valley = quantileOf(slow, 0.25) - quantileOf(fast, 0.75);
  if (gap <= widestGap * medianOf(sorted) || valley < kNarrowestValley * gap)
    return std::nullopt;
  return Verdict{.symptom = Symptom::TwoClusters,
                 .symptomText =
                     concat("the times fall into two clusters: ",
                            percent(static_cast<double>(slow.size()) / count), " of the run is ",
                            percent(gap / medianOf(fast)), " slower")};
}

std::optional<Verdict> findDrift(Rounds rounds, double mostDrift) {
  size_t third = (rounds.size() + 1) / 3;
  double change = excess(rounds.last(third), rounds.first(third), &Round::seconds);
  if (std::abs(change) <= mostDrift)
    return std::nullopt;
  return Verdict{.symptom = Symptom::Drift,
                 .symptomText = concat("the time drifts: calls take ", percent(std::abs(change)),
                                       change > 0 ? " more" : " less",
                                       " at the end of the run than at its start")};
}

Verdict findSymptom(const Conditions &conditions, Rounds byTime, const Tolerances &most) {
  std::vector<double> times = column(byTime, &Round::seconds);
  if (std::optional<Verdict> clusters = findClusters(times, most.clusterGap))
    return *clusters;

  // A change that is small beside the spread may be chance.
  double spread = (quantileOf(times, 0.9) - quantileOf(times, 0.1)) / medianOf(times);
  if (std::optional<Verdict> drift = findDrift(conditions.rounds, std::max(most.drift, spread / 2)))
    return *drift;
  if (spread > most.spread)
    return {.symptom = Symptom::Spread,
            .symptomText = concat("the times are spread over ", percent(spread), " of the median")};

  // Even times prove nothing if every one of them was shared with something else.
  if (conditions.waitingPart + conditions.stolenPart > kMostLostTime)
    return {.symptom = Symptom::LostTime, .symptomText = "the run did not have its CPUs to itself"};
  return {};
}

int commonestCpu(Rounds rounds) {
  std::vector<size_t> counts;
  for (const Round &round : rounds) {
    counts.resize(std::max<size_t>(counts.size(), round.cpu + 1));
    ++counts[round.cpu];
  }
  return static_cast<int>(std::ranges::max_element(counts) - counts.begin());
}

std::pair<Cause, std::string> blameOthers(const Conditions &conditions) {
  if (conditions.stolenPart > conditions.waitingPart)
    return {Cause::Preemption, concat("preemption: the host of this virtual machine took ",
                                      percent(conditions.stolenPart), " of the CPU time")};
  return {Cause::Preemption, concat("preemption: threads lost their CPU ",
                                    runtime::counted(conditions.preemptions, "time"),
                                    " and waited for ", percent(conditions.waitingPart),
                                    " of the run. Stop other work, or use fewer threads")};
}

std::pair<Cause, std::string> findCause(const Conditions &conditions, Rounds byTime) {
  if (conditions.waitingPart + conditions.stolenPart > kSuspectLostTime)
    return blameOthers(conditions);

  size_t count = (byTime.size() + 5) / 6;
  Rounds fast = byTime.first(count);
  Rounds slow = byTime.last(count);
  double slowdown = excess(slow, fast, &Round::calibrationSeconds);
  bool areUnlike = excess(fast, slow, &Round::capacity) > kTellingDifference ||
                   (slowdown > kTellingDifference && fast.front().capacity == 0);
  if (areUnlike && commonestCpu(fast) != commonestCpu(slow))
    return {Cause::Migration,
            concat("migration between unlike cores: the fast calls ran on CPU ", commonestCpu(fast),
                   " and the slow ones on CPU ", commonestCpu(slow), ". Pin threads with --cpus")};

  if (double clock = excess(fast, slow, &Round::frequencyHz); clock > kTellingDifference)
    return {Cause::Frequency,
            concat("the frequency governor",
                   conditions.governor.empty() ? "" : " (" + conditions.governor + ")",
                   " or throttling: the clock was ", percent(clock), " higher in the fast calls")};
  if (slowdown > kTellingDifference)
    return {Cause::CoreSpeed,
            concat("the core's own speed: a fixed kernel took ", percent(slowdown),
                   " longer beside the slow calls. Its clock changed, or it is shared")};
  return {Cause::Unknown, "not the calling core, whose speed was steady. Other work may share the "
                          "memory or the other cores, or the function's own work varies"};
}

} // namespace

std::string_view nameOf(Symptom symptom) {
  constexpr std::array kNames = {"none",         "too_few_calls", "drift",
                                 "two_clusters", "spread",        "lost_time"};
  return kNames[static_cast<size_t>(symptom)];
}

std::string_view nameOf(Cause cause) {
  constexpr std::array kNames = {"none",      "preemption", "migration",
                                 "frequency", "core_speed", "unknown"};
  return kNames[static_cast<size_t>(cause)];
}

Verdict judge(const Conditions &conditions) {
  if (conditions.rounds.size() < kFewestRounds)
    return {.symptom = Symptom::TooFewCalls,
            .symptomText = "the run is too short to tell; give it more --seconds"};

  std::vector<Round> byTime = conditions.rounds;
  std::ranges::sort(byTime, {}, &Round::seconds);
  auto [cause, causeText] = findCause(conditions, byTime);
  bool isConfirmed = cause != Cause::Unknown && cause != Cause::Preemption;
  Verdict verdict = findSymptom(conditions, byTime, isConfirmed ? kConfirmed : kUnconfirmed);
  if (!verdict.isStable()) {
    verdict.cause = cause;
    verdict.causeText = std::move(causeText);
  }
  return verdict;
}

} // namespace tegula::tool
