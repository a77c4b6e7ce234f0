#include "compiler/import/stablehlo/sharding/resharding.h"

#include <mlir/IR/TypeUtilities.h>

#include <numeric>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

bool refines(const Cut &fine, const Cut &coarse) {
  return fine.parts() % coarse.parts() == 0 && fine.major(coarse.parts()) == coarse;
}

/// The type with one size multiplied by `times` and divided by `parts`.
Type resized(Type type, size_t dimension, int64_t times, int64_t parts) {
  auto tensor = cast<RankedTensorType>(type);
  SmallVector<int64_t> shape(tensor.getShape());
  if (ShapedType::isStatic(shape[dimension]))
    shape[dimension] = shape[dimension] / parts * times;
  return tensor.clone(shape);
}

/// The attributes of a collective among partitions, with rows of `width` of them under `name`.
NamedAttrList amongPartitions(Builder &builder, StringRef name, ArrayRef<int64_t> rows,
                              int64_t width) {
  NamedAttrList attributes;
  auto type = RankedTensorType::get({std::ssize(rows) / width, width}, builder.getI64Type());
  attributes.set(name, DenseIntElementsAttr::get(type, rows));
  attributes.set("channel_handle", builder.getDictionaryAttr(builder.getNamedAttr(
                                       "handle", builder.getI64IntegerAttr(1))));
  return attributes;
}

class Resharding {
public:
  Resharding(OpWriter &writer, ProcessGrid grid, const Shard &shard, const Distribution &wanted,
             const Cut &team)
      : writer_(writer), grid_(grid), team_(team), value_(shard.value), now_(shard.distribution),
        wanted_(wanted) {}

  Value run();

private:
  // Each of these does one step, if it can.
  bool sliceToWanted();
  bool combineAddends();
  bool tradeParts();
  bool gatherParts();
  bool sliceAmongCopies();

  void permute();
  void splitIntoAddends();
  void slice(size_t dimension, const Cut &cut);
  Value sliceDynamic(size_t dimension, const Cut &cut, Type type);

  /// Takes the minor `parts` off the cut of a dimension.
  Cut release(size_t dimension, int64_t parts);
  /// By how much the dimension has too many parts, and too few.
  int64_t excess(size_t dimension) const;
  int64_t lack(size_t dimension) const;

  /// Numbers the processes that have the same place in `cut`.
  SmallVector<int64_t> copyNumbers(const Cut &cut) const;
  /// For groups whose members differ only by their place in `cut`, which is no part of `now_`.
  NamedAttrList groupsAlong(const Cut &cut, bool listsRanks) const;
  Value ownPlace(const Cut &cut, int64_t scale);

  OpWriter &writer_;
  ProcessGrid grid_;
  const Cut &team_;
  Value value_;
  Distribution now_;
  const Distribution &wanted_;
};

SmallVector<int64_t> Resharding::copyNumbers(const Cut &cut) const {
  SmallVector<int64_t> seen(cut.parts());
  return llvm::map_to_vector(llvm::seq(grid_.partitions),
                             [&](int64_t process) { return seen[cut.placeOf(process)]++; });
}

NamedAttrList Resharding::groupsAlong(const Cut &cut, bool listsRanks) const {
  Cut others = team_.then(now_.combined());
  SmallVector<int64_t> copies = copyNumbers(others.then(cut));
  SmallVector<int64_t> groups(listsRanks ? grid_.size() : grid_.partitions);
  for (int64_t rank : llvm::seq(std::ssize(groups))) {
    int64_t process = rank % grid_.partitions;
    int64_t group = (copies[process] * others.parts()) + others.placeOf(process);
    groups[rank - process + (group * cut.parts()) + cut.placeOf(process)] = rank;
  }

  NamedAttrList attributes = amongPartitions(writer_, "replica_groups", groups, cut.parts());
  if (listsRanks)
    attributes.set("use_global_device_ids", writer_.getUnitAttr());
  return attributes;
}

Value Resharding::ownPlace(const Cut &cut, int64_t scale) {
  return writer_.ownEntry(llvm::map_to_vector(
      llvm::seq(grid_.partitions), [&](int64_t process) { return cut.placeOf(process) * scale; }));
}

Cut Resharding::release(size_t dimension, int64_t parts) {
  Cut &cut = now_.dimensions[dimension];
  return std::exchange(cut, cut.major(cut.parts() / parts)).minor(parts);
}

