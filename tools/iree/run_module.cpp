// `iree-run-module`, as `tegula run`. docs/from-iree.md is its manual.
#include "runtime/io/write_results.h"
#include "tools/iree/calls.h"

namespace tegula::iree {
namespace {

Status callOnce(const Flags &flags) {
  TEGULA_ASSIGN(tool::Options options, optionsFor(flags));
  TEGULA_ASSIGN(runtime::Module module,
                runtime::Module::fromPath(options.modulePath, {.mapFile = options.mapModule}));
  TEGULA_ASSIGN(tool::Invocation invocation, prepareCall(flags, std::move(module), options));

  TEGULA_TRY(runtime::print("EXEC @" + invocation.signature().name + "\n"));
  TEGULA_ASSIGN(tool::Results results, invocation.call());
  return deliverResults(flags, invocation.signature(), results);
}

Status runModule(const Flags &flags) {
  TEGULA_TRY(callOnce(flags));
  printStatistics(flags);
  return {};
}

} // namespace
} // namespace tegula::iree

int main(int argc, char **argv) {
  using namespace tegula::iree;
  return runCommand(
      argc, argv,
      makeCallSyntax("iree-run-module --module=FILE --function=NAME --input=VALUE... [flags]"),
      runModule);
}
