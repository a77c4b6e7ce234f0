#include "tools/tegula/profile.h"

#include <algorithm>
#include <chrono>

namespace tegula::tool {
namespace {

using Clock = std::chrono::steady_clock;

/// For each kernel. Later launches count in its total, but not in its median.
constexpr size_t kMostSamples = 100000;

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

class LaunchTimer final : public runtime::LaunchObserver {
public:
  explicit LaunchTimer(const format::VariantT &variant)
      : variant_(variant), records_(variant.kernels.size()) {}

  void beforeLaunch(const runtime::Launch & /*launch*/) override { start_ = Clock::now(); }

  void afterLaunch(const runtime::Launch &launch) override {
    double seconds = secondsSince(start_);
    Record &record = records_[launch.kernel];
    record.launchCount += 1;
    record.totalSeconds += seconds;
    record.mostTiles = std::max(record.mostTiles, launch.tileCount);
    if (record.samples.size() < kMostSamples)
      record.samples.push_back(seconds);
  }

  [[nodiscard]] Profile profile(double callCount, double seconds) const {
    Profile profile;
    profile.callSeconds = seconds / callCount;
    profile.hostSeconds = profile.callSeconds;
    for (size_t kernel = 0; kernel < records_.size(); ++kernel) {
      const Record &record = records_[kernel];
      if (record.samples.empty())
        continue;
      profile.kernels.push_back({variant_.kernels[kernel]->name, record.launchCount / callCount,
                                 record.totalSeconds / callCount, record.mostTiles,
                                 summarize(record.samples)});
      profile.hostSeconds -= profile.kernels.back().totalSeconds;
    }
    std::ranges::sort(profile.kernels, std::greater(), &KernelProfile::totalSeconds);
    return profile;
  }

private:
  struct Record {
    double launchCount = 0;
    double totalSeconds = 0;
    int64_t mostTiles = 0;
    std::vector<double> samples;
  };

  const format::VariantT &variant_;
  std::vector<Record> records_;
  Clock::time_point start_;
};

} // namespace

Result<Profile> profileCalls(Invocation &invocation, double seconds) {
  LaunchTimer timer(invocation.session().variant());
  invocation.session().setObserver(&timer);

  Status status;
  double callCount = 0;
  Clock::time_point start = Clock::now();
  do {
    status = invocation.call().status();
    callCount += 1;
  } while (status.ok() && secondsSince(start) < seconds);

  invocation.session().setObserver(nullptr);
  TEGULA_TRY(status);
  return timer.profile(callCount, secondsSince(start));
}

} // namespace tegula::tool
