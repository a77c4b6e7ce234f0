#include "compiler/driver/output.h"

#include "compiler/driver/monitor.h"

using namespace mlir;

namespace tegula {
namespace {

constexpr size_t kBufferBytes = size_t{64} << 10;

} // namespace

std::unique_ptr<Output> Output::open(const std::string &path, MLIRContext &context) {
  auto file = runtime::OutputFile::create(path);
  if (!file.ok()) {
    (void)reportStatus(file.status(), &context);
    return nullptr;
  }
  return std::make_unique<Output>(std::move(*file), context);
}

Output::Output(runtime::OutputFile file, MLIRContext &context)
    : file_(std::move(file)), context_(context) {
  SetBufferSize(kBufferBytes);
}

Output::~Output() {
  flush();
}

void Output::printProgram(ModuleOp module, const PrintOptions &options) {
  OpPrintingFlags flags;
  flags.printGenericOpForm(options.genericForm);
  flags.enableDebugInfo(options.locations);
  flags.useLocalScope(options.localScope);
  if (options.mostElementsShown)
    flags.elideLargeElementsAttrs(*options.mostElementsShown);
  if (options.longestResourceShown)
    flags.elideLargeResourceString(*options.longestResourceShown);

  module.print(*this, flags.assumeVerified());
  *this << '\n';
}

LogicalResult Output::commit() {
  flush();
  return reportStatus(status_.ok() ? file_.commit() : status_, &context_);
}

void Output::write_impl(const char *bytes, size_t size) {
  position_ += size;
  if (status_.ok())
    status_ = file_.write(std::as_bytes(std::span(bytes, size)));
}

} // namespace tegula
