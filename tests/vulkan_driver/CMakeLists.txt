# Gives SPIR-V to a Vulkan driver's compiler, for tests alone. It is never installed.
find_package(Vulkan REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(compile-spirv compile_spirv.cpp)
target_compile_options(compile-spirv PRIVATE -Wno-missing-field-initializers)
target_link_libraries(compile-spirv PRIVATE tegula_format Vulkan::Vulkan nlohmann_json::nlohmann_json)
