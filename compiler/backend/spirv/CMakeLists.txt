find_path(TEGULA_SPIRV_HEADERS spirv/unified1/spirv.hpp11 REQUIRED)

tegula_compiler_library(backend_spirv
  SOURCES
    arithmetic.cpp
    control_flow.cpp
    exact_rounding.cpp
    image.cpp
    kernel_encoder.cpp
    matrices.cpp
    memory.cpp
    narrow_indices.cpp
    runs.cpp
    writer.cpp
  DEPENDS tegula_schedule
)
target_include_directories(tegula_backend_spirv SYSTEM PRIVATE ${TEGULA_SPIRV_HEADERS})
