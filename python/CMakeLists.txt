# `make` installs nanobind in .venv. A wheel's build names its own interpreter.
if(NOT DEFINED Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG)
endif()
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs Python's headers and requirements/build.txt. "
    "To build without it, configure with -DTEGULA_BUILD_PYTHON=OFF.")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/tegula)
nanobind_add_module(tegula_python NOMINSIZE NB_SUPPRESS_WARNINGS
  native/arrays.cpp native/bindings.cpp native/compiler.cpp native/dlpack.cpp native/function.cpp
  native/host_functions.cpp native/jax_plugin.cpp native/memory_watch.cpp native/node.cpp
  native/outline.cpp native/result_memory.cpp native/session.cpp native/signal_watch.cpp
  native/write_tracker.cpp)
target_link_libraries(tegula_python PRIVATE tegula_shared tegula_compiler_client tegula_format)
set_target_properties(tegula_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/lib)

# The package in the build folder is made of links, so an edit of its Python needs no build.
file(GLOB entries CONFIGURE_DEPENDS LIST_DIRECTORIES ON tegula/*.py tegula/*.pyi tegula/py.typed)
file(GLOB subpackages CONFIGURE_DEPENDS tegula/*/__init__.py)
list(TRANSFORM subpackages REPLACE "/__init__.py$" "")
file(MAKE_DIRECTORY ${package})
foreach(entry IN LISTS entries subpackages CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  cmake_path(GET entry FILENAME name)
  cmake_path(RELATIVE_PATH entry BASE_DIRECTORY ${package})
  file(REMOVE ${package}/${name})
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

if(TEGULA_BUILD_COMPILER)
  add_subdirectory(pjrt)
endif()
