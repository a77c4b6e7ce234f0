// Takes text apart, and lays it out.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <vector>

namespace tegula::runtime {

/// The runs of characters that are not among `separators`. None is empty.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    size_t end = text.find_first_of(separators, start);
    parts.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return parts;
}

/// Nothing unless all of the text is such a number.
template <typename Number>
std::optional<Number> numberIn(std::string_view text) {
  Number number = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

inline std::string rightAligned(const std::string &text, size_t columns) {
  return std::string(columns - std::min(text.size(), columns), ' ') + text;
}

} // namespace tegula::runtime
