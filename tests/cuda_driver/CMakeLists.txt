# A stand-in for NVIDIA's driver, for tests alone. It is never installed.
add_library(tegula_cuda_emulator SHARED
  arithmetic.cpp block.cpp device_memory.cpp device.cpp driver.cpp launches.cpp streams.cpp ptx.cpp shared_memory.cpp warp_memory.cpp
  warp_collectives.cpp gates.cpp tensor_maps.cpp warpgroup_products.cpp)
target_compile_options(tegula_cuda_emulator PRIVATE -ffp-contract=off)
set_target_properties(tegula_cuda_emulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda-emulator)

# Likewise for NCCL. It has a folder of its own, so that a test can leave it out.
add_library(tegula_nccl_emulator SHARED nccl.cpp)
target_link_libraries(tegula_nccl_emulator PRIVATE tegula_cuda_emulator)
set_target_properties(tegula_nccl_emulator PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/nccl-emulator)

add_executable(cuda-emulator-tests emulator_test.cpp hopper_test.cpp)
target_link_libraries(cuda-emulator-tests PRIVATE tegula_cuda_emulator GTest::gmock_main)
