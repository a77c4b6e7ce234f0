find_package(Threads REQUIRED)

add_executable(fma-peak fma_peak.cpp)
add_executable(read-bandwidth read_bandwidth.cpp)
set(probes fma-peak read-bandwidth)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_executable(dot-peak dot_peak.cpp)
  list(APPEND probes dot-peak)
endif()

foreach(probe IN LISTS probes)
  target_link_libraries(${probe} PRIVATE Threads::Threads)
  # Built for this very CPU, because they measure it.
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    target_compile_options(${probe} PRIVATE -march=native -mprefer-vector-width=512)
  endif()
endforeach()

add_executable(call-overhead call_overhead.cpp)
target_link_libraries(call-overhead PRIVATE tegula_shared)
