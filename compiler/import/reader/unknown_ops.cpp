#include "compiler/import/reader/unknown_ops.h"

#include <llvm/ADT/StringExtras.h>
#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/OperationSupport.h>

using namespace mlir;

namespace tegula {
namespace {

bool isInName(char letter) {
  return llvm::isAlnum(letter) || letter == '_' || letter == '.' || letter == '$';
}

bool isInResultList(char letter) {
  return isInName(letter) || StringRef("%:,- \t").contains(letter);
}

bool canParse(StringRef name, MLIRContext &context) {
  Dialect *dialect = context.getOrLoadDialect(name.split('.').first);
  return dialect &&
         (RegisteredOperationName::lookup(name, &context) || dialect->getParseOperationHook(name));
}

/// The name of the op that `text` starts with, after any results, if that is in custom syntax.
StringRef customOpName(StringRef text) {
  text = text.ltrim(" \t");
  bool hasResults = text.starts_with('%');
  if (hasResults && !(text = text.drop_while(isInResultList)).consume_front("="))
    return "";

  // A line may also start with a number, or with the name of an attribute or a resource.
  text = text.ltrim(" \t");
  StringRef name = text.take_while(isInName);
  bool isAttribute = text.drop_front(name.size()).ltrim().find_first_of("=,:}]>/") == 0;
  return name.contains('.') && llvm::isAlpha(name[0]) && (hasResults || !isAttribute) ? name : "";
}

/// The length of a string, a comment, an arrow or else one character.
size_t tokenLength(StringRef text) {
  if (text.starts_with("//"))
    return std::min(text.find('\n'), text.size());
  if (!text.starts_with('"'))
    return text.starts_with("->") ? 2 : 1;

  size_t end = 1;
  while (end < text.size() && text[end] != '"')
    end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

/// What follows an op's name.
struct OpText {
  size_t length = 0;
  /// Those after the last colon or arrow.
  SmallVector<std::string> types;
};

/// An op ends with a line, unless a bracket is open or its types are on the next.
OpText skipOp(StringRef text) {
  OpText op;
  bool isInTypes = false;
  int depth = 0;
  for (StringRef rest = text; !rest.empty(); rest = text.drop_front(op.length)) {
    StringRef token = rest.take_front(tokenLength(rest));
    if (depth == 0 && (token == "}" || (token == "\n" && !rest.ltrim().starts_with(':') &&
                                        !rest.ltrim().starts_with("->"))))
      break;
    op.length += token.size();

    if (depth == 0 && (token == ":" || token == "->")) {
      op.types.assign(1, "");
      isInTypes = true;
    } else if (depth == 0 &&
               (token == "{" || token.starts_with("//") || rest.starts_with("loc("))) {
      isInTypes = false;
    } else if (isInTypes && depth == 0 && token == ",") {
      op.types.emplace_back();
    } else if (isInTypes && token != "\n") {
      op.types.back() += token;
    }
    depth += token.find_first_of("([{<") == 0 ? 1 : 0;
    depth -= token.find_first_of(")]}>") == 0 && depth > 0 ? 1 : 0;
  }
  return op;
}

/// `results` is such as "%a, %b:2 =".
std::string standIn(StringRef results, const OpText &op) {
  size_t count = 0;
  for (StringRef group : llvm::split(results.rtrim("= \t"), ',')) {
    size_t size = group.contains('%') ? 1 : 0;
    group.split(':').second.trim().getAsInteger(10, size);
    count += size;
  }
  std::string types = llvm::join(ArrayRef(op.types).take_back(count), ",");
  bool isBracketed = StringRef(types).ltrim().starts_with('(');
  return "\"" + kStandInName.str() + "\"() : () -> " + (isBracketed ? types : "(" + types + ")");
}

} // namespace

UnknownOps findUnknownOps(StringRef text, StringRef fileName, MLIRContext &context) {
  UnknownOps unknown;
  const char *copied = text.begin();
  unsigned lineNumber = 1;
  for (StringRef rest = text; !rest.empty(); rest = rest.split('\n').second, ++lineNumber) {
    StringRef name = customOpName(rest);
    if (name.empty() || canParse(name, context))
      continue;
    StringRef results = rest.take_front(name.begin() - rest.begin());
    unknown.uses.insert({StringAttr::get(&context, name),
                         FileLineColLoc::get(&context, fileName, lineNumber, results.size() + 1)});
    if (name.begin() < copied) // It is in a region of another.
      continue;

    StringRef after = rest.drop_front(results.size() + name.size());
    OpText op = skipOp(after);
    unknown.mendedText.append(copied, name.begin());
    unknown.mendedText += standIn(results, op);
    unknown.mendedText.append(after.take_front(op.length).count('\n'), '\n');
    copied = name.end() + op.length;
  }
  if (!unknown.uses.empty())
    unknown.mendedText.append(copied, text.end());
  return unknown;
}

} // namespace tegula
