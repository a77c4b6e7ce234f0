#include "compiler/backend/kernel_descriptions.h"

#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/key_parts.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "format/element_type.h"
#include "format/preamble.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>

using namespace mlir;

namespace tegula {
namespace {

/// On the module: a dictionary for each kernel's name.
constexpr StringLiteral kDescriptionsAttr = "tg.kernel_descriptions";

/// `factor` times the kernel's arguments of those numbers.
struct Product {
  double factor = 1;
  SmallVector<unsigned, 2> arguments = {};
};
using Sum = SmallVector<Product, 2>;

Product operator*(Product left, const Product &right) {
  left.factor *= right.factor;
  llvm::append_range(left.arguments, right.arguments);
  llvm::sort(left.arguments);
  return left;
}

void addTo(Sum &sum, const Product &product, double scale) {
  auto *like =
      llvm::find_if(sum, [&](const Product &term) { return term.arguments == product.arguments; });
  if (like != sum.end())
    like->factor += scale * product.factor;
  else if (scale != 0)
    sum.push_back({scale * product.factor, product.arguments});
}

RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

/// Conversions, comparisons, choices and the arithmetic of addresses are not counted.
bool isCounted(Operation *op) {
  if (op->getNumResults() != 1 || op->getResult(0).getType().isIndex())
    return false;
  if (isa<math::MathDialect>(op->getDialect()))
    return true;
  return isa<arith::ArithDialect, complex::ComplexDialect>(op->getDialect()) &&
         op->getNumOperands() == 2 && op->getResult(0).getType() == op->getOperand(0).getType();
}

double operationsInOneStep(Operation *op) {
  double count = 0;
  op->walk([&](Operation *inner) {
    if (isCounted(inner))
      count += isa<math::FmaOp>(inner) ? 2 : 1;
  });
  return count;
}

class KernelDescriber {
public:
  explicit KernelDescriber(func::FuncOp kernel) : kernel_(kernel), builder_(kernel) {}

  DictionaryAttr describe() {
    Sum operations = countOperations();
    Sum bytes = countBytes();
    NamedAttrList description;
    // The work of attention counts for the kernel that does the parts.
    if (isKnown_ && !kernel_->hasAttr(kMergesPartsAttr)) {
      description.set("operations", encode(operations));
      description.set("bytes", encode(bytes));
    }
    description.set("tensors", describeTensors());
    return description.getDictionary(builder_.getContext());
  }

private:
  Product productOf(OpFoldResult size) {
    if (std::optional<int64_t> number = size ? getConstantIntValue(size) : std::nullopt)
      return {static_cast<double>(*number)};
    auto value = dyn_cast_if_present<Value>(size);
    if (auto argument = dyn_cast_if_present<BlockArgument>(value))
      return {1, {argument.getArgNumber()}};
    if (auto multiply = value ? value.getDefiningOp<arith::MulIOp>() : nullptr)
      return productOf(multiply.getLhs()) * productOf(multiply.getRhs());
    isKnown_ = false;
    return {};
  }

  /// A dynamic argument gets its sizes from the reshape that it is read through.
  static Value withSizes(Value tensor) {
    if (!isa<BlockArgument>(tensor) || typeOf(tensor).hasStaticShape())
      return tensor;
    auto users = tensor.getUsers();
    auto reshape = llvm::find_if(users, llvm::IsaPred<tg::ReshapeOp>);
    return reshape == users.end() ? tensor : reshape->getResult(0);
  }

  Product elementsOf(Value tensor) {
    tensor = withSizes(tensor);
    Product count;
    for (int64_t dimension : llvm::seq(typeOf(tensor).getRank()))
      count = count * productOf(knownSize(tensor, dimension));
    return count;
  }

  /// How often the regions of a tensor op run.
  Product stepsOf(Operation *op) {
    if (auto scatter = dyn_cast<tg::ScatterOp>(op))
      return elementsOf(scatter.getUpdates().front());
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (!generic)
      return elementsOf(op->getResult(0));

    Product count;
    for (unsigned loop : llvm::seq(generic.getNumLoops())) {
      Value operand;
      unsigned dimension = 0;
      bool isFound = succeeded(generic.mapIterationSpaceDimToOperandDim(loop, operand, dimension));
      count = count * productOf(isFound ? knownSize(operand, dimension) : nullptr);
    }
    return count;
  }

