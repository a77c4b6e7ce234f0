#include "compiler/import/stablehlo/sharding/shardy_text.h"

#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/sharding/text_cursor.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "format/exchange.h"

#include <mlir/Dialect/Utils/IndexingUtils.h>
#include <mlir/IR/Builders.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

struct Mesh {
  struct Axis {
    StringRef name;
    int64_t size = 1;
  };

  SmallVector<Axis> axes;
  int64_t size = 1;
  /// For each device, its row-major position.
  SmallVector<int64_t> positions;
  /// A mesh without axes may name one device.
  std::optional<int64_t> owner;
};

struct AxisCut {
  StringRef name;
  Cut cut;
};

/// An attribute's dialect and mnemonic are written in some places and not in others.
void skipPrefix(TextCursor &cursor, StringRef mnemonic) {
  if ((cursor.take("#sdy") || cursor.take("#stablehlo")) && !cursor.take("."))
    cursor.expect("<");
  cursor.take(mnemonic);
}

void expectField(TextCursor &cursor, StringRef name) {
  cursor.expect(name);
  cursor.expect("=");
}

/// `"x"=2` or `<name = "x", size = 2>`
Mesh::Axis parseMeshAxis(TextCursor &cursor) {
  skipPrefix(cursor, "mesh_axis");
  bool hasFields = cursor.take("<");
  if (hasFields)
    expectField(cursor, "name");
  StringRef name = cursor.name();
  if (hasFields)
    cursor.expect(",");
  expectField(cursor, hasFields ? "size" : "");
  int64_t size = cursor.number();
  cursor.expect(hasFields ? ">" : "");
  return {name, size};
}

/// `[1, 0]` or `dense<[1, 0]> : tensor<2xi64>`
SmallVector<int64_t> parseDeviceIds(TextCursor &cursor) {
  if (!cursor.take("dense<"))
    return cursor.numbers();
  SmallVector<int64_t> ids;
  if (!cursor.isAt(">"))
    ids = cursor.isAt("[") ? cursor.numbers() : SmallVector<int64_t>{cursor.number()};
  for (StringRef token : {">", ":", "tensor<"})
    cursor.expect(token);
  cursor.name();
  cursor.expect(">");
  return ids;
}

Mesh parseMesh(TextCursor &cursor) {
  Mesh mesh;
  skipPrefix(cursor, "mesh");
  cursor.expect("<");
  if (cursor.take("axes"))
    cursor.expect("=");
  cursor.expect("[");
  cursor.list("]", [&] {
    Mesh::Axis axis = parseMeshAxis(cursor);
    bool isNew = llvm::none_of(mesh.axes, [&](auto &other) { return other.name == axis.name; });
    if (!cursor.require(isNew, "the mesh has two axes called " + axis.name) ||
        !cursor.require(axis.size > 0 && mesh.size * axis.size <= format::kMostProcesses,
                        "a mesh must have from 1 to " + Twine(format::kMostProcesses) + " devices"))
      return;
    mesh.size *= axis.size;
    mesh.axes.push_back(axis);
  });

  SmallVector<int64_t> ids;
  if (cursor.take(",")) {
    expectField(cursor, "device_ids");
    ids = parseDeviceIds(cursor);
  }
  cursor.expect(">");

  if (mesh.axes.empty() && !ids.empty())
    mesh.owner = ids.front();
  bool isListed = !ids.empty() && !mesh.axes.empty() &&
                  cursor.require(std::ssize(ids) == mesh.size && isPermutationVector(ids),
                                 "the mesh must list each of its devices once");
  mesh.positions = isListed ? invertPermutationVector(ids) : llvm::to_vector(llvm::seq(mesh.size));
  return mesh;
}

Mesh parseMeshOrName(TextCursor &cursor, const llvm::StringMap<StringRef> &meshes) {
  if (cursor.isAt("#") || cursor.isAt("mesh<"))
    return parseMesh(cursor);
  cursor.take("@");
  StringRef name = cursor.name();
  cursor.require(meshes.contains(name), "there is no mesh called " + name);
  TextCursor definition(meshes.lookup(name));
  Mesh mesh = parseMesh(definition);
  cursor.require(definition.failure().empty(), "in @" + name + ", " + definition.failure());
  return mesh;
}

/// The factor `size` that follows the factor `before` in an axis. No size is all of it.
Cut cutAlong(TextCursor &cursor, const Mesh &mesh, StringRef name, int64_t before = 1,
             std::optional<int64_t> size = std::nullopt) {
  int64_t stride = mesh.size;
  for (const Mesh::Axis &axis : mesh.axes) {
    if (axis.name != name) {
      stride /= axis.size;
      continue;
    }
    int64_t parts = size.value_or(axis.size);
    if (!cursor.require(before * parts > 0 && axis.size % (before * parts) == 0,
                        "the axis " + name + " has no such part"))
      return {};
    stride /= before * parts;
    return {parts, mesh.size,
            [&](int64_t device) { return mesh.positions[device] / stride % parts; }};
  }
  cursor.require(false, "the mesh has no axis called " + name);
  return {};
}

