// Reads and lowers StableHLO's text.
//
// A change to a random byte rarely parses. So most mutations swap one word for another of its kind,
// in one place or everywhere, which leaves a program that parses and no longer makes sense.
#include "compiler/import/stablehlo/reader/op_table.h"
#include "tests/fuzz/model_checks.h"

#include <random>

using namespace tegula;
using namespace tegula::fuzz;
using llvm::StringRef;

namespace {

constexpr StringRef kNumbers[] = {"0", "1", "2", "3", "5", "64", "65", "-1", "-3", "65537"};
constexpr StringRef kLargeNumbers[] = {"2147483647", "4294967296", "4611686018427387904",
                                       "9223372036854775807", "-9223372036854775808"};
constexpr StringRef kElements[] = {"i1",  "i4",  "ui8",   "i32",      "ui32", "i64",         "ui64",
                                   "f16", "f32", "index", "f8E4M3FN", "f64",  "complex<f32>"};

/// Numbers, names, values and single other characters. In a shape, `x` separates.
std::vector<StringRef> wordsOf(StringRef text) {
  auto isInName = [](char letter) {
    return llvm::isAlnum(letter) || letter == '_' || letter == '.';
  };
  std::vector<StringRef> words;
  while (!text.empty()) {
    size_t length = 1;
    if (llvm::isDigit(text[0]))
      length = text.find_if_not(llvm::isDigit);
    else if (text[0] == '%' || (llvm::isAlpha(text[0]) && text[0] != 'x'))
      length = text.find_if_not(isInName, 1);
    words.push_back(text.take_front(length));
    text = text.substr(length);
  }
  return words;
}

class WordMutator {
public:
  WordMutator(StringRef text, unsigned seed) : words_(wordsOf(text)), random_(seed) {}

  std::string mutate() {
    constexpr int kTries = 64;
    for (int attempt = 0; attempt < kTries && !words_.empty(); ++attempt) {
      size_t chosen = random_() % words_.size();
      if (std::optional<std::string> other = replacementFor(words_[chosen]))
        return replace(chosen, *other, /*isEverywhere=*/random_() % 2 == 0);
    }
    return llvm::join(words_, "");
  }

private:
  auto pick(const auto &choices) { return choices[random_() % std::size(choices)]; }

  std::optional<std::string> replacementFor(StringRef word) {
    if (llvm::isDigit(word[0]) || word == "?") {
      std::string some = pick(kNumbers).str();
      return pick(std::array<std::string, 8>{some, some, some, pick(kLargeNumbers).str(), "?", "",
                                             word.str() + ", " + some, word.str() + "x" + some});
    }
    if (llvm::is_contained(kElements, word))
      return pick(kElements).str();
    if (stablehlo::findOpSpec(word))
      return StringRef(pick(stablehlo::opSpecs()).name).str();
    if (word.size() == 1)
      return std::nullopt;

    StringRef other = pick(words_);
    bool isAlike = other.size() > 1 && (other[0] == '%') == (word[0] == '%');
    return isAlike ? std::optional(other.str()) : std::nullopt;
  }

  std::string replace(size_t chosen, StringRef other, bool isEverywhere) const {
    std::string text;
    for (auto [index, word] : llvm::enumerate(words_))
      text += index == chosen || (isEverywhere && word == words_[chosen]) ? other : word;
    return text;
  }

  std::vector<StringRef> words_;
  std::minstd_rand random_;
};

} // namespace

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  if (seed % 4 == 0)
    return LLVMFuzzerMutate(data, size, capacity);
  StringRef text(reinterpret_cast<const char *>(data), size);
  return replaceInput(WordMutator(text, seed).mutate(), data, size, capacity);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  checkModel(data, size);
  return 0;
}
