// A *schedule* is all that was decided about a kernel before any of its code is written.
//
// Each kind of kernel has a struct for it, and a pure function from a few facts of the kernel and a
// Machine to that struct. The emitter gathers the facts, calls the function and follows the answer.
// No schedule depends on the threads of a run, so no result does.
//
// A schedule lists its fields once, in a member `describe(Fields &)`. That makes it print and
// parse:
//
//     loops width=8 tile_rows=21 tile_columns=16384
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>

#include <cstdint>
#include <optional>
#include <string>

namespace tegula {

class Fields {
public:
  /// The fields that `given` has are set from it.
  explicit Fields(llvm::StringRef given = "") : given_(given) {}

  /// What has been described so far.
  const std::string &text() const { return text_; }

  /// Starts a schedule, or a part of one. The names of a part's fields are its own.
  void heading(llvm::StringRef name);
  void number(llvm::StringRef name, int64_t &value) { numbers(name, {&value}); }
  /// Shown as `6x2x8`.
  void numbers(llvm::StringRef name, llvm::ArrayRef<int64_t *> values);
  /// Shown by its name alone, and only if it is set.
  void flag(llvm::StringRef name, bool &value);

  /// `names` has one for each value of the enumeration, in order.
  template <typename Enum>
  void choice(llvm::StringRef name, Enum &value, llvm::ArrayRef<llvm::StringRef> names) {
    value = static_cast<Enum>(choose(name, static_cast<size_t>(value), names));
  }

private:
  /// What the given text has after `name=`, where the printed text now ends.
  llvm::StringRef givenValue(llvm::StringRef name) const;
  size_t choose(llvm::StringRef name, size_t value, llvm::ArrayRef<llvm::StringRef> names);
  void append(const llvm::Twine &item);

  llvm::StringRef given_;
  std::string text_;
};

template <typename Schedule>
std::string printSchedule(Schedule schedule) {
  Fields fields;
  schedule.describe(fields);
  return fields.text();
}

/// Nothing unless `text` is just what some schedule of this kind prints as.
template <typename Schedule>
std::optional<Schedule> parseSchedule(llvm::StringRef text) {
  Schedule schedule;
  Fields fields(text);
  schedule.describe(fields);
  return fields.text() == text ? std::optional(schedule) : std::nullopt;
}

} // namespace tegula