int64_t Resharding::excess(size_t dimension) const {
  int64_t parts = now_.dimensions[dimension].parts();
  return parts / std::gcd(parts, wanted_.dimensions[dimension].parts());
}

int64_t Resharding::lack(size_t dimension) const {
  return excess(dimension) > 1
             ? 1
             : wanted_.dimensions[dimension].parts() / now_.dimensions[dimension].parts();
}

Value Resharding::sliceDynamic(size_t dimension, const Cut &cut, Type type) {
  Type integer = writer_.getI64Type();
  SmallVector<Value> starts(rankOf(type), writer_.scalar(0, integer));
  SmallVector<Value> limits;
  for (int64_t each : llvm::seq(rankOf(type)))
    limits.push_back(writer_.sizeOf(value_, each));

  Value parts = writer_.scalar(cut.parts(), integer);
  Value length = writer_.binary("divide", limits[dimension], parts);
  writer_.check(
      writer_.equal(writer_.binary("remainder", limits[dimension], parts), starts[dimension]),
      "a size of {0} cannot be cut into " + Twine(cut.parts()) + " equal shards",
      limits[dimension]);
  starts[dimension] = writer_.binary("multiply", ownPlace(cut, 1), length);
  limits[dimension] = writer_.binary("add", starts[dimension], length);
  return writer_.write("real_dynamic_slice", type,
                       {value_, writer_.vectorOf(starts), writer_.vectorOf(limits),
                        writer_.constant(SmallVector<int64_t>(starts.size(), 1))});
}

void Resharding::slice(size_t dimension, const Cut &cut) {
  auto type = cast<RankedTensorType>(resized(value_.getType(), dimension, 1, cut.parts()));
  now_.dimensions[dimension] = now_.dimensions[dimension].then(cut);
  if (DenseElementsAttr splat = splatIn(value_)) {
    value_ =
        writer_.write("constant", type, {}, writer_.getNamedAttr("value", splat.resizeSplat(type)));
  } else if (!type.hasStaticShape()) {
    value_ = sliceDynamic(dimension, cut, type);
  } else {
    SmallVector<Value> operands(type.getRank() + 1, writer_.scalar(0, writer_.getI64Type()));
    operands.front() = value_;
    operands[dimension + 1] = ownPlace(cut, type.getDimSize(dimension));
    value_ = writer_.write(
        "dynamic_slice", type, operands,
        writer_.getNamedAttr("slice_sizes", writer_.getDenseI64ArrayAttr(type.getShape())));
  }
}

bool Resharding::sliceToWanted() {
  for (auto [dimension, wanted] : llvm::enumerate(wanted_.dimensions)) {
    if (lack(dimension) == 1 || !refines(wanted, now_.dimensions[dimension]))
      continue;
    Cut more = wanted.minor(lack(dimension));
    if (areIndependent({team_, now_.combined(), more}, grid_.partitions)) {
      slice(dimension, more);
      return true;
    }
  }
  return false;
}

bool Resharding::combineAddends() {
  if (now_.addends.isWhole() ||
      (now_.addends == wanted_.addends && now_.combiner == wanted_.combiner))
    return false;
  Distribution before = std::exchange(now_, now_.reduced());

  for (auto [dimension, wanted] : llvm::enumerate(wanted_.dimensions)) {
    Cut more = wanted.minor(lack(dimension));
    if (!refines(wanted, now_.dimensions[dimension]) ||
        !differOnlyInOrder(more, before.addends, grid_.partitions))
      continue;
    NamedAttrList attributes = groupsAlong(more, /*listsRanks=*/true);
    attributes.set("scatter_dimension", writer_.getI64IntegerAttr(dimension));
    value_ = writer_.write("reduce_scatter", resized(value_.getType(), dimension, 1, more.parts()),
                           value_, attributes, before.combiner);
    now_.dimensions[dimension] = wanted;
    return true;
  }
  value_ = writer_.write("all_reduce", value_.getType(), value_,
                         groupsAlong(before.addends, /*listsRanks=*/true), before.combiner);
  return true;
}

