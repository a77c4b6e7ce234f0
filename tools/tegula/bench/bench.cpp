#include "runtime/base/output_file.h"
#include "runtime/io/write_results.h"
#include "tools/tegula/bench/bench_report.h"

namespace tegula::tool {
namespace {

using runtime::OutputFile;

Status timeAndReport(const Options &options, Invocation &invocation) {
  const Processes &processes = invocation.processes();
  std::optional<Result<OutputFile>> trace;
  if (options.tracePath && processes.isFirst())
    trace.emplace(OutputFile::create(*options.tracePath));
  TEGULA_TRY(processes.agree(trace ? trace->status() : Status()));

  // The first call is the one that `run` would make, even if the function has state. It also pays
  // for the page faults, and a wrong result is not worth timing.
  TEGULA_ASSIGN(Results results, invocation.call());
  TEGULA_TRY(invocation.deliver(results));
  TEGULA_TRY(processes.agree(invocation.stayOnDevice()));

  BenchReport report;
  report.function = invocation.signature().name;
  report.threadCount = invocation.session().threadCount();
  report.processCount = processes.count();
  TEGULA_ASSIGN(report.measurement, measure(invocation, options.seconds));
  report.summary = summarize(report.measurement.samples);
  report.verdict = judge(report.measurement.conditions);

  // Reading the clock around each launch takes time, so a profile has calls of its own.
  if (options.profile || options.tracePath) {
    TEGULA_ASSIGN(Profile profile, profileCalls(invocation, options.seconds));
    if (trace) {
      TEGULA_TRY((*trace)->write(reportAsTrace(report, profile)));
      TEGULA_TRY((*trace)->commit());
    }
    if (options.profile) {
      TEGULA_TRY(addLimits(profile, invocation, options.cpu.cpus));
      report.profile = std::move(profile);
    }
  }
  if (!processes.isFirst())
    return {};
  return runtime::print(options.json ? reportAsJson(report) : reportAsText(report));
}

} // namespace

Status bench(const Options &options) {
  return Invocation::carryOut(options, timeAndReport);
}

} // namespace tegula::tool
