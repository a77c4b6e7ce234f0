#include "compiler/backend/module_writer.h"

#include "compiler/backend/blob_table.h"
#include "compiler/backend/cuda/tensor_maps.h"
#include "compiler/backend/footprint.h"
#include "compiler/backend/host_calls.h"
#include "compiler/backend/host_program.h"
#include "compiler/backend/kernel_descriptions.h"
#include "compiler/ir/analysis/timeline.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/external_weights.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/random_state.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/verify/forms.h"
#include "format/serialize.h"
#include "runtime/module/verify_program.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula {
namespace {

template <typename Table>
Table &append(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

LogicalResult describeParameter(Operation *owner, DictionaryAttr attributes,
                                format::ParameterT &parameter) {
  auto callerType = attributes ? attributes.getAs<TypeAttr>(kCallerTypeAttr) : nullptr;
  auto type = callerType ? dyn_cast<RankedTensorType>(callerType.getValue()) : nullptr;
  if (!type)
    return owner->emitOpError("has an argument or result with no ") << kCallerTypeAttr;

  std::optional<runtime::TensorType> known = runtimeTypeOf(type);
  if (!known)
    return badInput(owner->getLoc())
           << "arguments and results cannot be of " << type.getElementType();

  parameter.element_type = static_cast<uint8_t>(known->element);
  parameter.shape = known->shape;
  if (auto name = attributes.getAs<StringAttr>(kNameAttr))
    parameter.name = name.str();
  parameter.is_rank = attributes.contains(kIsRankAttr);
  if (std::optional<runtime::Sharding> sharding = shardingIn(attributes))
    parameter.sharding = std::make_unique<format::ShardingT>(
        format::ShardingT{{}, sharding->parts, sharding->held, sharding->isStacked});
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

  for (unsigned index : llvm::seq(function.getNumArguments())) {
    if (std::optional<unsigned> result = donatedTo(function, index)) {
      format::ParameterT &taker = *signature.results[*result];
      taker.donor = static_cast<int32_t>(index);
      taker.is_donated_by_model = !function.getArgAttr(index, kDonatedByUserAttr);
    }
  }
  return success();
}

bool isZeroSplat(ElementsAttr constant) {
  ConstantBytes bytes(constant);
  return bytes.isSplat() && llvm::all_of(bytes.data(), [](char byte) { return byte == 0; });
}

void describeState(ml_program::GlobalOp global, BlobTable &blobs, format::StateT &state) {
  state.name = global.getSymName().str();
  state.size_bytes = staticSizeBytes(cast<RankedTensorType>(global.getType())).value_or(0);
  state.is_random = global->hasAttr(kRandomStateAttr) && state.size_bytes == sizeof(uint64_t);
  auto initial = dyn_cast_if_present<ElementsAttr>(global.getValueAttr());
  if (initial && !isZeroSplat(initial))
    state.initial_blob = static_cast<int32_t>(blobs.add(initial));
}

LogicalResult describeWeight(ml_program::GlobalOp global, BlobTable &blobs,
                             format::WeightT &weight) {
  weight.size_bytes = staticSizeBytes(cast<RankedTensorType>(global.getType())).value_or(0);
  if (auto parameter = global->getAttrOfType<IntegerAttr>(kParameterAttr))
    weight.parameter = static_cast<int32_t>(parameter.getInt());

  auto held = global->getAttrOfType<DenseI32ArrayAttr>(kHeldShardsAttr);
  for (int32_t number : held ? held.asArrayRef() : ArrayRef<int32_t>()) {
    auto shard = global->getAttrOfType<ElementsAttr>((kShardPrefix + Twine(number)).str());
    if (!shard || shard.getType() != global.getType())
      return global.emitOpError("has no shard ") << number << " of its type";
    weight.shards.push_back(blobs.add(shard));
  }
  return success();
}

LogicalResult describeInitializers(ModuleOp module, const SymbolNumbers &symbols, BlobTable &blobs,
                                   format::VariantT &variant) {
  if (auto parameters = module->getAttrOfType<ArrayAttr>(kParametersAttr))
    for (auto parameter : parameters.getAsRange<DictionaryAttr>())
      if (failed(describeParameter(module, parameter, append(variant.parameters))))
        return failure();

  auto calls = module->getAttrOfType<ArrayAttr>(kInitializersAttr);
  auto code = module->getAttrOfType<ElementsAttr>(kInitializerModuleAttr);
  if (!calls || !code)
    return success();
  variant.initializers_blob = static_cast<int32_t>(blobs.add(code));
  for (auto call : calls.getAsRange<DictionaryAttr>()) {
    format::InitializerT &initializer = append(variant.initializers);
    initializer.function = call.getAs<StringAttr>(kInitializerFunction).str();
    for (int32_t parameter : call.getAs<DenseI32ArrayAttr>(kInitializerArguments).asArrayRef())
      initializer.arguments.push_back(parameter);
    for (auto weight : call.getAs<ArrayAttr>(kInitializerResults).getAsRange<SymbolRefAttr>())
      initializer.results.push_back(symbols.lookup(weight.getLeafReference()));
  }
  return success();
}

/// Equal calls share an entry.
LogicalResult describeHostCalls(ModuleOp module, SymbolNumbers &symbols,
                                format::VariantT &variant) {
  DenseMap<std::tuple<Attribute, Type, Attribute>, uint32_t> numbers;
  for (func::FuncOp function : hostFunctionsOf(module)) {
    function.walk([&](tg::HostLaunchOp op) {
      auto [entry, isNew] = numbers.try_emplace(
          {op.getFunctionAttr(), op.getSignature(), op.getConstants()}, variant.host_calls.size());
      symbols.hostCalls[op] = entry->second;
      if (isNew)
        variant.host_calls.push_back(
            describeHostCall(op.getLoc(), op.getFunction(), op.getSignature(), op.getConstants()));
    });
  }
  return failure(llvm::is_contained(variant.host_calls, nullptr));
}

void describeExchanges(ModuleOp module, SymbolNumbers &symbols, format::VariantT &variant) {
  for (func::FuncOp function : hostFunctionsOf(module)) {
    function.walk([&](tg::StartExchangeOp op) {
      symbols.exchanges[op] = variant.exchanges.size();
      format::ExchangeT &exchange = append(variant.exchanges);
      exchange.kind = static_cast<uint8_t>(exchangeKindNamed(op.getKind()));
      llvm::append_range(exchange.groups, op.getGroups());
      exchange.group_size = op.getGroupSize();
      exchange.name = userNameAt(op.getLoc());
    });
  }
}

LogicalResult describeVariant(const CompiledVariant &compiled, BlobTable &blobs,
                              format::VariantT &variant) {
  ModuleOp module = compiled.module;
  variant.target = compiled.target.name;
  variant.architecture = StringRef(compiled.target.triple).split('-').first.str();
  variant.features = compiled.target.features;
  llvm::append_range(variant.features, compiled.image.features);

  SymbolNumbers symbols;
  for (func::FuncOp kernel : kernelsOf(module)) {
    auto entry = compiled.image.entries.find(kernel.getName());
    if (entry == compiled.image.entries.end())
      return kernel.emitOpError("has no machine code");
    symbols[kernel.getNameAttr()] = variant.kernels.size();
    format::KernelT &described = append(variant.kernels);
    described.name = kernel.getName().str();
    described.entry_offset = entry->second.offset;
    described.code_bytes = entry->second.codeBytes;
    described.shared_bytes = entry->second.sharedBytes;
    described.workgroup_size = workgroupSize(kernel).value_or(0);
    described.tile_grain = tileGrain(kernel);
    described.schedule = kernelSchedule(kernel);
    addDescription(module, described);
    if (compiled.target.hasWarpgroupProducts)
      describeWarpgroupLaunch(kernel, described);
  }
  if (!variant.kernels.empty())
    variant.code_blob = static_cast<int32_t>(
        blobs.add(ArrayRef(compiled.image.bytes.data(), compiled.image.bytes.size())));

  for (auto global : module.getOps<ml_program::GlobalOp>()) {
    if (global.getIsMutable()) {
      symbols[global.getSymNameAttr()] = variant.states.size();
      describeState(global, blobs, append(variant.states));
    } else {
      symbols[global.getSymNameAttr()] = variant.weights.size();
      symbols.weights.insert(global.getSymNameAttr());
      if (failed(describeWeight(global, blobs, append(variant.weights))))
        return failure();
    }
  }
  if (failed(describeInitializers(module, symbols, blobs, variant)) ||
      failed(describeHostCalls(module, symbols, variant)))
    return failure();
  describeExchanges(module, symbols, variant);

  for (func::FuncOp function : hostFunctionsOf(module)) {
    std::unique_ptr<format::ProgramT> program = encodeHostProgram(function, symbols, blobs);
    if (!program || failed(describeMemory(function, blobs, *program)))
      return failure();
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

LogicalResult writeModule(ArrayRef<CompiledVariant> variants, llvm::raw_ostream &output,
                          StringRef metadata) {
  format::ModuleT described;
  described.metadata = metadata;
  described.producer = "tegula " TEGULA_VERSION;
  described.process_count = processCountOf(variants.front().module);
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
