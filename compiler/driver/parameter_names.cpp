#include "compiler/driver/parameter_names.h"

#include <algorithm>

namespace tegula {
namespace {

using namespace runtime;
using Words = std::vector<std::string>;

struct Leaf {
  size_t argument;
  const std::string *name;
  Words words;
};

/// The arguments whose names start alike.
struct Tree {
  std::vector<Leaf> leaves;
  size_t skippedWords = 0;
  size_t foundCount = 0;
};

const StoredParameter *find(const Leaf &leaf, size_t skippedWords, const ParameterFiles &files) {
  if (skippedWords == 0)
    return files.find(*leaf.name);
  return skippedWords < leaf.words.size() ? files.find(std::span(leaf.words).subspan(skippedWords))
                                          : nullptr;
}

Words front(const Words &words, size_t count) {
  return {words.begin(), words.begin() + static_cast<ptrdiff_t>(std::min(count, words.size()))};
}

std::map<Words, Tree> groupIntoTrees(std::span<const std::string> names) {
  std::map<Words, Tree> trees;
  for (size_t argument = 0; argument < names.size(); ++argument) {
    Words words = wordsOfPath(names[argument]);
    if (words.empty())
      continue;
    // Each of a Python function's `*args` is a tree of its own.
    bool isVariadic = words.front() == "args" || words.front() == "kwargs";
    trees[front(words, isVariadic ? 2 : 1)].leaves.push_back({argument, &names[argument], words});
  }
  return trees;
}

/// Words can be left out only while they say nothing, which is while all leaves share them.
void chooseSkippedWords(Tree &tree, const ParameterFiles &files) {
  const Words &first = tree.leaves.front().words;
  for (size_t skipped = 0; skipped < first.size(); ++skipped) {
    size_t count = std::ranges::count_if(
        tree.leaves, [&](const Leaf &leaf) { return find(leaf, skipped, files) != nullptr; });
    if (count > tree.foundCount)
      std::tie(tree.skippedWords, tree.foundCount) = std::pair(skipped, count);

    auto sharesWord = [&](const Leaf &leaf) {
      return skipped < leaf.words.size() && leaf.words[skipped] == first[skipped];
    };
    if (!std::ranges::all_of(tree.leaves, sharesWord))
      return;
  }
}

Status missingLeaves(const Tree &tree, const ParameterFiles &files) {
  constexpr size_t kMostNamed = 8;
  std::string names;
  size_t count = 0;
  for (const Leaf &leaf : tree.leaves)
    if (!find(leaf, tree.skippedWords, files) && ++count <= kMostNamed)
      names += concat(names.empty() ? "" : ", ", *leaf.name);
  return badInput("no file has the ", count == 1 ? "parameter " : "parameters ", names,
                  count > kMostNamed ? concat(" and ", count - kMostNamed, " more") : "");
}

} // namespace

Result<std::vector<const StoredParameter *>> matchParameters(std::span<const std::string> names,
                                                             const ParameterFiles &files) {
  std::map<Words, Tree> trees = groupIntoTrees(names);
  std::multimap<size_t, const Tree *> bySkippedWords;
  for (auto &[root, tree] : trees) {
    chooseSkippedWords(tree, files);
    if (tree.foundCount > 0)
      bySkippedWords.emplace(tree.skippedWords, &tree);
  }

  // Gradients and an optimizer's state are trees of the same shape as the parameters. The tree
  // that is named more fully gets the tensors.
  std::vector<const StoredParameter *> matches(names.size());
  std::map<const StoredParameter *, std::pair<const Leaf *, size_t>> claims;
  for (auto [skipped, tree] : bySkippedWords) {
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
