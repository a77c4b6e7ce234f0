// Times the exchanges of a profile, by standing between the host program and the real exchanger.
//
// An exchange lasts from its start to its finish, but costs only the time that the host spends in
// those two. The rest is hidden behind the launches in between.
#pragma once

#include "runtime/api/session.h"
#include "tools/tegula/bench/stopwatch.h"

#include <set>

namespace tegula::tool {

struct ExchangeRow {
  /// Among the variant's.
  uint32_t number = 0;
  /// Such as "gather_3", "gather", and the user's name and place for it.
  std::string name;
  std::string_view kind;
  std::string source;

  /// These are for one call, on average. Bytes are those to and from other processes.
  double count = 0;
  double sentBytes = 0;
  double receivedBytes = 0;
  double seconds = 0;
  double waitedSeconds = 0;
  /// By the process that waited longest.
  double mostWaitedSeconds = 0;

  /// The dispatches that were launched while it was under way, as indices into the profile's.
  std::set<size_t> overlapped = {};
};

/// One exchange, in seconds from the start of the profile.
struct TimedExchange {
  /// An index into the profile's exchanges.
  size_t row = 0;
  /// The lowest number that no other had which was under way.
  size_t track = 0;
  uint64_t sentBytes = 0;
  uint64_t receivedBytes = 0;
  /// When the host began to start it and had done so, and likewise for its finish.
  double start = 0;
  double started = 0;
  double finish = 0;
  double finished = 0;
};

class ExchangeTimer final : public runtime::Exchanger {
public:
  /// Both must outlive it. It is of use only in a session of several processes.
  ExchangeTimer(runtime::Session &session, const Stopwatch &stopwatch)
      : session_(session), stopwatch_(stopwatch), rows_(session.variant().exchanges.size()) {}

  void begin(std::string_view /*function*/) override {}
  runtime::Status start(const runtime::Exchange &exchange) override;
  runtime::Status advance() override { return session_.exchanger()->advance(); }
  runtime::Status finish(uint32_t number) override;
  runtime::Status settle(runtime::Status own) override { return session_.exchanger()->settle(own); }

  void noteLaunch(size_t dispatch);

  /// Those that ran, in the order in which they first did. All processes call it.
  runtime::Result<std::vector<ExchangeRow>> rows(double callCount) const;
  /// Those that were finished since the last time.
  std::vector<TimedExchange> takeEvents() { return std::exchange(events_, {}); }

private:
  /// Totals over all calls.
  struct Record {
    ExchangeRow row;
    size_t targetCount = 0;
    size_t sourceCount = 0;
  };

  size_t rowOf(uint32_t number);

  runtime::Session &session_;
  const Stopwatch &stopwatch_;
  std::vector<Record> records_;
  /// For each of the variant's exchanges.
  std::vector<std::optional<size_t>> rows_;
  std::vector<TimedExchange> underWay_;
  std::vector<TimedExchange> events_;
};

} // namespace tegula::tool