/// `"x":(1)2` or `<name = "x", sub_axis_info = (1)2>`
AxisCut parseAxis(TextCursor &cursor, const Mesh &mesh) {
  skipPrefix(cursor, "axis_ref");
  bool hasFields = cursor.take("<");
  if (hasFields)
    expectField(cursor, "name");
  StringRef name = cursor.name();

  int64_t before = 1;
  std::optional<int64_t> size;
  if (cursor.take(hasFields ? "," : ":")) {
    if (hasFields)
      expectField(cursor, "sub_axis_info");
    bool isWrapped = cursor.take("#stablehlo<sub_axis_info");
    cursor.expect("(");
    before = cursor.number();
    cursor.expect(")");
    size = cursor.number();
    cursor.expect(isWrapped ? ">" : "");
  }
  cursor.expect(hasFields ? ">" : "");
  return {name, cutAlong(cursor, mesh, name, before, size)};
}

/// Parses one `<mesh, [...], ...>`.
class ShardingParser {
public:
  ShardingParser(TextCursor &cursor, const ManualAxes *manual) : cursor_(cursor), manual_(manual) {}

  StatedSharding parse(Type type, int64_t processCount, const llvm::StringMap<StringRef> &meshes);

private:
  /// `{"x", "y", ?}`
  Cut parseAxes(bool isOrdered, bool &isOpen);
  bool use(const Cut &cut);
  void parseOtherAxes(Distribution &distribution);

  TextCursor &cursor_;
  const ManualAxes *manual_;
  Mesh mesh_;
  Cut used_;
};

bool ShardingParser::use(const Cut &cut) {
  if (!cursor_.require(areIndependent({used_, cut}, mesh_.size), "it uses an axis twice"))
    return false;
  used_ = used_.then(cut);
  return true;
}

Cut ShardingParser::parseAxes(bool isOrdered, bool &isOpen) {
  Cut all;
  bool hasFreeAxis = false;
  cursor_.expect("{");
  while (cursor_.failure().empty() && !cursor_.isAt("?") && !cursor_.isAt("}")) {
    AxisCut axis = parseAxis(cursor_, mesh_);
    cursor_.take(",");
    if (axis.cut.isWhole() || (manual_ && llvm::is_contained(manual_->outer, axis.name)))
      continue;
    bool isFree = manual_ && !llvm::is_contained(manual_->own, axis.name);
    cursor_.require(isFree || !hasFreeAxis || !isOrdered, "a manual axis follows a free one");
    hasFreeAxis |= isFree;
    if (use(axis.cut) && !isFree)
      all = all.then(axis.cut);
  }
  isOpen = cursor_.take("?");
  cursor_.expect("}");
  return all;
}

void ShardingParser::parseOtherAxes(Distribution &distribution) {
  while (cursor_.take(",")) {
    bool isUnreduced = cursor_.take("unreduced");
    expectField(cursor_, isUnreduced ? "" : "replicated");
    StringRef combiner = cursor_.take("max")   ? "stablehlo.maximum"
                         : cursor_.take("min") ? "stablehlo.minimum"
                                               : StringRef(kSum);
    bool isOpen = false;
    if (Cut cut = parseAxes(/*isOrdered=*/false, isOpen); isUnreduced && !cut.isWhole()) {
      distribution.addends = distribution.addends.then(cut);
      distribution.combiner = combiner;
    }
  }
}

StatedSharding ShardingParser::parse(Type type, int64_t processCount,
                                     const llvm::StringMap<StringRef> &meshes) {
  cursor_.expect("<");
  mesh_ = parseMeshOrName(cursor_, meshes);
  cursor_.require(mesh_.size == processCount || mesh_.size == 1,
                  "its mesh has " + Twine(mesh_.size) + " devices, and the program is for " +
                      Twine(processCount));

  StatedSharding sharding;
  if (manual_ && !mesh_.axes.empty()) {
    for (StringRef name : manual_->own)
      cutAlong(cursor_, mesh_, name);
    for (StringRef name : manual_->outer)
      use(cutAlong(cursor_, mesh_, name));
    sharding.manual = used_;
  }

  cursor_.expect(",");
  cursor_.expect("[");
  cursor_.list("]", [&] {
    bool &isOpen = sharding.isOpen.emplace_back(false);
    sharding.distribution.dimensions.push_back(parseAxes(/*isOrdered=*/true, isOpen));
    if (cursor_.take("p"))
      cursor_.number();
  });
  parseOtherAxes(sharding.distribution);
  cursor_.expect(">");

  if (type == tokenType(type.getContext()) || (mesh_.axes.empty() && sharding.isOpen.empty()))
    sharding = StatedSharding::of(type);
  sharding.owner = mesh_.owner;
  cursor_.require(mesh_.owner.value_or(0) < processCount,
                  "there is no device " + Twine(mesh_.owner.value_or(0)));
  cursor_.require(std::ssize(sharding.isOpen) == rankOf(type),
                  "it does not fit a tensor of rank " + Twine(rankOf(type)));
  return sharding;
}

