#include "tools/iree/flags.h"

#include "runtime/api/tegula.h"
#include "runtime/base/input_file.h"
#include "runtime/io/write_results.h"
#include "tools/tegula/process_setup.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace tegula::iree {
namespace {

using namespace runtime;

constexpr int kFailure = 1;
/// Flag files may name others, and so themselves.
constexpr int kDeepestFlagFile = 16;

constexpr auto kCommonFlags = std::to_array<FlagSpec>({
    {"flagfile", "FILE", "Read more flags, one a line"},
    {"help h", "", "Print this text"},
    {"version", "", "Print the version"},
});

struct Match {
  /// Empty for an idle flag.
  std::string_view name;
  bool takesValue = false;
};

std::optional<Match> findFlag(std::string_view name, const Syntax &syntax) {
  for (std::span specs : {std::span<const FlagSpec>(kCommonFlags), std::span(syntax.flags)}) {
    for (const FlagSpec &spec : specs) {
      std::vector<std::string_view> names = split(spec.names, " ");
      if (std::ranges::count(names, name) != 0)
        return Match{names.front(), !spec.value.empty()};
    }
  }
  for (std::string_view idle : split(syntax.idleFlags, " "))
    if (idle.substr(0, idle.find('=')) == name)
      return Match{"", idle.ends_with('=')};
  return std::nullopt;
}

std::string_view trimmed(std::string_view text, std::string_view edges) {
  text.remove_prefix(std::min(text.find_first_not_of(edges), text.size()));
  return text.substr(0, text.find_last_not_of(edges) + 1);
}

/// No shell takes the quotes off a value in a flag file.
std::string unquoted(std::string_view value) {
  bool isQuoted = value.size() >= 2 && value.front() == value.back() &&
                  (value.front() == '"' || value.front() == '\'');
  return std::string(isQuoted ? value.substr(1, value.size() - 2) : value);
}

Result<std::string> truthOf(std::string_view flag, std::string_view value) {
  for (std::string_view token : {"true", "True", "TRUE", "1"})
    if (value == token)
      return std::string("true");
  for (std::string_view token : {"false", "False", "FALSE", "0"})
    if (value == token)
      return std::string("false");
  return badInput("--", flag, ": expected true or false, got '", value, "'");
}

std::string helpFor(const Syntax &syntax) {
  std::string text =
      concat("Usage: ", syntax.usage, "\n\nIREE's command, carried out by Tegula.\n\n");
  for (std::span specs : {std::span(syntax.flags), std::span<const FlagSpec>(kCommonFlags)}) {
    for (const FlagSpec &spec : specs) {
      for (std::string_view name : split(spec.names, " "))
        text += concat(name.size() == 1 ? "  -" : "  --", name, spec.value.empty() ? "" : "=",
                       spec.value, "\n");
      text += concat("      ", spec.help, "\n");
    }
  }
  text += "\nAccepted without effect:\n";
  for (std::string_view idle : split(syntax.idleFlags, " "))
    text += concat("  --", idle, "\n");
  return text;
}

Status parseAndCarryOut(std::span<const std::string> tokens, const Syntax &syntax,
                        Status (*carryOut)(const Flags &)) {
  TEGULA_ASSIGN(Flags flags, Flags::parse(tokens, syntax));
  if (flags.isOn("help"))
    return print(helpFor(syntax));
  if (flags.isOn("version"))
    return print(concat("tegula ", tegula_version(), ", with IREE's command line\n"));
  return carryOut(flags);
}

} // namespace

Result<Flags> Flags::parse(std::span<const std::string> tokens, const Syntax &syntax) {
  Flags flags(syntax);
  TEGULA_TRY(flags.add(tokens, 0));
  return flags;
}

Status Flags::add(std::span<const std::string> tokens, int depth) {
  for (size_t index = 0; index < tokens.size(); ++index) {
    std::string_view token = tokens[index];
    if (token.size() < 2 || token.front() != '-') {
      positionals_.emplace_back(token);
      continue;
    }

    token.remove_prefix(token.starts_with("--") ? 2 : 1);
    std::string_view name = token.substr(0, token.find('='));
    std::optional<Match> match = findFlag(name, *syntax_);
    if (!match)
      return badInput("the flag --", name, " is unknown, or asks for something that Tegula lacks",
                      " (see --help)");

    std::string value = "true";
    if (name.size() < token.size())
      value = unquoted(token.substr(name.size() + 1));
    else if (match->takesValue && index + 1 == tokens.size())
      return badInput("--", name, ": expected a value");
    else if (match->takesValue)
      value = tokens[++index];

    if (!match->takesValue) {
      TEGULA_ASSIGN(value, truthOf(name, value));
    }
    if (match->name == "flagfile")
      TEGULA_TRY(addFile(value, depth + 1));
    else if (!match->name.empty())
      flags_.push_back({match->name, std::move(value)});
  }
  return {};
}

Status Flags::addFile(const std::string &path, int depth) {
  if (depth > kDeepestFlagFile)
    return badInput("--flagfile: ", path, " includes itself");
  TEGULA_ASSIGN(InputFile file, InputFile::open(path).at("--flagfile"));

  std::vector<std::string> tokens;
  for (std::string_view line : split(textOf(file.bytes()), "\r\n")) {
    line = trimmed(line, " \t");
    if (!line.empty() && !line.starts_with('#') && !line.starts_with("//"))
      tokens.emplace_back(line);
  }
  return add(tokens, depth);
}

std::vector<std::string> Flags::values(std::string_view name) const {
  std::vector<std::string> found;
  for (const Flag &flag : flags_)
    if (flag.name == name)
      found.push_back(flag.value);
  return found;
}

std::vector<std::string> Flags::items(std::string_view name) const {
  std::vector<std::string> found;
  for (const std::string &list : values(name))
    for (std::string_view item : split(list, ", "))
      found.emplace_back(item);
  return found;
}

std::optional<std::string> Flags::value(std::string_view name) const {
  std::vector<std::string> found = values(name);
  return found.empty() ? std::nullopt : std::optional(found.back());
}

Result<uint64_t> Flags::count(std::string_view name, uint64_t fallback) const {
  std::optional<std::string> text = value(name);
  return text ? parseCount(name, *text) : fallback;
}

Result<double> Flags::amount(std::string_view name, double fallback) const {
  std::optional<std::string> text = value(name);
  return text ? parseAmount(name, *text) : fallback;
}

Result<uint64_t> parseCount(std::string_view flag, std::string_view text) {
  if (std::optional<uint64_t> number = numberIn<uint64_t>(text))
    return *number;
  return badInput("--", flag, ": expected a whole number that is not negative, got '", text, "'");
}

Result<double> parseAmount(std::string_view flag, std::string_view text) {
  if (auto number = numberIn<double>(text); number && std::isfinite(*number) && *number >= 0)
    return *number;
  return badInput("--", flag, ": expected a number that is not negative, got '", text, "'");
}

int runCommand(int argc, char **argv, const Syntax &syntax, Status (*carryOut)(const Flags &)) {
  tool::setUpProcess(kFailure);
  Status status =
      parseAndCarryOut(std::vector<std::string>(argv + 1, argv + argc), syntax, carryOut);

  // A failure with no message has been reported already.
  if (!status.message().empty())
    std::fputs(
        concat(split(syntax.usage, " ").front(), ": error: ", status.message(), "\n").c_str(),
        stderr);
  return status.ok() ? 0 : kFailure;
}

} // namespace tegula::iree
