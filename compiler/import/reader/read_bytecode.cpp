#include "compiler/import/reader/read_bytecode.h"

#include "compiler/import/reader/dialect_versions.h"
#include "compiler/import/reader/weights.h"
#include "compiler/import/stablehlo/reader/bytecode.h"

#include <llvm/Support/MemoryBufferRef.h>
#include <mlir/AsmParser/AsmParser.h>
#include <mlir/Bytecode/BytecodeReader.h>
#include <mlir/Parser/Parser.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr uint64_t kDenseElementsCode = 18;

// Releases after MLIR 22 have codes for the builtin types that it writes as text.
constexpr uint64_t kFirstNewTypeCode = 21;
constexpr StringRef kNewTypes[] = {"tf32",       "f8E5M2",     "f8E4M3",        "f8E4M3FN",
                                   "f8E5M2FNUZ", "f8E4M3FNUZ", "f8E4M3B11FNUZ", "f8E3M4",
                                   "f4E2M1FN",   "f6E2M3FN",   "f6E3M2FN",      "f8E8M0FNU"};

/// Leaves `type` null for MLIR to read it.
LogicalResult readNewType(DialectBytecodeReader &reader, StringRef dialect, Type &type) {
  uint64_t code = 0;
  if (dialect == "builtin" && failed(reader.readVarInt(code)))
    return failure();
  if (code >= kFirstNewTypeCode && code - kFirstNewTypeCode < std::size(kNewTypes))
    type = parseType(kNewTypes[code - kFirstNewTypeCode], reader.getContext());
  return success();
}

// Likewise for affine maps. A map starts with its number of loops and, in the low bits, its form.
constexpr uint64_t kAffineMapCode = 23;
enum MapForm : uint8_t { kIdentity, kPermutation, kProjection, kGeneral };
enum ExpressionCode : uint8_t { kLoop, kSymbol, kConstant, kFirstOperator };
constexpr AffineExprKind kOperators[] = {AffineExprKind::Add, AffineExprKind::Mul,
                                         AffineExprKind::Mod, AffineExprKind::FloorDiv,
                                         AffineExprKind::CeilDiv};
/// Far above any real map's loops, symbols or depth.
constexpr uint64_t kMapLimit = 1000;

/// The operator, then its operands. Null on failure.
AffineExpr readExpression(DialectBytecodeReader &reader, uint64_t loops, uint64_t symbols,
                          uint64_t depth = 0) {
  MLIRContext *context = reader.getContext();
  uint64_t code = 0;
  if (failed(reader.readVarInt(code)) || code >= kFirstOperator + std::size(kOperators) ||
      depth > kMapLimit)
    return nullptr;

  if (code == kConstant) {
    int64_t value = 0;
    return failed(reader.readSignedVarInt(value)) ? nullptr : getAffineConstantExpr(value, context);
  }
  if (code < kFirstOperator) {
    uint64_t position = 0;
    if (failed(reader.readVarInt(position)) || position >= (code == kLoop ? loops : symbols))
      return nullptr;
    return (code == kLoop ? getAffineDimExpr : getAffineSymbolExpr)(position, context);
  }
  AffineExpr left = readExpression(reader, loops, symbols, depth + 1);
  AffineExpr right = left ? readExpression(reader, loops, symbols, depth + 1) : nullptr;
  return right ? getAffineBinaryOpExpr(kOperators[code - kFirstOperator], left, right) : nullptr;
}

FailureOr<AffineMap> readAffineMap(DialectBytecodeReader &reader) {
  uint64_t header = 0;
  if (failed(reader.readVarInt(header)))
    return failure();
  uint64_t form = header % 4;
  uint64_t loops = header / 4;
  uint64_t symbols = 0;
  uint64_t count = loops;
  if ((form == kGeneral && failed(reader.readVarInt(symbols))) ||
      (form >= kProjection && failed(reader.readVarInt(count))) ||
      std::max(loops, symbols) > kMapLimit)
    return failure();

  SmallVector<AffineExpr> results;
  for (uint64_t index = 0; index < count; ++index) {
    uint64_t loop = index;
    if (form == kGeneral)
      results.push_back(readExpression(reader, loops, symbols));
    else if (form == kIdentity || (succeeded(reader.readVarInt(loop)) && loop < loops))
      results.push_back(getAffineDimExpr(loop, reader.getContext()));
    if (results.size() == index || !results.back())
      return failure();
  }
  return AffineMap::get(loops, symbols, results, reader.getContext());
}

