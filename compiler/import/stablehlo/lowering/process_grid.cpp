#include "compiler/import/stablehlo/lowering/process_grid.h"

#include "compiler/ir/dialect/diagnostics.h"
#include "runtime/module/exchanges.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

constexpr StringLiteral kReplicasAttr = "mhlo.num_replicas";
constexpr StringLiteral kPartitionsAttr = "mhlo.num_partitions";

/// What the numbers of a list stand for, and whom a list brings together.
enum class Listing : uint8_t {
  /// Those replicas of one partition.
  Replicas,
  /// Those partitions of one replica.
  Partitions,
  /// All partitions of those replicas.
  WholeReplicas,
  Ranks,
};

int64_t countIn(ModuleOp module, StringRef name) {
  auto count = module->getAttrOfType<IntegerAttr>(name);
  return count ? std::max<int64_t>(
                     1, static_cast<int64_t>(count.getValue().getLimitedValue(INT32_MAX)))
               : 1;
}

Listing listingOf(const SourceOp &op) {
  if (op.attributes.flag("use_global_device_ids"))
    return Listing::Ranks;
  int64_t channel = op.attributes.integer("channel_id", 0); // That of a custom call.
  if (op.attributes.fields("channel_handle").integer("handle", channel) <= 0)
    return Listing::Replicas;
  bool mayListRanks = llvm::is_contained<StringRef>({"all_gather", "all_reduce", "reduce_scatter"},
                                                    op.source->getName().stripDialect());
  return mayListRanks ? Listing::WholeReplicas : Listing::Partitions;
}

/// The rows of the attribute, without the -1 that fills up a short one.
RankLists rowsOf(const SourceOp &op, StringRef name, int64_t count, const Twine &advice) {
  auto table = dyn_cast_if_present<DenseIntElementsAttr>(op.attributes.get(name));
  if (!op.require(table && (table.empty() || table.getType().getRank() == 2),
                  "expected a matrix of integers for '" + name + "'"))
    return {};

  RankLists rows;
  for (auto [index, number] : llvm::enumerate(op.attributes.integers(name))) {
    if (index % table.getType().getDimSize(1) == 0)
      rows.emplace_back();
    if (!op.require(number >= -1 && number < count, "'" + name + "' lists " + Twine(number) +
                                                        ", but " + advice + " is " + Twine(count)))
      return {};
    if (number >= 0)
      rows.back().push_back(static_cast<int32_t>(number));
  }
  llvm::erase_if(rows, [](const auto &row) { return row.empty(); });
  return rows;
}

void addRanksOf(ArrayRef<int32_t> row, Listing listing, ProcessGrid grid, RankLists &lists) {
  auto partitions = static_cast<int32_t>(grid.partitions);
  if (listing == Listing::Ranks) {
    lists.emplace_back(row);
  } else if (listing == Listing::Partitions) {
    for (int32_t replica = 0; replica < grid.replicas; ++replica)
      lists.push_back(llvm::map_to_vector(
          row, [&](int32_t partition) { return replica * partitions + partition; }));
  } else {
    for (int32_t partition : llvm::seq(partitions)) {
      if (partition == 0 || listing == Listing::Replicas)
        lists.emplace_back();
      for (int32_t replica : row)
        lists.back().push_back(replica * partitions + partition);
    }
  }
}

} // namespace

FailureOr<ProcessGrid> ProcessGrid::of(ModuleOp module) {
  ProcessGrid grid{countIn(module, kReplicasAttr), countIn(module, kPartitionsAttr)};
  if (grid.size() > format::kMostProcesses)
    return badInput(module.getLoc()) << "the program is for " << grid.size()
                                     << " devices, and the limit is " << format::kMostProcesses;
  return grid;
}

ProcessGrid ProcessGrid::of(const SourceOp &op) {
  auto module = op.source->getParentOfType<ModuleOp>();
  return {countIn(module, kReplicasAttr), countIn(module, kPartitionsAttr)};
}

RankLists rankListsOf(const SourceOp &op) {
  ProcessGrid grid = ProcessGrid::of(op);
  Listing listing = listingOf(op);
  auto [count, counted] = listing == Listing::Ranks
                              ? std::pair<int64_t, StringRef>(grid.size(), "number of devices")
                          : listing == Listing::Partitions
                              ? std::pair<int64_t, StringRef>(grid.partitions, kPartitionsAttr)
                              : std::pair<int64_t, StringRef>(grid.replicas, kReplicasAttr);

  bool isPermute = op.source->getName().stripDialect() == "collective_permute";
  RankLists rows = rowsOf(op, isPermute ? "source_target_pairs" : "replica_groups", count,
                          "the module's " + counted);
  if (rows.empty() && !isPermute)
    rows.push_back(llvm::to_vector(llvm::seq(static_cast<int32_t>(count))));

  RankLists lists;
  for (ArrayRef<int32_t> row : rows)
    addRanksOf(row, listing, grid, lists);
  return lists;
}

Groups groupsFor(const SourceOp &op, format::ExchangeKind kind, const RankLists &lists) {
  Groups groups{{}, lists.empty() ? 2 : std::ssize(lists.front())};
  for (ArrayRef<int32_t> list : lists) {
    op.require(std::ssize(list) == groups.size, "expected groups of one size");
    llvm::append_range(groups.ranks, list);
  }
  runtime::Status status = runtime::checkGroups(kind, llvm::to_vector_of<uint32_t>(groups.ranks),
                                                groups.size, ProcessGrid::of(op).size());
  op.require(status.ok(), status.ok() ? "" : status.message());
  return groups;
}

} // namespace tegula::stablehlo
