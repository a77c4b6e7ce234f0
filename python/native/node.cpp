#include "python/native/node.h"

namespace tegula::python {

nb::tuple Node::childrenOf(nb::handle value) const {
  PyObject *given = value.ptr();
  auto count = std::ssize(children);
  bool isSequence = kind == Kind::Tuple || kind == Kind::List;
  if (isSequence && (PyTuple_CheckExact(given) || PyList_CheckExact(given)) &&
      Py_SIZE(given) == count)
    return nb::tuple(value);

  if (kind == Kind::Dict && PyDict_CheckExact(given) && PyDict_GET_SIZE(given) == count) {
    nb::list parts;
    for (const nb::object &key : keys)
      if (PyObject *part = PyDict_GetItem(given, key.ptr()))
        parts.append(nb::handle(part));
    if (parts.size() == keys.size())
      return nb::tuple(parts);
  }
  return nb::tuple(callPython(split, value));
}

nb::object Node::build(std::span<const nb::object> arrays) const {
  if (kind == Kind::Array)
    return arrays[index];
  if (kind == Kind::Constant)
    return constant;

  if (kind == Kind::Dict) {
    nb::dict built;
    for (size_t child = 0; child < children.size(); ++child)
      built[keys[child]] = children[child].build(arrays);
    return built;
  }

  nb::list parts;
  for (const Node &child : children)
    parts.append(child.build(arrays));
  if (kind == Kind::List)
    return parts;
  return kind == Kind::Tuple ? nb::tuple(parts) : callPython(join, parts);
}

} // namespace tegula::python