  /// Decoding packed weights is a way of loading them.
  Sum countOperations() {
    Sum count;
    for (Operation &op : kernel_.front())
      if (isa<linalg::GenericOp, tg::ScatterOp, tg::ScanOp>(op) && !isDecoder(&op))
        addTo(count, stepsOf(&op), operationsInOneStep(&op));
    return count;
  }

  /// Adds the elements that `use` touches, and tells whether that can be less than all of them.
  bool addPartTouched(OpOperand &use, Sum &part) {
    Operation *user = use.getOwner();
    if (isa<tg::ReshapeOp>(user))
      return llvm::all_of(user->getUses(),
                          [&](OpOperand &next) { return addPartTouched(next, part); });
    if (auto insert = dyn_cast<tensor::InsertSliceOp>(user))
      return &use == &insert.getDestMutable();

    Operation *reader = kernel_.front().findAncestorOpInBlock(*user);
    bool isTarget = isa<tg::ScatterOp>(user) && use.getOperandNumber() < user->getNumResults();
    if (!isTarget && !isa<tensor::ExtractSliceOp, tensor::ExtractOp>(user))
      return false;
    addTo(part,
          reader->getNumRegions() > 0 || isa<tensor::ExtractSliceOp>(reader) ? stepsOf(reader)
                                                                             : Product(),
          1);
    return true;
  }

  /// A slice or a gather reads only a part of its source. Dynamic sizes count as 1 in deciding.
  Sum elementsRead(Value argument) {
    Sum part;
    bool isPart =
        llvm::all_of(argument.getUses(), [&](OpOperand &use) { return addPartTouched(use, part); });
    Product whole = elementsOf(argument);
    double partFactor = 0;
    for (const Product &term : part)
      partFactor += term.factor;
    return isPart && partFactor <= whole.factor ? part : Sum{whole};
  }

  Product elementsWritten(Value result) {
    if (auto insert = result.getDefiningOp<tensor::InsertSliceOp>())
      return elementsOf(insert.getSource());
    if (auto scatter = result.getDefiningOp<tg::ScatterOp>())
      return stepsOf(scatter);
    return elementsOf(result);
  }

  ValueRange results() { return kernel_.front().getTerminator()->getOperands(); }

  Sum countBytes() {
    auto bytesOfOne = [](Value tensor) {
      return static_cast<double>(elementSizeBytes(typeOf(tensor).getElementType()));
    };
    Sum count;
    for (Value argument : kernel_.getArguments())
      if (isa<RankedTensorType>(argument.getType()))
        for (const Product &term : elementsRead(argument))
          addTo(count, term, bytesOfOne(argument));
    for (Value result : results())
      addTo(count, elementsWritten(result), bytesOfOne(result));
    return count;
  }

  /// Each product is its factor, and then its arguments.
  ArrayAttr encode(ArrayRef<Product> products) {
    return builder_.getArrayAttr(llvm::map_to_vector(products, [&](const Product &product) {
      SmallVector<double> numbers = {product.factor};
      llvm::append_range(numbers, product.arguments);
      return Attribute(builder_.getDenseF64ArrayAttr(numbers));
    }));
  }

  void describeTensor(Value tensor, unsigned argument, bool isOutput, SmallVector<Attribute> &all) {
    tensor = withSizes(tensor);
    isKnown_ = true;
    SmallVector<Product> sizes;
    for (int64_t dimension : llvm::seq(typeOf(tensor).getRank()))
      if (typeOf(tensor).isDynamicDim(dimension))
        sizes.push_back(productOf(knownSize(tensor, dimension)));
    if (isKnown_)
      all.push_back(builder_.getDictionaryAttr({{"argument", builder_.getI64IntegerAttr(argument)},
                                                {"type", TypeAttr::get(tensor.getType())},
                                                {"sizes", encode(sizes)},
                                                {"output", builder_.getBoolAttr(isOutput)}}));
  }

