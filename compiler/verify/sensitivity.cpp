#include "compiler/verify/sensitivity.h"

#include "compiler/verify/reference/parallel.h"

#include <llvm/ADT/bit.h>

using namespace mlir;

namespace tegula::verify {
namespace {

using reference::Element;
using reference::Number;

/// A move is some tens of times a usual rounding error, but where results are narrow floats it only
/// decides how they round. Then two runs differ as the module does, and this is in deviations.
constexpr double kMargin = 16;
/// A row of fewer elements shows too little of their spread, and gets a wider margin.
constexpr double kFewElements = 16;

/// One of two signs, by the parity of a well-mixed number.
double signAt(uint64_t tensor, uint64_t offset) {
  uint64_t bits = (tensor << 40 ^ offset) * 0x9E3779B97F4A7C15;
  return llvm::popcount((bits ^ bits >> 31) * 0xBF58476D1CE4E5B9) % 2 == 0 ? 1 : -1;
}

/// Moves each float by its error, and takes it as exact from then on.
class Shaker {
public:
  explicit Shaker(double direction) : direction_(direction) {}

  Tensor operator()(const Tensor &tensor) {
    const Element &element = tensor.element();
    ++tensorCount_;
    if (tensor.isExact() || tensor.isUndefined() || element.isInteger())
      return tensor;

    Tensor shaken(element, tensor.shape());
    reference::shareWork(tensor.size(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t offset = begin; offset < end; ++offset)
        shaken.store(offset, moved(element, tensor.load(offset), offset));
    });
    return shaken;
  }

private:
  Number moved(const Element &element, const Number &number, int64_t offset) const {
    if (number.error == 0 || number.error == reference::kUnknown)
      return number;
    auto move = [&](double part, int64_t place) {
      return element.format().round(part + direction_ * signAt(tensorCount_, place) * number.error);
    };
    return {move(number.real, 2 * offset),
            element.isComplex() ? move(number.imaginary, 2 * offset + 1) : 0};
  }

  double direction_;
  uint64_t tensorCount_ = 0;
};

/// By chance an element may have moved little. So it is taken to move as its row does, both in
/// absolute terms and as a share of its size.
void measureRow(const Tensor &result, const Tensor &up, const Tensor &down, int64_t start,
                int64_t length, Tensor &measured) {
  std::vector<double> moves(length);
  double moveSquares = 0;
  double sizeSquares = 0;
  for (auto [column, move] : llvm::enumerate(moves)) {
    int64_t offset = start + static_cast<int64_t>(column);
    Number number = result.load(offset);
    for (const Number &shaken : {up.load(offset), down.load(offset)})
      move = std::max(move, result.element().distance(number, shaken) + shaken.error);
    if (std::isfinite(move) && std::isfinite(number.magnitude())) {
      moveSquares += move * move;
      sizeSquares += number.magnitude() * number.magnitude();
    }
  }

  auto count = static_cast<double>(length);
  double usual = std::sqrt(moveSquares / count);
  double share = sizeSquares == 0 ? 0 : std::sqrt(moveSquares / sizeSquares);
  double margin = kMargin * std::max(1.0, kFewElements / count);
  for (auto [column, move] : llvm::enumerate(moves)) {
    int64_t offset = start + static_cast<int64_t>(column);
    Number number = result.load(offset);
    double spread = std::max(usual, share * number.magnitude());
    number.error = std::min(number.error, std::max(2 * move, margin * spread));
    measured.store(offset, number);
  }
}

bool haveSameShapes(const Tensors &left, const Tensors &right) {
  return std::ranges::equal(left, right, {}, &Tensor::shape, &Tensor::shape);
}

} // namespace

Tensors withMeasuredErrors(const Tensors &results, FilteredRun run) {
  runtime::Result<Tensors> ups = run(Shaker(1));
  runtime::Result<Tensors> downs = run(Shaker(-1));
  if (!ups.ok() || !downs.ok() || !haveSameShapes(results, *ups) ||
      !haveSameShapes(results, *downs))
    return results;

  Tensors all;
  for (auto [result, up, down] : llvm::zip_equal(results, *ups, *downs)) {
    Tensor measured = result.clone();
    int64_t length = 1;
    for (int64_t size : result.shape())
      length = size > 1 ? size : length;
    reference::shareWork(result.size() / length, length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        measureRow(result, up, down, row * length, length, measured);
    });
    all.push_back(result.isUndefined() ? result : measured);
  }
  return all;
}

Tensors withErrorsWithin(const Tensors &results, const Tensors &others) {
  if (!haveSameShapes(results, others))
    return results;

  Tensors all;
  for (auto [result, other] : llvm::zip_equal(results, others)) {
    Tensor &limited = all.emplace_back(result.clone());
    for (int64_t offset = 0; offset < result.size(); ++offset) {
      Number number = result.load(offset);
      number.error = std::min(number.error, other.load(offset).error);
      limited.store(offset, number);
    }
  }
  return all;
}

} // namespace tegula::verify
