#include "compiler/import/stablehlo/sharding/text_cursor.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/Twine.h>

using llvm::StringRef;
using llvm::Twine;

namespace tegula::stablehlo {
namespace {

constexpr size_t kShownCharacters = 20;

/// Of the quoted string that `text` starts with. Beyond the text, if it is not closed.
size_t quotedLength(StringRef text) {
  size_t end = 1;
  while (end < text.size() && text[end] != text.front())
    end += text[end] == '\\' ? 2 : 1;
  return end + 1;
}

} // namespace

bool TextCursor::require(bool condition, const Twine &message) {
  if (!condition && failure_.empty()) {
    failure_ = message.str();
    rest_ = "";
  }
  return failure_.empty();
}

void TextCursor::failExpecting(const Twine &what) {
  require(false, "expected " + what +
                     (rest_.empty() ? " at the end"
                                    : " at '" + rest_.take_front(kShownCharacters).str() + "'"));
}

bool TextCursor::isAt(StringRef token) {
  rest_ = rest_.ltrim();
  return rest_.starts_with(token);
}

bool TextCursor::take(StringRef token) {
  return isAt(token) && rest_.consume_front(token);
}

void TextCursor::expect(StringRef token) {
  if (!take(token))
    failExpecting("'" + token + "'");
}

void TextCursor::expectEnd() {
  rest_ = rest_.ltrim();
  if (!rest_.empty())
    failExpecting("nothing more");
}

int64_t TextCursor::number() {
  rest_ = rest_.ltrim();
  StringRef digits = rest_.take_while(llvm::isDigit);
  int32_t value = 0;
  if (digits.getAsInteger(10, value)) {
    failExpecting("a number below 2^31");
    return 0;
  }
  rest_ = rest_.drop_front(digits.size());
  return value;
}

StringRef TextCursor::name() {
  bool isQuoted = isAt("\"") || isAt("'");
  auto isLetter = [](char each) { return llvm::isAlnum(each) || StringRef("_$.").contains(each); };
  size_t length = isQuoted ? quotedLength(rest_) : rest_.take_while(isLetter).size();
  if (length == 0 || length > rest_.size()) {
    failExpecting("a name");
    return "";
  }
  StringRef token = rest_.take_front(length);
  rest_ = rest_.drop_front(length);
  return isQuoted ? token.drop_front().drop_back() : token;
}

StringRef TextCursor::group() {
  rest_ = rest_.ltrim();
  int64_t depth = 0;
  for (size_t end = 0; end < rest_.size();) {
    char next = rest_[end];
    depth += StringRef("{[(").contains(next) ? 1 : 0;
    if (depth == 0)
      break;
    depth -= StringRef("}])").contains(next) ? 1 : 0;
    end += next == '"' ? quotedLength(rest_.drop_front(end)) : 1;
    if (depth == 0) {
      StringRef whole = rest_.take_front(end);
      rest_ = rest_.drop_front(end);
      return whole;
    }
  }
  failExpecting("a pair of brackets");
  return "";
}

void TextCursor::list(StringRef close, llvm::function_ref<void()> readItem) {
  if (take(close))
    return;
  do
    readItem();
  while (take(","));
  expect(close);
}

llvm::SmallVector<int64_t> TextCursor::numbers(StringRef open, StringRef close) {
  llvm::SmallVector<int64_t> values;
  expect(open);
  list(close, [&] { values.push_back(number()); });
  return values;
}

} // namespace tegula::stablehlo
