#include "compiler/import/stablehlo/sharding/propagation.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// Each step returns whether it changed anything.
class Propagation {
public:
  Propagation(Links &links, int64_t processCount) : links_(links), processCount_(processCount) {}

  void run();

private:
  bool takeFromOperands(Link &link);
  bool noteWantedWhole(Link &link);
  bool takeFromUsers(Link &link);
  bool take(Link &link, Link::Factor &factor, const Cut &cut) const;

  /// For each use of what has the factor: the factor that it has there, or null.
  SmallVector<const Link::Factor *> usersOf(const Link &link, int factor) const;

  template <typename Range>
  bool sweep(Range &&links, bool (Propagation::*step)(Link &)) {
    bool isChanged = false;
    for (Link &link : links)
      isChanged |= (this->*step)(link);
    return isChanged;
  }

  Links &links_;
  int64_t processCount_;
};

bool Propagation::take(Link &link, Link::Factor &factor, const Cut &cut) const {
  if (factor.isFixed || !factor.cut.isWhole() || cut.isWhole() || factor.size % cut.parts() != 0)
    return false;
  SmallVector<Cut> cuts = {cut};
  for (const Link::Factor &other : link.factors)
    cuts.push_back(other.cut);
  if (!areIndependent(cuts, processCount_))
    return false;
  factor.cut = cut;
  return true;
}

/// Where cuts exclude each other, one that leaves no addends wins, and then the largest operand's.
bool Propagation::takeFromOperands(Link &link) {
  SmallVector<const Link::Member *> operands;
  for (const Link::Member &member : link.members)
    if (member.use)
      operands.push_back(&member);
  llvm::sort(operands, [](const Link::Member *left, const Link::Member *right) {
    return std::pair(-likelyCountOf(left->value), left) <
           std::pair(-likelyCountOf(right->value), right);
  });

  bool isChanged = false;
  for (bool isReduced : {false, true}) {
    for (const Link::Member *operand : operands) {
      for (auto [dimension, number] : llvm::enumerate(operand->factors)) {
        const Link::Factor *source = links_.placeOf(operand->value).factorOf(dimension);
        if (source && number != kNoFactor && link.factors[number].isReduced == isReduced)
          isChanged |= take(link, link.factors[number], source->cut);
      }
    }
  }
  return isChanged;
}

SmallVector<const Link::Factor *> Propagation::usersOf(const Link &link, int factor) const {
  SmallVector<const Link::Factor *> users;
  for (const Link::Member &member : link.members)
    for (auto [dimension, number] : llvm::enumerate(member.factors))
      if (number == factor && !member.use)
        for (OpOperand &use : member.value.getUses())
          users.push_back(links_.placeOf(use).factorOf(dimension));
  return users;
}

/// A factor whose users want different cuts counts too: each can slice the whole, with no exchange.
bool Propagation::noteWantedWhole(Link &link) {
  bool isChanged = false;
  for (auto [number, factor] : llvm::enumerate(link.factors)) {
    if (factor.isWantedWhole || !factor.cut.isWhole())
      continue;
    const Cut *wanted = nullptr;
    factor.isWantedWhole = factor.isFixed;
    for (const Link::Factor *user : usersOf(link, static_cast<int>(number))) {
      bool isCut = user && !user->cut.isWhole();
      factor.isWantedWhole |=
          !user || user->isWantedWhole || (isCut && wanted && *wanted != user->cut);
      wanted = isCut ? &user->cut : wanted;
    }
    isChanged |= factor.isWantedWhole;
  }
  return isChanged;
}

bool Propagation::takeFromUsers(Link &link) {
  noteWantedWhole(link);
  bool isChanged = false;
  for (auto [number, factor] : llvm::enumerate(link.factors))
    if (!factor.isWantedWhole && factor.cut.isWhole())
      for (const Link::Factor *user : usersOf(link, static_cast<int>(number)))
        isChanged |= take(link, factor, user->cut);
  return isChanged;
}

void Propagation::run() {
  do {
    while (sweep(links_.all(), &Propagation::takeFromOperands)) {
    }
    for (Link &link : links_.all())
      for (Link::Factor &factor : link.factors)
        factor.isWantedWhole = false;
    while (sweep(llvm::reverse(links_.all()), &Propagation::noteWantedWhole)) {
    }
  } while (sweep(llvm::reverse(links_.all()), &Propagation::takeFromUsers));
}

} // namespace

void propagateCuts(Links &links, int64_t processCount) {
  Propagation(links, processCount).run();
}

} // namespace tegula::stablehlo
