#include "compiler/driver/parameter_names.h"

#include <algorithm>

namespace tegula {
namespace {

using namespace runtime;
using Parts = std::vector<std::string>;

struct Leaf {
  size_t argument;
  const std::string *name;
  Parts parts;
};

/// The arguments whose names start alike.
struct Tree {
  std::vector<Leaf> leaves;
  size_t skippedParts = 0;
  size_t foundCount = 0;
};

const StoredParameter *find(const Leaf &leaf, size_t skippedParts, const ParameterFiles &files) {
  if (skippedParts == 0)
    return files.find(*leaf.name);
  return skippedParts < leaf.parts.size() ? files.find(std::span(leaf.parts).subspan(skippedParts))
                                          : nullptr;
}

Parts front(const Parts &parts, size_t count) {
  return {parts.begin(), parts.begin() + static_cast<ptrdiff_t>(std::min(count, parts.size()))};
}

std::map<Parts, Tree> groupIntoTrees(std::span<const std::string> names) {
  std::map<Parts, Tree> trees;
  for (size_t argument = 0; argument < names.size(); ++argument) {
    Parts parts = partsOfPath(names[argument]);
    if (parts.empty())
      continue;
    // Each of a Python function's `*args` is a tree of its own.
    bool isVariadic = parts.front() == "args" || parts.front() == "kwargs";
    trees[front(parts, isVariadic ? 2 : 1)].leaves.push_back({argument, &names[argument], parts});
  }
  return trees;
}

/// Parts can be left out only while they say nothing, which is while all leaves share them.
void chooseSkippedParts(Tree &tree, const ParameterFiles &files) {
  const Parts &first = tree.leaves.front().parts;
  for (size_t skipped = 0; skipped < first.size(); ++skipped) {
    size_t count = std::ranges::count_if(
        tree.leaves, [&](const Leaf &leaf) { return find(leaf, skipped, files) != nullptr; });
    if (count > tree.foundCount)
      std::tie(tree.skippedParts, tree.foundCount) = std::pair(skipped, count);

    auto sharesPart = [&](const Leaf &leaf) {
      return skipped < leaf.parts.size() && leaf.parts[skipped] == first[skipped];
    };
    if (!std::ranges::all_of(tree.leaves, sharesPart))
      return;
  }
}

Status missingLeaves(const Tree &tree, const ParameterFiles &files) {
  constexpr size_t kMostNamed = 8;
  std::string names;
  size_t count = 0;
  for (const Leaf &leaf : tree.leaves)
    if (!find(leaf, tree.skippedParts, files) && ++count <= kMostNamed)
      names += concat(names.empty() ? "" : ", ", *leaf.name);
  return badInput("no file has the ", count == 1 ? "parameter " : "parameters ", names,
                  count > kMostNamed ? concat(" and ", count - kMostNamed, " more") : "");
}

} // namespace

Result<std::vector<const StoredParameter *>> matchParameters(std::span<const std::string> names,
                                                             const ParameterFiles &files) {
  std::map<Parts, Tree> trees = groupIntoTrees(names);
  std::multimap<size_t, const Tree *> bySkippedParts;
  for (auto &[root, tree] : trees) {
    chooseSkippedParts(tree, files);
    if (tree.foundCount > 0)
      bySkippedParts.emplace(tree.skippedParts, &tree);
  }

  // Gradients and an optimizer's state are trees of the same shape as the parameters. The tree
  // that is named more fully gets the tensors.
  std::vector<const StoredParameter *> matches(names.size());
  std::map<const StoredParameter *, std::pair<const Leaf *, size_t>> claims;
  for (auto [skipped, tree] : bySkippedParts) {
    auto isOutclaimed = [&](const Leaf &leaf) {
      auto claim = claims.find(find(leaf, skipped, files));
      return claim != claims.end() && claim->second.second < skipped;
    };
    if (std::ranges::any_of(tree->leaves, isOutclaimed))
      continue;
    if (tree->foundCount < tree->leaves.size())
      return missingLeaves(*tree, files);

    for (const Leaf &leaf : tree->leaves) {
      const StoredParameter *stored = matches[leaf.argument] = find(leaf, skipped, files);
      if (auto [claim, isFirst] = claims.try_emplace(stored, &leaf, skipped); !isFirst)
        return badInput("parameter ", stored->name, " fits both ", *claim->second.first->name,
                        " and ", *leaf.name, "; give it the full name of one in its file");
    }
  }
  return matches;
}

} // namespace tegula
