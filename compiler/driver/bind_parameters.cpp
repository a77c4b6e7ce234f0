#include "compiler/driver/bind_parameters.h"

#include "compiler/backend/kernel_descriptions.h"
#include "compiler/driver/monitor.h"
#include "compiler/driver/parameter_names.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/external_weights.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/weights/block_formats.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

using runtime::Sharding;
using runtime::StoredParameter;

/// The constant leaves the elements in the mapped file, whose pages are given back once they have
/// been hashed, and again when the last use of the constant has been packed.
runtime::Result<TypedAttr> loadConstant(const StoredParameter &stored,
                                        const runtime::TensorType &storedType,
                                        RankedTensorType type) {
  TEGULA_ASSIGN(runtime::Tensor loaded, stored.load(storedType));
  auto tensor = std::make_shared<runtime::Tensor>(std::move(loaded));
  std::string_view bytes = runtime::textOf(tensor->view().bytes());
  AsmResourceBlob blob(
      {bytes.data(), bytes.size()}, infoOf(storedType.element).alignmentBytes(),
      [tensor](void *, size_t, size_t) { tensor->dropPages(); },
      /*dataIsMutable=*/false);
  auto constant = cast<TypedAttr>(makeConstant(type, std::move(blob)));
  tensor->dropPages();
  return constant;
}

/// A size that the model leaves open is the file's.
Value reshapeTo(OpBuilder &builder, Value weight, RankedTensorType type) {
  if (weight.getType() == type)
    return weight;
  SmallVector<Value> sizes;
  for (auto [dimension, size] : llvm::enumerate(cast<ShapedType>(weight.getType()).getShape()))
    if (type.isDynamicDim(dimension))
      sizes.push_back(arith::ConstantIndexOp::create(builder, weight.getLoc(), size));
  return tg::ReshapeOp::create(builder, weight.getLoc(), type, weight, sizes);
}

/// This process's shard of a constant. Where it starts depends only on the rank, so the slice is
/// work on constants, as is the packing after it.
Value sliceByRank(ImplicitLocOpBuilder &builder, Value whole, const Sharding &sharding,
                  RankedTensorType type) {
  Value rank = tg::RankOp::create(builder, RankedTensorType::get({}, builder.getI32Type()));
  Value index = arith::IndexCastOp::create(builder, builder.getIndexType(),
                                           tensor::ExtractOp::create(builder, rank, ValueRange()));

  SmallVector<OpFoldResult> offsets;
  SmallVector<OpFoldResult> sizes;
  for (auto [dimension, parts] : llvm::enumerate(sharding.parts)) {
    int64_t size = cast<ShapedType>(whole.getType()).getDimSize(dimension) / parts;
    SmallVector<int64_t> starts;
    for (uint32_t process : llvm::seq<uint32_t>(sharding.held.size()))
      starts.push_back(sharding.placeOf(process)[dimension] * size);

    auto tableType = RankedTensorType::get({std::ssize(starts)}, builder.getI64Type());
    Value table = arith::ConstantOp::create(
        builder, cast<TypedAttr>(copyConstant(tableType, {reinterpret_cast<char *>(starts.data()),
                                                          starts.size_in_bytes()})));
    offsets.push_back(arith::IndexCastOp::create(builder, builder.getIndexType(),
                                                 tensor::ExtractOp::create(builder, table, index))
                          .getResult());
    sizes.push_back(builder.getIndexAttr(size));
  }
  SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
  return reshapeTo(builder, tensor::ExtractSliceOp::create(builder, whole, offsets, sizes, strides),
                   type);
}

/// A tensor in a file, and what of it one process takes.
struct Source {
  const StoredParameter &stored;
  /// Of the whole.
  runtime::TensorType storedType;
  std::optional<Sharding> sharding;
};

runtime::Result<std::vector<int64_t>> shapeTaken(const runtime::TensorType &whole,
                                                 const std::optional<Sharding> &sharding) {
  return sharding ? sharding->shardShape(whole.shape) : whole.shape;
}

