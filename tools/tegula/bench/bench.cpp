#include "runtime/base/output_file.h"
#include "runtime/io/write_results.h"
#include "tools/tegula/bench/bench_report.h"

namespace tegula::tool {
namespace {

using runtime::OutputFile;

/// Only the first process has the file. It takes the others' parts one at a time.
Status writeTrace(OutputFile *file, const Processes &processes, const BenchReport &report,
                  const Profile &profile) {
  TEGULA_ASSIGN(std::vector<double> offsets, processes.gather(report.measurement.roundEnds.back()));
  std::string part =
      reportAsTracePart(report, profile, processes.rank(), std::ranges::max(offsets));
  TEGULA_ASSIGN(std::vector<size_t> sizes, processes.gather(part.size()));
  if (!file)
    return processes.communicator()->send(0, runtime::bytesOf(part));

  TEGULA_TRY(file->write(kTraceHead));
  TEGULA_TRY(file->write(part));
  for (uint32_t rank = 1; rank < processes.count(); ++rank) {
    part.resize(sizes[rank]);
    TEGULA_TRY(processes.communicator()->receive(rank, std::as_writable_bytes(std::span(part))));
    TEGULA_TRY(file->write(part));
  }
  TEGULA_TRY(file->write(kTraceTail));
  return file->commit();
}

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
    if (options.tracePath)
      TEGULA_TRY(
          processes.agree(writeTrace(trace ? &**trace : nullptr, processes, report, profile)));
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
