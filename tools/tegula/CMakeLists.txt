find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(tegula
  bench.cpp compiler_process.cpp inspect.cpp invocation.cpp main.cpp memory_summary.cpp
  options.cpp process_setup.cpp
  profile.cpp report.cpp run.cpp timing_summary.cpp)
target_link_libraries(tegula PRIVATE tegula_runtime CLI11::CLI11 nlohmann_json::nlohmann_json)

# Nothing here is on a hot path, and the stripped file must stay under 2 MB.
target_compile_options(tegula PRIVATE $<$<CONFIG:Release>:-Oz> -ffunction-sections -fdata-sections)

# With the C++ library inside, this one file is all that a deployment needs.
target_link_options(tegula PRIVATE
  LINKER:--gc-sections,--icf=all,-O2 -static-libstdc++ -static-libgcc)
