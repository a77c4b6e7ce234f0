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

Json limitsAsJson(const MachineLimits &limits) {
  return {{"compute_gflop_per_s", limits.operationsPerSecond / 1e9},
          {"memory_gb_per_s", limits.memoryBytesPerSecond / 1e9},
          {"memory_bytes", limits.memoryBytes},
          {"cache_gb_per_s", limits.cacheBytesPerSecond / 1e9}};
}

Json profileAsJson(const Profile &profile) {
  return {{"dispatches", rowsAsJson(profile.dispatches, profile)},
          {"kernels", rowsAsJson(profile.kernels, profile)},
          {"outside_kernels_ms", 1000 * profile.hostSeconds},
          {"limits", profile.limits ? limitsAsJson(*profile.limits) : Json()}};
}

/// A trace's times are in microseconds.
Json traceEvent(std::string_view name, const char *phase, double seconds, Json arguments) {
  return {{"name", name}, {"ph", phase}, {"ts", 1e6 * seconds},
          {"pid", 1},     {"tid", 1},    {"args", std::move(arguments)}};
}

Json roundAsEvent(const Round &round, double end) {
  Json counters = {{"call_us", 1e6 * round.seconds},
                   {"calibration_us", 1e6 * round.calibrationSeconds},
                   {"cpu", round.cpu}};
  if (round.frequencyHz > 0)
    counters["clock_mhz"] = round.frequencyHz / 1e6;
  return traceEvent("round", "C", end, std::move(counters));
}

Json sliceOf(const TimedEvent &event, double offset, const BenchReport &report,
             const Profile &profile) {
  const ProfileRow *row = event.dispatch ? &profile.dispatches[*event.dispatch] : nullptr;
  Json slice =
      traceEvent(row ? row->kernel : report.function, "X", offset + event.start,
                 row ? Json{{"source", row->source}, {"tensors", row->tensors}} : Json::object());
  slice["cat"] = row ? "dispatch" : "call";
  slice["dur"] = 1e6 * event.seconds;
  return slice;
}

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

std::string reportAsTrace(const BenchReport &report, const Profile &profile) {
  std::string text = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n" +
                     textOf(traceEvent("process_name", "M", 0, {{"name", "tegula bench"}}));
  const Measurement &measurement = report.measurement;
  for (size_t round = 0; round < measurement.roundEnds.size(); ++round)
    text += ",\n" + textOf(roundAsEvent(measurement.conditions.rounds[round],
                                        measurement.roundEnds[round]));
  for (const TimedEvent &event : profile.events)
    text += ",\n" + textOf(sliceOf(event, measurement.roundEnds.back(), report, profile));
  return text + "\n]}\n";
}

} // namespace tegula::tool
