#include "runtime/base/memory_use.h"
#include "tools/tegula/invocation.h"

#include <cstdio>

namespace tegula::tool {
namespace {

/// Of the memory of the device that ran the call. On standard error, since the results may be on
/// standard output.
void printStatistics(const runtime::Session &session) {
  auto line = [](std::string_view label, size_t bytes) {
    return runtime::concat(label, ": ", bytes, " bytes (", runtime::describeSize(bytes), ")\n");
  };
  const runtime::Gpu *gpu = session.home();
  runtime::MemoryUse use = runtime::memoryUse(gpu ? runtime::Side::Device : runtime::Side::Host);
  std::string text = line("peak", use.peakBytes) + line("allocated", use.allocatedBytes) +
                     line("freed", use.freedBytes) + line("live", use.liveBytes()) +
                     line("module", session.module().fileBytes()) +
                     runtime::concat("workers: ", session.threadCount(), "\n") +
                     runtime::concat("variant: ", session.variant().target, "\n");
  if (!session.passedOver().empty())
    text += runtime::concat("passed over: ", session.passedOver(), "\n");
  if (session.communicator())
    text += runtime::concat("processes: ", session.communicator()->size(),
                            ", of which this is the first\n");
  if (gpu)
    text += runtime::concat("device: ", gpu->name(), " (", gpu->model(), ")\n");
  std::fputs(text.c_str(), stderr);
}

Status callOnce(const Options &options, Invocation &invocation) {
  TEGULA_ASSIGN(Results results, invocation.call());
  if (options.printStatistics && invocation.processes().isFirst())
    printStatistics(invocation.session());

  // Unless asked for in full, with `--output=-`, a result does not flood the terminal.
  constexpr uint64_t kMostElementsShown = 1024;
  if (options.outputs.empty())
    TEGULA_TRY(invocation.show(results, kMostElementsShown));
  return invocation.deliver(results);
}

} // namespace

Status run(const Options &options) {
  return Invocation::carryOut(options, callOnce);
}

} // namespace tegula::tool
