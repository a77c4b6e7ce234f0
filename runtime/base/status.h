// How the runtime reports failure: by value, since it has no exceptions.
//
// A function that can fail returns a `Status`, or a `Result<T>` if it also has a value. Success
// costs a null pointer. A message names the place, what was expected and what was found; callers
// that know more about the place add it with `at`.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tegula::runtime {

/// The numbers are exit codes.
enum class StatusCode : uint8_t {
  Ok = 0,
  ComparisonFailed = 1,
  BadInput = 2,
  ResourceFailed = 3,
  InternalError = 4,
  /// No command ends with this one.
  Cancelled = 5,
};

class [[nodiscard]] Status {
public:
  Status() = default;
  Status(StatusCode code, std::string message);

  [[nodiscard]] bool ok() const { return !failure_; }
  [[nodiscard]] StatusCode code() const { return ok() ? StatusCode::Ok : failure_->code; }
  [[nodiscard]] int exitCode() const { return static_cast<int>(code()); }
  [[nodiscard]] std::string message() const { return ok() ? "" : failure_->message; }

  /// The same status, with "place: " in front of its message.
  Status at(std::string_view place) const;

private:
  struct Failure {
    StatusCode code;
    std::string message;
  };
  std::shared_ptr<const Failure> failure_;
};

template <typename T>
class [[nodiscard]] Result {
public:
  Result(T value) : value_(std::move(value)) {}
  /// `failure` must not be ok.
  Result(Status failure) : status_(std::move(failure)) {}

  [[nodiscard]] bool ok() const { return value_.has_value(); }
  const Status &status() const { return status_; }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): callers check `ok` first.
  T &operator*() { return *value_; }
  T *operator->() { return &*value_; }
  // NOLINTEND(bugprone-unchecked-optional-access)

  Result at(std::string_view place) && {
    status_ = status_.at(place);
    return std::move(*this);
  }

private:
  std::optional<T> value_;
  Status status_;
};

/// Joins strings and integers.
template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::string text;
  auto append = [&]<typename Part>(const Part &part) {
    if constexpr (std::integral<Part> && !std::same_as<Part, char>)
      text += std::to_string(part);
    else
      text += part;
  };
  (append(parts), ...);
  return text;
}

/// "1 result", "2 results".
std::string counted(uint64_t count, std::string_view noun);

template <typename... Parts>
[[gnu::cold, gnu::noinline]] Status badInput(const Parts &...parts) {
  return {StatusCode::BadInput, concat(parts...)};
}

template <typename... Parts>
[[gnu::cold, gnu::noinline]] Status resourceFailure(const Parts &...parts) {
  return {StatusCode::ResourceFailed, concat(parts...)};
}

template <typename... Parts>
[[gnu::cold, gnu::noinline]] Status internalError(const Parts &...parts) {
  return {StatusCode::InternalError, concat(parts...)};
}

/// For an `errno`: a resource failure if something ran out or broke, and otherwise bad input.
Status systemError(int number, std::string_view action);

} // namespace tegula::runtime

/// Returns the status from the enclosing function unless it is ok.
#define TEGULA_TRY(expression)                                                                     \
  do {                                                                                             \
    if (::tegula::runtime::Status tried = (expression); !tried.ok()) [[unlikely]]                  \
      return tried;                                                                                \
  } while (false)

/// `TEGULA_ASSIGN(int x, f())` takes the value of a `Result`, or returns its status.
#define TEGULA_ASSIGN(target, expression)                                                          \
  TEGULA_ASSIGN_THROUGH(TEGULA_RESULT_NAME(__LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations and names.
#define TEGULA_PASTE(left, right) left##right
#define TEGULA_RESULT_NAME(line) TEGULA_PASTE(resultOnLine, line)
#define TEGULA_ASSIGN_THROUGH(result, target, expression)                                          \
  auto result = (expression);                                                                      \
  if (!result.ok()) [[unlikely]]                                                                   \
    return result.status();                                                                        \
  target = std::move(*result)
// NOLINTEND(bugprone-macro-parentheses)
