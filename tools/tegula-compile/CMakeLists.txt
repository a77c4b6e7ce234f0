# CLI11 reports through exceptions, so this one file is compiled apart from MLIR and its flags.
add_executable(tegula-compile main.cpp)
target_link_libraries(tegula-compile PRIVATE $<LINK_ONLY:tegula_verify>)
