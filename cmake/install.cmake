# What `cmake --install` gives: the commands, the runtime, and two ways for a build to find it.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tegula DESTINATION bin)
if(TEGULA_BUILD_COMPILER)
  set_target_properties(tegula-compile PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tegula-compile DESTINATION bin)
  install(TARGETS iree-benchmark-module iree-compile iree-opt iree-run-module DESTINATION bin/iree)
endif()

if(SKBUILD)
  include(${CMAKE_CURRENT_LIST_DIR}/wheel.cmake)
  return()
endif()

set_target_properties(tegula_shared PROPERTIES
  EXPORT_NAME shared VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# The C++ library is named, so that a project in C alone can link the archive.
set(static_dependencies stdc++ m z pthread ${CMAKE_DL_LIBS})
add_library(tegula_static STATIC $<TARGET_OBJECTS:tegula_runtime> $<TARGET_OBJECTS:tegula_format>)
target_link_libraries(tegula_static INTERFACE ${static_dependencies})
set_target_properties(tegula_static PROPERTIES
  OUTPUT_NAME tegula EXPORT_NAME static LINKER_LANGUAGE CXX)

install(TARGETS tegula_shared tegula_static EXPORT Tegula
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES runtime/api/tegula.h TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tegula)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tegula)
install(EXPORT Tegula NAMESPACE Tegula:: FILE TegulaConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(TegulaConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TegulaConfigVersion.cmake DESTINATION ${package_folder})

# Its paths are relative to the file itself, so they hold under any --prefix and after a move.
file(RELATIVE_PATH include_from_pc_file
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN static_dependencies " -l" static_flags)
configure_file(${CMAKE_CURRENT_LIST_DIR}/tegula.pc.in tegula.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tegula.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
