#include "compiler/ir/dialect/diagnostics.h"

using namespace mlir;

namespace tegula {
namespace {

InFlightDiagnostic emitMarked(Location location, Fault fault) {
  InFlightDiagnostic error = emitError(location);
  error.getUnderlyingDiagnostic()->getMetadata().emplace_back(static_cast<unsigned>(fault));
  return error;
}

} // namespace

InFlightDiagnostic badInput(Location location) {
  return emitMarked(location, Fault::BadInput);
}

InFlightDiagnostic resourceFailure(Location location) {
  return emitMarked(location, Fault::Resource);
}

std::optional<Fault> markedFault(Diagnostic &diagnostic) {
  for (const DiagnosticArgument &mark : diagnostic.getMetadata())
    if (mark.getKind() == DiagnosticArgument::DiagnosticArgumentKind::Unsigned)
      return static_cast<Fault>(mark.getAsUnsigned());
  return std::nullopt;
}

} // namespace tegula
