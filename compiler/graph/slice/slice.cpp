#include "compiler/graph/slice/slice.h"

#include "compiler/graph/slice/slice_chain.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"

#include <algorithm>
#include <map>

using namespace mlir;

namespace tegula {
namespace {

/// Chains are sought through the writer and the readers of this many tensors at a step.
constexpr size_t kTensorsTried = 3;
constexpr size_t kMostSeeds = 4;
/// Each search walks a whole block, so this keeps the time linear in its length.
constexpr int64_t kMostSearches = 2048;
/// The part of the room that a slice is sized for. The arena has gaps.
constexpr double kFill = 0.9;
/// Where a chain cannot fit, slices of less than this part of the rest cost time and save little.
constexpr double kSmallestShare = 1.0 / 16;

struct Choice {
  Chain chain;
  ChainFinder *finder = nullptr;
  int64_t sliceCount = 0;
  int64_t slices = 0;
  double estimatedBytes = 0;
  /// The steps in it at which too much is live.
  int64_t crowdedSteps = 0;
};

/// The largest count up to `most` among those whose last slice repeats the least.
int64_t evenSliceCount(int64_t whole, int64_t most) {
  int64_t fewestSlices = llvm::divideCeilSigned(whole, most);
  auto work = [&](int64_t count) { return llvm::divideCeilSigned(whole, count) * count; };

  int64_t best = llvm::divideCeilSigned(whole, fewestSlices);
  for (int64_t slices = fewestSlices; slices <= std::min(2 * fewestSlices, fewestSlices + 64);
       ++slices)
    if (int64_t count = llvm::divideCeilSigned(whole, slices); work(count) < work(best))
      best = count;
  return best;
}

/// Whether the caller provides the memory of `tensor`.
bool isReturned(Value tensor) {
  while (tensor.hasOneUse() && isa<tg::ReshapeOp>(*tensor.user_begin()))
    tensor = tensor.user_begin()->getResult(0);
  return llvm::any_of(tensor.getUsers(), llvm::IsaPred<func::ReturnOp>);
}

class Slicer {
public:
  Slicer(func::FuncOp function, const Timeline &timeline, std::vector<Operation *> origins,
         int64_t allowedBytes)
      : bounds_(function), timeline_(timeline), live_(timeline.liveBytes()),
        origins_(std::move(origins)), isSliced_(live_.size()),
        allowedBytes_(static_cast<double>(std::max<int64_t>(allowedBytes, 0))) {}

  bool run() {
    SmallVector<size_t> steps = llvm::to_vector(llvm::seq(live_.size()));
    llvm::sort(steps, [&](size_t left, size_t right) {
      return std::pair(-live_[left], left) < std::pair(-live_[right], right);
    });

    bool hasChanged = false;
    for (size_t step : steps) {
      if (isSliced_[step] || !isCrowded(step))
        continue;
      // Nothing is gained by taking other steps lower than one that stays high.
      std::optional<Choice> choice = choose(step);
      if (!choice)
        break;
      allowedBytes_ = std::max(allowedBytes_, choice->estimatedBytes);
      apply(*choice);
      hasChanged = true;
    }
    return hasChanged;
  }

private:
  bool isCrowded(size_t step) const { return static_cast<double>(live_[step]) > allowedBytes_; }

  ChainFinder &finderFor(Operation *op) {
    return finders_.try_emplace(op->getBlock(), *op->getBlock(), bounds_).first->second;
  }

  llvm::SetVector<Operation *> seedsAt(size_t step) {
    SmallVector<const Timeline::Tensor *> live = timeline_.liveAt(step);
    SmallVector<size_t> steps = {step};
    for (const Timeline::Tensor *tensor : ArrayRef(live).take_front(kTensorsTried))
      llvm::append_range(steps, ArrayRef(tensor->uses).take_front(2));

    llvm::SetVector<Operation *> seeds;
    for (size_t each : steps)
      if (Operation *op = origins_[each];
          op && seeds.size() < kMostSeeds && !finderFor(op).isRecomputed(op))
        seeds.insert(op);
    return seeds;
  }

  std::optional<Choice> choose(size_t step) {
    std::optional<Choice> best;
    std::vector<Chain> tried;
    for (Operation *seed : seedsAt(step)) {
      ChainFinder &finder = finderFor(seed);
      IndexSpace &space = finder.tracker().space();
      Position sizes = loopSizes(space, seed);
      SmallVector<Axis> cuts;
      for (auto [loop, size] : llvm::enumerate(sizes))
        cuts.push_back({static_cast<unsigned>(loop), size, space.constant(1)});

      for (size_t next = 0; next < cuts.size(); ++next) {
        Axis cut = cuts[next];
        auto hasCut = [&](const Chain &chain) { return chain.cuts.lookup(seed) == cut; };
        if (largestOf(cut.count) < 2 || llvm::any_of(tried, hasCut) || ++searches_ > kMostSearches)
          continue;

        tried.push_back(finder.chainThrough(seed, cut));
        std::optional<Choice> choice = weigh(tried.back(), finder, step);
        if (choice && (!best || rankOf(*choice) < rankOf(*best)))
          best = std::move(choice);

        // Either part of an axis may get through a reshape that stopped the whole.
        for (Index part : finder.tracker().takeSplits())
          if (Index rest = exactQuotient(cut.count, part))
            cuts.append(
                {{cut.dimension, rest, cut.inner * part}, {cut.dimension, part, cut.inner}});
      }
    }
    return best;
  }

