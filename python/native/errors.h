// Turns the runtime's failures into the package's exceptions.
#pragma once

#include "python/native/gil.h"
#include "runtime/api/tegula.h"

#include <string>

namespace tegula::python {

[[noreturn]] inline void raise(tegula_status status, const std::string &message) {
  // A message may quote a path, which need not be UTF-8.
  nb::object text = nb::bytes(message.data(), message.size()).attr("decode")("utf-8", "replace");
  nb::object errorFor = nb::module_::import_("tegula._errors").attr("error_for");
  nb::object error = callPython(errorFor, static_cast<int>(status), text);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

inline void check(tegula_status status) {
  if (status != TEGULA_OK)
    raise(status, tegula_last_error());
}

} // namespace tegula::python