StringRef textOf(Attribute attribute) {
  auto string = dyn_cast_if_present<StringAttr>(attribute);
  return string ? string.getValue() : "";
}

LogicalResult report(const TextCursor &cursor, StringRef what, Attribute text, Location location) {
  if (cursor.failure().empty())
    return success();
  return badInput(location) << "cannot use the " << what << " "
                            << textOf(text).take_front(kShownShardingLength) << ": "
                            << cursor.failure();
}

} // namespace

ShardyParser::ShardyParser(ModuleOp module) {
  for (Operation &op : *module.getBody())
    if (op.getName().getStringRef() == "sdy.mesh")
      meshes_[textOf(op.getAttr("sym_name"))] = textOf(op.getAttr("mesh"));

  // `{name = #sdy.mesh<...>, ...}`. A mesh that is damaged is reported where it is used.
  TextCursor cursor(textOf(module->getAttr("xla.sdy.meshes")));
  cursor.expect("{");
  cursor.list("}", [&] {
    StringRef name = cursor.name();
    cursor.expect("=");
    meshes_[name] = cursor.rest();
    parseMesh(cursor);
  });
}

int64_t ShardyParser::largestMeshSize() const {
  int64_t largest = 1;
  for (const auto &entry : meshes_) {
    TextCursor cursor(entry.getValue());
    int64_t size = parseMesh(cursor).size;
    largest = cursor.failure().empty() ? std::max(largest, size) : largest;
  }
  return largest;
}

FailureOr<SmallVector<StatedSharding, 1>>
ShardyParser::parseShardings(Attribute text, TypeRange types, int64_t processCount,
                             Location location, const ManualAxes *manual) const {
  TextCursor cursor(textOf(text));
  SmallVector<StatedSharding, 1> shardings;
  auto parseNext = [&] {
    if (cursor.require(shardings.size() < types.size(), "it is for too many values"))
      shardings.push_back(
          ShardingParser(cursor, manual).parse(types[shardings.size()], processCount, meshes_));
  };

  skipPrefix(cursor, "sharding");
  cursor.take("_per_value<");
  if (cursor.take("["))
    cursor.list("]", parseNext);
  else
    parseNext();
  cursor.require(shardings.size() == types.size(), "it is for too few values");
  if (failed(report(cursor, "sharding", text, location)))
    return failure();
  return shardings;
}

FailureOr<AxisNames> ShardyParser::parseManualAxes(Attribute text, Location location) {
  TextCursor cursor(textOf(text));
  AxisNames names;
  skipPrefix(cursor, "manual_axes");
  cursor.expect("{");
  cursor.list("}", [&] { names.push_back(cursor.name()); });
  if (failed(report(cursor, "manual axes", text, location)))
    return failure();
  return names;
}

FailureOr<Attribute> ShardyParser::parseReplicaGroups(Attribute text, Location location) const {
  TextCursor cursor(textOf(text));
  cursor.expect("replica_group_mesh_axes");
  cursor.expect("<");
  expectField(cursor, "mesh");
  Mesh mesh = parseMeshOrName(cursor, meshes_);
  cursor.expect(",");
  expectField(cursor, "axes");
  cursor.expect("[");
  Cut within;
  cursor.list("]", [&] {
    Cut cut = parseAxis(cursor, mesh).cut;
    if (cursor.require(areIndependent({within, cut}, mesh.size), "it uses an axis twice"))
      within = within.then(cut);
  });
  if (failed(report(cursor, "groups", text, location)))
    return failure();

  // In the mesh's order, the k-th device in each place is of the k-th group.
  SmallVector<int64_t> groups(mesh.size);
  SmallVector<int64_t> seen(within.parts());
  for (int64_t device : invertPermutationVector(mesh.positions)) {
    int64_t place = within.placeOf(device);
    groups[(seen[place]++ * within.parts()) + place] = device;
  }
  auto type = RankedTensorType::get({mesh.size / within.parts(), within.parts()},
                                    IntegerType::get(location.getContext(), 64));
  return Attribute(DenseIntElementsAttr::get(type, groups));
}

} // namespace tegula::stablehlo
