// The `tegula` command. docs/commands.md is its manual.
#include "runtime/io/write_results.h"
#include "tools/tegula/compiler_process.h"
#include "tools/tegula/options.h"
#include "tools/tegula/process_setup.h"

#include <cstdio>

namespace tegula::tool {
namespace {

Status carryOut(std::span<const std::string> tokens) {
  if (!tokens.empty() && isCompilerCommand(tokens.front()))
    return runCompiler(tokens);

  TEGULA_ASSIGN(Options options, parseOptions(tokens));
  switch (options.command) {
  case Command::Run:
    return run(options);
  case Command::Bench:
    return bench(options);
  case Command::Inspect:
    return inspect(options);
  case Command::PrintText:
    break;
  }
  return runtime::print(options.text);
}

void report(const Status &status) {
  // The compiler has given its own reasons.
  if (status.message().empty())
    return;

  std::fprintf(stderr, "tegula: error: %s\n", status.message().c_str());
  if (status.code() == runtime::StatusCode::InternalError)
    std::fputs("tegula: this is a bug in Tegula; the command and its files reproduce it.\n",
               stderr);
}

} // namespace
} // namespace tegula::tool

int main(int argc, char **argv) {
  using namespace tegula::tool;
  setUpProcess();

  Status status = carryOut(std::vector<std::string>(argv + 1, argv + argc));
  report(status);
  return status.exitCode();
}
