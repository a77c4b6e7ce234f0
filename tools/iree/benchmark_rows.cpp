#include "tools/iree/benchmark_rows.h"

#include "runtime/api/tegula.h"
#include "tools/tegula/bench/timing_summary.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <nlohmann/json.hpp>
#include <numeric>
#include <unistd.h>

namespace tegula::iree {
namespace {

using runtime::concat;
using Json = nlohmann::ordered_json;
using Values = std::span<const double>;

double meanOf(Values values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double deviationOf(Values values) {
  double mean = meanOf(values);
  double squares = 0;
  for (double value : values)
    squares += (value - mean) * (value - mean);
  return std::sqrt(squares / static_cast<double>(values.size() - 1));
}

double variationOf(Values values) {
  return meanOf(values) == 0 ? 0 : deviationOf(values) / meanOf(values);
}

constexpr auto kAggregates = std::to_array<std::pair<std::string_view, double (*)(Values)>>(
    {{"mean", meanOf}, {"median", tool::medianOf}, {"stddev", deviationOf}, {"cv", variationOf}});

bool isRatio(const BenchmarkRow &row) {
  return row.aggregate == "cv";
}

std::string nameOf(const BenchmarkRow &row) {
  return concat(row.runName, row.aggregate.empty() ? "" : "_", row.aggregate);
}

double inUnits(double seconds, const BenchmarkRow &row, const RowFormat &format) {
  return isRatio(row) ? seconds : seconds * format.unitsInSecond;
}

/// `pattern` is for `printf`, and takes a precision and a number.
std::string printed(const char *pattern, int precision, double number) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), pattern, precision, number);
  return text.data();
}

std::string padded(std::string_view text, size_t columns) {
  return concat(text, std::string(columns - std::min(columns, text.size()), ' '));
}

std::string timeCell(double seconds, const BenchmarkRow &row, const RowFormat &format) {
  if (isRatio(row))
    return printed("%10.*f %%    ", 2, 100 * seconds);
  double time = seconds * format.unitsInSecond;
  int decimals = time < 1 ? 3 : time < 10 ? 2 : time < 100 ? 1 : 0;
  return concat(printed("%10.*f ", decimals, time), padded(format.unit, 5));
}

std::string rateCell(const BenchmarkRow &row) {
  if (isRatio(row))
    return printed("%.*f%%", 2, 100 * row.callsPerSecond);
  constexpr std::array kPrefixes = {"", "k", "M", "G"};
  double rate = row.callsPerSecond;
  size_t prefix = 0;
  for (; rate >= 1000 && prefix + 1 < kPrefixes.size(); ++prefix)
    rate /= 1000;
  return concat(printed("%.*g", 6, rate), kPrefixes[prefix], "/s");
}

std::string asConsole(std::span<const BenchmarkRow> rows, const RowFormat &format) {
  size_t columns = 0;
  for (const BenchmarkRow &row : rows)
    columns = std::max(columns, nameOf(row).size());

  std::string heading =
      padded("Benchmark", columns) + "          Time             CPU   Iterations UserCounters...";
  std::string rule(heading.size(), '-');
  std::string text = concat(rule, "\n", heading, "\n", rule, "\n");
  for (const BenchmarkRow &row : rows)
    text += concat(padded(nameOf(row), columns + 1), timeCell(row.realSeconds, row, format),
                   timeCell(row.cpuSeconds, row, format),
                   printed("%10.*f", 0, static_cast<double>(row.iterations)),
                   " items_per_second=", rateCell(row), "\n");
  return text;
}

std::string asCsv(std::span<const BenchmarkRow> rows, const RowFormat &format) {
  std::string text = "name,iterations,real_time,cpu_time,time_unit,bytes_per_second,"
                     "items_per_second,label,error_occurred,error_message\n";
  for (const BenchmarkRow &row : rows)
    text += concat('"', nameOf(row), "\",", row.iterations,
                   printed(",%.*g", 6, inUnits(row.realSeconds, row, format)),
                   printed(",%.*g,", 6, inUnits(row.cpuSeconds, row, format)),
                   isRatio(row) ? "" : format.unit, printed(",,%.*g,,,\n", 6, row.callsPerSecond));
  return text;
}

