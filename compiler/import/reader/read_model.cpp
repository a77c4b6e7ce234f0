// Tells a model's format from its first bytes, and reads it.
#include "compiler/import/import.h"
#include "compiler/import/linalg/linalg.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/import/reader/model_file.h"
#include "compiler/import/reader/read_bytecode.h"
#include "compiler/import/reader/read_text.h"
#include "compiler/import/stablehlo/reader/dialects.h"
#include "compiler/import/stablehlo/reader/jax_export.h"
#include "compiler/ir/dialect/dialect.h"

#include <mlir/Dialect/Quant/IR/Quant.h>
#include <mlir/IR/Verifier.h>

using namespace mlir;

namespace tegula {
namespace {

/// A file that is often mistaken for a model.
struct ForeignFormat {
  size_t offset;
  StringRef magic;
  StringRef complaint;
};

constexpr ForeignFormat kForeignFormats[] = {
    {0, "version https://git-lfs",
     "this is a Git LFS pointer, not the model itself; fetch it with `git lfs pull`"},
    {0, "<!DOCTYPE", "this is an HTML page, not a model; did a download fail?"},
    {0, "<!doctype", "this is an HTML page, not a model; did a download fail?"},
    {0, "<html", "this is an HTML page, not a model; did a download fail?"},
    {0, "\x89TGM", "this is a compiled Tegula module, not a model"},
    {0, "\x93NUMPY", "this is a NumPy array, not a model"},
    {0, "GGUF", "this is a GGUF file, which holds weights but no program"},
    {8, "{\"", "this is a safetensors file, which holds weights but no program"},
    {4, "TFL3", "this is a TensorFlow Lite model; export it as StableHLO"},
    {0, "\x1F\x8B", "this file is compressed with gzip; unpack it first"},
    {0, "HloModule", "this is XLA's HLO text; export the program as StableHLO"},
};

/// What to say about a file that is known not to be a model, or nothing.
StringRef foreignFormat(StringRef head) {
  if (head.empty())
    return "the file is empty";

  // IREE's flatbuffer comes bare or as the first entry of a zip archive.
  bool isArchive = head.starts_with("PK\x03\x04");
  if (head.substr(8).starts_with("IREE") || head.substr(4).starts_with("IREE") ||
      (isArchive && head.take_front(128).contains("module.fb")))
    if (!looksLikeText(head))
      return "this is a module compiled by IREE (.vmfb); compile the model that it was made from";
  if (isArchive)
    return "this is a zip archive, such as a PyTorch checkpoint; export the model as StableHLO or "
           "linalg";

  for (const ForeignFormat &format : kForeignFormats)
    if (head.substr(format.offset).starts_with(format.magic) &&
        (format.offset == 0 || !looksLikeText(head)))
      return format.complaint;
  return "";
}

void prepareContext(MLIRContext &context) {
  DialectRegistry registry;
  registry.insert<quant::QuantDialect>();
  linalg_input::registerDialects(registry);
  stablehlo::registerDialects(registry);
  context.appendDialectRegistry(registry);
  loadDialects(context);
  context.getOrLoadDialect("stablehlo");

  // Foreign attributes are ignored, and foreign ops are listed together once all are known.
  context.allowUnregisteredDialects();
}

OwningOpRef<ModuleOp> checked(OwningOpRef<ModuleOp> module) {
  bool isValid = module && succeeded(stablehlo::normalize(*module)) && succeeded(verify(*module));
  return isValid ? std::move(module) : nullptr;
}

OwningOpRef<ModuleOp> readBinary(ModelFile &file) {
  FailureOr<StringRef> bytes = file.map();
  if (failed(bytes))
    return nullptr;
  if (bytes->starts_with(kBytecodeMagic))
    return checked(readBytecode(file, *bytes));

  if (onnx::looksLikeModel(*bytes))
    return onnx::readModel(file, *bytes);

  auto exported = stablehlo::JaxExport::parse(*bytes);
  if (!exported || !exported->bytecode().starts_with(kBytecodeMagic)) {
    file.error() << "not a model, or a damaged one: expected MLIR text or bytecode, a StableHLO "
                    "portable artifact, a serialized JAX export, or ONNX";
    return nullptr;
  }
  OwningOpRef<ModuleOp> module = checked(readBytecode(file, exported->bytecode()));
  return module && succeeded(exported->restoreSignature(*module)) ? std::move(module) : nullptr;
}

} // namespace

OwningOpRef<ModuleOp> readModel(StringRef path, MLIRContext &context) {
  ModelFile file(path, context);
  if (failed(file.open()))
    return nullptr;
  FailureOr<StringRef> head = file.read();
  if (failed(head))
    return nullptr;
  if (StringRef complaint = foreignFormat(*head); !complaint.empty()) {
    file.error() << complaint;
    return nullptr;
  }

  prepareContext(context);
  if (head->starts_with(kBytecodeMagic) || !looksLikeText(*head))
    return readBinary(file);
  return checked(readText(file, *head));
}

} // namespace tegula
