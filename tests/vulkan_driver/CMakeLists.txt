# Gives SPIR-V to a Vulkan driver's compiler, for tests alone. It is never installed.
find_package(Vulkan REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(compile-spirv compile_spirv.cpp)
target_compile_options(compile-spirv PRIVATE -Wno-missing-field-initializers)
target_link_libraries(compile-spirv PRIVATE tegula_format Vulkan::Vulkan nlohmann_json::nlohmann_json)

# A libvulkan.so.1 in front of the real one.
add_library(tegula_vulkan_shim SHARED shim.cpp)
target_compile_definitions(tegula_vulkan_shim PRIVATE TEGULA_VULKAN_LOADER="${Vulkan_LIBRARY}")
target_compile_options(tegula_vulkan_shim PRIVATE -Wno-missing-field-initializers)
target_link_libraries(tegula_vulkan_shim PRIVATE
  Vulkan::Headers nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_target_properties(tegula_vulkan_shim PROPERTIES
  OUTPUT_NAME vulkan SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/vulkan-shim)
