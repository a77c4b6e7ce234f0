// `iree-opt`, as `tegula opt`. docs/from-iree.md is its manual.
#include "tools/iree/compiler_flags.h"

#include <algorithm>
#include <array>

namespace tegula::iree {
namespace {

struct Pass {
  FlagSpec spec;
  /// Its flag in `tegula opt`.
  const char *token;
};

constexpr auto kPasses = std::to_array<Pass>({
    {{"canonicalize", "", "MLIR's canonicalizer"}, "--canonicalize"},
    {{"cse", "", "MLIR's sharing of equal ops"}, "--cse"},
    {{"symbol-dce", "", "MLIR's removal of unused symbols"}, "--symbol-dce"},
    {{"iree-stablehlo-input-transformation-pipeline iree-stablehlo-to-iree-input "
      "iree-auto-input-conversion",
      "", "Lower the model to linalg"},
     "--import-model"},
    {{"iree-input-conversion-demote-f64-to-f32 iree-util-demote-f64-to-f32 "
      "iree-input-demote-f64-to-f32",
      "", "Turn f64 into f32, before any other pass"},
     "--demote-f64"},
    {{"iree-input-conversion-demote-i64-to-i32 iree-util-demote-i64-to-i32 "
      "iree-input-demote-i64-to-i32",
      "", "Turn i64 into i32, before any other pass"},
     "--demote-i64"},
});

Syntax makeSyntax() {
  Syntax syntax{"iree-opt MODEL [passes] [flags]",
                {{"pass-pipeline", "TEXT", "Passes, as in builtin.module(canonicalize,cse)"}},
                ""};
  for (const Pass &pass : kPasses)
    syntax.flags.push_back(pass.spec);
  addMlirFlags(syntax);
  return syntax;
}

const Pass *findPass(std::string_view name) {
  const auto *found = std::ranges::find_if(kPasses, [&](const Pass &pass) {
    return std::ranges::count(split(pass.spec.names, " "), name) != 0;
  });
  return found == kPasses.end() ? nullptr : found;
}

/// A name with a dot is that of an op, which the passes inside the brackets run on.
Status addPipeline(std::string_view pipeline, std::vector<std::string> &tokens) {
  for (std::string_view name : split(pipeline, "(), \t\n")) {
    if (const Pass *pass = findPass(name))
      tokens.emplace_back(pass->token);
    else if (name.find('.') == std::string_view::npos)
      return runtime::badInput("--pass-pipeline: Tegula has no pass '", name, "' (see --help)");
  }
  return {};
}

Status opt(const Flags &flags) {
  std::vector<std::string> tokens = {"opt"};
  for (const Flags::Flag &flag : flags.all()) {
    if (flag.name == "pass-pipeline")
      TEGULA_TRY(addPipeline(flag.value, tokens));
    else if (const Pass *pass = findPass(flag.name); pass && flag.value == "true")
      tokens.emplace_back(pass->token);
  }
  return runCompilerWith(std::move(tokens), flags);
}

} // namespace
} // namespace tegula::iree

int main(int argc, char **argv) {
  using namespace tegula::iree;
  return runCommand(argc, argv, makeSyntax(), opt);
}
