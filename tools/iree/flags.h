// Command lines as IREE's tools take them.
//
// `--name=value`, `--name value` and `-name` all work. A switch stands alone, or takes `=true` or
// `=false`. `--flagfile=FILE` reads more flags, one a line. CLI11 is not used here, because these
// commands know hundreds of flags by name alone, and some must keep their order.
#pragma once

#include "runtime/base/status.h"
#include "runtime/base/text.h"

#include <span>
#include <vector>

namespace tegula::iree {

using runtime::Result;
using runtime::split;
using runtime::Status;

struct FlagSpec {
  /// Its spellings, with spaces between them. The first is the one that code asks for.
  std::string_view names;
  /// What it takes, such as "FILE". Empty for a switch.
  std::string_view value;
  std::string_view help;
};

struct Syntax {
  std::string_view usage;
  std::vector<FlagSpec> flags;
  /// The flags that have no effect, with spaces between them. Those that take a value end in "=".
  std::string idleFlags;
};

class Flags {
public:
  struct Flag {
    /// The first spelling.
    std::string_view name;
    /// "true" or "false" for a switch.
    std::string value;
  };

  /// Refuses any flag that `syntax` does not have. It must outlive the flags.
  static Result<Flags> parse(std::span<const std::string> tokens, const Syntax &syntax);

  /// In order, without the idle ones.
  [[nodiscard]] std::span<const Flag> all() const { return flags_; }
  [[nodiscard]] std::span<const std::string> positionals() const { return positionals_; }

  [[nodiscard]] std::vector<std::string> values(std::string_view name) const;
  /// The items of all its values, which have commas between them.
  [[nodiscard]] std::vector<std::string> items(std::string_view name) const;
  /// The last one that was given.
  [[nodiscard]] std::optional<std::string> value(std::string_view name) const;
  [[nodiscard]] bool isOn(std::string_view name) const { return value(name) == "true"; }
  [[nodiscard]] bool isOff(std::string_view name) const { return value(name) == "false"; }

  /// Both refuse a negative number.
  [[nodiscard]] Result<uint64_t> count(std::string_view name, uint64_t fallback) const;
  [[nodiscard]] Result<double> amount(std::string_view name, double fallback) const;

private:
  explicit Flags(const Syntax &syntax) : syntax_(&syntax) {}
  Status add(std::span<const std::string> tokens, int depth);
  Status addFile(const std::string &path, int depth);

  const Syntax *syntax_;
  std::vector<Flag> flags_;
  std::vector<std::string> positionals_;
};

Result<uint64_t> parseCount(std::string_view flag, std::string_view text);
Result<double> parseAmount(std::string_view flag, std::string_view text);

/// The whole of a command's `main`. Every failure exits 1, as in IREE.
int runCommand(int argc, char **argv, const Syntax &syntax, Status (*carryOut)(const Flags &));

} // namespace tegula::iree
