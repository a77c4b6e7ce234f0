#include "compiler/backend/spirv/runs.h"

#include "compiler/backend/spirv/arithmetic.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "format/gpu_abi.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>

#include <bit>
#include <map>

using namespace mlir;

namespace tegula::spirv {
namespace {

constexpr int64_t kLeastRunBytes = 4;

/// A constant plus multiples of values, which wraps around as an index does.
struct Sum {
  using Terms = std::map<void *, uint64_t>;

  void add(const Sum &other, uint64_t factor) {
    constant += other.constant * factor;
    for (auto [value, coefficient] : other.terms)
      if ((terms[value] += coefficient * factor) == 0)
        terms.erase(value);
  }

  Terms terms;
  uint64_t constant = 0;
};

class Offsets {
public:
  const Sum &sumOf(Value index) {
    auto found = sums_.find(index.getAsOpaquePointer());
    if (found == sums_.end())
      found = sums_.emplace(index.getAsOpaquePointer(), takeApart(index)).first;
    return found->second;
  }

private:
  Sum takeApart(Value index) {
    if (std::optional<int64_t> number = getConstantIntValue(index))
      return {{}, static_cast<uint64_t>(*number)};

    Sum sum;
    Operation *op = index.getDefiningOp();
    if (isa_and_present<arith::AddIOp, arith::SubIOp>(op)) {
      sum.add(sumOf(op->getOperand(0)), 1);
      sum.add(sumOf(op->getOperand(1)), isa<arith::AddIOp>(op) ? 1 : -1);
    } else if (isa_and_present<arith::MulIOp>(op) && sumOf(op->getOperand(1)).terms.empty()) {
      // Folding has put a constant last.
      sum.add(sumOf(op->getOperand(0)), sumOf(op->getOperand(1)).constant);
    } else {
      sum.terms[index.getAsOpaquePointer()] = 1;
    }
    return sum;
  }

  std::map<void *, Sum> sums_;
};

class RunFinder {
public:
  void visit(Block &block) {
    for (Operation &op : block) {
      if (isa<memref::LoadOp, memref::StoreOp>(op))
        add(&op, *accessOf(&op));
      else if (!isMemoryEffectFree(&op))
        closeAll(/*evenLoads=*/!onlyReads(&op));
    }
    closeAll(/*evenLoads=*/true);
  }

  DenseMap<Operation *, Run> runs;

private:
  /// Accesses of one buffer that can still move to each other, by the two parts of their offsets.
  struct Open {
    bool areStores = false;
    std::map<Sum::Terms, std::map<int64_t, Operation *>> groups;
  };

  static bool onlyReads(Operation *op) {
    auto effects = getEffectsRecursively(op);
    return effects && llvm::all_of(*effects, [](const MemoryEffects::EffectInstance &effect) {
             return isa<MemoryEffects::Read>(effect.getEffect());
           });
  }

  /// No two buffers overlap if one of them is written, unless they are views.
  void add(Operation *op, const Access &access) {
    if (access.buffer.getDefiningOp<memref::ViewOp>())
      return;
    const Sum &offset = offsets_.sumOf(access.offset);
    auto constant = static_cast<int64_t>(offset.constant);
    bool isStore = isa<memref::StoreOp>(op);

    // A store passes only those that surely go elsewhere.
    Open &open = open_[access.buffer];
    auto group = open.groups.find(offset.terms);
    if (open.areStores != isStore ||
        (isStore && (group == open.groups.end() || group->second.contains(constant))))
      close(open);
    open.areStores = isStore;
    open.groups[offset.terms].emplace(constant, op);
  }

  void closeAll(bool evenLoads) {
    for (auto &[buffer, open] : open_)
      if (evenLoads || open.areStores)
        close(open);
  }

  void close(Open &open) {
    for (auto &[terms, members] : open.groups)
      for (auto [first, op] : members)
        if (!runs.contains(op))
          takeLongestRun(members, first);
    open.groups.clear();
  }

  void takeLongestRun(const std::map<int64_t, Operation *> &members, int64_t first) {
    Access start = *accessOf(members.at(first));
    int64_t bytes = start.elementBytes();
    int64_t most = std::min<int64_t>(start.alignmentBytes, format::kGpuBufferAlignment) / bytes;

    Run run;
    while (std::ssize(run) < most && members.contains(first + std::ssize(run)))
      run.push_back(members.at(first + std::ssize(run)));
    run.resize(std::bit_floor(run.size()));
    if (run.size() > 1 && std::ssize(run) * bytes >= kLeastRunBytes)
      for (Operation *member : run)
        runs[member] = run;
  }

  Offsets offsets_;
  DenseMap<Value, Open> open_;
};

} // namespace

int64_t Access::elementBytes() const {
  return llvm::divideCeil(bitsOf(cast<MemRefType>(buffer.getType()).getElementType()), 8);
}

std::optional<Access> accessOf(Operation *op) {
  if (auto load = dyn_cast<memref::LoadOp>(op))
    return Access{load.getMemref(), load.getIndices().front(), load.getAlignment().value_or(1)};
  if (auto store = dyn_cast<memref::StoreOp>(op))
    return Access{store.getMemref(), store.getIndices().front(), store.getAlignment().value_or(1)};
  if (auto load = dyn_cast<tg::LoadWordsOp>(op))
    return Access{load.getBuffer(), load.getOffset()};
  return std::nullopt;
}

DenseMap<Operation *, Run> findRuns(func::FuncOp kernel) {
  RunFinder finder;
  kernel.walk([&](Block *block) { finder.visit(*block); });
  return std::move(finder.runs);
}

} // namespace tegula::spirv
