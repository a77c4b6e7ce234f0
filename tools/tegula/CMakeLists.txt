find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# All of the command but its `main`, which IREE's commands share.
add_library(tegula_tool STATIC
  bench/bench.cpp bench/bench_json.cpp bench/bench_text.cpp bench/machine_limits.cpp
  bench/machine_watch.cpp bench/measurement.cpp bench/profile.cpp bench/stability.cpp
  bench/exchange_timer.cpp bench/timing_summary.cpp
  compiler_process.cpp inspect.cpp invocation.cpp memory_summary.cpp options.cpp process_setup.cpp
  exchange_summary.cpp processes.cpp report.cpp run.cpp whole_results.cpp)
target_link_libraries(tegula_tool
  PUBLIC tegula_runtime PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

# Little here is on a hot path, and the stripped file must stay under 2 MB.
target_compile_options(tegula_tool PUBLIC
  $<$<CONFIG:Release>:-Oz> -ffunction-sections -fdata-sections)
target_compile_options(tegula_tool PRIVATE -fno-exceptions)
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS -fexceptions)
set_source_files_properties(bench/machine_limits.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ffp-contract=fast")

# With the C++ library inside, this one file is all that a deployment needs.
target_link_options(tegula_tool INTERFACE
  LINKER:--gc-sections,-O2 -static-libstdc++ -static-libgcc)

# lld can fold equal functions. GNU's linker cannot.
if(CMAKE_EXE_LINKER_FLAGS MATCHES "-fuse-ld=lld")
  target_link_options(tegula_tool INTERFACE LINKER:--icf=all)
endif()

add_executable(tegula main.cpp)
target_link_libraries(tegula PRIVATE tegula_tool)