class Binder {
public:
  Binder(ModuleOp module, const runtime::ParameterFiles &files, bool areExternal)
      : module_(module), symbols_(module), files_(files), areExternal_(areExternal) {}

  runtime::Status bindAll() {
    for (auto function : llvm::to_vector(module_.getOps<func::FuncOp>()))
      TEGULA_TRY(bindFunction(function).at("function " + function.getName().str()));
    if (weights_.empty())
      return nothingBound();
    if (areExternal_)
      module_->setAttr(kParametersAttr, ArrayAttr::get(module_.getContext(), externals_));
    return {};
  }

private:
  runtime::Status bindFunction(func::FuncOp function) {
    std::vector<std::string> names(function.getNumArguments());
    for (auto [index, name] : llvm::enumerate(names)) {
      auto given = function.getArgAttrOfType<StringAttr>(index, kNameAttr);
      if (given && !donatedTo(function, index))
        name = given.str();
      if (anyName_.empty())
        anyName_ = name;
    }

    TEGULA_ASSIGN(std::vector<const StoredParameter *> matches, matchParameters(names, files_));
    BitVector bound(names.size());
    auto builder = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
    for (auto [index, stored] : llvm::enumerate(matches)) {
      if (!stored)
        continue;
      TEGULA_TRY(bindArgument(function, index, *stored, builder).at("argument " + names[index]));
      bound.set(index);
    }
    if (failed(function.eraseArguments(bound)))
      return runtime::internalError("cannot remove its arguments");
    return {};
  }

  runtime::Status bindArgument(func::FuncOp function, unsigned index, const StoredParameter &stored,
                               ImplicitLocOpBuilder &builder) {
    BlockArgument argument = function.getArgument(index);
    auto seen = cast<RankedTensorType>(
        function.getArgAttrOfType<TypeAttr>(index, kCallerTypeAttr).getValue());
    std::optional<runtime::TensorType> expected = runtimeTypeOf(seen);
    if (!expected)
      return runtime::badInput("a parameter cannot be of ",
                               llvm::formatv("{0}", seen.getElementType()).str());

    // Replicas may all take one tensor.
    std::optional<Sharding> sharding = shardingIn(function.getArgAttrDict(index));
    if (sharding && sharding->isStacked && stored.check(*expected).ok())
      sharding.reset();
    if (sharding)
      expected->shape = sharding->wholeShape(expected->shape);
    TEGULA_ASSIGN(runtime::TensorType storedType, stored.check(*expected));
    TEGULA_ASSIGN(std::vector<int64_t> shape, shapeTaken(storedType, sharding));

    builder.setLoc(argument.getLoc());
    auto oldType = cast<RankedTensorType>(argument.getType());
    RankedTensorType type = oldType.clone(shape);
    Source source{stored, storedType, sharding};
    TEGULA_ASSIGN(Value weight, stored.blocks ? readInBlocks(builder, source, type)
                                              : read(builder, source, seen.clone(shape), type));
    argument.replaceAllUsesWith(reshapeTo(builder, weight, oldType));
    return {};
  }

  runtime::Result<Value> readInBlocks(ImplicitLocOpBuilder &builder, const Source &source,
                                      RankedTensorType type) {
    const runtime::BlockType &blockType = *source.stored.blocks;
    std::optional<Sharding> sharding = source.sharding;
    if (sharding) {
      int64_t rowLength = source.storedType.shape.back() / sharding->parts.back();
      if (rowLength % blockType.weights != 0)
        return runtime::badInput("its shards have rows of ", rowLength, ", which are not whole ",
                                 blockType.name, " blocks of ", blockType.weights);
      sharding->parts.push_back(1);
    }

    const StoredParameter &blocks =
        *files_.find(sharding ? runtime::nameOfBlocksInRows(source.stored)
                              : runtime::nameOfBlocks(source.stored));
    TEGULA_ASSIGN(runtime::TensorType whole, blocks.typeAs(runtime::ElementType::U8));
    TEGULA_ASSIGN(std::vector<int64_t> shape, shapeTaken(whole, sharding));
    auto plain = RankedTensorType::get(shape, builder.getI8Type());
    TEGULA_ASSIGN(Value bytes,
                  read(builder, {blocks, whole, sharding},
                       plain.clone(builder.getIntegerType(8, /*isSigned=*/false)), plain));

    int64_t count = plain.getNumElements() / blockType.sizeBytes;
    return readBlocks(builder, reshapeTo(builder, bytes, plain.clone({count, blockType.sizeBytes})),
                      blockType, type);
  }

