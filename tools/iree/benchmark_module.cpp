// `iree-benchmark-module`, on the calls of `tegula bench`. docs/from-iree.md is its manual.
#include "runtime/base/output_file.h"
#include "runtime/io/write_results.h"
#include "tools/iree/benchmark_rows.h"
#include "tools/iree/calls.h"
#include "tools/tegula/bench/machine_watch.h"
#include "tools/tegula/bench/measurement.h"

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <regex.h>

namespace tegula::iree {
namespace {

using namespace runtime;
using Rows = std::vector<BenchmarkRow>;

Syntax makeSyntax() {
  Syntax syntax = makeCallSyntax(
      "iree-benchmark-module --module=FILE --function=NAME --input=VALUE... [flags]");
  syntax.flags.insert(
      syntax.flags.end(),
      {{"benchmark_repetitions", "N", "How many rows to time"},
       {"benchmark_min_time", "TIME", "For each row: seconds, as 1s, or calls, as 10x"},
       {"benchmark_min_warmup_time", "SECONDS", "How long to call before timing"},
       {"benchmark_format", "FORMAT", "console, json or csv"},
       {"benchmark_out", "FILE", "Also write the rows there"},
       {"benchmark_out_format", "FORMAT", "In this format; json by default"},
       {"benchmark_report_aggregates_only", "", "Leave out the rows of the repetitions"},
       {"benchmark_display_aggregates_only", "", "The same, but keep them in the file"},
       {"benchmark_filter", "REGEX", "Time only the benchmarks whose names match"},
       {"benchmark_list_tests", "", "Print their names, and time none"},
       {"time_unit benchmark_time_unit", "UNIT", "s, ms, us or ns"},
       {"batch_size", "1", "Each iteration is one call"},
       {"enable_output_processing", "", "Print, write or compare the last results"}});
  syntax.idleFlags += "batch_concurrency= benchmark_color= benchmark_counters_tabular "
                      "benchmark_enable_random_interleaving v= ";
  return syntax;
}

struct Plan {
  uint64_t repetitions = 1;
  /// A repetition has that many calls, or else as many as last that long.
  uint64_t calls = 0;
  double seconds = 0;
  double warmUpSeconds = 0;
};

Result<Plan> planFor(const Flags &flags) {
  Plan plan;
  TEGULA_ASSIGN(plan.repetitions, flags.count("benchmark_repetitions", 1));
  TEGULA_ASSIGN(plan.warmUpSeconds, flags.amount("benchmark_min_warmup_time", 0));
  if (plan.repetitions == 0)
    return badInput("--benchmark_repetitions: expected at least 1");
  if (flags.value("batch_size").value_or("1") != "1")
    return badInput("--batch_size: expected 1, since Tegula repeats no dispatches");

  std::string time = flags.value("benchmark_min_time").value_or("0.5s");
  bool isCount = time.ends_with('x');
  if (isCount || time.ends_with('s'))
    time.pop_back();
  if (isCount) {
    TEGULA_ASSIGN(plan.calls, parseCount("benchmark_min_time", time));
  } else {
    TEGULA_ASSIGN(plan.seconds, parseAmount("benchmark_min_time", time));
  }
  return plan;
}

std::string runNameOf(const std::string &function) {
  return "BM_" + function + "/process_time/real_time";
}

/// A pattern that starts with "-" keeps those that do not match the rest.
Status applyFilter(const std::string &pattern, std::vector<std::string> &functions) {
  if (pattern.empty() || pattern == "all")
    return {};
  bool isNegated = pattern.starts_with('-');
  regex_t regex;
  if (regcomp(&regex, pattern.c_str() + (isNegated ? 1 : 0), REG_EXTENDED | REG_NOSUB) != 0)
    return badInput("--benchmark_filter: expected a regular expression, got '", pattern, "'");
  std::erase_if(functions, [&](const std::string &function) {
    return (regexec(&regex, runNameOf(function).c_str(), 0, nullptr, 0) == 0) == isNegated;
  });
  regfree(&regex);
  return functions.empty() ? badInput("--benchmark_filter: nothing matches ", pattern) : Status();
}

/// With no name and no inputs, IREE times every function that takes no arguments.
Result<std::vector<std::string>> functionsToTime(const Flags &flags, const tool::Options &options,
                                                 const Module &module) {
  std::vector<std::string> functions;
  if (!options.function && !flags.value("input"))
    for (const Signature &signature : module.signatures())
      if (signature.arguments.empty())
        functions.push_back(signature.name);
  if (functions.empty()) {
    TEGULA_ASSIGN(size_t function, module.findFunction(options.function));
    functions.push_back(module.signatures()[function].name);
  }
  TEGULA_TRY(applyFilter(flags.value("benchmark_filter").value_or(""), functions));
  return functions;
}

/// Makes that many calls, and then more until they have lasted that long.
Status timeRepetition(tool::Invocation &invocation, uint64_t calls, double seconds,
                      BenchmarkRow &row) {
  std::clock_t cpuStart = std::clock();
  double elapsed = 0;
  row.iterations = 0;
  do {
    TEGULA_ASSIGN(double batchSeconds, tool::timeCalls(invocation, calls));
    elapsed += batchSeconds;
    row.iterations += calls;
    calls = 1 + row.iterations / 8;
  } while (elapsed < seconds);

  auto count = static_cast<double>(row.iterations);
  row.realSeconds = elapsed / count;
  row.cpuSeconds = static_cast<double>(std::clock() - cpuStart) / CLOCKS_PER_SEC / count;
  row.callsPerSecond = count / elapsed;
  return {};
}

void warnIfUnstable(const BenchmarkRow &row, const tool::Verdict &verdict) {
  if (verdict.cause != tool::Cause::None)
    std::fputs(concat("***WARNING*** ", row.runName, " is unstable: ", verdict.symptomText,
                      ". Likely cause: ", verdict.causeText, "\n")
                   .c_str(),
               stderr);
}

Result<Rows> timeFunction(tool::Invocation &invocation, const Plan &plan, size_t family) {
  BenchmarkRow row{runNameOf(invocation.signature().name), family, plan.repetitions};
  TEGULA_TRY(timeRepetition(invocation, 1, plan.warmUpSeconds, row));

  // The first repetition settles how many calls all of them make.
  Rows rows;
  tool::MachineWatch watch(invocation.session().threadCount());
  for (; row.repetition < plan.repetitions; ++row.repetition) {
    uint64_t calls = rows.empty() ? std::max<uint64_t>(plan.calls, 1) : rows.front().iterations;
    TEGULA_TRY(timeRepetition(invocation, calls, rows.empty() ? plan.seconds : 0, row));
    rows.push_back(row);
    watch.endRound(row.realSeconds);
  }
  warnIfUnstable(row, tool::judge(watch.finish()));

  std::ranges::copy(aggregatesOf(rows), std::back_inserter(rows));
  return rows;
}

Rows shownRows(Rows rows, bool onlyAggregates) {
  std::erase_if(rows, [&](const BenchmarkRow &row) {
    return onlyAggregates && row.repetitions > 1 && row.aggregate.empty();
  });
  return rows;
}

Status timeFunctions(const Flags &flags, tool::Options &options, Bytes moduleBytes,
                     std::span<const std::string> functions) {
  TEGULA_ASSIGN(Plan plan, planFor(flags));

  // These come first, so that a bad flag or path shows before any timing.
  std::string unit = flags.value("time_unit").value_or("ms");
  TEGULA_ASSIGN(RowFormat shown,
                parseRowFormat(flags.value("benchmark_format").value_or("console"), unit));
  TEGULA_ASSIGN(RowFormat filed,
                parseRowFormat(flags.value("benchmark_out_format").value_or("json"), unit));
  std::optional<OutputFile> file;
  if (std::optional<std::string> path = flags.value("benchmark_out")) {
    TEGULA_ASSIGN(OutputFile created, OutputFile::create(*path));
    file.emplace(std::move(created));
  }

  Rows rows;
  std::optional<tool::Invocation> last;
  for (size_t family = 0; family < functions.size(); ++family) {
    last.reset();
    options.function = functions[family];
    TEGULA_ASSIGN(Module module, Module::fromMemory(moduleBytes, {.checkWeights = false}));
    TEGULA_ASSIGN(tool::Invocation invocation, prepareCall(flags, std::move(module), options));
    if (!flags.isOn("enable_output_processing"))
      TEGULA_TRY(invocation.stayOnDevice());
    TEGULA_ASSIGN(Rows timed, timeFunction(invocation, plan, family));
    rows.insert(rows.end(), timed.begin(), timed.end());
    last.emplace(std::move(invocation));
  }

  bool filesFew = flags.isOn("benchmark_report_aggregates_only");
  bool showsFew = filesFew || flags.isOn("benchmark_display_aggregates_only");
  TEGULA_TRY(print(formatRows(shownRows(rows, showsFew), shown)));
  if (file) {
    TEGULA_TRY(file->write(formatRows(shownRows(rows, filesFew), filed)));
    TEGULA_TRY(file->commit());
  }

  if (!last || !flags.isOn("enable_output_processing"))
    return {};
  TEGULA_ASSIGN(tool::Results results, last->call());
  return deliverResults(flags, last->signature(), results);
}

Status benchmarkModule(const Flags &flags) {
  TEGULA_ASSIGN(tool::Options options, optionsFor(flags));
  TEGULA_ASSIGN(InputFile file,
                Module::openFile(options.modulePath, {.mapFile = options.mapModule}));
  TEGULA_ASSIGN(Module module, Module::fromMemory(file.bytes()).at(options.modulePath));
  TEGULA_ASSIGN(std::vector<std::string> functions, functionsToTime(flags, options, module));

  if (flags.isOn("benchmark_list_tests")) {
    for (const std::string &function : functions)
      TEGULA_TRY(print(runNameOf(function) + "\n"));
    return {};
  }
  TEGULA_TRY(timeFunctions(flags, options, file.bytes(), functions));
  printStatistics(flags);
  return {};
}

} // namespace
} // namespace tegula::iree

int main(int argc, char **argv) {
  using namespace tegula::iree;
  return runCommand(argc, argv, makeSyntax(), benchmarkModule);
}
