// A call from Python: from `*args` and `**kwargs` to the runtime's tensors, and back.
//
// With NumPy arrays in plain containers, no Python code runs in between.
#pragma once

#include "python/native/arrays.h"
#include "python/native/node.h"
#include "python/native/session.h"

namespace tegula::python {

struct Parameter {
  /// A string, or None.
  nb::object name;
  Node tree;
  bool isPositional;
  bool isRequired;
};

class Function {
public:
  /// The trees must cover the signature, each array once. `session` must outlive the function.
  /// `drawSeed` is None, or gives each call's seed unless the session has been seeded.
  /// `makeResult` is the maker of `makeArray`.
  Function(Session &session, size_t number, std::vector<Parameter> parameters, Node result,
           nb::object drawSeed, nb::object makeResult);

  nb::object call(const nb::args &args, const nb::kwargs &kwargs) const;

private:
  struct Call;

  nb::handle takeArguments(const nb::args &args, const nb::kwargs &kwargs, Call &call) const;
  void takeDestinations(nb::handle out, Call &call) const;
  void donate(Call &call) const;
  nb::object giveResults(Results results, Call &call) const;
  [[noreturn]] void refuse(const std::string &reason) const;

  Session &session_;
  size_t number_;
  const tegula_signature &signature_;
  std::vector<Parameter> parameters_;
  Node result_;
  nb::object drawSeed_;
  nb::object makeResult_;

  size_t positionalCount_ = 0;
  /// "out", or None if the function has a parameter of that name itself.
  nb::object outName_;
  /// The name of the module's GPU, or None.
  nb::object device_;
  std::vector<nb::object> argumentDtypes_;
  std::vector<nb::object> resultDtypes_;
  /// For each result, the argument that is donated to it, or -1.
  std::vector<int32_t> donors_;
};

} // namespace tegula::python
