#include "compiler/verify/losses.h"

#include "compiler/ir/dialect/narrowed.h"

#include <llvm/Support/FormatVariadic.h>

using namespace mlir;

namespace tegula::verify {
namespace {

bool isOriginal(Operation *op) {
  return op && op->hasAttr(kNarrowedAttr);
}

std::string nameOf(Operation *op) {
  std::string name = llvm::formatv("{0}", op->getResult(0).getType());
  if (auto named = op->getLoc()->findInstanceOf<NameLoc>())
    name += " in " + named.getName().str();
  if (auto place = op->getLoc()->findInstanceOf<FileLineColRange>();
      place && place.getStartLine() != 0)
    name += llvm::formatv(" at {0}:{1}", place.getFilename().getValue(), place.getStartLine());
  return name;
}

} // namespace

void Losses::Loss::add(const reference::Tensor &narrowed, const reference::Tensor &exact) {
  for (int64_t offset = 0; offset < exact.size(); ++offset) {
    reference::Number wanted = exact.load(offset);
    double difference = exact.element().distance(narrowed.load(offset), wanted);
    double magnitude = wanted.magnitude() + std::abs(static_cast<double>(wanted.integer));
    squaredDifference += difference * difference;
    squaredNorm += std::isfinite(magnitude) ? magnitude * magnitude : 0;
  }
}

double Losses::Loss::share() const {
  return squaredDifference == 0 ? 0 : std::sqrt(squaredDifference / squaredNorm);
}

void Losses::observe(Operation *op, const reference::Scope &scope) {
  if (isOriginal(op->getNextNode()))
    narrowed_ = scope.allAt(op->getResults());
  if (!isOriginal(op))
    return;
  for (auto [narrowed, exact] : llvm::zip(narrowed_, op->getResults()))
    if (const auto *tensor = std::get_if<reference::Tensor>(&narrowed))
      layers_[op].add(*tensor, scope.tensor(exact));
}

void Losses::compareResults(const reference::Tensors &narrowed, const reference::Tensors &exact) {
  results_.resize(exact.size());
  for (auto [loss, one, other] : llvm::zip(results_, narrowed, exact))
    loss.add(one, other);
}

std::string Losses::describe() const {
  if (layers_.empty())
    return "";
  std::string text = "  narrowing moves, as a share of their norm:\n";
  for (auto [number, loss] : llvm::enumerate(results_))
    text += llvm::formatv("  {0,9:P2}  result {1}\n", loss.share(), number);

  auto order = llvm::to_vector(llvm::seq(layers_.size()));
  auto layer = [&](size_t number) { return *(layers_.begin() + number); };
  auto rank = [&](size_t number) {
    double share = layer(number).second.share();
    return std::pair(std::isnan(share) ? -reference::kUnknown : -share, number);
  };
  llvm::sort(order, [&](size_t left, size_t right) { return rank(left) < rank(right); });
  for (size_t number : order) {
    auto [op, loss] = layer(number);
    text += llvm::formatv("  {0,9:P2}  layer {1}, with {2}: {3}\n", loss.share(), number,
                          op->getAttrOfType<StringAttr>(kNarrowedAttr).getValue(), nameOf(op));
  }
  return text;
}

} // namespace tegula::verify
