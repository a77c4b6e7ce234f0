#include "compiler/driver/bind_parameters.h"

#include "compiler/backend/kernel_descriptions.h"
#include "compiler/driver/monitor.h"
#include "compiler/driver/parameter_names.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/external_weights.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/weights/block_formats.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula {
namespace {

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
    TEGULA_ASSIGN(runtime::TensorType storedType, stored.check(*expected));

    builder.setLoc(argument.getLoc());
    auto oldType = cast<RankedTensorType>(argument.getType());
    RankedTensorType type = oldType.clone(storedType.shape);
    seen = seen.clone(storedType.shape);

    Value weight;
    if (stored.blocks) {
      const StoredParameter &blocks = *files_.find(runtime::nameOfBlocks(stored));
      TEGULA_ASSIGN(runtime::TensorType bytes, blocks.typeAs(runtime::ElementType::U8));
      auto plain = RankedTensorType::get(bytes.shape, builder.getI8Type());
      TEGULA_ASSIGN(weight,
                    read(builder, blocks, bytes,
                         plain.clone(builder.getIntegerType(8, /*isSigned=*/false)), plain));
      weight = readBlocks(builder, weight, *stored.blocks, type);
    } else {
      TEGULA_ASSIGN(weight, read(builder, stored, storedType, seen, type));
    }
    argument.replaceAllUsesWith(reshapeTo(builder, weight, oldType));
    return {};
  }

  /// `seen` is the `type` as a caller would see it, with the signs of its integers.
  runtime::Result<Value> read(ImplicitLocOpBuilder &builder, const StoredParameter &stored,
                              const runtime::TensorType &storedType, RankedTensorType seen,
                              RankedTensorType type) {
    Attribute &weight = weights_[{&stored, seen}];
    if (!weight && areExternal_) {
      weight = declareExternal(stored.name, seen, type, builder.getLoc());
    } else if (!weight) {
      TEGULA_ASSIGN(weight, loadConstant(stored, storedType, type));
    }
    if (auto global = dyn_cast<SymbolRefAttr>(weight))
      return Value(ml_program::GlobalLoadConstOp::create(builder, type, global));
    return Value(arith::ConstantOp::create(builder, cast<TypedAttr>(weight)));
  }

  SymbolRefAttr declareExternal(StringRef name, Type seen, Type type, Location location) {
    OpBuilder builder(module_.getContext());
    auto global = ml_program::GlobalOp::create(
        builder, location, "parameter" + std::to_string(externals_.size()), type,
        /*is_mutable=*/false, ml_program::ExternAttr::get(module_.getContext(), type),
        builder.getStringAttr("private"));
    global->setAttr(kParameterAttr,
                    builder.getI32IntegerAttr(static_cast<int32_t>(externals_.size())));
    externals_.push_back(
        builder.getDictionaryAttr({builder.getNamedAttr(kNameAttr, builder.getStringAttr(name)),
                                   builder.getNamedAttr(kCallerTypeAttr, TypeAttr::get(seen))}));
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
  DenseMap<std::pair<const StoredParameter *, Type>, Attribute> weights_;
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
