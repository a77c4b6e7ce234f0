find_program(FLATC flatc REQUIRED)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

set(schema_header ${CMAKE_CURRENT_BINARY_DIR}/module_generated.h)
add_custom_command(
  OUTPUT ${schema_header}
  COMMAND ${FLATC} --cpp --gen-object-api --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/module.fbs
  DEPENDS module.fbs)

add_library(tegula_format STATIC
  ${schema_header} assembler.cpp bytecode.cpp checksum.cpp element_type.cpp serialize.cpp
  vmvx.cpp)
target_include_directories(tegula_format SYSTEM
  PUBLIC ${FLATBUFFERS_INCLUDE_DIR} PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_options(tegula_format PRIVATE -fno-exceptions -ffunction-sections)
set_target_properties(tegula_format PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
