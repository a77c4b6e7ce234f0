#include "tests/runtime/recorded_rounds.h"
#include "tools/tegula/bench/stability.h"

#include <gtest/gtest.h>

namespace tegula::tool {
namespace {

Conditions replay(const Recording &recording) {
  Conditions conditions{{}, recording.waitingPart, recording.stolenPart};
  for (size_t index = 0; index < recording.callMicroseconds.size(); ++index)
    conditions.rounds.push_back({1e-6 * recording.callMicroseconds[index],
                                 1e-6 * recording.calibrationMicroseconds[index]});
  return conditions;
}

/// Such as "drift, frequency".
std::string verdictOn(const Conditions &conditions) {
  Verdict verdict = judge(conditions);
  return std::string(nameOf(verdict.symptom)) + ", " + std::string(nameOf(verdict.cause));
}

TEST(RecordedStability, QuietRunsAreStableDespiteOutliers) {
  EXPECT_EQ(verdictOn(replay(kQuiet)), "none, none");
  EXPECT_EQ(verdictOn(replay(kQuietWithOneStall)), "none, none");
}

TEST(RecordedStability, OtherWorkIsBlamedOnPreemption) {
  EXPECT_EQ(verdictOn(replay(kOnAndOffLoad)), "two_clusters, preemption");
  EXPECT_EQ(verdictOn(replay(kBusyMachine)), "spread, preemption");
}

TEST(RecordedStability, ALoadShowsInTheTimesAlone) {
  Conditions conditions = replay(kOnAndOffLoad);
  conditions.waitingPart = 0;
  EXPECT_EQ(judge(conditions).symptom, Symptom::TwoClusters);
}

// The machine that made the recordings has cores of one kind, and shows no clock. So the series
// below are synthetic: a quiet recording with an effect laid over it.

/// `change` takes each round, and its place in the run from 0 to 1.
template <typename Change>
Conditions disturbed(Change change, const Recording &recording = kQuietWithOneStall) {
  Conditions conditions = replay(recording);
  auto count = static_cast<double>(conditions.rounds.size());
  for (size_t index = 0; index < conditions.rounds.size(); ++index)
    change(conditions.rounds[index], static_cast<double>(index) / count);
  return conditions;
}

void slowCore(Round &round, double factor) {
  round.seconds *= factor;
  round.calibrationSeconds *= factor;
}

bool isInABurst(double place) {
  return static_cast<int>(place * 18) % 3 == 1;
}

TEST(SyntheticStability, ThrottlingIsADriftOfTheClock) {
  Conditions conditions = disturbed([](Round &round, double place) {
    slowCore(round, 1 + 0.3 * place);
    round.frequencyHz = 3e9 / (1 + 0.3 * place);
  });
  conditions.governor = "schedutil";
  EXPECT_EQ(verdictOn(conditions), "drift, frequency");
  EXPECT_NE(judge(conditions).causeText.find("schedutil"), std::string::npos);
}

TEST(SyntheticStability, TheCalibrationKernelShowsAClockThatIsHidden) {
  auto throttle = [](Round &round, double place) { slowCore(round, 1 + 0.3 * place); };
  EXPECT_EQ(verdictOn(disturbed(throttle)), "drift, core_speed");

  auto grow = [](Round &round, double place) { round.seconds *= 1 + 0.5 * place; };
  EXPECT_EQ(verdictOn(disturbed(grow)), "drift, unknown");
}

TEST(SyntheticStability, ASmallStepCountsOnlyIfTheCoreConfirmsIt) {
  auto step = [](Round &round, double place) { round.seconds *= place > 0.5 ? 1.12 : 1; };
  EXPECT_EQ(verdictOn(disturbed(step, kQuiet)), "none, none");

  auto slow = [](Round &round, double place) { slowCore(round, place > 0.5 ? 1.12 : 1); };
  EXPECT_EQ(judge(disturbed(slow, kQuiet)).cause, Cause::CoreSpeed);
}

TEST(SyntheticStability, UnlikeCoresMakeTwoClusters) {
  for (double capacity : {1024, 0}) {
    Conditions conditions = disturbed([&](Round &round, double place) {
      bool isLittle = isInABurst(place);
      slowCore(round, isLittle ? 2 : 1);
      round.cpu = isLittle ? 1 : 6;
      round.capacity = isLittle ? capacity / 2 : capacity;
    });
    EXPECT_EQ(verdictOn(conditions), "two_clusters, migration");
    EXPECT_NE(judge(conditions).causeText.find("CPU 6 and the slow ones on CPU 1"),
              std::string::npos);
  }
}

TEST(SyntheticStability, MovingBetweenLikeCoresIsHarmless) {
  auto move = [](Round &round, double place) { round.cpu = isInABurst(place) ? 1 : 0; };
  EXPECT_EQ(verdictOn(disturbed(move)), "none, none");
}

TEST(SyntheticStability, EvenTimesOnASharedCpuAreNotTrusted) {
  Conditions conditions = replay(kQuiet);
  conditions.stolenPart = 0.3;
  EXPECT_EQ(verdictOn(conditions), "lost_time, preemption");
  EXPECT_NE(judge(conditions).causeText.find("host"), std::string::npos);
}

TEST(SyntheticStability, AFewRoundsProveNothing) {
  Conditions conditions = replay(kQuiet);
  conditions.rounds.resize(4);
  EXPECT_EQ(verdictOn(conditions), "too_few_calls, none");
}

} // namespace
} // namespace tegula::tool