Json describeContext() {
  std::array<char, 32> date{};
  std::time_t now = std::time(nullptr);
  std::strftime(date.data(), date.size(), "%FT%T+00:00", std::gmtime(&now));
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::array<double, 3> load{};
  getloadavg(load.data(), load.size());
  return {{"date", date.data()},
          {"host_name", host.data()},
          {"executable", program_invocation_name},
          {"num_cpus", sysconf(_SC_NPROCESSORS_ONLN)},
          {"load_avg", load},
          {"library_version", concat("tegula ", tegula_version())},
          {"library_build_type", "release"},
          {"json_schema_version", 1}};
}

Json describeRow(const BenchmarkRow &row, const RowFormat &format) {
  bool isAggregate = !row.aggregate.empty();
  Json json = {{"name", nameOf(row)},
               {"family_index", row.family},
               {"per_family_instance_index", 0},
               {"run_name", row.runName},
               {"run_type", isAggregate ? "aggregate" : "iteration"},
               {"repetitions", row.repetitions}};
  if (!isAggregate)
    json["repetition_index"] = row.repetition;
  json["threads"] = 1;
  if (isAggregate) {
    json["aggregate_name"] = row.aggregate;
    json["aggregate_unit"] = isRatio(row) ? "percentage" : "time";
  }
  json["iterations"] = row.iterations;
  json["real_time"] = inUnits(row.realSeconds, row, format);
  json["cpu_time"] = inUnits(row.cpuSeconds, row, format);
  json["time_unit"] = format.unit;
  json["items_per_second"] = row.callsPerSecond;
  return json;
}

std::string asJson(std::span<const BenchmarkRow> rows, const RowFormat &format) {
  Json json = {{"context", describeContext()}, {"benchmarks", Json::array()}};
  for (const BenchmarkRow &row : rows)
    json["benchmarks"].push_back(describeRow(row, format));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace

std::vector<BenchmarkRow> aggregatesOf(std::span<const BenchmarkRow> repetitions) {
  std::vector<BenchmarkRow> rows;
  if (repetitions.size() < 2)
    return rows;
  for (auto [name, aggregate] : kAggregates) {
    BenchmarkRow &row = rows.emplace_back(repetitions.front());
    row.aggregate = name;
    row.iterations = repetitions.size();
    for (auto field :
         {&BenchmarkRow::realSeconds, &BenchmarkRow::cpuSeconds, &BenchmarkRow::callsPerSecond}) {
      std::vector<double> values;
      for (const BenchmarkRow &repetition : repetitions)
        values.push_back(repetition.*field);
      row.*field = aggregate(values);
    }
  }
  return rows;
}

Result<RowFormat> parseRowFormat(std::string_view style, std::string_view unit) {
  constexpr std::array<std::string_view, 3> kStyles = {"console", "json", "csv"};
  constexpr std::array<std::string_view, 4> kUnits = {"s", "ms", "us", "ns"};
  const auto *foundStyle = std::ranges::find(kStyles, style);
  const auto *foundUnit = std::ranges::find(kUnits, unit);
  if (foundStyle == kStyles.end())
    return runtime::badInput("expected the format console, json or csv, got '", style, "'");
  if (foundUnit == kUnits.end())
    return runtime::badInput("expected the time unit s, ms, us or ns, got '", unit, "'");
  return RowFormat{static_cast<RowFormat::Style>(foundStyle - kStyles.begin()), *foundUnit,
                   std::pow(1000.0, foundUnit - kUnits.begin())};
}

std::string formatRows(std::span<const BenchmarkRow> rows, const RowFormat &format) {
  constexpr std::array kWriters = {asConsole, asJson, asCsv};
  return kWriters[static_cast<size_t>(format.style)](rows, format);
}

} // namespace tegula::iree
