#include "compiler/graph/parallel/writer.h"

#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::parallel {

Term Writer::term(Size size) {
  return {*this, getValueOrCreateConstantIndexOp(*this, getLoc(), size)};
}

Size Writer::product(ArrayRef<Size> sizes) {
  Size all = getIndexAttr(1);
  for (Size size : sizes)
    all = compute<arith::MulIOp>(size, all);
  return all;
}

Values Writer::generate(ArrayRef<Size> sizes, function_ref<Values(Terms)> body) {
  Region region;
  Values elements;
  {
    InsertionGuard guard(*this);
    createBlock(&region);
    Terms position;
    for (size_t loop = 0; loop < sizes.size(); ++loop)
      position.emplace_back(*this, linalg::IndexOp::create(*this, loop));
    elements = body(position);
    linalg::YieldOp::create(*this, elements);
  }

  Values outputs;
  for (Value element : elements) {
    region.addArgument(element.getType(), getLoc());
    outputs.push_back(tensor::EmptyOp::create(*this, sizes, element.getType()));
  }
  SmallVector<AffineMap> maps(outputs.size(), getMultiDimIdentityMap(sizes.size()));
  SmallVector<utils::IteratorType> iterators(sizes.size(), utils::IteratorType::parallel);
  auto generic = linalg::GenericOp::create(*this, ValueRange(outputs).getTypes(), ValueRange(),
                                           outputs, maps, iterators);
  generic.getRegion().takeBody(region);
  return generic.getResults();
}

Value Writer::reshape(Value tensor, ArrayRef<Size> sizes) {
  auto [shape, dynamic] = decomposeMixedValues(sizes);
  return tg::ReshapeOp::create(*this, tensorType(tensor).clone(shape), tensor, dynamic);
}

Value Writer::truncate(Value tensor, size_t dimension, Size size) {
  return knownSize(tensor, static_cast<int64_t>(dimension)) == size
             ? tensor
             : slice(tensor, dimension, size);
}

Value Writer::slice(Value tensor, size_t dimension, Size size) {
  Sizes sizes = with(sizesOf(*this, tensor), dimension, size);
  return tensor::ExtractSliceOp::create(*this, tensor, Sizes(sizes.size(), getIndexAttr(0)), sizes,
                                        Sizes(sizes.size(), getIndexAttr(1)));
}

void Writer::fill(Region &region, TypeRange arguments, Body body) {
  InsertionGuard guard(*this);
  Block *block =
      createBlock(&region, {}, arguments, SmallVector<Location>(arguments.size(), getLoc()));
  tg::YieldOp::create(*this, body(block->getArguments()));
}

Values Writer::call(Block &block, ArrayRef<Value> arguments) {
  IRMapping copies;
  copies.map(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator())
    clone(op, copies);
  return llvm::map_to_vector(block.getTerminator()->getOperands(),
                             [&](Value yielded) { return copies.lookupOrDefault(yielded); });
}

Values Writer::branch(Term condition, function_ref<Values()> ifSo,
                      function_ref<Values()> otherwise) {
  auto side = [this](function_ref<Values()> body) {
    return [this, body](OpBuilder &, Location) { scf::YieldOp::create(*this, body()); };
  };
  return scf::IfOp::create(*this, condition.value(), side(ifSo), side(otherwise)).getResults();
}

Values Writer::repeat(Term count, ValueRange state, Body body) {
  auto turn = [&](OpBuilder &, Location, Value counter, ValueRange before) {
    scf::YieldOp::create(*this, body(joined<Value>({counter}, Values(before))));
  };
  Value first = number(0).value();
  return scf::ForOp::create(*this, first, count.value(), number(1).value(), state, turn)
      .getResults();
}

Values Writer::repeatWhile(ValueRange state, function_ref<Term(ValueRange)> goesOn, Body body) {
  auto test = [&](OpBuilder &, Location, ValueRange now) {
    scf::ConditionOp::create(*this, goesOn(now).value(), now);
  };
  auto turn = [&](OpBuilder &, Location, ValueRange now) {
    scf::YieldOp::create(*this, body(now));
  };
  return scf::WhileOp::create(*this, state.getTypes(), state, test, turn).getResults();
}

Values Writer::extract(ValueRange tensors, ArrayRef<Term> position) {
  Values indices = llvm::map_to_vector(position, [](Term index) { return index.value(); });
  return llvm::map_to_vector(tensors, [&](Value tensor) -> Value {
    return tensor::ExtractOp::create(*this, tensor, indices);
  });
}

Values Writer::choose(Term condition, ValueRange ifSo, ValueRange otherwise) {
  Values chosen;
  for (auto [one, other] : llvm::zip_equal(ifSo, otherwise))
    chosen.push_back(arith::SelectOp::create(*this, condition.value(), one, other));
  return chosen;
}

Values Writer::zeros(TypeRange types) {
  return llvm::map_to_vector(types, [&](Type type) -> Value {
    auto complex = dyn_cast<ComplexType>(type);
    Value zero =
        arith::ConstantOp::create(*this, getZeroAttr(complex ? complex.getElementType() : type));
    return complex ? complex::CreateOp::create(*this, type, zero, zero) : zero;
  });
}

Term Writer::hasNan(ArrayRef<Value> elements) {
  Term any(*this, zeros(getI1Type()).front());
  for (Value element : elements)
    if (element && isa<FloatType>(element.getType()))
      any = any | (any.with(element) != any.with(element));
  return any;
}

Term Writer::convertIndex(Value value, Type type) {
  return {*this, arith::IndexCastOp::create(*this, type, value)};
}

Term Writer::linearize(ArrayRef<Term> position, ArrayRef<Size> sizes) {
  Term offset = number(0);
  for (auto [index, size] : llvm::zip_equal(position, sizes)) {
    Term length = term(size);
    offset = offset * length + index;
  }
  return offset;
}

Terms Writer::delinearize(Term offset, ArrayRef<Size> sizes) {
  Terms position(sizes.size(), number(0));
  for (size_t dimension = sizes.size(); dimension-- > 0;) {
    if (staticProduct(sizes.take_front(dimension)) == 1) {
      position[dimension] = offset;
      break;
    }
    Term size = term(sizes[dimension]);
    position[dimension] = offset.apply<arith::RemUIOp>(size);
    offset = offset.apply<arith::DivUIOp>(size);
  }
  return position;
}

StaticSize staticProduct(ArrayRef<Size> sizes) {
  int64_t all = 1;
  for (Size size : sizes)
    if (StaticSize known = staticSize(size); !known || llvm::MulOverflow(all, *known, all))
      return std::nullopt;
  return all;
}

Types elementTypesOf(ValueRange tensors) {
  return llvm::map_to_vector(tensors, [](Value tensor) { return getElementTypeOrSelf(tensor); });
}

} // namespace tegula::parallel
