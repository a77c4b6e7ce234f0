#include "compiler/import/stablehlo/sharding/distribution.h"

using namespace mlir;

namespace tegula::stablehlo {

Cut::Cut(int64_t parts, int64_t processCount, function_ref<int64_t(int64_t)> placeOf)
    : parts_(parts) {
  for (int64_t process = 0; parts > 1 && process < processCount; ++process)
    places_.push_back(static_cast<int32_t>(placeOf(process)));
}

Cut Cut::then(const Cut &minor) const {
  if (isWhole())
    return minor;
  return {parts_ * minor.parts_, std::ssize(places_), [&](int64_t process) {
            return (placeOf(process) * minor.parts_) + minor.placeOf(process);
          }};
}

Cut Cut::major(int64_t parts) const {
  return {parts, std::ssize(places_),
          [&](int64_t process) { return placeOf(process) / (parts_ / parts); }};
}

Cut Cut::minor(int64_t parts) const {
  return {parts, std::ssize(places_), [&](int64_t process) { return placeOf(process) % parts; }};
}

bool differOnlyInOrder(const Cut &left, const Cut &right, int64_t processCount) {
  std::vector<int64_t> partner(left.parts());
  for (int64_t process : llvm::seq(processCount))
    partner[left.placeOf(process)] = right.placeOf(process);
  return left.parts() == right.parts() &&
         llvm::all_of(llvm::seq(processCount), [&](int64_t process) {
           return partner[left.placeOf(process)] == right.placeOf(process);
         });
}

bool areIndependent(ArrayRef<Cut> cuts, int64_t processCount) {
  Cut all;
  for (const Cut &cut : cuts) {
    if (processCount % (all.parts() * cut.parts()) != 0)
      return false;
    all = all.then(cut);
  }

  std::vector<int64_t> holders(all.parts());
  for (int64_t process : llvm::seq(processCount))
    ++holders[all.placeOf(process)];
  return llvm::all_equal(holders);
}

Distribution Distribution::whole(Type type) {
  return {SmallVector<Cut, 0>(rankOf(type)), {}};
}

StatedSharding StatedSharding::of(Type type) {
  return {Distribution::whole(type), SmallVector<bool>(rankOf(type)), {}, std::nullopt};
}

bool Distribution::isWhole() const {
  return addends.isWhole() && llvm::all_of(dimensions, std::mem_fn(&Cut::isWhole));
}

Cut Distribution::combined() const {
  Cut all = addends;
  for (const Cut &cut : dimensions)
    all = all.then(cut);
  return all;
}

bool Distribution::divides(Type wholeType) const {
  return llvm::all_of(llvm::enumerate(dimensions), [&](auto cut) {
    int64_t size = cast<RankedTensorType>(wholeType).getDimSize(cut.index());
    return ShapedType::isDynamic(size) || size % cut.value().parts() == 0;
  });
}

Type Distribution::shardType(Type wholeType) const {
  if (dimensions.empty())
    return wholeType;
  auto tensor = cast<RankedTensorType>(wholeType);
  SmallVector<int64_t> shape(tensor.getShape());
  for (auto [size, cut] : llvm::zip_equal(shape, dimensions))
    if (ShapedType::isStatic(size))
      size /= cut.parts();
  return tensor.clone(shape);
}

int64_t rankOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.getRank() : 0;
}

} // namespace tegula::stablehlo
