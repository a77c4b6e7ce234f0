// Which part of a tensor each process holds.
//
// Meshes, axes and lists of devices all come down to one fact for each dimension: into how many
// parts it is cut, and which of them each process has. Two spellings of the same thing then compare
// equal, whatever meshes they came from. Here a process is one of StableHLO's partitions; replicas
// only repeat them.
#pragma once

#include <mlir/IR/BuiltinTypes.h>

namespace tegula::stablehlo {

/// Sorts the processes into equal groups, which are numbered.
class Cut {
public:
  /// One part, which all hold.
  Cut() = default;
  Cut(int64_t parts, int64_t processCount, llvm::function_ref<int64_t(int64_t process)> placeOf);

  int64_t parts() const { return parts_; }
  bool isWhole() const { return parts_ == 1; }
  int64_t placeOf(int64_t process) const { return isWhole() ? 0 : places_[process]; }

  /// Cuts each part again.
  Cut then(const Cut &minor) const;
  /// The two cuts of which this is `major.then(minor)`. `parts` must divide this one's.
  Cut major(int64_t parts) const;
  Cut minor(int64_t parts) const;

  bool operator==(const Cut &) const = default;

private:
  int64_t parts_ = 1;
  std::vector<int32_t> places_;
};

/// Whether both sort the processes into the same groups, however they number them.
bool differOnlyInOrder(const Cut &left, const Cut &right, int64_t processCount);

/// Whether each combination of places is held by as many processes as any other.
bool areIndependent(llvm::ArrayRef<Cut> cuts, int64_t processCount);

constexpr llvm::StringLiteral kSum = "stablehlo.add";

struct Distribution {
  /// All of a value of this type, in each process.
  static Distribution whole(mlir::Type type);

  bool isWhole() const;
  /// With the addends combined.
  Distribution reduced() const { return {dimensions, {}}; }
  /// Numbers the distinct shards and addends.
  Cut combined() const;
  /// Whether every static size can be cut evenly.
  bool divides(mlir::Type wholeType) const;
  mlir::Type shardType(mlir::Type wholeType) const;

  bool operator==(const Distribution &) const = default;

  llvm::SmallVector<Cut, 0> dimensions;
  /// Where this is not whole, the tensor is the sum of what the processes in its places hold.
  Cut addends;
  /// The op that "sum" stands for.
  llvm::StringRef combiner = kSum;
};

/// What a program says of one tensor.
struct StatedSharding {
  /// With every dimension whole, and none open.
  static StatedSharding of(mlir::Type type);

  Distribution distribution;
  /// For each dimension: whether the compiler may choose its cut.
  llvm::SmallVector<bool> isOpen;
  /// Processes in different places have different tensors, and not parts of one.
  Cut manual;
  /// The only process that holds the tensor, if there is one.
  std::optional<int64_t> owner;
};

/// 0 for what is no ranked tensor.
int64_t rankOf(mlir::Type type);

} // namespace tegula::stablehlo
