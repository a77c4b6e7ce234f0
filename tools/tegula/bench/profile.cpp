#include "tools/tegula/bench/profile.h"

#include "runtime/module/dispatches.h"
#include "tools/tegula/bench/stopwatch.h"

#include <algorithm>
#include <map>

namespace tegula::tool {
namespace {

using namespace runtime;

/// For each dispatch. Later launches count in its total, but not in its median.
constexpr size_t kMostSamples = 10000;
/// Of all processes together.
constexpr size_t kMostEvents = 100000;

std::string describeTensors(const format::KernelT &kernel, std::span<const uint64_t> arguments) {
  std::array<std::string, 2> sides;
  for (const auto &tensor : kernel.tensors) {
    std::string &side = sides[tensor->is_output ? 1 : 0];
    if (std::optional<TensorType> type = typeInLaunch(*tensor, arguments))
      side += concat(side.empty() ? "" : ", ", toString(*type));
  }
  return kernel.tensors.empty() ? ""
                                : concat(sides[0], sides[0].empty() ? "-> " : " -> ", sides[1]);
}

/// Totals over all calls.
struct Record {
  ProfileRow row;
  std::vector<double> samples = {};

  void add(const Record &other) {
    row.launchCount += other.row.launchCount;
    row.totalSeconds += other.row.totalSeconds;
    row.operations += other.row.operations;
    row.bytes += other.row.bytes;
    row.mostTiles = std::max(row.mostTiles, other.row.mostTiles);
    samples.insert(samples.end(), other.samples.begin(), other.samples.end());
  }

  [[nodiscard]] ProfileRow forOneCall(double callCount) const {
    ProfileRow average = row;
    for (double *total :
         {&average.launchCount, &average.totalSeconds, &average.operations, &average.bytes})
      *total /= callCount;
    average.launch = summarize(samples);
    return average;
  }
};

class LaunchTimer final : public LaunchObserver {
public:
  LaunchTimer(Session &session, size_t processCount)
      : variant_(session.variant()), steps_(findLaunchSteps(variant_)),
        mostEvents_(kMostEvents / processCount), exchanges_(session, stopwatch_) {}

  [[nodiscard]] ExchangeTimer &exchanges() { return exchanges_; }
  [[nodiscard]] double now() const { return stopwatch_.seconds(); }

  void beforeLaunch(const Launch & /*launch*/) override { launchStart_ = now(); }

  void afterLaunch(const Launch &launch) override {
    double seconds = now() - launchStart_;
    size_t dispatch = numberOf(launch);
    const format::KernelT &kernel = *variant_.kernels[launch.kernel];
    Record &record = records_[dispatch];
    record.row.launchCount += 1;
    record.row.totalSeconds += seconds;
    record.row.operations += evaluateSum(kernel.operations, launch.arguments);
    record.row.bytes += evaluateSum(kernel.bytes, launch.arguments);
    record.row.mostTiles = std::max(record.row.mostTiles, launch.tileCount);
    if (record.samples.size() < kMostSamples)
      record.samples.push_back(seconds);
    exchanges_.noteLaunch(dispatch);
    if (hasRoom())
      events_.push_back({launchStart_, seconds, dispatch});
    ownSeconds_ += now() - (launchStart_ + seconds);
  }

  void leaveOutSince(double start) { ownSeconds_ += now() - start; }

  /// A call that has only some of its launches among the events is left out.
  void afterCall(double start) {
    callCount_ += 1;
    if (hasRoom())
      events_.push_back({start, now() - start});
    for (const TimedExchange &event : exchanges_.takeEvents())
      if (hasRoom())
        exchangeEvents_.push_back(event);
  }

