// Quotients and remainders, and the conversions between positions and offsets that need them.
#include "compiler/ir/index/index.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <numeric>

using namespace mlir;

namespace tegula {
namespace {

/// dividend = quotient * divisor + remainder.
struct Division {
  Index quotient;
  Index remainder;
};

Index indexOf(IndexSpace &space, const Atom *atom) {
  return space.sum({Term{1, {atom}}});
}

Index replaceAtoms(Index index, function_ref<Index(const Atom *)> replacement) {
  Index result = index.space().constant(0);
  for (const Term &term : index.terms()) {
    Index replaced = index.space().constant(term.coefficient);
    for (const Atom *atom : term.atoms)
      replaced = replaced * replacement(atom);
    result = result + replaced;
  }
  return result;
}

std::optional<Term> divideExactly(Term term, const Term &divisor) {
  if (term.coefficient % divisor.coefficient != 0)
    return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const Atom *atom : divisor.atoms) {
    auto *found = llvm::find(term.atoms, atom);
    if (found == term.atoms.end())
      return std::nullopt;
    term.atoms.erase(found);
  }
  return term;
}

/// Moves the terms that are multiples of `divisor` to the quotient. What remains may be of any
/// size.
Division splitMultiples(Index dividend, const Term &divisor) {
  IndexSpace &space = dividend.space();
  SmallVector<Term> multiples;
  for (const Term &term : dividend.terms()) {
    if (term.atoms.empty() && divisor.atoms.empty())
      multiples.push_back({llvm::divideFloorSigned(term.coefficient, divisor.coefficient), {}});
    else if (std::optional<Term> exact = divideExactly(term, divisor))
      multiples.push_back(*exact);
  }
  Index quotient = space.sum(multiples);
  return {quotient, dividend - quotient * space.sum({divisor})};
}

bool isBelow(Index index, Index limit) {
  return index.isNonNegative() && (limit - 1 - index).isNonNegative();
}

Division divide(Index dividend, Index divisor);

/// With 0 <= lane < 8, (8 * i + lane) / 64 is i / 8: the small part cannot carry. This is what
/// keeps a vector contiguous on its way through a reshape.
std::optional<Division> divideByCommonFactor(Index dividend, int64_t divisor) {
  IndexSpace &space = dividend.space();
  SmallVector<int64_t> factors;
  for (const Term &term : dividend.terms())
    factors.push_back(std::gcd(term.coefficient, divisor));
  llvm::sort(factors, std::greater());

  for (int64_t factor : factors) {
    if (factor == 1 || factor == divisor)
      continue;
    auto [large, small] = splitMultiples(dividend, Term{factor, {}});
    if (!isBelow(small, space.constant(factor)))
      continue;
    Division coarse = divide(large, space.constant(divisor / factor));
    return Division{coarse.quotient, coarse.remainder * factor + small};
  }
  return std::nullopt;
}

Division divide(Index dividend, Index divisor) {
  IndexSpace &space = dividend.space();
  Index whole = space.constant(0);
  // Only a tensor without elements has a size of zero, and its indices are never used.
  if (divisor.is(0))
    return {whole, whole};
  if (isBelow(dividend, divisor))
    return {whole, dividend};

  Index rest = dividend;
  if (divisor.terms().size() == 1 && divisor.terms().front().coefficient > 0) {
    // The promised bounds get the first try, and then the lanes that they hide.
    for (bool exposed : {false, true}) {
      Division split = splitMultiples(exposed ? exposeLanes(rest) : rest, divisor.terms().front());
      whole = whole + split.quotient;
      rest = split.remainder;
      if (isBelow(rest, divisor))
        return {whole, rest};
    }
    if (std::optional<int64_t> number = divisor.constant())
      if (std::optional<Division> coarse = divideByCommonFactor(rest, *number))
        return {whole + coarse->quotient, coarse->remainder};
  }
  return {whole + space.compound(Atom::Kind::Quotient, rest, divisor),
          space.compound(Atom::Kind::Remainder, rest, divisor)};
}

/// Finds f * (a / b) * b + f * (a % b) in `index`, and writes f * a for it.
std::optional<Index> recombineOnce(Index index) {
  IndexSpace &space = index.space();
  for (const Term &term : index.terms()) {
    for (auto [position, atom] : llvm::enumerate(term.atoms)) {
      if (atom->kind != Atom::Kind::Remainder)
        continue;
      Term others = term;
      others.atoms.erase(others.atoms.begin() + position);
      Index factor = space.sum({others});
      Index partner =
          factor * atom->right * space.compound(Atom::Kind::Quotient, atom->left, atom->right);

      Index rest = index - space.sum({term}) - partner;
      if (rest.terms().size() + 1 + partner.terms().size() == index.terms().size())
        return rest + factor * atom->left;
    }
  }
  return std::nullopt;
}

Index recombine(Index index) {
  while (std::optional<Index> simpler = recombineOnce(index))
    index = *simpler;
  return index;
}

class Substitution {
public:
  Substitution(ArrayRef<Index> from, ArrayRef<Index> to) {
    for (auto [placeholder, replacement] : llvm::zip_equal(from, to))
      if (!placeholder.constant())
        replacements_[placeholder.terms().front().atoms.front()] = replacement;
  }

