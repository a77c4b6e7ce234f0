#include "compiler/backend/module_writer.h"

#include "compiler/backend/blob_table.h"
#include "compiler/backend/footprint.h"
#include "compiler/backend/host_program.h"
#include "compiler/ir/buffer_ops.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/diagnostics.h"
#include "compiler/ir/forms.h"
#include "compiler/ir/kernels.h"
#include "compiler/ir/shapes.h"
#include "format/element_type.h"
#include "format/preamble.h"
#include "format/serialize.h"
#include "runtime/module/verify_program.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula {
namespace {

template <typename Table>
Table &append(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

LogicalResult describeParameter(func::FuncOp function, DictionaryAttr attributes,
                                format::ParameterT &parameter) {
  auto callerType = attributes ? attributes.getAs<TypeAttr>(kCallerTypeAttr) : nullptr;
  auto type = callerType ? dyn_cast<RankedTensorType>(callerType.getValue()) : nullptr;
  if (!type)
    return function.emitOpError("has an argument or result with no ") << kCallerTypeAttr;

  Type element = type.getElementType();
  std::optional<format::ElementType> known =
      format::elementTypeNamed(element.isIndex() ? "i64" : llvm::formatv("{0}", element).str());
  if (!known)
    return badInput(function.getLoc()) << "function " << function.getName()
                                       << ": arguments and results cannot be of " << element;

  parameter.element_type = static_cast<uint8_t>(*known);
  for (int64_t size : type.getShape())
    parameter.shape.push_back(ShapedType::isDynamic(size) ? format::kDynamicSize : size);
  if (auto name = attributes.getAs<StringAttr>(kNameAttr))
    parameter.name = name.str();
  return success();
}

LogicalResult describeSignature(func::FuncOp function, format::SignatureT &signature) {
  signature.name = function.getName().str();
  for (unsigned index : llvm::seq(function.getNumArguments()))
    if (failed(describeParameter(function, function.getArgAttrDict(index),
                                 append(signature.arguments))))
      return failure();
  for (unsigned index : llvm::seq(function.getNumResults()))
    if (failed(describeParameter(function, function.getResultAttrDict(index),
                                 append(signature.results))))
      return failure();
  return success();
}

bool isZeroSplat(ElementsAttr constant) {
  ConstantBytes bytes(constant);
  return bytes.isSplat() && llvm::all_of(bytes.data(), [](char byte) { return byte == 0; });
}

void describeState(ml_program::GlobalOp global, BlobTable &blobs, format::StateT &state) {
  state.name = global.getSymName().str();
  state.size_bytes = staticSizeBytes(cast<RankedTensorType>(global.getType())).value_or(0);
  auto initial = dyn_cast_if_present<ElementsAttr>(global.getValueAttr());
  if (initial && !isZeroSplat(initial))
    state.initial_blob = static_cast<int32_t>(blobs.add(initial));
}

/// The weights that `function` uses, each blob once, and all state.
int64_t residentBytesOf(func::FuncOp function, const format::VariantT &variant, BlobTable &blobs) {
  uint64_t bytes = 0;
  for (const auto &state : variant.states)
    bytes = llvm::SaturatingAdd(bytes, state->size_bytes);

  DenseSet<uint32_t> counted;
  function.walk([&](tg::ConstantOp constant) {
    uint32_t blob = blobs.add(constant.getValue());
    if (counted.insert(blob).second)
      bytes = llvm::SaturatingAdd<uint64_t>(bytes, blobs.blobs()[blob].size());
  });
  return static_cast<int64_t>(std::min<uint64_t>(bytes, std::numeric_limits<int64_t>::max()));
}

LogicalResult describeVariant(const CompiledVariant &compiled, BlobTable &blobs,
                              format::VariantT &variant) {
  ModuleOp module = compiled.module;
  variant.target = compiled.target.name;
  variant.architecture = StringRef(compiled.target.triple).split('-').first.str();
  variant.features = compiled.target.features;

  SymbolNumbers symbols;
  for (func::FuncOp kernel : kernelsOf(module)) {
    auto entry = compiled.image.entryOffsets.find(kernel.getName());
    if (entry == compiled.image.entryOffsets.end())
      return kernel.emitOpError("has no machine code");
    symbols[kernel.getNameAttr()] = variant.kernels.size();
    format::KernelT &described = append(variant.kernels);
    described.name = kernel.getName().str();
    described.entry_offset = entry->second;
  }
  if (!variant.kernels.empty())
    variant.code_blob = static_cast<int32_t>(
        blobs.add(ArrayRef(compiled.image.bytes.data(), compiled.image.bytes.size())));

  for (auto global : module.getOps<ml_program::GlobalOp>()) {
    symbols[global.getSymNameAttr()] = variant.states.size();
    describeState(global, blobs, append(variant.states));
  }

  for (func::FuncOp function : hostFunctionsOf(module)) {
    std::unique_ptr<format::ProgramT> program = encodeHostProgram(function, symbols, blobs);
    if (!program)
      return failure();
    Footprint footprint = footprintOf(function, residentBytesOf(function, variant, blobs));
    program->arena_bytes = footprint.arenaBytes;
    program->transient_bytes = footprint.transientBytes.value_or(-1);
    program->peak_bytes = footprint.peakBytes.value_or(-1);
    variant.programs.push_back(std::move(program));
  }
  return success();
}

/// The loader's own check, which is better failed here than on a user's machine.
LogicalResult verifyPrograms(const format::ModuleT &module, Location location) {
  for (const auto &variant : module.variants) {
    if (variant->programs.size() != module.signatures.size())
      return emitError(location) << "the variants have different functions";
    for (auto [index, signature] : llvm::enumerate(module.signatures))
      if (runtime::Status status = runtime::verifyProgram(module, *variant, index); !status.ok())
        return emitError(location) << "function " << signature->name << ": " << status.message();
  }
  return success();
}

} // namespace

LogicalResult writeModule(ArrayRef<CompiledVariant> variants, llvm::raw_ostream &output) {
  format::ModuleT described;
  described.producer = "tegula " TEGULA_VERSION;
  for (func::FuncOp function : hostFunctionsOf(variants.front().module))
    if (failed(describeSignature(function, append(described.signatures))))
      return failure();

  BlobTable blobs;
  for (const CompiledVariant &variant : variants)
    if (failed(describeVariant(variant, blobs, append(described.variants))))
      return failure();

  described.blobs.resize(blobs.blobs().size());
  if (failed(verifyPrograms(described, ModuleOp(variants.front().module).getLoc())))
    return failure();

  format::SerializedModule file(std::move(described), blobs.blobs());
  for (format::Bytes piece : file.pieces())
    output.write(reinterpret_cast<const char *>(piece.data()), piece.size());
  return success();
}

} // namespace tegula
