cmake_minimum_required(VERSION 3.25)
project(Tegula VERSION 0.1.0 LANGUAGES C CXX)

option(TEGULA_BUILD_COMPILER "Build the compiler, which needs LLVM and MLIR 22" ON)
option(TEGULA_BUILD_TESTS "Build the unit tests, which need GoogleTest" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_options(-Wall -Wextra)
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}) # Generated headers.

add_subdirectory(format)
add_subdirectory(runtime)
if(TEGULA_BUILD_COMPILER)
  add_subdirectory(compiler)
  add_subdirectory(benchmarks)
endif()
add_subdirectory(tools)
if(TEGULA_BUILD_TESTS)
  add_subdirectory(tests)
endif()
