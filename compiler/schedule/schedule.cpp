#include "compiler/schedule/schedule.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Twine.h>

using llvm::StringRef;

namespace tegula {

void Fields::heading(StringRef name) {
  append(name);
}

void Fields::numbers(StringRef name, llvm::ArrayRef<int64_t *> values) {
  StringRef given = givenValue(name);
  std::string printed;
  for (int64_t *value : values) {
    given.split('x').first.getAsInteger(10, *value);
    given = given.split('x').second;
    printed += (printed.empty() ? "" : "x") + std::to_string(*value);
  }
  append(name + "=" + printed);
}

void Fields::flag(StringRef name, bool &value) {
  if (!given_.empty())
    value = given_.substr(text_.size()).ltrim().split(' ').first == name;
  if (value)
    append(name);
}

size_t Fields::choose(StringRef name, size_t value, llvm::ArrayRef<StringRef> names) {
  if (const StringRef *found = llvm::find(names, givenValue(name)); found != names.end())
    value = found - names.begin();
  append(name + "=" + names[value]);
  return value;
}

StringRef Fields::givenValue(StringRef name) const {
  auto [key, value] = given_.substr(text_.size()).ltrim().split(' ').first.split('=');
  return key == name ? value : "";
}

void Fields::append(const llvm::Twine &item) {
  text_ += ((text_.empty() ? "" : " ") + item).str();
}

} // namespace tegula
