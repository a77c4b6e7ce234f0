// Slices, scatters, sorts and scans.
#include "compiler/verify/reference/tensor_ops.h"

#include "compiler/ir/dialect/lines.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

#include <list>

using namespace mlir;

namespace tegula::reference {
namespace {

/// Where the elements of a slice lie in the whole tensor.
class Window {
public:
  Window(OffsetSizeAndStrideOpInterface slice, ArrayRef<int64_t> whole, const Scope &scope) {
    auto valueOf = [&](OpFoldResult given) {
      auto value = dyn_cast<Value>(given);
      isSure_ &= !value || scope.number(value).error == 0;
      return value ? scope.number(value).integer
                   : cast<IntegerAttr>(cast<Attribute>(given)).getInt();
    };
    for (auto [offset, size, step, stride] :
         llvm::zip_equal(slice.getMixedOffsets(), slice.getMixedSizes(), slice.getMixedStrides(),
                         computeStrides(whole))) {
      base_ += valueOf(offset) * stride;
      shape_.push_back(std::max<int64_t>(valueOf(size), 0));
      strides_.push_back(valueOf(step) * stride);
    }
  }

  const Shape &shape() const { return shape_; }

  /// `visit` takes the offsets of an element in the slice and in the whole.
  template <typename Visit>
  void forEach(Visit visit) const {
    Shape position(shape_.size(), 0);
    int64_t offset = base_;
    for (int64_t number = 0, count = elementCountOf(shape_); number < count; ++number) {
      visit(number, offset);
      for (size_t dimension = shape_.size(); dimension-- > 0;) {
        offset += strides_[dimension];
        if (++position[dimension] < shape_[dimension])
          break;
        offset -= std::exchange(position[dimension], 0) * strides_[dimension];
      }
    }
  }

  /// A slice whose place is in doubt could hold anything.
  Tensors deliver(const Tensor &result) const { return {isSure_ ? result : result.doubted()}; }

private:
  int64_t base_ = 0;
  Shape shape_;
  Shape strides_;
  bool isSure_ = true;
};

Tensors tensorsAt(ValueRange values, const Scope &scope) {
  Tensors tensors;
  for (Value value : values)
    tensors.push_back(scope.tensor(value));
  return tensors;
}

Tensors clonesOf(Tensors tensors) {
  for (Tensor &tensor : tensors)
    tensor = tensor.clone();
  return tensors;
}

/// The rows of a tensor along one dimension.
struct Rows {
  Rows(const Tensor &tensor, uint64_t dimension)
      : length(tensor.shape()[dimension]), stride(computeStrides(tensor.shape())[dimension]),
        count(tensor.size() == 0 ? 0 : tensor.size() / length) {}

  int64_t offsetOf(int64_t row, int64_t place) const {
    return (row / stride * length + place) * stride + row % stride;
  }

  int64_t length;
  int64_t stride;
  int64_t count;
};

class Sorter {
public:
  Sorter(tg::SortOp sort, const Scope &scope)
      : inputs_(tensorsAt(sort.getInputs(), scope)), results_(clonesOf(inputs_)),
        rows_(inputs_.front(), sort.getDimension()),
        comparator_(sort.getComparator().front(), scope, 1) {
    for (BlockArgument argument : sort.getComparator().getArguments())
      if (!argument.use_empty())
        keys_.insert(argument.getArgNumber() / 2);
  }

  Tensors run() {
    for (int64_t row = 0; row < rows_.count; ++row) {
      std::vector<int64_t> order = sortRow(row);
      std::vector<bool> isOpen = findOpenPlaces(order);
      for (auto [result, input] : llvm::zip(results_, inputs_)) {
        for (auto [place, from] : llvm::enumerate(order)) {
          Number number = input.load(from);
          if (isOpen[place])
            number.error = kUnknown;
          result.store(rows_.offsetOf(row, static_cast<int64_t>(place)), number);
        }
      }
    }
    return results_;
  }

private:
  Number goesFirst(int64_t left, int64_t right) const {
    for (unsigned key : keys_) {
      *comparator_.argument(2 * key) = inputs_[key].load(left);
      *comparator_.argument(2 * key + 1) = inputs_[key].load(right);
    }
    comparator_.run(1);
    return *comparator_.yielded(0);
  }

  /// The offsets of the row's elements, in order. A list sorts stably, with any comparator.
  std::vector<int64_t> sortRow(int64_t row) const {
    std::list<int64_t> offsets;
    for (int64_t place = 0; place < rows_.length; ++place)
      offsets.push_back(rows_.offsetOf(row, place));
    offsets.sort([&](int64_t left, int64_t right) { return goesFirst(left, right).integer != 0; });
    return {offsets.begin(), offsets.end()};
  }

  /// The places that another element could have, by the errors or because the comparator is no
  /// strict order. A NaN makes most comparators none.
  std::vector<bool> findOpenPlaces(ArrayRef<int64_t> order) const {
    int64_t length = std::ssize(order);
    for (unsigned key : keys_)
      if (llvm::any_of(order,
                       [&](int64_t at) { return std::isnan(inputs_[key].load(at).magnitude()); }))
        return std::vector<bool>(length, true);

    auto maySwap = [&](int64_t one, int64_t other) {
      Number swapped = goesFirst(order[std::max(one, other)], order[std::min(one, other)]);
      return swapped.integer != 0 || swapped.error != 0 ||
             goesFirst(order[std::min(one, other)], order[std::max(one, other)]).error != 0;
    };

    // From each end in turn: how far beyond its place any element so far could go.
    std::vector<bool> isOpen(length);
    for (int64_t step : {1, -1}) {
      int64_t reached = step > 0 ? 0 : length - 1;
      for (int64_t place = reached; place >= 0 && place < length; place += step) {
        reached = step > 0 ? std::max(reached, place) : std::min(reached, place);
        for (; reached + step >= 0 && reached + step < length && maySwap(place, reached + step);
             reached += step)
          isOpen[place] = isOpen[reached + step] = true;
      }
    }
    return isOpen;
  }

