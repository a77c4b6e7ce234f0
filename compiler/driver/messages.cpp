#include "compiler/driver/messages.h"

#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/Location.h>

using namespace mlir;

namespace tegula {
namespace {

/// Upstream's messages may quote a constant or a token of any length.
constexpr size_t kLongestLine = 600;

StringRef severityName(DiagnosticSeverity severity) {
  if (severity == DiagnosticSeverity::Error)
    return "error";
  return severity == DiagnosticSeverity::Warning ? "warning" : "note";
}

void printPlace(Location location, raw_ostream &out) {
  auto place = location->findInstanceOf<FileLineColRange>();
  if (!place) {
    out << "tegula";
    return;
  }
  out << place.getFilename().getValue();
  if (place.getStartLine() != 0)
    out << ':' << place.getStartLine() << ':' << place.getStartColumn();
}

void printShortened(StringRef text, raw_ostream &out) {
  auto printLine = [&](StringRef line) {
    out << line.take_front(kLongestLine) << (line.size() > kLongestLine ? "..." : "");
  };
  llvm::interleave(llvm::split(text.rtrim('\n'), '\n'), out, printLine, "\n");
}

void print(Diagnostic &diagnostic, raw_ostream &out) {
  printPlace(diagnostic.getLocation(), out);
  out << ": " << severityName(diagnostic.getSeverity()) << ": ";
  printShortened(diagnostic.str(), out);
  if (auto named = diagnostic.getLocation()->findInstanceOf<NameLoc>())
    out << " (in " << named.getName().getValue() << ')';
  out << '\n';
}

} // namespace

std::string formatDiagnostic(Diagnostic &diagnostic) {
  std::string text;
  llvm::raw_string_ostream out(text);
  print(diagnostic, out);
  for (Diagnostic &note : diagnostic.getNotes())
    print(note, out);
  return text;
}

} // namespace tegula