  Index apply(Index index) {
    return recombine(
        replaceAtoms(index, [&](const Atom *atom) { return apply(index.space(), atom); }));
  }

private:
  Index apply(IndexSpace &space, const Atom *atom) {
    if (Index known = replacements_.lookup(atom))
      return known;
    Index result = rebuild(space, atom);
    return replacements_[atom] = result;
  }

  Index rebuild(IndexSpace &space, const Atom *atom) {
    if (!atom->left)
      return indexOf(space, atom);

    Index left = apply(atom->left);
    Index right = apply(atom->right);
    switch (atom->kind) {
    case Atom::Kind::Quotient:
      return floorDiv(left, right);
    case Atom::Kind::Remainder:
      return mod(left, right);
    case Atom::Kind::Minimum:
      return min(left, right);
    default:
      return bounded(left, right);
    }
  }

  llvm::DenseMap<const Atom *, Index> replacements_;
};

} // namespace

Index floorDiv(Index dividend, Index divisor) {
  return divide(dividend, divisor).quotient;
}

Index floorDiv(Index dividend, int64_t divisor) {
  return floorDiv(dividend, dividend.space().constant(divisor));
}

Index ceilDiv(Index dividend, int64_t divisor) {
  return floorDiv(dividend + (divisor - 1), divisor);
}

Index mod(Index dividend, Index divisor) {
  return divide(dividend, divisor).remainder;
}

Index mod(Index dividend, int64_t divisor) {
  return mod(dividend, dividend.space().constant(divisor));
}

Index exactQuotient(Index dividend, Index divisor) {
  if (dividend.terms().size() != 1 || divisor.terms().size() != 1 ||
      divisor.terms().front().coefficient <= 0)
    return {};
  std::optional<Term> quotient = divideExactly(dividend.terms().front(), divisor.terms().front());
  return quotient ? dividend.space().sum({*quotient}) : Index();
}

Index exposeLanes(Index index) {
  return replaceAtoms(index, [&](const Atom *atom) {
    bool hidesLanes = atom->kind == Atom::Kind::Bounded && atom->isVarying;
    return hidesLanes ? exposeLanes(atom->left) : indexOf(index.space(), atom);
  });
}

Index linearize(IndexSpace &space, ArrayRef<Index> position, ArrayRef<Index> sizes) {
  Index offset = space.constant(0);
  for (auto [index, size] : llvm::zip_equal(position, sizes))
    offset = offset * size + index;
  return recombine(offset);
}

Position delinearize(Index offset, ArrayRef<Index> sizes) {
  Position position(sizes.size(), offset.space().constant(0));
  // The outermost dimension that is not of size 1 takes what is left, with no remainder.
  size_t outermost = llvm::find_if(sizes, [](Index size) { return !size.is(1); }) - sizes.begin();
  for (size_t dimension = sizes.size(); dimension-- > outermost + 1;) {
    Division division = divide(offset, sizes[dimension]);
    position[dimension] = division.remainder;
    offset = division.quotient;
  }
  if (outermost < sizes.size())
    position[outermost] = offset;
  return position;
}

Position substitute(ArrayRef<Index> indices, ArrayRef<Index> from, ArrayRef<Index> to) {
  Substitution substitution(from, to);
  return llvm::map_to_vector<4>(indices, [&](Index index) { return substitution.apply(index); });
}

} // namespace tegula
