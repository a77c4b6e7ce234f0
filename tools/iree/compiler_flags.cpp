#include "tools/iree/compiler_flags.h"

#include "tools/tegula/compiler_process.h"

#include <array>

namespace tegula::iree {
namespace {

using runtime::concat;

/// Those that `tegula` has under the same name.
constexpr auto kPrintingFlags = std::to_array<FlagSpec>({
    {"mlir-elide-elementsattrs-if-larger", "N", "Leave out constants of more elements"},
    {"mlir-elide-resource-strings-if-larger", "N", "Leave out weights whose text is longer"},
    {"mlir-print-debuginfo", "", "Print locations"},
    {"mlir-print-op-generic", "", "Print ops in the generic syntax"},
    {"mlir-print-local-scope", "", "Print no aliases or resources"},
    {"mlir-print-ir-after-all mlir-print-ir-before-all", "", "Print the program between steps"},
});

constexpr std::string_view kIdleMlirFlags =
    "allow-unregistered-dialect mlir-disable-threading mlir-print-assume-verified "
    "mlir-print-elementsattrs-with-hex-if-larger= mlir-print-ir-after-change "
    "mlir-print-ir-module-scope mlir-print-op-on-diagnostic mlir-print-stacktrace-on-diagnostic "
    "mlir-timing-display= verify verify-each ";

} // namespace

void addMlirFlags(Syntax &syntax) {
  syntax.flags.push_back({"o", "FILE", "Where to write; by default standard output"});
  syntax.flags.push_back({"mlir-timing", "", "Print how long each step took"});
  syntax.flags.insert(syntax.flags.end(), kPrintingFlags.begin(), kPrintingFlags.end());
  syntax.idleFlags += kIdleMlirFlags;
}

Status runCompilerWith(std::vector<std::string> tokens, const Flags &flags) {
  std::span inputs = flags.positionals();
  if (inputs.size() > 1)
    return runtime::badInput("expected one input, got ", inputs[0], " and ", inputs[1]);

  for (const FlagSpec &spec : kPrintingFlags) {
    std::string_view name = split(spec.names, " ").front();
    if (spec.value.empty() && flags.isOn(name))
      tokens.push_back(concat("--", name));
    if (std::optional<std::string> value = flags.value(name); value && !spec.value.empty())
      tokens.push_back(concat("--", name, "=", *value));
  }
  // Large constants are resources here, which the first of these flags would leave in.
  if (flags.value("mlir-elide-elementsattrs-if-larger") &&
      !flags.value("mlir-elide-resource-strings-if-larger"))
    tokens.emplace_back("--mlir-elide-resource-strings-if-larger=0");
  if (flags.isOn("mlir-timing"))
    tokens.emplace_back("--print-times");

  tokens.insert(tokens.end(),
                {"-o", flags.value("o").value_or("-"), "--", inputs.empty() ? "-" : inputs[0]});
  return tool::runCompiler(tokens);
}

} // namespace tegula::iree
