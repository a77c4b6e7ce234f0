#include "runtime/base/output_file.h"
#include "runtime/io/write_results.h"
#include "tools/tegula/bench/bench_report.h"

namespace tegula::tool {

Status bench(const Options &options) {
  std::optional<runtime::OutputFile> trace;
  if (options.tracePath) {
    TEGULA_ASSIGN(runtime::OutputFile file, runtime::OutputFile::create(*options.tracePath));
    trace.emplace(std::move(file));
  }
  TEGULA_ASSIGN(Invocation invocation, Invocation::prepare(options));

  // The first call is the one that `run` would make, even if the function has state. It also pays
  // for the page faults, and a wrong result is not worth timing.
  TEGULA_ASSIGN(Results results, invocation.call());
  TEGULA_TRY(invocation.deliver(results));
  TEGULA_TRY(invocation.stayOnDevice());

  BenchReport report;
  report.function = invocation.signature().name;
  report.threadCount = invocation.session().threadCount();
  TEGULA_ASSIGN(report.measurement, measure(invocation, options.seconds));
  report.summary = summarize(report.measurement.samples);
  report.verdict = judge(report.measurement.conditions);

  // Reading the clock around each launch takes time, so a profile has calls of its own.
  if (options.profile || trace) {
    TEGULA_ASSIGN(Profile profile, profileCalls(invocation, options.seconds));
    if (trace) {
      TEGULA_TRY(trace->write(reportAsTrace(report, profile)));
      TEGULA_TRY(trace->commit());
    }
    if (options.profile) {
      TEGULA_TRY(addLimits(profile, invocation, options.cpu.cpus));
      report.profile = std::move(profile);
    }
  }
  return runtime::print(options.json ? reportAsJson(report) : reportAsText(report));
}

} // namespace tegula::tool
