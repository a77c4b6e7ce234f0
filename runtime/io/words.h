// Splits text where any of several characters may separate.
#pragma once

#include <string_view>
#include <vector>

namespace tegula::runtime {

/// The runs of characters that are not among `separators`. None is empty.
inline std::vector<std::string_view> wordsOf(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    size_t end = text.find_first_of(separators, start);
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return words;
}

} // namespace tegula::runtime