  Result<Profile> profile() const {
    Profile profile;
    profile.callSeconds = (now() - ownSeconds_) / callCount_;
    profile.hostSeconds = profile.callSeconds;
    profile.events = events_;
    profile.exchangeEvents = exchangeEvents_;
    TEGULA_ASSIGN(profile.exchanges, exchanges_.rows(callCount_));
    for (const ExchangeRow &row : profile.exchanges)
      profile.hostSeconds -= row.waitedSeconds;

    std::map<std::string, Record> kernels;
    for (const Record &record : records_) {
      profile.dispatches.push_back(record.forOneCall(callCount_));
      profile.hostSeconds -= profile.dispatches.back().totalSeconds;
      if (auto [kernel, isNew] = kernels.try_emplace(record.row.kernel, record); !isNew)
        kernel->second.add(record);
    }
    for (const auto &[name, record] : kernels)
      profile.kernels.push_back(record.forOneCall(callCount_));
    std::ranges::sort(profile.kernels, std::greater(), &ProfileRow::totalSeconds);
    return profile;
  }

private:
  /// An exchange is three slices of a trace.
  [[nodiscard]] bool hasRoom() const {
    return events_.size() + 3 * exchangeEvents_.size() < mostEvents_;
  }

  size_t numberOf(const Launch &launch) {
    auto [number, isNew] = numbers_.try_emplace(launch.instruction, records_.size());
    if (isNew) {
      const format::KernelT &kernel = *variant_.kernels[launch.kernel];
      const format::StepT *step = steps_[launch.instruction];
      records_.push_back({{kernel.name, step ? step->name : "",
                           describeTensors(kernel, launch.arguments), kernel.schedule}});
    }
    return number->second;
  }

  const format::VariantT &variant_;
  LaunchSteps steps_;
  std::unordered_map<const uint32_t *, size_t> numbers_;
  std::vector<Record> records_;
  size_t mostEvents_;
  std::vector<TimedEvent> events_;
  std::vector<TimedExchange> exchangeEvents_;
  double callCount_ = 0;
  double launchStart_ = 0;
  /// The time of this bookkeeping, which is no part of a call. In cold caches it is not small.
  double ownSeconds_ = 0;
  Stopwatch stopwatch_;
  ExchangeTimer exchanges_;
};

} // namespace

Result<Profile> profileCalls(Invocation &invocation, double seconds) {
  // The clocks of all processes start together.
  TEGULA_TRY(invocation.processes().agree({}));
  Session &session = invocation.session();
  LaunchTimer timer(session, invocation.processes().count());
  session.setObserver(&timer);
  session.interceptExchanges(session.exchanger() ? &timer.exchanges() : nullptr);

  auto makeCalls = [&]() -> Status {
    for (bool isOver = false; !isOver;) {
      double start = timer.now();
      TEGULA_TRY(invocation.call().status());
      timer.afterCall(start);

      double end = timer.now();
      TEGULA_ASSIGN(isOver, invocation.processes().firstFinds(end >= seconds));
      timer.leaveOutSince(end);
    }
    return {};
  };
  Status status = makeCalls();
  session.setObserver(nullptr);
  session.interceptExchanges(nullptr);
  TEGULA_TRY(status);
  return timer.profile();
}

Status addLimits(Profile &profile, Invocation &invocation, const std::vector<int> &cpus) {
  const Session &session = invocation.session();
  if (deviceKindOf(session.variant()) != kCpuDevice)
    return {};

  double footprintBytes = 0;
  for (const ProfileRow &kernel : profile.kernels)
    footprintBytes += kernel.bytes;
  if (int64_t peakBytes = session.variant().programs[invocation.function()]->peak_bytes;
      peakBytes >= 0)
    footprintBytes = std::min(footprintBytes, static_cast<double>(peakBytes));

  TEGULA_ASSIGN(profile.limits, measureLimits({session.threadCount(), cpus}, footprintBytes));
  return {};
}

std::optional<LimitShare> shareOfLimit(const ProfileRow &row, const Profile &profile) {
  // The limits are measurements too, so a kernel may come out a little above one.
  constexpr double kClearlyFaster = 1.15;
  if (!row.hasRates() || !profile.limits)
    return std::nullopt;

  const MachineLimits &limits = *profile.limits;
  LimitShare compute{"compute", row.operations / row.totalSeconds / limits.operationsPerSecond};
  LimitShare moving{"memory", row.bytes / row.totalSeconds / limits.memoryBytesPerSecond};
  if (moving.share > kClearlyFaster)
    moving = {"cache", row.bytes / row.totalSeconds / limits.cacheBytesPerSecond};
  return compute.share > moving.share ? compute : moving;
}

} // namespace tegula::tool
