// The two forms of a report that are JSON: the one of `--json`, and the trace.
#include "tools/tegula/bench/bench_report.h"

#include <nlohmann/json.hpp>

namespace tegula::tool {
namespace {

using Json = nlohmann::ordered_json;

std::string textOf(const Json &json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json rowsAsJson(std::span<const ProfileRow> rows, const Profile &profile) {
  Json all = Json::array();
  for (const ProfileRow &row : rows) {
    std::optional<LimitShare> limit = shareOfLimit(row, profile);
    auto ifKnown = [&](double number) { return row.hasRates() ? Json(number) : Json(); };
    all.push_back({
        {"name", row.kernel},
        {"source", row.source},
        {"tensors", row.tensors},
        {"schedule", row.schedule},
        {"total_ms", 1000 * row.totalSeconds},
        {"share", row.totalSeconds / profile.callSeconds},
        {"launches", row.launchCount},
        {"median_ms", 1000 * row.launch.median},
        {"min_ms", 1000 * row.launch.minimum},
        {"tiles", row.mostTiles},
        {"operations", ifKnown(row.operations)},
        {"bytes", ifKnown(row.bytes)},
        {"gflop_per_s", ifKnown(row.operations / row.totalSeconds / 1e9)},
        {"gb_per_s", ifKnown(row.bytes / row.totalSeconds / 1e9)},
        {"limit", limit ? Json(limit->limit) : Json()},
        {"share_of_limit", limit ? Json(limit->share) : Json()},
    });
  }
  return all;
}

Json exchangesAsJson(const Profile &profile) {
  Json all = Json::array();
  for (const ExchangeRow &row : profile.exchanges) {
    Json overlapped = Json::array();
    for (size_t dispatch : row.overlapped)
      overlapped.push_back(dispatch);
    all.push_back({
        {"name", row.name},
        {"kind", row.kind},
        {"source", row.source},
        {"exchanges", row.count},
        {"sent_bytes", row.sentBytes},
        {"received_bytes", row.receivedBytes},
        {"under_way_ms", 1000 * row.seconds},
        {"waited_ms", 1000 * row.waitedSeconds},
        {"share", row.waitedSeconds / profile.callSeconds},
        {"most_waited_ms", 1000 * row.mostWaitedSeconds},
        {"overlaps", std::move(overlapped)},
    });
  }
  return all;
}

Json limitsAsJson(const MachineLimits &limits) {
  return {{"compute_gflop_per_s", limits.operationsPerSecond / 1e9},
          {"memory_gb_per_s", limits.memoryBytesPerSecond / 1e9},
          {"memory_bytes", limits.memoryBytes},
          {"cache_gb_per_s", limits.cacheBytesPerSecond / 1e9}};
}

Json profileAsJson(const Profile &profile) {
  return {{"dispatches", rowsAsJson(profile.dispatches, profile)},
          {"kernels", rowsAsJson(profile.kernels, profile)},
          {"exchanges", exchangesAsJson(profile)},
          {"outside_kernels_ms", 1000 * profile.hostSeconds},
          {"limits", profile.limits ? limitsAsJson(*profile.limits) : Json()}};
}

/// One process's events. Their times are in microseconds.
class TracePart {
public:
  /// That of calls, launches and waits. Those of exchanges follow.
  static constexpr size_t kHostTrack = 1;

  TracePart(uint32_t rank, double offsetSeconds) : rank_(rank), offsetSeconds_(offsetSeconds) {}

  void addName(const char *what, const std::string &name, size_t track = kHostTrack) {
    add(eventOf(what, "M", 0, track, {{"name", name}}));
  }

  void addRound(const Round &round, double end) {
    Json counters = {{"call_us", 1e6 * round.seconds},
                     {"calibration_us", 1e6 * round.calibrationSeconds},
                     {"cpu", round.cpu}};
    if (round.frequencyHz > 0)
      counters["clock_mhz"] = round.frequencyHz / 1e6;
    add(eventOf("round", "C", end, kHostTrack, std::move(counters)));
  }

  void addSlice(std::string_view name, const char *category, double start, double seconds,
                Json arguments = Json::object(), size_t track = kHostTrack) {
    Json slice = eventOf(name, "X", offsetSeconds_ + start, track, std::move(arguments));
    slice["cat"] = category;
    slice["dur"] = 1e6 * seconds;
    add(slice);
  }

  void addExchange(const TimedExchange &event, const ExchangeRow &row) {
    for (; namedTracks_ <= event.track; ++namedTracks_)
      addName("thread_name", "exchanges", kHostTrack + 1 + namedTracks_);
    double startSeconds = event.started - event.start;
    double finishSeconds = event.finished - event.finish;
    addSlice("start " + row.name, "wait", event.start, startSeconds);
    addSlice("finish " + row.name, "wait", event.finish, finishSeconds);
    addSlice(row.name, "exchange", event.start, event.finished - event.start,
             {{"kind", row.kind},
              {"source", row.source},
              {"sent_bytes", event.sentBytes},
              {"received_bytes", event.receivedBytes},
              {"waited_us", 1e6 * (startSeconds + finishSeconds)}},
             kHostTrack + 1 + event.track);
  }

  std::string takeText() { return std::move(text_); }

private:
  [[nodiscard]] Json eventOf(std::string_view name, const char *phase, double seconds, size_t track,
                             Json arguments) const {
    return {{"name", name},     {"ph", phase},  {"ts", 1e6 * seconds},
            {"pid", rank_ + 1}, {"tid", track}, {"args", std::move(arguments)}};
  }

  void add(const Json &event) {
    text_ += (text_.empty() && rank_ == 0 ? "" : ",\n") + textOf(event);
  }

  uint32_t rank_;
  double offsetSeconds_;
  size_t namedTracks_ = 0;
  std::string text_;
};

} // namespace

std::string reportAsJson(const BenchReport &report) {
  const TimingSummary &summary = report.summary;
  const Verdict &verdict = report.verdict;
  const Conditions &conditions = report.measurement.conditions;
  const std::optional<Interval> &confidence = summary.confidence;
  Json json = {
      {"function", report.function},
      {"median_ms", 1000 * summary.median},
      {"median_low_ms", confidence ? Json(1000 * confidence->low) : Json()},
      {"median_high_ms", confidence ? Json(1000 * confidence->high) : Json()},
      {"min_ms", 1000 * summary.minimum},
      {"first_quartile_ms", 1000 * summary.firstQuartile},
      {"third_quartile_ms", 1000 * summary.thirdQuartile},
      {"percentile_90_ms", 1000 * summary.percentile90},
      {"percentile_99_ms", 1000 * summary.percentile99},
      {"runs", report.measurement.callCount()},
      {"threads", report.threadCount},
      {"processes", report.processCount},
      {"stable", verdict.isStable()},
      {"symptom", nameOf(verdict.symptom)},
      {"cause", nameOf(verdict.cause)},
      {"waiting_share", conditions.waitingPart},
      {"stolen_share", conditions.stolenPart},
  };
  if (report.profile)
    json["profile"] = profileAsJson(*report.profile);
  return textOf(json) + "\n";
}

std::string reportAsTracePart(const BenchReport &report, const Profile &profile, uint32_t rank,
                              double offsetSeconds) {
  TracePart part(rank, offsetSeconds);
  part.addName("process_name",
               report.processCount > 1 ? runtime::concat("rank ", rank) : "tegula bench");
  const Measurement &measurement = report.measurement;
  for (size_t round = 0; round < measurement.roundEnds.size(); ++round)
    part.addRound(measurement.conditions.rounds[round], measurement.roundEnds[round]);

  for (const auto &[start, seconds, dispatch] : profile.events) {
    if (const ProfileRow *row = dispatch ? &profile.dispatches[*dispatch] : nullptr)
      part.addSlice(row->kernel, "dispatch", start, seconds,
                    {{"source", row->source}, {"tensors", row->tensors}});
    else
      part.addSlice(report.function, "call", start, seconds);
  }
  for (const TimedExchange &event : profile.exchangeEvents)
    part.addExchange(event, profile.exchanges[event.row]);
  return part.takeText();
}

} // namespace tegula::tool
