find_package(Vulkan REQUIRED)
find_package(nlohmann_json REQUIRED)
add_compile_options(-Wno-missing-field-initializers)

# Gives SPIR-V to a Vulkan driver's compiler, for tests alone. It is never installed.
add_executable(compile-spirv compile_spirv.cpp)
target_link_libraries(compile-spirv PRIVATE
  tegula_runtime Vulkan::Vulkan nlohmann_json::nlohmann_json)

add_executable(vulkan-tests matrices_test.cpp)
target_compile_options(vulkan-tests PRIVATE -O0)
target_link_libraries(vulkan-tests PRIVATE tegula_runtime Vulkan::Vulkan GTest::gmock_main)

# A libvulkan.so.1 in front of the real one.
add_library(tegula_vulkan_shim SHARED shim.cpp)
target_compile_definitions(tegula_vulkan_shim PRIVATE TEGULA_VULKAN_LOADER="${Vulkan_LIBRARY}")
target_link_libraries(tegula_vulkan_shim PRIVATE
  Vulkan::Headers nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_target_properties(tegula_vulkan_shim PROPERTIES
  OUTPUT_NAME vulkan SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/vulkan-shim)
