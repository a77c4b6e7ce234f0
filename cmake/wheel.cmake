# A wheel's native part. Its prefix is the package's own folder, so the commands are in tegula/bin.
install(TARGETS tegula_python DESTINATION .)
install(TARGETS tegula_shared DESTINATION lib)

# The notices of all that is compiled into it, as Debian ships them.
set(licenses ${SKBUILD_METADATA_DIR}/licenses)
set(packages libcli11-dev libflatbuffers-dev libstdc++6 libxxhash-dev nlohmann-json3-dev zlib1g-dev)
if(TEGULA_BUILD_COMPILER)
  list(APPEND packages libllvm22 libonnx-dev libprotobuf-dev libzstd-dev)
endif()
foreach(package IN LISTS packages)
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION ${licenses} RENAME ${package}.txt)
  else()
    message(WARNING "The wheel lacks the licence of ${package}, so do not pass it on.")
  endif()
endforeach()

cmake_path(GET nanobind_DIR PARENT_PATH nanobind)
file(GLOB notice ${nanobind}-*.dist-info/licenses/LICENSE)
install(FILES ${notice} DESTINATION ${licenses} RENAME nanobind.txt)
install(FILES ${nanobind}/ext/robin_map/include/tsl/robin_map.h DESTINATION ${licenses})