  /// Of the chains that fit, one long loop of large slices is the fastest.
  std::tuple<double, int64_t, int64_t> rankOf(const Choice &choice) const {
    return {std::max(choice.estimatedBytes, allowedBytes_), -choice.crowdedSteps, choice.slices};
  }

  /// 0 where there is no bound.
  int64_t largestOf(Index count) const {
    if (count.terms().size() != 1)
      return 0;
    int64_t largest = count.terms().front().coefficient;
    for (const Atom *atom : count.terms().front().atoms)
      if (llvm::MulOverflow(largest, bounds_.largest(atom->value).value_or(0), largest))
        return 0;
    return largest;
  }

  struct Estimate {
    /// What stays as it is, and what shrinks with the slice.
    double wholeBytes = 0;
    double slicedBytes = 0;
  };

  Estimate estimate(const Chain &chain, const ChainFinder &finder, size_t step) const {
    auto isInChain = [&](size_t use) { return chain.cuts.contains(origins_[use]); };
    auto isInLoop = [&](size_t use) {
      return isInChain(use) || finder.isRecomputed(origins_[use]);
    };

    Estimate estimate;
    Timeline within{timeline_.steps, {}};
    for (const Timeline::Tensor &tensor : timeline_.tensors) {
      Operation *writer = origins_[tensor.uses.front()];
      bool isFromAround = writer && writer->getBlock() != &finder.block();
      bool isUsed = llvm::any_of(tensor.uses, isInChain);
      if (isUsed && llvm::all_of(tensor.uses, isInLoop))
        within.tensors.push_back(tensor);
      else if ((!isUsed || isFromAround) && tensor.first <= step && step <= tensor.last)
        estimate.wholeBytes += static_cast<double>(tensor.sizeBytes);
    }
    estimate.slicedBytes = static_cast<double>(within.liveBytes()[within.peakStep()]);

    for (Value input : chain.inputs)
      estimate.wholeBytes += static_cast<double>(largestBytesOf(input, bounds_));
    for (Value output : chain.outputs) {
      auto bytes = static_cast<double>(largestBytesOf(output, bounds_));
      estimate.wholeBytes += isReturned(output) ? 0 : bytes;
      estimate.slicedBytes += bytes / static_cast<double>(chain.outputs.size());
    }
    return estimate;
  }

  /// Nothing if slicing `chain` would not lower what is live at `step`.
  std::optional<Choice> weigh(const Chain &chain, ChainFinder &finder, size_t step) const {
    if (chain.outputs.empty())
      return std::nullopt;
    auto [wholeBytes, slicedBytes] = estimate(chain, finder, step);
    int64_t whole = largestOf(chain.count());
    double bytesForEach = std::max(slicedBytes, 1.0) / static_cast<double>(whole);
    double room = allowedBytes_ - wholeBytes >= bytesForEach ? (allowedBytes_ - wholeBytes) * kFill
                                                             : wholeBytes * kSmallestShare;
    double most = std::clamp(room / bytesForEach, 1.0, static_cast<double>(whole - 1));

    Choice choice{chain, &finder, evenSliceCount(whole, static_cast<int64_t>(most))};
    choice.slices = llvm::divideCeilSigned(whole, choice.sliceCount);
    choice.estimatedBytes = wholeBytes + bytesForEach * static_cast<double>(choice.sliceCount);
    for (auto [each, origin] : llvm::enumerate(origins_))
      choice.crowdedSteps += isCrowded(each) && chain.cuts.contains(origin) ? 1 : 0;
    if (choice.estimatedBytes >= static_cast<double>(live_[step]))
      return std::nullopt;
    return choice;
  }

  void apply(const Choice &choice) {
    DenseSet<Operation *> erased;
    sliceChain(choice.chain, choice.sliceCount, *choice.finder,
               [&](Operation *op) { erased.insert(op); });
    finders_.clear();

    for (auto [step, origin] : llvm::enumerate(origins_)) {
      if (erased.contains(origin)) {
        isSliced_[step] = true;
        origin = nullptr;
      }
    }
  }

  SizeBounds bounds_;
  const Timeline &timeline_;
  std::vector<int64_t> live_;
  std::vector<Operation *> origins_;
  std::vector<bool> isSliced_;
  double allowedBytes_;
  std::map<Block *, ChainFinder> finders_;
  int64_t searches_ = 0;
};

} // namespace

bool sliceToFit(func::FuncOp function, const Timeline &timeline, std::vector<Operation *> origins,
                int64_t allowedBytes) {
  return Slicer(function, timeline, std::move(origins), allowedBytes).run();
}

} // namespace tegula
