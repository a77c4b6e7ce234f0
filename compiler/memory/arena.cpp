#include "compiler/memory/arena.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>

namespace tegula {
namespace {

constexpr int64_t kMostBytes = std::numeric_limits<int64_t>::max();

/// What the search for gaps may cost, which keeps it linear. The spare alone is under a second.
constexpr size_t kProbesPerRequest = 128;
constexpr size_t kSpareProbes = size_t{4} << 20;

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
  int64_t nextGap(int64_t offset, int64_t size, size_t &probes) const {
    auto range = beginByEnd_.upper_bound(offset);
    for (++probes; range != beginByEnd_.end() && range->second - offset < size; ++range, ++probes)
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

  /// How many ranges all searches so far have looked at.
  size_t probes() const { return probes_; }

  int64_t lowestGap(size_t first, size_t last, int64_t size) {
    llvm::SmallVector<const AddressSet *, 64> sets;
    visit(first, last, [&](const Node &node, bool isCovered) {
      sets.push_back(isCovered ? &node.sometime : &node.throughout);
    });

    int64_t offset = 0;
    for (int64_t previous = -1; offset != previous;) {
      previous = offset;
      for (const AddressSet *set : sets)
        offset = set->nextGap(offset, size, probes_);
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

  size_t probes_ = 0;
  size_t leaves_;
  std::vector<Node> nodes_;
};

/// Hands out and takes back addresses as time goes by, as an allocator would at run time.
class FreeList {
public:
  /// From the smallest gap that is large enough. The last gap has no end to speak of.
  std::optional<int64_t> allocate(int64_t size) {
    auto gap = bySize_.lower_bound({size, 0});
    if (gap == bySize_.end())
      return std::nullopt;

    auto [gapSize, begin] = *gap;
    remove(begin);
    if (gapSize > size)
      add(begin + size, gapSize - size);
    return begin;
  }

  void free(int64_t begin, int64_t size) {
    if (sizeByBegin_.contains(begin + size))
      size += remove(begin + size);
    if (auto above = sizeByBegin_.lower_bound(begin); above != sizeByBegin_.begin()) {
      auto [belowBegin, belowSize] = *std::prev(above);
      if (belowBegin + belowSize == begin) {
        size += remove(belowBegin);
        begin = belowBegin;
      }
    }
    add(begin, size);
  }

private:
  void add(int64_t begin, int64_t size) {
    sizeByBegin_.emplace(begin, size);
    bySize_.emplace(size, begin);
  }

  int64_t remove(int64_t begin) {
    int64_t size = sizeByBegin_.extract(begin).mapped();
    bySize_.erase({size, begin});
    return size;
  }

  std::map<int64_t, int64_t> sizeByBegin_;
  std::set<std::pair<int64_t, int64_t>> bySize_;
};

/// The numbers of the requests that need any memory, by `key` and then by number.
template <typename Key>
llvm::SmallVector<size_t> sortedBy(llvm::ArrayRef<ArenaRequest> requests, Key key) {
  auto order = llvm::filter_to_vector(llvm::seq(requests.size()),
                                      [&](size_t index) { return requests[index].sizeBytes > 0; });
  llvm::sort(order, [&](size_t left, size_t right) {
    return std::pair(key(requests[left]), left) < std::pair(key(requests[right]), right);
  });
  return order;
}

void place(ArenaPlan &plan, size_t index, int64_t offset, int64_t sizeBytes) {
  plan.offsets[index] = offset;
  plan.sizeBytes = std::max(plan.sizeBytes, offset + sizeBytes);
}

std::optional<ArenaPlan> packLargestFirst(llvm::ArrayRef<ArenaRequest> requests) {
  // Two live ranges overlap only if one holds the start of the other, so no other steps matter.
  auto starts = llvm::map_to_vector(requests, [](const ArenaRequest &each) { return each.first; });
  llvm::sort(starts);

  ArenaPlan plan{.offsets = std::vector<int64_t>(requests.size())};
  Occupancy occupancy(starts.size());
  auto key = [](const ArenaRequest &each) { return std::pair(-each.sizeBytes, each.first); };
  for (size_t index : sortedBy(requests, key)) {
    const ArenaRequest &request = requests[index];
    size_t first = llvm::lower_bound(starts, request.first) - starts.begin();
    size_t last = llvm::upper_bound(starts, request.last) - starts.begin() - 1;
    int64_t offset = occupancy.lowestGap(first, last, request.sizeBytes);
    if (request.sizeBytes > kMostBytes - offset ||
        occupancy.probes() > kSpareProbes + kProbesPerRequest * requests.size())
      return std::nullopt;

    occupancy.take(first, last, offset, offset + request.sizeBytes);
    place(plan, index, offset, request.sizeBytes);
  }
  return plan;
}

std::optional<ArenaPlan> packEarliestFirst(llvm::ArrayRef<ArenaRequest> requests) {
  auto deaths = sortedBy(requests, [](const ArenaRequest &each) { return each.last; });
  const size_t *death = deaths.begin();

  ArenaPlan plan{.offsets = std::vector<int64_t>(requests.size())};
  FreeList gaps;
  gaps.free(0, kMostBytes);
  for (size_t index : sortedBy(requests, [](const ArenaRequest &each) { return each.first; })) {
    for (; requests[*death].last < requests[index].first; ++death)
      gaps.free(plan.offsets[*death], requests[*death].sizeBytes);

    std::optional<int64_t> offset = gaps.allocate(requests[index].sizeBytes);
    if (!offset)
      return std::nullopt;
    place(plan, index, *offset, requests[index].sizeBytes);
  }
  return plan;
}

} // namespace

std::optional<ArenaPlan> packArena(llvm::ArrayRef<ArenaRequest> requests, int64_t alignment) {
  std::vector<ArenaRequest> aligned(requests);
  for (ArenaRequest &request : aligned) {
    if (request.sizeBytes > kMostBytes - alignment)
      return std::nullopt;
    request.sizeBytes = llvm::divideCeilSigned(request.sizeBytes, alignment) * alignment;
  }

  std::optional<ArenaPlan> bySize = packLargestFirst(aligned);
  std::optional<ArenaPlan> byTime = packEarliestFirst(aligned);
  return bySize && (!byTime || bySize->sizeBytes <= byTime->sizeBytes) ? bySize : byTime;
}

} // namespace tegula