  /// `seen` is the `type` as a caller would see it, with the signs of its integers.
  runtime::Result<Value> read(ImplicitLocOpBuilder &builder, const Source &source,
                              RankedTensorType seen, RankedTensorType type) {
    if (areExternal_) {
      Attribute sharding =
          source.sharding ? shardingAttribute(module_.getContext(), *source.sharding) : nullptr;
      Attribute &global = weights_[{&source.stored, seen, sharding}];
      if (!global)
        global = declareExternal(source.stored.name, seen, type, sharding, builder.getLoc());
      return Value(
          ml_program::GlobalLoadConstOp::create(builder, type, cast<SymbolRefAttr>(global)));
    }

    ArrayRef<int64_t> wholeShape = source.storedType.shape;
    Attribute &constant = weights_[{&source.stored, seen.clone(wholeShape), nullptr}];
    if (!constant) {
      TEGULA_ASSIGN(constant,
                    loadConstant(source.stored, source.storedType, type.clone(wholeShape)));
    }
    Value whole = arith::ConstantOp::create(builder, cast<TypedAttr>(constant));
    return source.sharding ? sliceByRank(builder, whole, *source.sharding, type) : whole;
  }

  SymbolRefAttr declareExternal(StringRef name, Type seen, Type type, Attribute sharding,
                                Location location) {
    OpBuilder builder(module_.getContext());
    auto global = ml_program::GlobalOp::create(
        builder, location, "parameter" + std::to_string(externals_.size()), type,
        /*is_mutable=*/false, ml_program::ExternAttr::get(module_.getContext(), type),
        builder.getStringAttr("private"));
    global->setAttr(kParameterAttr,
                    builder.getI32IntegerAttr(static_cast<int32_t>(externals_.size())));

    NamedAttrList described;
    described.set(kNameAttr, builder.getStringAttr(name));
    described.set(kCallerTypeAttr, TypeAttr::get(seen));
    if (sharding)
      described.set(kShardingAttr, sharding);
    externals_.push_back(described.getDictionary(module_.getContext()));
    return SymbolRefAttr::get(symbols_.insert(global));
  }

  runtime::Status nothingBound() const {
    if (anyName_.empty())
      return runtime::badInput("--parameters: the model's arguments have no names; from JAX, use "
                               "jax.export or as_text(debug_info=True)");
    return runtime::badInput(
        "--parameters: no argument is named like a tensor in the files; the first argument is ",
        anyName_, ", and the first tensor is ",
        files_.all().empty() ? "missing" : files_.all().front().name);
  }

  ModuleOp module_;
  SymbolTable symbols_;
  const runtime::ParameterFiles &files_;
  bool areExternal_;

  /// The constant or the name of the global, which all functions share.
  DenseMap<std::tuple<const StoredParameter *, Type, Attribute>, Attribute> weights_;
  SmallVector<Attribute> externals_;
  std::string anyName_;
};

} // namespace

LogicalResult bindParameters(ModuleOp module, ArrayRef<std::string> paths, bool areExternal) {
  auto files = runtime::ParameterFiles::open(paths);
  runtime::Status status =
      files.ok() ? Binder(module, *files, areExternal).bindAll() : files.status();
  return reportStatus(status, module.getContext());
}

} // namespace tegula
