#include "compiler/kernel/gpu/warpgroups/matrix_view.h"

#include "compiler/ir/dialect/warpgroup_ops.h"
#include "compiler/kernel/gpu/tile_product.h"
#include "compiler/schedule/gpu/warpgroups.h"
#include "format/tensor_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// The swizzle repeats after this many runs, and a box must start where it does.
constexpr int64_t kFewestRuns = 8;

Index withoutBounds(Index index) {
  IndexSpace &space = index.space();
  Index sum = space.constant(0);
  for (const Term &term : index.terms()) {
    Index plain = space.constant(term.coefficient);
    for (const Atom *atom : term.atoms)
      plain = plain * (atom->kind == Atom::Kind::Bounded ? withoutBounds(atom->left)
                                                         : space.sum({Term{1, {atom}}}));
    sum = sum + plain;
  }
  return sum;
}

/// Whether the runtime can work it out from the arguments of a launch.
bool isKnownAtLaunch(Index index) {
  return index && llvm::all_of(index.terms(), [](const Term &term) {
           return llvm::all_of(term.atoms, [](const Atom *atom) {
             auto argument = dyn_cast_if_present<BlockArgument>(atom->value);
             return argument && isa<func::FuncOp>(argument.getOwner()->getParentOp());
           });
         });
}

ArrayAttr encodeSum(Builder &builder, Index sum) {
  return builder.getArrayAttr(llvm::map_to_vector(sum.terms(), [&](const Term &term) {
    SmallVector<int64_t> numbers = {term.coefficient};
    for (const Atom *atom : term.atoms)
      numbers.push_back(cast<BlockArgument>(atom->value).getArgNumber());
    return Attribute(builder.getDenseI64ArrayAttr(numbers));
  }));
}

} // namespace

std::optional<MatrixView> MatrixView::find(Emitter &emitter, const Product &product, Side side,
                                           int64_t sliceDepth) {
  IndexSpace &space = emitter.space();
  Index depth = tegula::product(space, product.depthSizes);
  MatrixView view;
  view.sizes_ = {product.batches, side == Side::Left ? product.rows : product.columns, depth};
  if (llvm::is_contained(view.sizes_, space.constant(0)))
    return std::nullopt;
  view.placeholders_ = space.counters(view.sizes_);
  Index step = view.placeholders_[2];

  Factors factors = factorsOf(emitter, product, view.placeholders_[0], space.constant(0), depth);
  Access access =
      (side == Side::Left ? factors.left : factors.right).address(view.placeholders_[1], step);
  if (!access.buffer.memref || !isa<Float16Type, BFloat16Type>(access.buffer.element))
    return std::nullopt;
  view.buffer_ = access.buffer;
  view.address_ = withoutBounds(access.offset);
  if (!view.findDimensions() || (!view.orderDimensions(true) && !view.orderDimensions(false)) ||
      !view.mayBeAligned())
    return std::nullopt;

  // Where the depth is spread over several dimensions, other elements may follow its end.
  bool endsInZeros = view.dimensions_[view.isAlongDepth_ ? 0 : 1].coordinate == step;
  return endsInZeros || mod(depth, sliceDepth).is(0) ? std::optional(view) : std::nullopt;
}

/// Each term must be a stride times one atom that depends on the element.
bool MatrixView::findDimensions() {
  IndexSpace &space = address_.space();
  start_ = space.constant(0);
  for (Term term : address_.terms()) {
    auto *moving = llvm::find_if(term.atoms, [&](const Atom *atom) {
      return dependsOnAny(space.sum({Term{1, {atom}}}), placeholders_);
    });
    if (moving == term.atoms.end()) {
      start_ = start_ + space.sum({term});
      continue;
    }

    Index coordinate = space.sum({Term{1, {*moving}}});
    term.atoms.erase(moving);
    auto *same = llvm::find_if(
        dimensions_, [&](const Dimension &other) { return other.coordinate == coordinate; });
    if (same == dimensions_.end())
      dimensions_.push_back({coordinate, space.sum({term}), sizeOf(coordinate)});
    else
      same->stride = same->stride + space.sum({term});
  }
  return dimensions_.size() <= format::kMostMapDimensions && isKnownAtLaunch(start_) &&
         llvm::all_of(dimensions_, [](const Dimension &dimension) {
           return isKnownAtLaunch(dimension.stride) && isKnownAtLaunch(dimension.size);
         });
}