bool Resharding::tradeParts() {
  for (size_t from : llvm::seq(now_.dimensions.size())) {
    for (size_t to : llvm::seq(now_.dimensions.size())) {
      int64_t parts = std::gcd(excess(from), lack(to));
      if (parts == 1)
        continue;
      Cut traded = release(from, parts);
      NamedAttrList attributes = groupsAlong(traded, /*listsRanks=*/false);
      attributes.set("split_dimension", writer_.getI64IntegerAttr(to));
      attributes.set("concat_dimension", writer_.getI64IntegerAttr(from));
      attributes.set("split_count", writer_.getI64IntegerAttr(parts));
      Type type = resized(resized(value_.getType(), from, parts, 1), to, 1, parts);
      value_ = writer_.write("all_to_all", type, value_, attributes);
      now_.dimensions[to] = now_.dimensions[to].then(traded);
      return true;
    }
  }
  return false;
}

bool Resharding::gatherParts() {
  for (size_t dimension : llvm::seq(now_.dimensions.size())) {
    int64_t parts = excess(dimension);
    if (parts == 1)
      continue;
    NamedAttrList attributes = groupsAlong(release(dimension, parts), /*listsRanks=*/true);
    attributes.set("all_gather_dim", writer_.getI64IntegerAttr(dimension));
    value_ = writer_.write("all_gather", resized(value_.getType(), dimension, parts, 1), value_,
                           attributes);
    return true;
  }
  return false;
}

/// The processes that have the same shard each take another part of it, though not the wanted one.
bool Resharding::sliceAmongCopies() {
  for (size_t dimension : llvm::seq(now_.dimensions.size())) {
    int64_t parts = lack(dimension);
    if (parts == 1)
      continue;
    SmallVector<int64_t> copies = copyNumbers(team_.then(now_.combined()));
    slice(dimension,
          Cut(parts, grid_.partitions, [&](int64_t process) { return copies[process] % parts; }));
    return true;
  }
  return false;
}

void Resharding::permute() {
  Distribution target = now_;
  target.dimensions = wanted_.dimensions;
  Cut held = team_.then(now_.combined());
  Cut needed = team_.then(target.combined());
  if (held == needed)
    return;

  std::vector<SmallVector<int64_t>> givers(held.parts());
  for (int64_t process : llvm::seq(grid_.partitions))
    if (held.placeOf(process) != needed.placeOf(process))
      givers[held.placeOf(process)].push_back(process);
  SmallVector<int64_t> pairs;
  for (int64_t process : llvm::seq(grid_.partitions)) {
    int64_t shard = needed.placeOf(process);
    pairs.append(
        {held.placeOf(process) == shard ? process : givers[shard].pop_back_val(), process});
  }
  value_ = writer_.write("collective_permute", value_.getType(), value_,
                         amongPartitions(writer_, "source_target_pairs", pairs, 2));
}

/// The first addend is the value, and the others are zeros.
void Resharding::splitIntoAddends() {
  Type type = value_.getType();
  Value zeros = writer_.broadcast(writer_.scalar(0, getElementTypeOrSelf(type)), value_);
  Value isFirst =
      writer_.equal(ownPlace(wanted_.addends, 1), writer_.scalar(0, writer_.getI64Type()));
  value_ = writer_.write("select", type, {isFirst, value_, zeros});
}

Value Resharding::run() {
  while (sliceToWanted() || combineAddends() || tradeParts() || gatherParts() ||
         sliceAmongCopies()) {
  }
  permute();
  if (now_.addends != wanted_.addends && wanted_.combiner == kSum)
    splitIntoAddends();
  return value_;
}

} // namespace

Value reshard(OpWriter &writer, ProcessGrid grid, const Shard &shard, const Distribution &wanted,
              const Cut &team) {
  return Resharding(writer, grid, shard, wanted, team).run();
}

bool isOnlySliced(const Distribution &from, const Distribution &to) {
  return from.addends == to.addends && from.combiner == to.combiner &&
         std::ranges::equal(to.dimensions, from.dimensions, refines);
}

Value broadcastFrom(OpWriter &writer, ProcessGrid grid, Value value, int64_t owner) {
  SmallVector<int64_t> group = llvm::to_vector(llvm::seq(grid.partitions));
  std::swap(group.front(), group[owner]);
  return writer.write("collective_broadcast", value.getType(), value,
                      amongPartitions(writer, "replica_groups", group, grid.partitions));
}

} // namespace tegula::stablehlo
