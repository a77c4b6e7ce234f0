# IREE's commands, in a folder of their own that a user puts on PATH.
find_package(nlohmann_json REQUIRED)

add_library(tegula_iree STATIC
  benchmark_rows.cpp calls.cpp compiler_flags.cpp flags.cpp results.cpp tuning_flags.cpp)
target_link_libraries(tegula_iree PUBLIC tegula_tool PRIVATE nlohmann_json::nlohmann_json)

add_executable(iree-benchmark-module benchmark_module.cpp)
add_executable(iree-compile compile.cpp)
add_executable(iree-opt opt.cpp)
add_executable(iree-run-module run_module.cpp)

set(commands iree-benchmark-module iree-compile iree-opt iree-run-module)
foreach(command ${commands})
  target_link_libraries(${command} PRIVATE tegula_iree)
endforeach()
set_target_properties(${commands} PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/iree)
add_custom_target(iree-commands DEPENDS ${commands})
