// A tree of _trees.py, in the form that a call walks.
//
// Plain tuples, lists and dicts that match are taken apart and put together here. Anything else,
// and so every message about a mismatch, is left to the node's two Python functions.
#pragma once

#include "python/native/errors.h"

#include <span>
#include <vector>

namespace tegula::python {

struct Node {
  enum class Kind : uint8_t { Array, Unused, Constant, Tuple, List, Dict, Other };

  /// Calls `visit(node, value)` for each array of the tree, with its part of `value`.
  void forEachArray(nb::handle value, const auto &visit) const;

  /// The tree with `arrays` at its leaves.
  [[nodiscard]] nb::object build(std::span<const nb::object> arrays) const;

  /// The children of `value`, as a tuple. Raises if it does not match this node.
  [[nodiscard]] nb::tuple childrenOf(nb::handle value) const;

  Kind kind;
  /// Of an array: its number in the module's signature, and its name for messages.
  size_t index;
  nb::object path;
  nb::object constant;
  std::vector<Node> children;
  std::vector<nb::object> keys;
  /// From a value to its children, of which a constant has none, and back.
  nb::object split;
  nb::object join;
};

void Node::forEachArray(nb::handle value, const auto &visit) const {
  if (kind == Kind::Array)
    return visit(*this, value);
  if (kind == Kind::Unused || (kind == Kind::Constant && value.is(constant)))
    return;

  nb::tuple parts = childrenOf(value);
  for (size_t child = 0; child < children.size(); ++child)
    children[child].forEachArray(parts[child], visit);
}

} // namespace tegula::python