/// MLIR would keep a copy of the bytes for good, and would not check their number.
LogicalResult readDenseElements(DialectBytecodeReader &reader, Attribute &attribute) {
  Type type;
  if (failed(reader.readType(type)))
    return failure();
  if (isa<VectorType>(type)) // The strides of a convolution.
    return success();

  ArrayRef<char> bytes;
  if (failed(reader.readBlob(bytes)))
    return failure();
  attribute = decodeWeights(type, copyOutOfMappedFile(bytes), [&] { return reader.emitError(); });
  return success(attribute != nullptr);
}

/// Leaves `attribute` null for MLIR to read it.
LogicalResult readBuiltinAttribute(DialectBytecodeReader &reader, StringRef dialect,
                                   Attribute &attribute) {
  uint64_t code = 0;
  if (dialect == "builtin" && failed(reader.readVarInt(code)))
    return failure();
  if (code == kDenseElementsCode)
    return readDenseElements(reader, attribute);
  if (code != kAffineMapCode)
    return success();

  FailureOr<AffineMap> map = readAffineMap(reader);
  if (succeeded(map))
    attribute = AffineMapAttr::get(*map);
  return map;
}

/// MLIR puts off an attribute or a type whose parts lie deep, and tries again later. For one that
/// contains itself it would do so for ever. Sound files take a few attempts for each entry.
class AttemptLimit {
public:
  explicit AttemptLimit(size_t fileBytes)
      : left_(std::min<size_t>(50'000 + 16 * fileBytes, 50'000'000)) {}

  LogicalResult count(DialectBytecodeReader &reader) {
    if (left_ == 0)
      return reader.emitError() << "an attribute or a type contains itself";
    --left_;
    return success();
  }

private:
  size_t left_;
};

/// The name of the tool that wrote a bytecode file. It follows the magic and a one-byte version.
StringRef producerOf(StringRef bytecode) {
  return bytecode.substr(kBytecodeMagic.size() + 1, 64).take_while(llvm::isPrint);
}

} // namespace

OwningOpRef<ModuleOp> readBytecode(ModelFile &file, StringRef bytecode) {
  MLIRContext &context = file.context();
  ParserConfig config(&context, /*verifyAfterParse=*/false);
  AttemptLimit attempts(bytecode.size());
  config.getBytecodeReaderConfig().attachTypeCallback([&](DialectBytecodeReader &reader,
                                                          StringRef dialect, Type &type) {
    return failure(failed(attempts.count(reader)) || failed(readNewType(reader, dialect, type)));
  });
  config.getBytecodeReaderConfig().attachAttributeCallback(
      [&](DialectBytecodeReader &reader, StringRef dialect, Attribute &attribute) {
        return failure(failed(attempts.count(reader)) ||
                       failed(readBuiltinAttribute(reader, dialect, attribute)));
      });

  Block block;
  auto read = [&] {
    hideDialectVersions(bytecode);
    return readBytecodeFile({bytecode, file.name()}, &block, config);
  };
  if (failed(stablehlo::readInAnyLayout(context, read))) {
    StringRef producer = producerOf(bytecode);
    file.error() << "cannot read this bytecode from '" << producer << "': it is damaged, or "
                 << (producer.starts_with("StableHLO")
                         ? "newer than StableHLO 1.27; export it for an earlier version"
                         : "laid out as another release of MLIR does; export it as text or as a "
                           "StableHLO portable artifact");
    return nullptr;
  }

  auto module = detail::constructContainerOpForParserIfNecessary<ModuleOp>(
      &block, &context, FileLineColLoc::get(&context, file.name(), 0, 0));
  auto keep = [](AsmResourceBlob parsed) { return parsed; };
  return module && succeeded(adoptWeights(*module, keep)) ? std::move(module) : nullptr;
}

} // namespace tegula
