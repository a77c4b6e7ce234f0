#include "compiler/memory/arena.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

namespace tegula {
namespace {

/// A set of addresses. Ranges that touch are joined, so a tight packing is only a few of them.
class AddressSet {
public:
  void insert(int64_t begin, int64_t end) {
    auto range = beginByEnd_.lower_bound(begin);
    while (range != beginByEnd_.end() && range->second <= end) {
      begin = std::min(begin, range->second);
      end = std::max(end, range->first);
      range = beginByEnd_.erase(range);
    }
    beginByEnd_.emplace_hint(range, end, begin);
  }

  /// The lowest address from `offset` on that starts a gap of `size` bytes.
  int64_t nextGap(int64_t offset, int64_t size) const {
    auto range = beginByEnd_.upper_bound(offset);
    for (; range != beginByEnd_.end() && range->second - offset < size; ++range)
      offset = range->first;
    return offset;
  }

private:
  std::map<int64_t, int64_t> beginByEnd_;
};

/// Which addresses are taken when. It is a segment tree over the steps, so that a question about a
/// span of time consults a logarithmic number of sets, however many transients live in the span.
class Occupancy {
public:
  explicit Occupancy(size_t steps) : leaves_(llvm::PowerOf2Ceil(steps + 1)), nodes_(2 * leaves_) {}

  int64_t lowestGap(size_t first, size_t last, int64_t size) {
    llvm::SmallVector<const AddressSet *, 64> sets;
    visit(first, last, [&](const Node &node, bool isCovered) {
      sets.push_back(isCovered ? &node.sometime : &node.throughout);
    });

    int64_t offset = 0;
    for (int64_t previous = -1; offset != previous;) {
      previous = offset;
      for (const AddressSet *set : sets)
        offset = set->nextGap(offset, size);
    }
    return offset;
  }

  void take(size_t first, size_t last, int64_t begin, int64_t end) {
    visit(first, last, [&](Node &node, bool isCovered) {
      node.sometime.insert(begin, end);
      if (isCovered)
        node.throughout.insert(begin, end);
    });
  }

private:
  /// Each set leaves out what is in `throughout` of a node above.
  struct Node {
    AddressSet throughout;
    AddressSet sometime;
  };

  /// Visits the fewest nodes that make up the steps `first` to `last`, and the nodes above them.
  void visit(size_t first, size_t last, llvm::function_ref<void(Node &, bool isCovered)> visitor) {
    struct Span {
      size_t node, begin, end;
    };
    llvm::SmallVector<Span, 64> pending = {{1, 0, leaves_}};
    while (!pending.empty()) {
      auto [node, begin, end] = pending.pop_back_val();
      if (end <= first || last < begin)
        continue;

      bool isCovered = first <= begin && end - 1 <= last;
      visitor(nodes_[node], isCovered);
      if (!isCovered) {
        size_t middle = (begin + end) / 2;
        pending.push_back({2 * node, begin, middle});
        pending.push_back({2 * node + 1, middle, end});
      }
    }
  }

  size_t leaves_;
  std::vector<Node> nodes_;
};

} // namespace

llvm::raw_ostream &operator<<(llvm::raw_ostream &stream, const ArenaPlan &plan) {
  stream << plan.sizeBytes << " bytes, offsets [";
  llvm::interleaveComma(plan.offsets, stream);
  return stream << "]";
}

std::optional<ArenaPlan> packArena(llvm::ArrayRef<ArenaRequest> requests, int64_t alignment) {
  // Two live ranges overlap only if one holds the start of the other, so no other steps matter.
  auto starts = llvm::map_to_vector(requests, [](const ArenaRequest &each) { return each.first; });
  llvm::sort(starts);

  auto order = llvm::to_vector(llvm::seq(requests.size()));
  llvm::sort(order, [&](size_t left, size_t right) {
    return std::tuple(-requests[left].sizeBytes, requests[left].first, left) <
           std::tuple(-requests[right].sizeBytes, requests[right].first, right);
  });

  ArenaPlan plan{.offsets = std::vector<int64_t>(requests.size())};
  Occupancy occupancy(starts.size());
  for (size_t index : order) {
    const ArenaRequest &request = requests[index];
    if (request.sizeBytes == 0)
      continue;

    size_t first = llvm::lower_bound(starts, request.first) - starts.begin();
    size_t last = llvm::upper_bound(starts, request.last) - starts.begin() - 1;
    int64_t offset = occupancy.lowestGap(first, last, request.sizeBytes);
    if (request.sizeBytes > std::numeric_limits<int64_t>::max() - alignment - offset)
      return std::nullopt;

    auto end = static_cast<int64_t>(llvm::alignTo(offset + request.sizeBytes, alignment));
    occupancy.take(first, last, offset, end);
    plan.offsets[index] = offset;
    plan.sizeBytes = std::max(plan.sizeBytes, end);
  }
  return plan;
}

} // namespace tegula
