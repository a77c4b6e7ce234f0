#include "compiler/import/stablehlo/sharding/links.h"

#include "compiler/import/stablehlo/sharding/dimension_rules.h"

#include <numeric>

using namespace mlir;

namespace tegula::stablehlo {

double likelyCountOf(Value value) {
  // A guess.
  constexpr double kDynamicSize = 128;
  double count = 1;
  for (int64_t size : cast<RankedTensorType>(value.getType()).getShape())
    count *= ShapedType::isDynamic(size) ? kDynamicSize : static_cast<double>(size);
  return count;
}

Link Link::of(Operation *op) {
  Link link;
  for (OpOperand &use : op->getOpOperands())
    link.addUse(use);
  for (Value result : op->getResults())
    link.addDefinition(result);
  return link;
}

void Link::addUse(OpOperand &use) {
  addDefinition(use.get());
  members.back().use = &use;
}

void Link::addDefinition(Value value) {
  isValid &= isa<RankedTensorType>(value.getType());
  members.push_back({value, nullptr, SmallVector<int>(rankOf(value.getType()), kNoFactor)});
}

void Link::tie(ArrayRef<Dimension> dimensions, bool isReduced) {
  Factor &factor = factors.emplace_back();
  factor.isReduced = isReduced;
  for (auto [number, dimension] : dimensions) {
    Member &member = members[number];
    isValid &= dimension >= 0 && dimension < std::ssize(member.factors) &&
               member.factors[dimension] == kNoFactor;
    if (!isValid)
      return;
    member.factors[dimension] = static_cast<int>(factors.size() - 1);
    int64_t size = cast<RankedTensorType>(member.value.getType()).getDimSize(dimension);
    factor.size = ShapedType::isDynamic(size) ? factor.size : std::gcd(factor.size, size);
  }
}

void Link::tieAlike(function_ref<bool(int64_t)> isTied) {
  size_t rank = 0;
  for (const Member &member : members)
    rank = std::max(rank, member.factors.size());

  for (int64_t dimension : llvm::seq(static_cast<int64_t>(rank))) {
    SmallVector<Dimension> dimensions;
    for (auto [number, member] : llvm::enumerate(members)) {
      isValid &= member.factors.empty() || member.factors.size() == rank;
      if (!member.factors.empty())
        dimensions.push_back({number, dimension});
    }
    if (isValid && (!isTied || isTied(dimension)))
      tie(dimensions);
  }
}

Distribution Link::distributionOf(const Member &member) const {
  Distribution distribution;
  for (int factor : member.factors)
    distribution.dimensions.push_back(factor == kNoFactor ? Cut() : factors[factor].cut);
  for (const Factor &factor : factors) {
    if (!member.use && factor.isReduced && !factor.cut.isWhole()) {
      distribution.addends = distribution.addends.then(factor.cut);
      distribution.combiner = combiner;
    }
  }
  return distribution;
}

Link::Factor *Links::Place::factorOf(int64_t dimension) const {
  return !link || member->factors[dimension] == kNoFactor
             ? nullptr
             : &link->factors[member->factors[dimension]];
}

void Links::add(Link link) {
  if (link.isValid && !link.factors.empty())
    links_.push_back(std::move(link));
}

void Links::addStated(Link link, const StatedSharding &sharding) {
  link.tieAlike();
  for (auto [factor, cut, isOpen] :
       llvm::zip(link.factors, sharding.distribution.dimensions, sharding.isOpen)) {
    factor.cut = cut;
    factor.isFixed = !isOpen;
  }
  add(std::move(link));
}

void Links::addAnnotation(Operation *op, const Annotation &annotation) {
  using enum Annotation::Kind;
  Link link;
  if (annotation.kind == Constraint || annotation.kind == Entry)
    link.addUse(op->getOpOperand(0));
  if (annotation.kind == Constraint || annotation.kind == Exit)
    link.addDefinition(op->getResult(0));

  StatedSharding sharding = annotation.sharding;
  if (annotation.kind != Constraint)
    llvm::fill(sharding.isOpen, false);
  addStated(std::move(link), sharding);
}

/// For a loop, a branch or a barrier: a link for each of its results.
void Links::addCarried(Operation *op) {
  StringRef name = op->getName().stripDialect();
  SmallVector<Operation *> sources;
  SmallVector<ValueRange> targets = {op->getResults()};
  if (name == "while" || name == "optimization_barrier")
    sources.push_back(op);
  for (Region &region : op->getRegions()) {
    if (name == "while")
      targets.emplace_back(region.getArguments());
    if (name != "while" || region.getRegionNumber() == 1)
      sources.push_back(&region.front().back());
  }
  unsigned count = op->getNumResults();
  if (llvm::any_of(sources, [&](Operation *source) { return source->getNumOperands() != count; }) ||
      llvm::any_of(targets, [&](ValueRange values) { return values.size() != count; }))
    return;

  for (unsigned number : llvm::seq(count)) {
    Link link;
    for (Operation *source : sources)
      link.addUse(source->getOpOperand(number));
    for (ValueRange values : targets)
      link.addDefinition(values[number]);
    link.tieAlike();
    add(std::move(link));
  }
}

Links::Links(func::FuncOp function, const Annotations &annotations) {
  for (BlockArgument argument : function.getArguments()) {
    Link link;
    link.addDefinition(argument);
    addStated(std::move(link), annotations.ports[argument.getArgNumber()]);
  }

  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    const auto *cast = annotations.casts.find(op);
    bool isManual = annotations.manualOps.contains(op);
    if (cast != annotations.casts.end()) {
      if (!isManual || cast->second.kind != Annotation::Kind::Constraint)
        addAnnotation(op, cast->second);
    } else if (!isManual && carriesValues(op)) {
      addCarried(op);
    } else if (!isManual) {
      add(linkOf(op));
    }
  });

  for (OpOperand &use : function.front().back().getOpOperands()) {
    Link link;
    link.addUse(use);
    link.isValid &=
        rankOf(use.get().getType()) == rankOf(function.getResultTypes()[use.getOperandNumber()]);
    addStated(std::move(link),
              annotations.ports[function.getNumArguments() + use.getOperandNumber()]);
  }

  for (Link &link : links_)
    for (const Link::Member &member : link.members)
      (member.use ? uses_[member.use] : definitions_[member.value]) = {&link, &member};
}

} // namespace tegula::stablehlo
