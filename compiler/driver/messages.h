// The text of a diagnostic, for someone who knows their model and not the compiler.
#pragma once

#include <mlir/IR/Diagnostics.h>

#include <string>

namespace tegula {

/// One line for the diagnostic and one for each note, as "file:line:column: error: text (in name)".
/// A text is cut short if it is too long to be meant for reading.
std::string formatDiagnostic(mlir::Diagnostic &diagnostic);

} // namespace tegula
