#include "runtime/io/write_results.h"
#include "tools/tegula/commands.h"
#include "tools/tegula/invocation.h"

namespace tegula::tool {

Status run(const Options &options) {
  TEGULA_ASSIGN(Invocation invocation, Invocation::prepare(options));
  TEGULA_ASSIGN(Results results, invocation.call());

  // Unless asked for in full, with `--output=-`, a result does not flood the terminal.
  constexpr uint64_t kMostElementsShown = 1024;
  if (options.outputs.empty())
    for (size_t index = 0; index < results.size(); ++index)
      TEGULA_TRY(runtime::print(runtime::resultLine(index, results[index], kMostElementsShown)));
  return invocation.deliver(results);
}

} // namespace tegula::tool