  ArrayAttr describeTensors() {
    SmallVector<Attribute> all;
    for (BlockArgument argument : kernel_.getArguments())
      if (isa<RankedTensorType>(argument.getType()))
        describeTensor(argument, argument.getArgNumber(), /*isOutput=*/false, all);

    unsigned nextArgument = kernel_.getNumArguments();
    for (auto [number, result] : llvm::enumerate(results())) {
      std::optional<unsigned> updated = updatedArgument(kernel_, number);
      describeTensor(result, updated ? *updated : nextArgument++, /*isOutput=*/true, all);
    }
    return builder_.getArrayAttr(all);
  }

  func::FuncOp kernel_;
  Builder builder_;
  /// Cleared by a size that is no product of arguments.
  bool isKnown_ = true;
};

// The text of a form may have been edited, so what follows skips whatever is malformed.

std::vector<std::unique_ptr<format::ProductT>> decodeProducts(ArrayAttr encoded) {
  std::vector<std::unique_ptr<format::ProductT>> products;
  for (Attribute item : encoded ? encoded.getValue() : ArrayRef<Attribute>()) {
    auto numbers = dyn_cast<DenseF64ArrayAttr>(item);
    if (!numbers || numbers.empty())
      continue;
    format::ProductT &product = *products.emplace_back(std::make_unique<format::ProductT>());
    product.factor = numbers[0];
    for (double argument : numbers.asArrayRef().drop_front())
      product.arguments.push_back(static_cast<uint32_t>(argument));
  }
  return products;
}

void addTensor(DictionaryAttr description, format::KernelT &kernel) {
  auto argument = description.getAs<IntegerAttr>("argument");
  auto typeAttr = description.getAs<TypeAttr>("type");
  auto type = typeAttr ? dyn_cast<RankedTensorType>(typeAttr.getValue()) : nullptr;
  std::optional<runtime::TensorType> known = type ? runtimeTypeOf(type) : std::nullopt;
  if (!argument || !known)
    return;

  auto &tensor = *kernel.tensors.emplace_back(std::make_unique<format::KernelTensorT>());
  tensor.argument = static_cast<uint32_t>(argument.getValue().getLimitedValue());
  tensor.is_output = description.get("output") == BoolAttr::get(type.getContext(), true);
  tensor.element_type = static_cast<uint8_t>(known->element);
  tensor.shape = known->shape;
  tensor.sizes = decodeProducts(description.getAs<ArrayAttr>("sizes"));
}

} // namespace

std::optional<runtime::TensorType> runtimeTypeOf(RankedTensorType type) {
  std::string name = llvm::formatv("{0}", type.getElementType());
  std::optional<format::ElementType> element =
      format::elementTypeNamed(name == "index" ? "i64" : name);
  if (!element)
    return std::nullopt;

  runtime::TensorType converted{*element, type.getShape().vec()};
  llvm::replace(converted.shape, ShapedType::kDynamic, format::kDynamicSize);
  return converted;
}

LogicalResult describeKernels(ModuleOp module) {
  NamedAttrList descriptions;
  for (func::FuncOp kernel : kernelsOf(module))
    descriptions.append(kernel.getSymNameAttr(), KernelDescriber(kernel).describe());
  module->setAttr(kDescriptionsAttr, descriptions.getDictionary(module.getContext()));
  return success();
}

void addDescription(ModuleOp module, format::KernelT &kernel) {
  auto all = module->getAttrOfType<DictionaryAttr>(kDescriptionsAttr);
  auto description = all ? all.getAs<DictionaryAttr>(kernel.name) : nullptr;
  if (!description)
    return;

  kernel.operations = decodeProducts(description.getAs<ArrayAttr>("operations"));
  kernel.bytes = decodeProducts(description.getAs<ArrayAttr>("bytes"));
  if (auto tensors = description.getAs<ArrayAttr>("tensors"))
    for (Attribute tensor : tensors)
      if (auto fields = dyn_cast<DictionaryAttr>(tensor))
        addTensor(fields, kernel);
}

} // namespace tegula