  Tensors inputs_;
  Tensors results_;
  Rows rows_;
  ScalarCode comparator_;
  llvm::SmallSetVector<unsigned, 2> keys_;
};

/// The offset that lane 0 of `position` yields, or -1 if it drops its update.
int64_t targetOf(const ScalarCode &position, const Shape &shape, bool &isSure) {
  const Number &isInside = *position.yielded(0);
  isSure &= isInside.error == 0;
  if (isInside.integer == 0)
    return -1;

  int64_t offset = 0;
  for (auto [dimension, size] : llvm::enumerate(shape)) {
    const Number &index = *position.yielded(1 + dimension);
    offset = offset * size + index.integer;
    isSure &= index.error == 0;
  }
  return offset;
}

/// Whether the steps of a scan may be grouped otherwise, and then round where these do not.
bool mayRoundOtherwise(tg::ScanOp scan) {
  return scan->hasAttr(kAssociativeAttr) &&
         llvm::any_of(scan.getCombiner().front(),
                      llvm::IsaPred<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
                                    complex::AddOp, complex::MulOp>);
}

Number withOneMoreUlp(Number number, const Element &element, ErrorModel model) {
  if (!element.isInteger() && std::isfinite(number.magnitude()))
    number.error =
        joinErrors(model, number.error, 2 * element.format().unit() * number.magnitude());
  return number;
}

} // namespace

Tensors evaluate(tensor::ExtractSliceOp slice, const Scope &scope) {
  const Tensor &source = scope.tensor(slice.getSource());
  Window window(slice, source.shape(), scope);
  Tensor result(source.element(), window.shape());
  window.forEach([&](int64_t part, int64_t whole) { result.copyElement(part, source, whole); });
  return window.deliver(result);
}

Tensors evaluate(tensor::InsertSliceOp slice, const Scope &scope) {
  const Tensor &source = scope.tensor(slice.getSource());
  Tensor result = scope.tensor(slice.getDest()).clone();
  Window window(slice, result.shape(), scope);
  window.forEach([&](int64_t part, int64_t whole) { result.copyElement(whole, source, part); });
  return window.deliver(result);
}

Tensors evaluate(tg::ScatterOp scatter, const Scope &scope) {
  Tensors results = clonesOf(tensorsAt(scatter.getTargets(), scope));
  Tensors updates = tensorsAt(scatter.getUpdates(), scope);
  ScalarCode position(scatter.getPosition().front(), scope, 1);
  ScalarCode combiner(scatter.getCombiner().front(), scope, 1);
  Positions positions(updates.front().shape());
  auto loops = llvm::to_vector(llvm::seq<unsigned>(updates.front().shape().size()));

  bool isSure = true;
  for (int64_t update = 0; update < updates.front().size(); ++update) {
    positions.gather(loops, update, 1);
    for (unsigned loop : loops)
      position.argument(loop)->integer = *positions.along(loop);
    position.run(1);
    int64_t target = targetOf(position, results.front().shape(), isSure);
    if (target < 0)
      continue;

    for (auto [number, result] : llvm::enumerate(results)) {
      *combiner.argument(number) = result.load(target);
      *combiner.argument(results.size() + number) = updates[number].load(update);
    }
    combiner.run(1);
    for (auto [number, result] : llvm::enumerate(results))
      result.store(target, *combiner.yielded(number));
  }

  for (Tensor &result : results)
    result = isSure ? result : result.doubted();
  return results;
}

Tensors evaluate(tg::SortOp sort, const Scope &scope) {
  return Sorter(sort, scope).run();
}

Tensors evaluate(tg::ScanOp scan, const Scope &scope) {
  Tensors results = clonesOf(tensorsAt(scan.getInputs(), scope));
  Rows rows(results.front(), scan.getDimension());
  ScalarCode combiner(scan.getCombiner().front(), scope, 1);
  int64_t step = scan.getReverse() ? -rows.stride : rows.stride;
  bool isRegrouped = mayRoundOtherwise(scan);

  for (int64_t row = 0; row < rows.count; ++row) {
    int64_t offset = rows.offsetOf(row, scan.getReverse() ? rows.length - 1 : 0);
    for (int64_t place = 1; place < rows.length; ++place, offset += step) {
      for (auto [number, result] : llvm::enumerate(results)) {
        *combiner.argument(number) = result.load(offset);
        *combiner.argument(results.size() + number) = result.load(offset + step);
      }
      combiner.run(1);
      for (auto [number, result] : llvm::enumerate(results)) {
        const Number &total = *combiner.yielded(number);
        result.store(offset + step,
                     isRegrouped ? withOneMoreUlp(total, result.element(), scope.model()) : total);
      }
    }
  }
  return results;
}

} // namespace tegula::reference
