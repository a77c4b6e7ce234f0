#include "compiler/import/reader/read_text.h"

#include "compiler/import/import.h"
#include "compiler/import/reader/text_scanner.h"
#include "compiler/import/reader/unknown_ops.h"
#include "compiler/import/reader/weights.h"
#include "compiler/import/stablehlo/reader/dialects.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/Endian.h>
#include <mlir/IR/DialectImplementation.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>

using namespace mlir;

namespace tegula {
namespace {

/// Empty for UTF-8. Text starts with ASCII, so UTF-16 shows even without its mark.
std::optional<llvm::endianness> utf16ByteOrder(StringRef head) {
  auto zeros = [&](size_t first) { return head[first] == 0 && head[first + 2] == 0; };
  if (head.starts_with("\xFF\xFE") || (head.size() > 3 && zeros(1) && head[0] && head[2]))
    return llvm::endianness::little;
  if (head.starts_with("\xFE\xFF") || (head.size() > 3 && zeros(0) && head[1] && head[3]))
    return llvm::endianness::big;
  return std::nullopt;
}

/// Turns pieces of a file, all of even size but the last, into UTF-8.
class Decoder {
public:
  explicit Decoder(StringRef head) : byteOrder_(utf16ByteOrder(head)) {}

  StringRef decode(StringRef piece) {
    StringRef text = byteOrder_ ? decodeUtf16(piece) : piece;
    if (std::exchange(isAtStart_, false))
      text.consume_front("\xEF\xBB\xBF");
    return text;
  }

private:
  StringRef decodeUtf16(StringRef piece) {
    for (; piece.size() >= 2; piece = piece.drop_front(2))
      units_.push_back(llvm::support::endian::read16(piece.data(), *byteOrder_));

    text_.resize(3 * units_.size());
    const llvm::UTF16 *source = units_.data();
    auto *start = reinterpret_cast<llvm::UTF8 *>(text_.data());
    llvm::UTF8 *end = start;
    llvm::ConvertUTF16toUTF8(&source, source + units_.size(), &end, start + text_.size(),
                             llvm::lenientConversion);
    // Half of a surrogate pair waits for the next piece.
    units_.erase(units_.begin(), units_.begin() + (source - units_.data()));
    return StringRef(text_).take_front(end - start);
  }

  std::optional<llvm::endianness> byteOrder_;
  std::vector<llvm::UTF16> units_;
  std::string text_;
  bool isAtStart_ = true;
};

/// Parses the `#hex.blob<7> : tensor<...>` that the scanner leaves, into the constant itself.
struct HexDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(HexDialect)
  static constexpr StringLiteral getDialectNamespace() { return "hex"; }

  explicit HexDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<HexDialect>()) {}

  Attribute parseAttribute(DialectAsmParser &parser, Type type) const override {
    auto emitError = [&] { return parser.emitError(parser.getNameLoc()); };
    size_t number = 0;
    if (parser.parseKeyword("blob") || parser.parseLess() || parser.parseInteger(number) ||
        parser.parseGreater())
      return nullptr;
    if (!type) {
      emitError() << "expected a type after this constant";
      return nullptr;
    }
    return decodeWeights(type, take(number), emitError);
  }

  AsmResourceBlob take(size_t number) const {
    if (number >= blobs.size())
      return allocateBlob(0);
    AsmResourceBlob blob = std::move(blobs[number]);
    blobs[number] = allocateBlob(0);
    return blob;
  }

  MutableArrayRef<AsmResourceBlob> blobs;
};

LogicalResult scanFile(ModelFile &file, StringRef head, TextScanner &scanner) {
  Decoder decoder(head);
  FailureOr<StringRef> piece = head;
  for (; succeeded(piece) && !piece->empty(); piece = file.read())
    if (failed(scanner.scan(decoder.decode(*piece))))
      return failure();
  return failure(failed(piece) || failed(scanner.finish()));
}

OwningOpRef<ModuleOp> parse(StringRef text, MutableArrayRef<AsmResourceBlob> blobs,
                            const ModelFile &file) {
  auto *hex = file.context().getOrLoadDialect<HexDialect>();
  hex->blobs = blobs;
  ParserConfig config(&file.context(), /*verifyAfterParse=*/false);
  auto module = parseSourceString<ModuleOp>(text, config, file.name());

  auto load = [&](AsmResourceBlob parsed) {
    ArrayRef<char> data = parsed.getData();
    return hex->take(data.size() == sizeof(uint64_t) ? llvm::support::endian::read64le(data.data())
                                                     : SIZE_MAX);
  };
  bool isRead = module && succeeded(adoptWeights(*module, load));
  hex->blobs = {};
  return isRead ? std::move(module) : nullptr;
}

/// Reports the unknown ops, and then those that an import of the mended text finds unsupported.
void listUnsupportedOps(const UnknownOps &unknown, MutableArrayRef<AsmResourceBlob> blobs,
                        const ModelFile &file) {
  constexpr StringLiteral kUnsupported = "unsupported ";
  for (auto [name, location] : unknown.uses)
    badInput(location) << kUnsupported << "op " << name.getValue();

  // Any other error may come of a wrong guess. Failure here passes a diagnostic on.
  ScopedDiagnosticHandler filter(&file.context(), [&](Diagnostic &diagnostic) {
    std::string message = diagnostic.str();
    StringRef rest = message;
    if (!rest.consume_front(kUnsupported))
      return success();
    StringRef name = rest.split(' ').second.split(' ').first;
    return success(name == kStandInName ||
                   unknown.uses.contains(StringAttr::get(&file.context(), name)));
  });
  OwningOpRef<ModuleOp> module = parse(unknown.mendedText, blobs, file);
  if (module && succeeded(stablehlo::normalize(*module)) && succeeded(verify(*module)))
    (void)importModel(*module);
}

} // namespace

bool looksLikeText(StringRef head) {
  constexpr size_t kSampleBytes = 256;
  auto isControl = [](unsigned char byte) { return byte < ' ' && !llvm::isSpace(byte); };
  return llvm::none_of(Decoder(head).decode(head.take_front(kSampleBytes)), isControl);
}

OwningOpRef<ModuleOp> readText(ModelFile &file, StringRef head) {
  MLIRContext &context = file.context();
  TextScanner scanner(file.name(), context);
  if (failed(scanFile(file, head, scanner)))
    return nullptr;

  UnknownOps unknown = findUnknownOps(scanner.text(), file.name(), context);
  if (unknown.uses.empty())
    return parse(scanner.text(), scanner.blobs(), file);
  listUnsupportedOps(unknown, scanner.blobs(), file);
  return nullptr;
}

} // namespace tegula