/// How many values it takes, from zero on. Null if that is not known.
Index MatrixView::sizeOf(Index coordinate) const {
  if (const Index *found = llvm::find(placeholders_, coordinate); found != placeholders_.end())
    return sizes_[found - placeholders_.begin()];
  if (!coordinate.isNonNegative())
    return {};
  if (Index largest = upperBound(coordinate); isKnownAtLaunch(largest))
    return largest + 1;

  const Atom *atom = coordinate.terms().front().atoms.front();
  if (atom->kind != Atom::Kind::Quotient || coordinate != floorDiv(atom->left, atom->right))
    return {};
  Index dividends = sizeOf(atom->left);
  return dividends ? exactQuotient(dividends, atom->right) : Index();
}

/// The one dimension that moves, by one, within each `count` neighbours along `variable`.
std::optional<size_t> MatrixView::dimensionAlong(Index variable, int64_t count) const {
  IndexSpace &space = address_.space();
  Index within = space.counter(space.constant(count));
  Index anyBox = space.counter(space.constant(INT32_MAX)) * count + within;

  std::optional<size_t> found;
  for (auto [number, dimension] : llvm::enumerate(dimensions_)) {
    Index stride = substitute(dimension.coordinate, variable, anyBox).front().strideAlong(within);
    if (!stride || (!stride.is(0) && (found || !stride.is(1))))
      return std::nullopt;
    if (stride.is(1))
      found = number;
  }
  return found;
}

bool MatrixView::orderDimensions(bool isAlongDepth) {
  Index along = placeholders_[isAlongDepth ? 2 : 1];
  Index across = placeholders_[isAlongDepth ? 1 : 2];
  std::optional<size_t> first = dimensionAlong(along, kRunFactors);
  if (!first || !dimensions_[*first].stride.is(1))
    return false;
  std::swap(dimensions_[0], dimensions_[*first]);

  for (int64_t runs = format::kLongestBox; runs >= kFewestRuns; runs /= 2) {
    if (std::optional<size_t> second = dimensionAlong(across, runs); second && *second != 0) {
      std::swap(dimensions_[1], dimensions_[*second]);
      isAlongDepth_ = isAlongDepth;
      mostRuns_ = runs;
      return true;
    }
  }
  return false;
}

/// What depends on the arguments is judged at each launch.
bool MatrixView::mayBeAligned() const {
  auto mayBeWhole = [](Index offset) {
    return mod(offset * kFactorBytes, format::kMapAlignmentBytes).constant().value_or(0) == 0;
  };
  return mayBeWhole(start_) && llvm::all_of(llvm::drop_begin(dimensions_), [&](const auto &other) {
           return mayBeWhole(other.stride) && !(other.stride * -1).isNonNegative();
         });
}

Value MatrixView::declare(VectorBuilder &builder, int64_t runs) const {
  SmallVector<Attribute> sizes;
  SmallVector<Attribute> strides;
  for (const Dimension &dimension : dimensions_) {
    sizes.push_back(encodeSum(builder, dimension.size));
    strides.push_back(encodeSum(builder, dimension.stride * kFactorBytes));
  }
  SmallVector<int64_t> box = {kRunFactors, runs};
  box.resize(dimensions_.size(), 1);
  return tg::TensorMapOp::create(builder, buffer_.memref, encodeSum(builder, start_ * kFactorBytes),
                                 builder.getArrayAttr(sizes), builder.getArrayAttr(strides), box);
}

Position MatrixView::coordinatesOf(Index batch, Index line, Index step) const {
  Position coordinates;
  for (const Dimension &dimension : dimensions_)
    coordinates.push_back(dimension.coordinate);
  return substitute(coordinates, placeholders_, {batch, line, step});
}

/// The loads differ only in a constant offset, which takes no registers.
Values MatrixView::loadChunk(VectorBuilder &builder, Index batch, Index line, Index step) const {
  Index lines = sizes_[1] - line;
  Index steps = sizes_[2] - step;
  Index none = builder.space().constant(0);
  Value count = arith::SelectOp::create(
      builder, builder.isLess(none, isAlongDepth_ ? lines : steps),
      builder.valueOf(isAlongDepth_ ? steps : lines), builder.valueOf(none));
  Index first = builder.indexOf(
      builder.valueOf(substitute(address_, placeholders_, {batch, line, step}).front()));

  Values factors;
  for (int64_t number = 0; number < kChunkFactors; ++number)
    llvm::append_range(factors, builder.branch(
                                    builder.isLess(none + number, builder.indexOf(count)),
                                    [&] { return Values{builder.load(buffer_, first + number)}; },
                                    [&] { return Values{builder.zero(element())}; }));
  return factors;
}

} // namespace tegula::gpu
