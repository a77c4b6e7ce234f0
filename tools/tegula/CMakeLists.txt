find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(tegula
  bench.cpp compiler_process.cpp inspect.cpp invocation.cpp main.cpp memory_summary.cpp
  options.cpp process_setup.cpp
  profile.cpp report.cpp run.cpp timing_summary.cpp)
target_link_libraries(tegula PRIVATE tegula_runtime CLI11::CLI11 nlohmann_json::nlohmann_json)

# Nothing here is on a hot path, and the two libraries of templates build much faster this way.
target_compile_options(tegula PRIVATE $<$<CONFIG:Release>:-O1>)

# With the C++ library inside, this one file is all that a deployment needs.
target_link_options(tegula PRIVATE LINKER:--gc-sections -static-libstdc++ -static-libgcc)
